//! What file names say about splits and missing shards.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use crate::error::{Result, refuse};
use crate::source::Storage;
use crate::source::format::Format;
use crate::source::listing::{Entry, is_number};

const SPLIT_WORDS: &[&str] = &[
    "train",
    "training",
    "test",
    "testing",
    "val",
    "valid",
    "validation",
    "dev",
    "eval",
    "evaluation",
    "holdout",
    "heldout",
];

/// Each split's name, if there are several, and its files.
pub type Splits = Vec<(Option<String>, Vec<Entry>)>;

/// Whether this is a name for a split, such as `train`, `testset` or `valData`.
pub fn is_split_word(word: &str) -> bool {
    let word = word.to_lowercase();
    let bare = ["dataset", "set", "data"].iter().find_map(|suffix| word.strip_suffix(suffix));
    SPLIT_WORDS.contains(&bare.unwrap_or(&word))
}

/// The part of `name` that names a split.
fn split_word(name: &str) -> Option<&str> {
    let word = name.split(|c: char| !c.is_alphabetic()).find(|word| is_split_word(word))?;
    let from_word = &name[word.as_ptr().addr() - name.as_ptr().addr()..];
    // GLUE has two validation sets.
    let qualifier =
        ["_matched", "_mismatched"].into_iter().find(|qualifier| from_word[word.len()..].starts_with(qualifier));
    Some(&from_word[..word.len() + qualifier.map_or(0, str::len)])
}

/// The parts of a stem such as `train-00001-of-00003`.
pub struct Numbered<'a> {
    pub prefix: &'a str,
    index: usize,
    count: usize,
}

pub fn numbered(stem: &str) -> Option<Numbered<'_>> {
    let (before, after) = stem.rsplit_once("-of-")?;
    let prefix = before.trim_end_matches(|c: char| c.is_ascii_digit());
    let count = after.split(['-', '.', '_']).next().filter(|count| is_number(count))?;
    let index = before[prefix.len()..].parse().ok()?;
    Some(Numbered { prefix: prefix.trim_end_matches(['-', '_', '.']), index, count: count.parse().ok()? })
}

/// The split that a file is named for, below the `shared` folders that all files lie in.
fn named_split(file: &Entry, shared: usize) -> Option<String> {
    let (hive, plain): (Vec<_>, Vec<_>) = file.folders[shared..].iter().partition(|folder| folder.contains('='));
    let folder = plain.into_iter().find(|folder| split_word(folder).is_some());
    let word = split_word(file.stem());
    let by_file = match numbered(file.stem()) {
        // A Hive folder is a column, whatever it and the files in it are called.
        _ if hive.iter().any(|folder| split_word(folder).is_some()) => None,
        _ if Format::of_name(&file.path) == Some(Format::Npy) => word,
        // The Hub names shards for their split, whatever that is called.
        Some(Numbered { prefix, .. }) if word.is_some() || (folder.is_none() && hive.is_empty()) => {
            Some(prefix).filter(|prefix| !prefix.is_empty())
        }
        _ => word,
    };
    match (folder, by_file) {
        (Some(folder), Some(name)) if split_word(folder) != word => Some(format!("{folder}/{name}")),
        (Some(folder), _) => Some(folder.clone()),
        (None, name) => name.map(str::to_owned),
    }
}

/// Files named for different splits are never joined, and nor are those named for none joined to them.
pub fn by_names(files: Vec<Entry>) -> Splits {
    let in_common =
        |file: &Entry| file.folders.iter().zip(&files[0].folders).take_while(|(ours, theirs)| ours == theirs).count();
    let shared = files.iter().map(in_common).min().unwrap_or(0);
    if files.iter().map(|file| named_split(file, shared)).collect::<BTreeSet<_>>().len() <= 1 {
        return vec![(None, files)];
    }
    let mut splits: BTreeMap<String, Vec<Entry>> = BTreeMap::new();
    for file in files {
        let folder = file.folders[shared..].iter().find(|folder| !folder.contains('='));
        let unnamed = || folder.map_or_else(|| super::shards::without_number(file.stem()), Clone::clone);
        splits.entry(named_split(&file, shared).unwrap_or_else(unnamed)).or_default().push(file);
    }
    splits.into_iter().map(|(split, files)| (Some(split), files)).collect()
}

/// `files`, with the shards of the same writes that a glob left out on purpose.
pub fn with_unpicked_shards(files: &[Entry], storage: &Storage) -> Vec<Entry> {
    let series = |file: &Entry| {
        numbered(file.stem())
            .map(|number| (file.path.with_file_name(number.prefix), number.count, Format::of_name(&file.path)))
    };
    let picked: HashSet<_> = files.iter().filter_map(series).collect();
    let one_in_each_folder: BTreeMap<_, _> = files.iter().map(|file| (&file.folders, file)).collect();
    let beside = |file: &Entry| {
        let found = file.path.parent().into_iter().flat_map(|folder| storage.contents(folder));
        let entry = |path: PathBuf| Entry {
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path,
            ..file.clone()
        };
        found.map(entry).collect::<Vec<_>>()
    };
    one_in_each_folder
        .into_values()
        .flat_map(beside)
        .filter(|file| series(file).is_some_and(|series| picked.contains(&series)))
        .collect()
}

/// Shards that say how many there are must all be there, once.
pub fn check_numbering(files: &[Entry]) -> Result<()> {
    let mut series: BTreeMap<_, Vec<(Numbered, &Entry)>> = BTreeMap::new();
    for file in files {
        if let Some(number) = numbered(file.stem()) {
            series.entry((&file.folders, number.prefix)).or_default().push((number, file));
        }
    }
    for shards in series.values_mut() {
        shards.sort_by_key(|(number, _)| number.index);
        let (Numbered { count, .. }, first) = shards[0];
        if let Some([(_, one), (_, other)]) =
            shards.array_windows().find(|[(a, _), (b, _)]| a.count != b.count || a.index == b.index)
        {
            refuse!(
                "{:?} and {:?} come from different writes of the data; remove the old shards",
                one.path,
                other.path
            );
        }
        // Some writers count from 0 and some from 1.
        let base = usize::from(shards[shards.len() - 1].0.index == count);
        let gap = (base..).zip(shards.iter()).find(|(expected, (number, _))| number.index != *expected);
        if gap.is_some() || shards.len() != count {
            let missing = gap.map_or(base + shards.len(), |(expected, _)| expected);
            refuse!(
                "shard {missing:05}-of-{count:05} is missing beside {:?}: {} of {count} are there",
                first.path,
                shards.len()
            );
        }
    }
    Ok(())
}
