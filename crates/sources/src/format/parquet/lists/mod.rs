//! A fast path that decodes lists of numbers without nulls straight into segments.
//!
//! Embeddings, tensors and tokens are such lists. The library unpacks two levels for each number
//! and copies the number three times, which is most of the time that they take to load. Anything
//! that is in any way unusual is still left to the library.

mod page_buffer;
mod rle;

use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, FieldRef, Schema};
use page_buffer::{NumberLayout, PageBuffer};
use parquet::basic::{Encoding, Type};
use parquet::column::page::PageReader;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescriptor;
pub use rle::{RowStarts, count_row_starts};
use slicewire_core::blocks::BlockCollector;
use slicewire_core::dataset::{Block, Table};
use slicewire_core::segment::{Arena, TINY_BYTES};
use slicewire_core::tensor::list_item;
use slicewire_protocol::error::{Result, invalid};

use super::page_source::PageSource;
use super::sizing::to_count;

/// The encodings of values and levels that the fast path reads.
const SUPPORTED_ENCODINGS: [Encoding; 4] = [
    Encoding::PLAIN,
    Encoding::RLE,
    Encoding::PLAIN_DICTIONARY,
    Encoding::RLE_DICTIONARY,
];

/// One column of one row group, which the footer describes as lists of numbers without nulls.
pub struct ListColumn<'a> {
    field: &'a FieldRef,
    item_type: &'a DataType,
    column: &'a ColumnChunkMetaData,
    layout: NumberLayout,
    edges: RowEdges,
}

/// What the pages hold besides the wanted rows, if they are only some of a row group's.
#[derive(Default, Clone, Copy)]
pub struct RowEdges {
    /// Whether the first page begins with the end of an earlier row.
    pub begins_within_row: bool,
    /// Whether rows begin in the last page that come after the wanted ones.
    pub has_later_rows: bool,
}

impl<'a> ListColumn<'a> {
    /// Returns `None` unless the column suits the fast path, and is large enough to gain from it.
    pub fn new(field: &'a FieldRef, column: &'a ColumnChunkMetaData) -> Option<Self> {
        use DataType::{FixedSizeList, LargeList, List};
        let (List(item) | LargeList(item) | FixedSizeList(item, _)) = field.data_type() else {
            return None;
        };
        let item_type = item.data_type();
        let descriptor = column.column_descr();
        let layout = NumberLayout {
            stored_width: stored_width(item_type, descriptor)?,
            arrow_width: item_type.primitive_width()?,
            max_definition_level: usize::try_from(descriptor.max_def_level()).ok()?,
        };

        let has_one_list_level = descriptor.max_rep_level() == 1;
        let has_no_nulls = column.statistics()?.null_count_opt() == Some(0);
        let decoded_bytes = to_count(column.num_values()).saturating_mul(layout.arrow_width);
        let has_supported_encodings = column
            .encodings()
            .all(|encoding| SUPPORTED_ENCODINGS.contains(&encoding));
        let is_supported = has_one_list_level && has_no_nulls && has_supported_encodings;
        if !is_supported || decoded_bytes < TINY_BYTES {
            return None;
        }
        Some(Self {
            field,
            item_type,
            column,
            layout,
            edges: RowEdges::default(),
        })
    }

    /// Has [`Self::read`] pass over what the pages hold of other rows.
    pub fn with_edges(self, edges: RowEdges) -> Self {
        Self { edges, ..self }
    }

    /// Decodes the column's `row_count` rows into blocks of `block_rows`. Returns `None` if the
    /// pages are not as the footer says.
    pub fn read(
        &self,
        pages: &PageSource,
        row_count: usize,
        block_rows: usize,
        arena: &Arena,
    ) -> Result<Option<Table>> {
        let Ok(mut page_reader) = pages.pages_of(self.column, row_count) else {
            return Ok(None);
        };
        let mut buffer = PageBuffer::new(self.layout, self.edges.begins_within_row);
        let mut buffer_reservation = arena.budget().reserve(0)?;
        let mut collector = BlockCollector::new(Schema::new([self.field.clone()]).into(), arena);
        for first_row in (0..row_count).step_by(block_rows) {
            let remaining_rows = row_count - first_row;
            let rows_in_block = block_rows.min(remaining_rows);
            let max_rows = if self.edges.has_later_rows {
                usize::MAX
            } else {
                remaining_rows
            };
            // A row may go on in the next page, so it has ended only once another has begun.
            while buffer.begun_rows() <= rows_in_block {
                let next_page = page_reader.get_next_page();
                let Some(page) = next_page.map_err(|cause| pages.explain(cause))? else {
                    break;
                };
                buffer_reservation.resize(buffer.bytes_with(&page, max_rows))?;
                if buffer.push(page, max_rows).is_err() {
                    return Ok(None);
                }
            }
            let Some(block) = self.take_block(&mut buffer, rows_in_block, arena)? else {
                return Ok(None);
            };
            collector.push(block)?;
        }
        collector.finish().map(Some)
    }

    /// Moves the next `row_count` rows from `buffer` into a block. Returns `None` if the buffer has
    /// too few rows, or if they do not fit the column's type.
    fn take_block(
        &self,
        buffer: &mut PageBuffer,
        row_count: usize,
        arena: &Arena,
    ) -> Result<Option<Block>> {
        if buffer.begun_rows() < row_count {
            return Ok(None);
        }
        let number_count = buffer.row_offset(row_count);
        let list_type = self.field.data_type();
        let offsets: Option<Buffer> = match list_type {
            DataType::List(_) if i32::try_from(number_count).is_ok() => {
                let offsets =
                    arena.store_numbers(row_count + 1, |row| buffer.row_offset(row) as i32)?;
                Some(offsets.into_inner())
            }
            DataType::LargeList(_) => {
                let offsets =
                    arena.store_numbers(row_count + 1, |row| buffer.row_offset(row) as i64)?;
                Some(offsets.into_inner())
            }
            _ if self.has_fixed_size_rows(buffer, row_count) => None,
            _ => return Ok(None),
        };

        let mut numbers = arena.allocate(number_count * self.layout.arrow_width)?;
        if buffer.take_rows(row_count, &mut numbers).is_err() {
            return Ok(None);
        }
        let items = ArrayData::builder(self.item_type.clone())
            .len(number_count)
            .add_buffer(numbers.seal())
            .build()
            .map_err(invalid)?;
        let lists = ArrayData::builder(list_type.clone())
            .len(row_count)
            .add_buffers(offsets)
            .add_child_data(items)
            .build()
            .map_err(invalid)?;
        Ok(Some(Block::new(row_count, [lists])))
    }

    /// Whether the column's type fixes the size of a row, and the next rows all have that size.
    fn has_fixed_size_rows(&self, buffer: &PageBuffer, row_count: usize) -> bool {
        let Some((_, Some(row_size))) = list_item(self.field.data_type()) else {
            return false;
        };
        (0..=row_count).all(|row| buffer.row_offset(row) == row * row_size)
    }
}

/// The bytes that one number takes in the file. Returns `None` unless the number's Arrow form is
/// just the first of those bytes.
fn stored_width(item_type: &DataType, descriptor: &ColumnDescriptor) -> Option<usize> {
    use DataType::*;
    match (item_type, descriptor.physical_type()) {
        (Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32, Type::INT32) => Some(4),
        (Int64 | UInt64, Type::INT64) => Some(8),
        (Float16, Type::FIXED_LEN_BYTE_ARRAY) if descriptor.type_length() == 2 => Some(2),
        (Float32, Type::FLOAT) => Some(4),
        (Float64, Type::DOUBLE) => Some(8),
        _ => None,
    }
}
