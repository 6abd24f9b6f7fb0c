//! Reads the files of one split, and joins them.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::hive;
use super::splits::numbered;
use crate::dataset::{Table, pair_columns, side_by_side};
use crate::error::{Result, invalid, listed, quoted, refuse};
use crate::ingest::{Joiner, ray};
use crate::source::format::Format;
use crate::source::listing::{Entry, digit_runs, is_number};
use crate::source::loader::WAVE;
use crate::source::{Loaded, Loader, Version};

const SEPARATORS: [char; 4] = ['_', '-', '.', ' '];
/// For files whose names are only numbers.
const DEFAULT_COLUMN: &str = "data";

pub fn read(files: &[Entry], loader: &Loader) -> Result<Vec<Loaded>> {
    let partitions = files.iter().map(hive::partition).collect::<Result<Vec<_>>>()?;
    hive::check_keys(files, &partitions)?;
    let columns = column_groups(files);
    if let ([only], true) = (files, partitions[0].is_empty()) {
        return loader.read_path(&only.path, &columns[0].0);
    }
    check_pairing(files, &columns)?;

    let (mut version, mut tables, mut layouts) = (Version::default(), Vec::new(), Vec::new());
    for (column, members) in &columns {
        let (joined, rows) = join(members.iter().map(|&at| &files[at]).collect(), column, loader)?;
        version.add_nested(&joined.version);
        tables.push((format!("the {} files", quoted(column)), joined.table));
        layouts.push(rows_of_partitions(members.iter().map(|&at| &partitions[at]).zip(rows)));
    }
    let table = if tables.len() == 1 { tables.remove(0).1 } else { side_by_side(&tables)? };
    if layouts.iter().any(|layout| *layout != layouts[0]) {
        refuse!("its columns have different numbers of rows in the same Hive folder");
    }
    version.add_json(&layouts[0]);
    Ok(vec![Loaded { part: None, table: hive::add_columns(table, &layouts[0], loader)?, version }])
}

/// Also gives the rows of each file.
fn join(files: Vec<&Entry>, column: &str, loader: &Loader) -> Result<(Loaded, Vec<usize>)> {
    let (mut joiner, mut version, mut rows) = (None::<Joiner>, Version::default(), Vec::new());
    for wave in files.chunks(WAVE) {
        let read = wave.par_iter().map(|file| Loaded::only(loader.read_path(&file.path, column)?, &file.path));
        for (shard, file) in read.collect::<Result<Vec<_>>>()?.into_iter().zip(wave) {
            version.add_nested(&shard.version);
            rows.push(shard.table.rows());
            joiner = Some(match joiner {
                None => Joiner::new(shard.table, loader.arena, !loader.maps())?,
                Some(joiner) => push(joiner, shard.table, loader).map_err(|error| {
                    error.context(format_args!("{:?} cannot be joined to {:?}", file.path, files[0].path))
                })?,
            });
        }
    }
    let table = joiner.ok_or_else(|| invalid("it has no shards"))?.finish()?;
    Ok((Loaded { part: None, table, version }, rows))
}

/// Ray tensors that differ in shape between shards become one variable-shaped column.
fn push<'a>(mut joiner: Joiner<'a>, mut shard: Table, loader: &Loader<'a>) -> Result<Joiner<'a>> {
    for (ours, theirs) in pair_columns(joiner.schema(), shard.schema())?.into_iter().enumerate() {
        let differ = |joiner: &Joiner, shard: &Table| {
            ray::differ_in_shape_alone(joiner.schema().field(ours), shard.schema().field(theirs))
        };
        if differ(&joiner, &shard) {
            shard = ray::with_variable_shape(shard, theirs, loader.arena)?;
        }
        if differ(&joiner, &shard) {
            let joined = ray::with_variable_shape(joiner.finish()?, ours, loader.arena)?;
            joiner = Joiner::new(joined, loader.arena, !loader.maps())?;
        }
    }
    joiner.push(shard).map(|()| joiner)
}

fn rows_of_partitions<'a>(
    files: impl Iterator<Item = (&'a hive::Partition, usize)>,
) -> Vec<(&'a hive::Partition, std::ops::Range<usize>)> {
    let mut parts: Vec<(_, std::ops::Range<usize>)> = Vec::new();
    for (partition, rows) in files {
        let end = parts.last().map_or(0, |(_, rows)| rows.end);
        match parts.last_mut() {
            Some((last, range)) if *last == partition => range.end += rows,
            _ => parts.push((partition, end..end + rows)),
        }
    }
    parts
}

/// A stem without the numbers that stand alone in it: `x_0` and `x-00000-of-00002` give `x`, and `f32_0` gives `f32`.
pub fn without_number(stem: &str) -> String {
    let stem = numbered(stem).map_or(stem, |number| number.prefix);
    let words: String =
        stem.split_inclusive(SEPARATORS).filter(|word| !is_number(word.trim_end_matches(SEPARATORS))).collect();
    let name = words.trim_matches(SEPARATORS);
    if name.is_empty() { DEFAULT_COLUMN } else { name }.to_owned()
}

/// The column that arrays would make, with the positions of its files. `.npy` files whose stems differ
/// in more than a number are different columns; all other files are shards of one table.
fn column_groups(files: &[Entry]) -> Vec<(String, Vec<usize>)> {
    let without_digits =
        |stem: &str| without_number(&digit_runs(stem).filter(|run| !is_number(run)).collect::<String>());
    let mut alike: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    files.iter().for_each(|file| alike.entry(without_digits(file.stem())).or_default().push(file.stem()));
    let column = |file: &Entry| {
        // `x0` beside `x1` is a shard, but `resnet50` alone is a name.
        let (name, bare) = (without_number(file.stem()), without_digits(file.stem()));
        if name == file.stem() && alike[&bare].iter().any(|other| *other != name) { bare } else { name }
    };
    if !files.iter().all(|file| Format::of_name(&file.path) == Some(Format::Npy)) {
        return vec![(column(&files[0]), (0..files.len()).collect())];
    }
    let mut groups: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    files.iter().enumerate().for_each(|(at, file)| groups.entry(column(file)).or_default().push(at));
    groups.into_iter().collect()
}

/// Columns with equally many shards must have the same ones, or rows would be paired wrongly.
fn check_pairing(files: &[Entry], columns: &[(String, Vec<usize>)]) -> Result<()> {
    let last_number = |&at: &usize| digit_runs(files[at].stem()).filter_map(|run| run.parse::<u64>().ok()).last();
    let (_, first) = &columns[0];
    for (_, other) in columns.iter().filter(|(_, other)| other.len() == first.len() && other.len() > 1) {
        let is_numbered = |members: &[usize]| last_number(&members[0]) != last_number(&members[1]);
        if is_numbered(first) && is_numbered(other) && !first.iter().map(last_number).eq(other.iter().map(last_number))
        {
            let names = |members: &[usize]| listed(members.iter().map(|&at| &files[at].name));
            refuse!("the shards {} do not pair up with {}", names(first), names(other));
        }
    }
    Ok(())
}
