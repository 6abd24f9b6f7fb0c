//! Reads a whole dense array into a table.
//!
//! Numbers go straight into a segment, or stay in their mapped file. All other elements are
//! converted on the heap, a few megabytes at a time, and then copied into segments.

use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_schema::{DataType, Schema};
use slicewire_core::blocks::BlockCollector;
use slicewire_core::dataset::{Block, Table};
use slicewire_core::segment::{Arena, Extent};
use slicewire_protocol::error::{Result, refuse};

use super::array::{DenseArray, Element, MemoryOrder};
use super::byte_order::ByteOrder;
use super::byte_source::ByteSource;
use super::columns::{Columns, MAX_EMPTY_ELEMENTS, schema_of, shaped_column};
use super::fortran;
use super::scalar::{Scalar, view_as_numbers};
use crate::format::Outline;

/// The most stored bytes that are converted at a time.
const MAX_BATCH_BYTES: usize = 4 << 20;
/// The heap memory that converting takes for each stored byte, including that byte.
const CONVERSION_BYTES_PER_BYTE: usize = 4;

/// Returns the schema, the row count and about the memory that [`read_table`] would give.
pub(crate) fn outline(name: &str, array: &DenseArray) -> Result<Outline> {
    let schema = schema_of(name, array)?;
    let stored_bytes = array.byte_len()?;
    let bytes = match array.element {
        Element::Scalar(Scalar::Bool, _) => stored_bytes / 8,
        Element::Scalar(Scalar::BFloat16, _) => stored_bytes.saturating_mul(2),
        _ => stored_bytes,
    };
    Ok(Outline {
        schema: Arc::new(schema),
        rows: array.row_count(),
        bytes,
    })
}

/// Reads `array` as one column called `name`, or, if it holds records, as one column for each
/// field.
pub(crate) fn read_table(
    name: &str,
    array: &DenseArray,
    mut source: ByteSource,
    arena: &Arena,
) -> Result<Table> {
    let byte_len = array.byte_len()?;
    if let Element::Scalar(Scalar::Number(data_type), byte_order) = &array.element {
        if let Some(mapped) = mapped_numbers(array, &source)? {
            return table_of_numbers(name, array, data_type, mapped);
        }
        let mut numbers = arena
            .allocate_dirty(byte_len)?
            .overwrite(|output| read_in_c_order(array, &mut source, output))?;
        byte_order.swap_if_big(&mut numbers, array.element.width());
        return table_of_numbers(name, array, data_type, numbers.seal());
    }
    if array.order == MemoryOrder::C {
        return convert_in_batches(name, array, source, arena);
    }
    let mut transposed = Extent::standalone(arena.budget(), byte_len)?;
    read_in_c_order(array, &mut source, &mut transposed)?;
    convert_in_batches(name, array, ByteSource::Stream(&mut &transposed[..]), arena)
}

/// Returns the array's bytes where they lie, if its file is mapped and Arrow can use them as they
/// are.
pub(super) fn mapped_numbers(array: &DenseArray, source: &ByteSource) -> Result<Option<Buffer>> {
    if let ByteSource::File { file, offset } = source
        && let Element::Scalar(Scalar::Number(_), ByteOrder::Little) = array.element
        && array.order == MemoryOrder::C
        && offset.is_multiple_of(array.element.width() as u64)
    {
        return Ok(file.mapped(*offset, array.byte_len()?));
    }
    Ok(None)
}

/// Views `bytes` as a table of one column. They must be aligned, little-endian and in C order.
pub(crate) fn table_of_numbers(
    name: &str,
    array: &DenseArray,
    data_type: &DataType,
    bytes: Buffer,
) -> Result<Table> {
    let numbers = view_as_numbers(data_type, bytes)?;
    let (field, column) = shaped_column(name, array.row_count(), array.row_shape(), numbers)?;
    let schema = Arc::new(Schema::new(vec![field]));
    Table::new(schema, [Block::new(array.row_count(), [column])])
}

fn read_in_c_order(array: &DenseArray, source: &mut ByteSource, output: &mut [u8]) -> Result<()> {
    match array.order {
        MemoryOrder::C => source.read_exact(output),
        MemoryOrder::Fortran => fortran::transpose(array, source, output),
    }
}

/// Converts the rows in `source`, which must be in C order, and packs them into `arena`.
fn convert_in_batches(
    name: &str,
    array: &DenseArray,
    mut source: ByteSource,
    arena: &Arena,
) -> Result<Table> {
    let schema = schema_of(name, array)?;
    let row_count = array.row_count();
    let row_bytes = array.byte_len()? / row_count.max(1);
    if row_bytes == 0 && row_count > MAX_EMPTY_ELEMENTS {
        refuse!("its header claims {row_count} rows that hold no bytes");
    }
    let max_batch_bytes = MAX_BATCH_BYTES.min(arena.budget().limit() / 64);
    let rows_per_batch = (max_batch_bytes / row_bytes.max(1)).clamp(1, row_count.max(1));
    let batch_bytes = rows_per_batch * row_bytes;
    let conversion_bytes = batch_bytes.saturating_mul(CONVERSION_BYTES_PER_BYTE);
    let _reservation = arena.budget().reserve(conversion_bytes)?;

    let mut buffer = vec![0; batch_bytes];
    let mut collector = BlockCollector::new(Arc::new(schema), arena);
    for first_row in (0..row_count).step_by(rows_per_batch) {
        let batch_rows = rows_per_batch.min(row_count - first_row);
        let batch = &mut buffer[..batch_rows * row_bytes];
        source.read_exact(batch)?;
        let columns = Columns::of(name, array, batch_rows, batch)?;
        collector.push_copy(&Block::new(batch_rows, columns.arrays))?;
    }
    collector.finish()
}
