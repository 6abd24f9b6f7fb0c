//! What file names say about splits and missing shards.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Result, refuse};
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

/// The word in `name` that names a split.
pub fn split_word(name: &str) -> Option<&str> {
    name.split(|c: char| !c.is_alphabetic())
        .find(|word| SPLIT_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)))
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

/// The split that a file is named for. A Hive folder is a column, whatever it says.
fn named_split(file: &Entry) -> Option<&str> {
    let folder = file.folders.iter().find(|folder| !folder.contains('=') && split_word(folder).is_some());
    let is_array = Format::of_name(&file.path) == Some(Format::Npy);
    match (folder, numbered(file.stem())) {
        (Some(folder), _) => Some(folder),
        _ if file.folders.iter().any(|folder| folder.contains('=')) => None,
        // The Hub names shards for their split, whatever that is called.
        (None, Some(Numbered { prefix, .. })) if !is_array && !prefix.is_empty() => Some(prefix),
        _ => split_word(file.stem()),
    }
}

/// Files named for different splits are never joined.
pub fn by_names(files: Vec<Entry>) -> Splits {
    if files.iter().filter_map(named_split).collect::<BTreeSet<_>>().len() <= 1 {
        return vec![(None, files)];
    }
    let mut splits: BTreeMap<String, Vec<Entry>> = BTreeMap::new();
    for file in files {
        let unnamed = || file.folders.first().map_or_else(|| super::shards::without_number(file.stem()), Clone::clone);
        splits.entry(named_split(&file).map_or_else(unnamed, str::to_owned)).or_default().push(file);
    }
    splits.into_iter().map(|(split, files)| (Some(split), files)).collect()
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
