//! Adds the columns that Hive's `key=value` folders stand for.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray, new_null_array};
use arrow_schema::{DataType, Field, Schema};

use super::{Assembler, Loaded};
use crate::blocks::Packer;
use crate::dataset::{Block, Table, side_by_side};
use crate::error::Result;
use crate::source::layout::hive::{Partition, are_integers};

const ROWS_AT_ONCE: usize = 1 << 14;

/// Each run of rows that lies in one partition, in order.
pub type Runs = Vec<(Partition, Range<usize>)>;

/// From each file's partition and row count.
pub fn runs(files: impl Iterator<Item = (Partition, usize)>) -> Runs {
    let mut runs = Runs::new();
    for (partition, rows) in files {
        let end = runs.last().map_or(0, |(_, rows)| rows.end);
        match runs.last_mut() {
            Some((last, range)) if *last == partition => range.end += rows,
            _ => runs.push((partition, end..end + rows)),
        }
    }
    runs
}

/// Adds a column for each key that the files do not have already.
pub fn add_columns(mut loaded: Loaded, runs: &Runs, assembler: &Assembler) -> Result<Loaded> {
    let reading = &assembler.reading;
    loaded.version.add_json(runs);
    let (mut keys, mut fields) = (Vec::new(), Vec::new());
    for (at, (key, _)) in runs.first().into_iter().flat_map(|(partition, _)| partition).enumerate() {
        if loaded.table.schema().column_with_name(key).is_some() || !reading.keeps(key) {
            continue;
        }
        let values = runs.iter().filter_map(|(partition, _)| partition[at].1.as_deref());
        let is_integer = are_integers(values.clone()) && !reading.options.string_keys.contains(key);
        // Any other strings are told apart from integers by the values, which the version has already.
        if !is_integer && values.clone().next().is_some() && values.clone().all(|value| value.parse::<i64>().is_ok()) {
            loaded.version.add_json(&("as strings", key));
        }
        keys.push(at);
        fields.push(Field::new(key, if is_integer { DataType::Int64 } else { DataType::Utf8 }, true));
    }
    if keys.is_empty() {
        return Ok(loaded);
    }
    let schema = Arc::new(Schema::new(fields));
    let mut packer = Packer::new(schema.clone(), reading.arena);
    for (partition, rows) in runs {
        let values =
            || keys.iter().zip(schema.fields()).map(|(&at, field)| (partition[at].1.as_deref(), field.data_type()));
        if let Some(estimate) = &mut loaded.estimate {
            estimate.bytes +=
                rows.len() * values().map(|(value, _)| 4 + value.map_or(0, str::len).max(4)).sum::<usize>();
            continue;
        }
        for first in rows.clone().step_by(ROWS_AT_ONCE) {
            let len = ROWS_AT_ONCE.min(rows.end - first);
            let columns = values().map(|(value, data_type)| repeated(value, data_type, len).to_data());
            packer.copy(&Block::new(len, columns.collect::<Vec<_>>()))?;
        }
    }
    let tables: [(_, Table); 2] =
        [("the files".to_owned(), loaded.table), ("their Hive folders".to_owned(), packer.finish()?)];
    Ok(Loaded { table: side_by_side(&tables, reading.arena.budget())?, ..loaded })
}

fn repeated(value: Option<&str>, data_type: &DataType, len: usize) -> ArrayRef {
    match (value, value.and_then(|value| value.parse().ok())) {
        (None, _) => new_null_array(data_type, len),
        (_, Some(number)) if *data_type == DataType::Int64 => Arc::new(Int64Array::from_value(number, len)),
        (Some(text), _) => Arc::new(StringArray::new_repeated(text, len)),
    }
}
