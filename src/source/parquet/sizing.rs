//! Chooses how many rows to decode at once. Sized by rows alone, a batch of tensors would overflow
//! its offsets and the memory limit.

use std::sync::Arc;

use arrow_schema::{DataType, Schema};
use parquet::arrow::ProjectionMask;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::pages::Pages;
use crate::tensor::nesting::children;

const BATCH_BYTES: usize = 4 << 20;
/// The size at which common writers end a page.
const USUAL_PAGE_BYTES: usize = 1 << 20;
/// A definition level and a repetition level.
const LEVEL_BYTES: usize = 4;

pub struct Sizing {
    pub batch_rows: usize,
    /// What the reader holds while it decodes a batch.
    pub scratch_bytes: usize,
}

pub fn of_group(
    group: &RowGroupMetaData,
    mask: &ProjectionMask,
    schema: &Schema,
    pages: &Pages,
    memory_limit: usize,
) -> Result<Sizing> {
    let rows = count(group.num_rows()).max(1);
    let (mut decoded, mut open_pages) = (0_usize, 0);
    for (_, column) in group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf)) {
        decoded = decoded.saturating_add(decoded_bytes(column, rows, pages)?);
        open_pages += count(column.uncompressed_size()).min(USUAL_PAGE_BYTES);
    }
    let padded = schema.fields().iter().map(|field| least_bytes(field.data_type())).fold(1, usize::saturating_add);
    let row_bytes = decoded.div_ceil(rows).max(padded);
    let batch_rows = (BATCH_BYTES.min(memory_limit / 64) / row_bytes).clamp(1, rows);
    Ok(Sizing { batch_rows, scratch_bytes: (batch_rows * row_bytes).saturating_add(open_pages) })
}

/// What even a null row takes in memory, though it is one value in the file.
fn least_bytes(data_type: &DataType) -> usize {
    let inner =
        || children(data_type).iter().map(|child| least_bytes(child.data_type())).fold(0, usize::saturating_add);
    match data_type {
        DataType::FixedSizeList(_, len) => inner().saturating_mul(*len as usize),
        DataType::Struct(_) => inner(),
        other => other.primitive_width().unwrap_or(1),
    }
}

fn count(declared: i64) -> usize {
    usize::try_from(declared).unwrap_or(0)
}

fn decoded_bytes(column: &ColumnChunkMetaData, rows: usize, pages: &Pages) -> Result<usize> {
    let values = count(column.num_values());
    let (width, data) = match column.column_type() {
        Type::BOOLEAN => (1, 0),
        Type::INT32 | Type::FLOAT => (4, 0),
        Type::INT64 | Type::DOUBLE => (8, 0),
        Type::INT96 => (12, 0),
        Type::FIXED_LEN_BYTE_ARRAY => (count(column.column_descr().type_length().into()), 0),
        Type::BYTE_ARRAY => match column.unencoded_byte_array_data_bytes() {
            Some(declared) => (8, count(declared)),
            // Each value may repeat all of the one before it.
            None if column.encodings().any(|encoding| encoding == Encoding::DELTA_BYTE_ARRAY) => {
                (8 + count(column.uncompressed_size()).min(USUAL_PAGE_BYTES / 16), count(column.uncompressed_size()))
            }
            None => (8 + longest_dictionary_entry(column, rows, pages)?, count(column.uncompressed_size())),
        },
    };
    Ok(values.saturating_mul(width + LEVEL_BYTES).saturating_add(data))
}

/// A few bytes of keys can stand for any number of copies of this.
fn longest_dictionary_entry(column: &ColumnChunkMetaData, rows: usize, pages: &Pages) -> Result<usize> {
    let mut reader = SerializedPageReader::new(Arc::new(pages.clone()), column, rows, None)?;
    if !reader.peek_next_page()?.is_some_and(|page| page.is_dict) {
        return Ok(0);
    }
    let Some(Page::DictionaryPage { buf, .. }) = reader.get_next_page()? else { return Ok(0) };
    let (mut rest, mut longest) = (&buf[..], 0);
    while let Some((len, after)) = rest.split_first_chunk() {
        let len = (u32::from_le_bytes(*len) as usize).min(after.len());
        (rest, longest) = (&after[len..], longest.max(len));
    }
    Ok(longest)
}
