//! Columns that folders named `key=value` stand for.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray, new_null_array};
use arrow_schema::{DataType, Field, Schema};
use percent_encoding::percent_decode_str;

use crate::dataset::{Block, Table, side_by_side};
use crate::error::{Result, invalid, listed, refuse};
use crate::ingest::Packer;
use crate::source::Loader;
use crate::source::listing::Entry;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ROWS_AT_ONCE: usize = 1 << 14;

/// One file's keys and values, outermost first.
pub type Partition = Vec<(String, Option<String>)>;

pub fn partition(file: &Entry) -> Result<Partition> {
    let decode = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(cause) => Err(invalid(cause).context(format_args!("a Hive folder of {:?}", file.path))),
    };
    let pairs = file.folders.iter().filter_map(|folder| folder.split_once('='));
    pairs.map(|(key, value)| Ok((decode(key)?, (value != NULL).then(|| decode(value)).transpose()?))).collect()
}

/// Checks that all files lie under the same keys, before any is read.
pub fn check_keys(files: &[Entry], partitions: &[Partition]) -> Result<()> {
    let keys = |at: usize| partitions[at].iter().map(|(key, _)| key);
    match (1..files.len()).find(|&at| !keys(at).eq(keys(0))) {
        None => Ok(()),
        Some(at) => refuse!(
            "{:?} lies under the Hive keys {}, but {:?} under {}",
            files[at].path,
            listed(keys(at)),
            files[0].path,
            listed(keys(0))
        ),
    }
}

/// Adds a column for each key that the files do not have already. `parts` cover all the rows, in order.
pub fn add_columns(table: Table, parts: &[(&Partition, Range<usize>)], loader: &Loader) -> Result<Table> {
    let keys = parts.first().into_iter().flat_map(|(partition, _)| partition.iter().map(|(key, _)| key)).enumerate();
    let keys: Vec<_> =
        keys.filter(|(_, key)| table.schema().column_with_name(key).is_none() && loader.keeps(key)).collect();
    if keys.is_empty() {
        return Ok(table);
    }
    let fields = keys.iter().map(|&(at, key)| {
        let mut values = parts.iter().filter_map(|(partition, _)| partition[at].1.as_ref()).peekable();
        let is_integer = values.peek().is_some() && values.all(|value| value.parse::<i64>().is_ok());
        Field::new(key, if is_integer { DataType::Int64 } else { DataType::Utf8 }, true)
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let mut packer = Packer::new(schema.clone(), loader.arena);
    for (partition, rows) in parts {
        for first in rows.clone().step_by(ROWS_AT_ONCE) {
            let len = ROWS_AT_ONCE.min(rows.end - first);
            let columns = keys.iter().zip(schema.fields());
            let columns =
                columns.map(|(&(at, _), field)| repeated(partition[at].1.as_deref(), field.data_type(), len).to_data());
            packer.copy(&Block::new(len, columns.collect::<Vec<_>>()))?;
        }
    }
    side_by_side(&[("the files".to_owned(), table), ("their Hive folders".to_owned(), packer.finish()?)])
}

fn repeated(value: Option<&str>, data_type: &DataType, len: usize) -> ArrayRef {
    match (value, value.and_then(|value| value.parse().ok())) {
        (None, _) => new_null_array(data_type, len),
        (_, Some(number)) if *data_type == DataType::Int64 => Arc::new(Int64Array::from_value(number, len)),
        (Some(text), _) => Arc::new(StringArray::new_repeated(text, len)),
    }
}
