//! Serves a dense array on demand. The file has no chunks of its own, so any run of rows can be
//! one.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{Metadata, Schema, SchemaRef};
use bytes::Bytes;
use slicewire_core::blocks::BlockCollector;
use slicewire_core::dataset::Table;
use slicewire_core::dataset::size::{min_row_bytes, schema_bytes};
use slicewire_core::scalars::Kind;
use slicewire_core::segment::{Arena, Budget};
use slicewire_protocol::error::Result;

use super::array::DenseArray;
use super::byte_source::ByteSource;
use super::columns::schema_of;
use super::read::read_table;
use crate::format::OnDemandReader;

/// Returns the chunk size for a format that leaves the choice to the server.
///
/// A chunk should be large enough to be worth a request, and small enough that each of a
/// shuffle's many lanes can hold one within the memory limit.
pub(crate) fn target_chunk_bytes(budget: &Budget) -> usize {
    (budget.limit() / 1024).clamp(128 << 10, 4 << 20)
}

/// Returns the size that a section should at least have, for a format whose chunks can be divided.
///
/// Larger sections allow fewer lanes, so the size stops growing once it is worth a request.
pub(crate) fn min_section_bytes(budget: &Budget) -> usize {
    (target_chunk_bytes(budget) / 2).min(512 << 10)
}

/// Splits `row_count` rows into equal chunks, and returns the row after the end of each.
pub(crate) fn chunk_ends(row_count: usize, rows_per_chunk: usize) -> Vec<usize> {
    let chunk_count = row_count.div_ceil(rows_per_chunk);
    (1..=chunk_count)
        .map(|chunks| row_count.min(chunks * rows_per_chunk))
        .collect()
}

/// Returns the rows of `chunk`, given the row after the end of each chunk.
pub(crate) fn rows_of_chunk(chunk_ends: &[usize], chunk: usize) -> Range<usize> {
    let start = if chunk == 0 { 0 } else { chunk_ends[chunk - 1] };
    start..chunk_ends[chunk]
}

/// What is kept of an array in C order, so that its chunks can be fetched after its file is closed.
pub(super) struct DenseParts {
    name: String,
    array: DenseArray,
    /// The offset of the first row in the file.
    offset: u64,
    row_bytes: usize,
    schema: SchemaRef,
    chunk_ends: Vec<usize>,
}

impl DenseParts {
    /// The `array` must be in C order, and must not be empty.
    pub(super) fn new(
        name: &str,
        array: DenseArray,
        offset: u64,
        metadata: Metadata,
        budget: &Budget,
    ) -> Result<Self> {
        let row_bytes = array.byte_len()? / array.row_count();
        let rows_per_chunk = (target_chunk_bytes(budget) / row_bytes).max(1);
        let fields = schema_of(name, &array)?.fields;
        Ok(Self {
            name: name.to_owned(),
            offset,
            row_bytes,
            schema: Arc::new(Schema::new_with_metadata(fields, metadata)),
            chunk_ends: chunk_ends(array.row_count(), rows_per_chunk),
            array,
        })
    }

    fn offset_of_row(&self, row: usize) -> u64 {
        self.offset + (row * self.row_bytes) as u64
    }

    /// Decodes all columns of a chunk.
    fn decode_all(&self, chunk: usize, mut bytes: &[u8], arena: &Arena) -> Result<Table> {
        let mut array = self.array.clone();
        if let Some(row_count) = array.shape.first_mut() {
            *row_count = rows_of_chunk(&self.chunk_ends, chunk).len();
        }
        read_table(&self.name, &array, ByteSource::Stream(&mut bytes), arena)
    }
}

impl OnDemandReader for DenseParts {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn chunk_ends(&self) -> &[usize] {
        &self.chunk_ends
    }

    /// The fields of a record are interleaved, so every column needs the bytes of whole rows.
    fn byte_ranges(&self, chunk: usize, _column: usize) -> Vec<Range<u64>> {
        let rows = rows_of_chunk(&self.chunk_ends, chunk);
        let bytes = self.offset_of_row(rows.start)..self.offset_of_row(rows.end);
        vec![bytes]
    }

    fn decoded_bytes(&self, chunk: usize, column: usize) -> usize {
        let data_type = self.schema.field(column).data_type();
        let mut row_bytes = min_row_bytes(data_type).max(1);
        // The type of a string does not give its length, but the stored row limits it.
        if Kind::of(data_type).is_bytes() {
            row_bytes = row_bytes.max(self.row_bytes);
        }
        rows_of_chunk(&self.chunk_ends, chunk)
            .len()
            .saturating_mul(row_bytes)
    }

    fn decode(&self, chunk: usize, column: usize, bytes: Bytes, arena: &Arena) -> Result<Table> {
        if self.schema.fields().len() == 1 {
            return self.decode_all(chunk, &bytes, arena);
        }
        // The wanted field is copied out, so that it does not keep the other fields' memory alive.
        let wanted = self
            .decode_all(chunk, &bytes, &Arena::new(arena.budget()))?
            .select(&[column])?;
        let mut collector = BlockCollector::new(wanted.schema().clone(), arena);
        for block in wanted.blocks() {
            collector.push_copy(block)?;
        }
        collector.finish()
    }

    fn metadata_bytes(&self) -> usize {
        2 * schema_bytes(&self.schema) + size_of_val(self.chunk_ends.as_slice())
    }
}
