//! CSV and JSON Lines, as they are found beside images.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::{DataType, Schema};

use crate::error::{Result, invalid, refuse};

/// Integers above this are not exact as float64.
const MAX_EXACT_DIGITS: usize = 15;

/// All columns as strings, with null for an empty cell. `None` if the file has no column called `key`,
/// which is also what tells the separator. That comes with the rows.
pub fn read_csv(text: &str, key: &str) -> Result<Option<(RecordBatch, u8)>> {
    let rows_with = |separator: u8| {
        let reader = csv::ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_bytes());
        // Spreadsheets save empty rows as separators alone.
        reader
            .into_records()
            .filter(|row| row.as_ref().map_or(true, |row| row.iter().any(|cell| !cell.trim().is_empty())))
    };
    let is_key = |cell: &str| cell.trim().replace(' ', "_").eq_ignore_ascii_case(key);
    let header_at =
        |separator| rows_with(separator).take(20).position(|row| row.is_ok_and(|row| row.iter().any(is_key)));
    let Some((before, separator)) =
        [b',', b';', b'\t', b'|'].into_iter().filter_map(|it| Some((header_at(it)?, it))).min()
    else {
        return Ok(None);
    };
    if before > 0 {
        refuse!("it has a title or other text above the line that names its columns; remove that");
    }
    let mut rows = rows_with(separator).map(|row| row.map_err(invalid));
    let header = rows.next().transpose()?.unwrap_or_default();
    let mut columns = vec![Vec::new(); header.len()];
    for row in rows {
        let row = row?;
        if row.len() < header.len() || row.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            let line = row.position().map_or(0, csv::Position::line);
            refuse!(
                "line {line} has {} cells, but the header has {}; quote a cell that holds the separator",
                row.len(),
                header.len()
            );
        }
        columns
            .iter_mut()
            .zip(&row)
            .for_each(|(column, cell)| column.push((!cell.is_empty()).then(|| cell.to_owned())));
    }
    // A separator at the end of each line makes a column of nothing, and pandas saves its index without a name.
    let named = header
        .iter()
        .zip(columns)
        .enumerate()
        .filter(|(_, (name, cells))| !name.is_empty() || cells.iter().any(Option::is_some));
    let named = named.map(|(at, (name, cells))| {
        let name = match name.trim() {
            "" => format!("Unnamed: {at}"),
            name => if is_key(name) { key } else { name }.to_owned(),
        };
        (name, Arc::new(StringArray::from(cells)) as ArrayRef, true)
    });
    RecordBatch::try_from_iter_with_nullable(named).map(|batch| Some((batch, separator))).map_err(invalid)
}

/// The narrowest of bool, int64, float64 and string that changes none of a CSV column's values. So
/// `007` stays a string.
pub fn type_of_cells<'a>(columns: impl Iterator<Item = &'a ArrayRef> + Clone, separator: u8) -> DataType {
    let cells = || columns.clone().flat_map(|column| column.as_string::<i32>().iter().flatten()).map(str::trim);
    let is_integer = |cell: &str| cell.parse::<i64>().is_ok_and(|number| number.to_string() == cell);
    let is_float = |cell: &str| {
        let digits = cell.trim_start_matches('-');
        let is_padded = digits.starts_with('0') && digits[1..].starts_with(|c: char| c.is_ascii_digit());
        let is_long_integer = digits.len() > MAX_EXACT_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
        cell.parse::<f64>().is_ok() && !cell.starts_with('+') && !is_padded && !is_long_integer
    };
    // Where semicolons separate cells, 1.200 is as likely to be twelve hundred.
    let has_thousands = |cell: &str| {
        cell.split_once('.')
            .is_none_or(|(before, after)| after.len() == 3 && !before.trim_start_matches('-').starts_with('0'))
    };
    match () {
        () if cells().next().is_none() => DataType::Utf8,
        () if cells().all(|cell| ["true", "false"].iter().any(|word| cell.eq_ignore_ascii_case(word))) => {
            DataType::Boolean
        }
        () if cells().all(is_integer) => DataType::Int64,
        () if separator == b';' && cells().all(has_thousands) => DataType::Utf8,
        () if cells().all(is_float) && cells().any(|cell| cell.contains(|c: char| c.is_ascii_digit())) => {
            DataType::Float64
        }
        () => DataType::Utf8,
    }
}

/// A CSV column in the type that [`type_of_cells`] found.
pub fn typed_cells(cells: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if *data_type == DataType::Utf8 {
        return Ok(cells.clone());
    }
    let trimmed = StringArray::from_iter(cells.as_string::<i32>().iter().map(|cell| cell.map(str::trim)));
    let exactly = arrow_cast::CastOptions { safe: false, ..Default::default() };
    arrow_cast::cast_with_options(&trimmed, data_type, &exactly).map_err(invalid)
}

/// The types that hold the values of all `texts`.
pub fn json_lines_schema(texts: &[&str]) -> Result<Schema> {
    let lines = texts.iter().flat_map(|text| text.lines().enumerate()).filter(|(_, line)| !line.trim().is_empty());
    let values = lines.map(|(at, line)| {
        serde_json::from_str::<serde_json::Value>(line)
            .map_err(|cause| arrow_schema::ArrowError::JsonError(format!("line {} is not JSON: {cause}", at + 1)))
    });
    arrow_json::reader::infer_json_schema_from_iterator(values).map_err(invalid)
}

pub fn read_json_lines(text: &str, schema: &Schema) -> Result<RecordBatch> {
    let schema = Arc::new(schema.clone());
    let rows = text.lines().count() + 1;
    let reader = arrow_json::ReaderBuilder::new(schema.clone()).with_coerce_primitive(true).with_batch_size(rows);
    let batches = reader.build(text.as_bytes()).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(invalid)?;
    arrow_select::concat::concat_batches(&schema, &batches).map_err(invalid)
}
