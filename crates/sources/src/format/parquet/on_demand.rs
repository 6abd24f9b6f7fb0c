//! Serves a Parquet file on demand. Each row group is a chunk, whose columns are read one by one.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::file::metadata::RowGroupMetaData;
use slicewire_core::dataset::Table;
use slicewire_core::dataset::stored::{Bounds, SectionEstimate};
use slicewire_core::segment::Arena;
use slicewire_protocol::error::{Result, catch_parser_panic, invalid, refuse};

use super::bands::{Band, narrow_footer};
use super::memory_estimate::{ArrowLeaf, arrow_leaves};
use super::repair::MAX_DICTIONARY_HEADER_BYTES;
use super::row_groups::RowGroupReader;
use super::sections::{self, PageWalk};
use super::sizing::to_count;
use super::{footer, statistics};
use crate::format::dense::min_section_bytes;
use crate::format::{OnDemandReader, SectionSearch, running_totals};
use crate::storage::SourceFile;

/// One column of one row group.
struct ColumnChunk {
    /// The range of the file that holds the pages of all the column's leaves.
    byte_range: Range<u64>,
    /// An estimate of the memory that the column takes once it is decoded. It is never 0.
    decoded_bytes: usize,
}

impl ColumnChunk {
    /// Locates the column whose leaves have these indices in the file, and these Arrow types.
    fn locate(
        row_group: &RowGroupMetaData,
        leaf_indices: Range<usize>,
        leaves: &[ArrowLeaf],
        file_len: u64,
    ) -> Result<Self> {
        let row_count = to_count(row_group.num_rows());
        let mut start = u64::MAX;
        let mut end = 0;
        let mut decoded_bytes = 0.0;
        for (leaf_index, leaf) in leaf_indices.zip(leaves) {
            let column = row_group.column(leaf_index);
            let (leaf_start, leaf_len) = column.byte_range();
            start = start.min(leaf_start);
            end = end.max(leaf_start.saturating_add(leaf_len));
            // Measuring a dictionary's strings would take a request for each file.
            let mean_string_len = || Ok(0.0);
            decoded_bytes += leaf
                .estimate_bytes(column, row_count, mean_string_len)
                .map_err(invalid)?;
        }
        // An old writer may have understated the size, so a little more is fetched.
        let end = end.saturating_add(MAX_DICTIONARY_HEADER_BYTES);
        let end = end.min(file_len);
        Ok(Self {
            byte_range: start.min(end)..end,
            decoded_bytes: (decoded_bytes as usize).max(1),
        })
    }
}

/// Where each column of each row group lies in a Parquet file, with the footer that decodes it.
pub struct OnDemandParquet {
    metadata: ArrowReaderMetadata,
    /// The columns that are served.
    schema: SchemaRef,
    /// For each served column, the indices of its leaves in the file.
    column_leaves: Vec<Range<usize>>,
    /// For each row group, the number of rows up to its end.
    group_ends: Vec<usize>,
    /// The served columns of the first row group, then those of the second, and so on.
    chunks: Vec<ColumnChunk>,
    file_len: u64,
    min_section_bytes: usize,
}

impl OnDemandParquet {
    /// Locates the columns that `reader` has selected. This reads nothing from the file.
    pub fn new(reader: &RowGroupReader) -> Result<Self> {
        let Some(column_leaves) = reader.column_leaves() else {
            refuse!("it has a column without values of any kind");
        };
        let all_leaves = arrow_leaves(&reader.schema);
        let row_groups = reader.footer().row_groups();
        let file_len = reader.file.len();

        let mut chunks = Vec::with_capacity(row_groups.len() * column_leaves.len());
        for row_group in row_groups {
            let mut first_leaf = 0;
            for leaf_indices in &column_leaves {
                let leaves = &all_leaves[first_leaf..][..leaf_indices.len()];
                let chunk = ColumnChunk::locate(row_group, leaf_indices.clone(), leaves, file_len)?;
                chunks.push(chunk);
                first_leaf += leaves.len();
            }
        }
        let row_counts = row_groups.iter().map(|group| to_count(group.num_rows()));
        Ok(Self {
            metadata: reader.metadata.clone(),
            schema: reader.schema.clone(),
            column_leaves,
            group_ends: running_totals(row_counts),
            chunks,
            file_len,
            min_section_bytes: min_section_bytes(reader.arena.budget()),
        })
    }

    fn schema_of_column(&self, column: usize) -> SchemaRef {
        Arc::new(Schema::new([self.schema.fields()[column].clone()]))
    }

    fn chunk(&self, group: usize, column: usize) -> &ColumnChunk {
        &self.chunks[group * self.column_leaves.len() + column]
    }
}

impl OnDemandReader for OnDemandParquet {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn chunk_ends(&self) -> &[usize] {
        &self.group_ends
    }

    fn byte_ranges(&self, group: usize, column: usize) -> Vec<Range<u64>> {
        vec![self.chunk(group, column).byte_range.clone()]
    }

    fn decoded_bytes(&self, group: usize, column: usize) -> usize {
        self.chunk(group, column).decoded_bytes
    }

    fn bounds(&self, group: usize, column: usize) -> Option<Bounds> {
        let footer = self.metadata.metadata();
        let leaf = self.column_leaves[column].start;
        let field = self.schema.field(column);
        // Statistics that make the library panic count as missing.
        catch_parser_panic(|| Ok(statistics::trusted_bounds(footer, group, leaf, field)))
            .unwrap_or(None)
    }

    fn decode(&self, group: usize, column: usize, bytes: Bytes, arena: &Arena) -> Result<Table> {
        let file = SourceFile::in_memory_at(self.chunk(group, column).byte_range.start, bytes);
        let schema = self.schema_of_column(column);
        let column_leaves = &self.column_leaves[column..=column];
        Band::new(&file, &self.metadata, group, column_leaves, schema, arena).read(None)
    }

    fn estimate_sections(&self, group: usize, column: usize) -> SectionEstimate {
        let footer = self.metadata.metadata();
        sections::estimate(
            self.schema.field(column),
            &footer.row_group(group).columns()[self.column_leaves[column].clone()],
            footer.file_metadata().created_by(),
            self.chunk(group, column).decoded_bytes,
            self.min_section_bytes,
        )
    }

    fn section_search(&self, group: usize, column: usize) -> Option<Box<dyn SectionSearch>> {
        if self.estimate_sections(group, column).count == 1 {
            return None;
        }
        let column_leaves = &self.column_leaves[column..=column];
        let schema = self.schema_of_column(column);
        Some(Box::new(PageWalk::new(
            narrow_footer(&self.metadata, group, column_leaves, &schema).ok()?,
            self.file_len,
            self.chunk(group, column).decoded_bytes,
            self.min_section_bytes,
        )))
    }

    fn metadata_bytes(&self) -> usize {
        footer::bytes_in_memory(&self.metadata) + size_of_val(&self.chunks[..])
    }
}
