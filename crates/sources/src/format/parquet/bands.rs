//! Reads a wide row group in *bands*, each of which is a few neighbouring columns.
//!
//! The library keeps a decoder and a decompressor open for each column that it reads, and walks the
//! whole schema to set them up. So it is given a footer that has only one band's columns, and the
//! memory and time that it needs grow with the band alone.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::schema::types::{SchemaDescriptor, Type};
use slicewire_core::dataset::size::block_overhead;
use slicewire_core::dataset::{Block, Table};
use slicewire_core::segment::Arena;
use slicewire_protocol::error::{Result, catch_parser_panic};

use super::row_groups::RowGroupReader;
use super::sizing::{BatchSizing, MAX_UNCOUNTED_LEAVES};
use crate::storage::SourceFile;

/// Some neighbouring columns of one row group, ready to be read.
pub struct Band<'a> {
    reader: RowGroupReader<'a>,
    /// The index of the row group in the footer that `reader` has.
    group: usize,
}

impl<'a> Band<'a> {
    /// Prepares to read the columns of `schema` from one row group. For each of those columns,
    /// `column_leaves` has the indices of its leaves in the file.
    pub fn new(
        file: &'a SourceFile,
        file_metadata: &ArrowReaderMetadata,
        group: usize,
        column_leaves: &[Range<usize>],
        schema: SchemaRef,
        arena: &'a Arena,
    ) -> Self {
        if let Ok(metadata) = narrow_footer(file_metadata, group, column_leaves, &schema) {
            let reader = RowGroupReader {
                file,
                metadata,
                mask: ProjectionMask::all(),
                schema,
                arena,
            };
            return Self { reader, group: 0 };
        }
        // The library infers some types that it does not accept as hints. The whole footer gives
        // the same rows, and is only slower.
        let leaves = column_leaves.iter().cloned().flatten();
        let reader = RowGroupReader {
            file,
            metadata: file_metadata.clone(),
            mask: ProjectionMask::leaves(file_metadata.parquet_schema(), leaves),
            schema,
            arena,
        };
        Self { reader, group }
    }

    /// Decodes the band. Without a `sizing`, one is chosen.
    pub fn read(&self, sizing: Option<BatchSizing>) -> Result<Table> {
        self.reader.read(self.group, sizing)
    }

    fn choose_sizing(&self) -> Result<BatchSizing> {
        catch_parser_panic(|| self.reader.choose_sizing(self.group))
    }
}

/// Builds the footer of a file that has only these columns and this row group. The offsets of the
/// pages stay as they are.
pub fn narrow_footer(
    file_metadata: &ArrowReaderMetadata,
    group: usize,
    column_leaves: &[Range<usize>],
    schema: &SchemaRef,
) -> ParquetResult<ArrowReaderMetadata> {
    let parquet_schema = file_metadata.parquet_schema();
    let columns = column_leaves
        .iter()
        .map(|leaves| parquet_schema.get_column_root_ptr(leaves.start));
    let root = Type::group_type_builder("schema")
        .with_fields(columns.collect())
        .build()?;
    let descriptor = Arc::new(SchemaDescriptor::new(Arc::new(root)));

    let whole_group = file_metadata.metadata().row_group(group);
    let row_count = whole_group.num_rows();
    let leaves = column_leaves.iter().cloned().flatten();
    let column_chunks = leaves.map(|leaf| whole_group.column(leaf).clone());
    let narrow_group = RowGroupMetaData::builder(descriptor.clone())
        .set_num_rows(row_count)
        .set_column_metadata(column_chunks.collect())
        .build()?;

    let version = file_metadata.metadata().file_metadata().version();
    let narrow_file = FileMetaData::new(version, row_count, None, None, descriptor, None);
    let footer = ParquetMetaData::new(narrow_file, vec![narrow_group]);
    let options = ArrowReaderOptions::new().with_schema(schema.clone());
    ArrowReaderMetadata::try_new(Arc::new(footer), options)
}

/// Reads a row group band by band. `column_leaves` is [`RowGroupReader::column_leaves`].
pub fn read_row_group(
    reader: &RowGroupReader,
    group: usize,
    column_leaves: &[Range<usize>],
) -> Result<Table> {
    // A band is built anew for each use, so that only one narrow footer is in memory at a time.
    let band_of = |columns: &Range<usize>| {
        let fields = reader.schema.fields()[columns.clone()].to_vec();
        Band::new(
            reader.file,
            &reader.metadata,
            group,
            &column_leaves[columns.clone()],
            Arc::new(Schema::new(fields)),
            reader.arena,
        )
    };
    let band_columns = split_into_bands(column_leaves);

    let mut sizings = Vec::with_capacity(band_columns.len());
    for columns in &band_columns {
        sizings.push(band_of(columns).choose_sizing()?);
    }
    // Bands with the same batch size have the same block edges, so joining them cuts no block.
    let smallest_batch = sizings.iter().map(|sizing| sizing.batch_rows).min();
    let batch_rows = smallest_batch.unwrap_or(1);

    let mut tables = Vec::with_capacity(band_columns.len());
    let mut overhead = reader.arena.budget().reserve(0)?;
    for (columns, sizing) in band_columns.iter().zip(sizings) {
        let table = band_of(columns).read(Some(sizing.with_batch_rows(batch_rows)))?;
        overhead.grow(table.blocks().len() * block_overhead(table.schema()))?;
        tables.push(table);
    }

    let block_ends: BTreeSet<_> = tables.iter().flat_map(Table::block_ends).collect();
    let bytes_per_block = block_overhead(&reader.schema);
    overhead.grow(block_ends.len().saturating_mul(bytes_per_block))?;
    Table::new(reader.schema.clone(), join_bands(&tables, &block_ends))
}

/// Puts the columns of all `tables` side by side, in blocks that end at `block_ends`.
fn join_bands(tables: &[Table], block_ends: &BTreeSet<usize>) -> Vec<Block> {
    let mut blocks = Vec::with_capacity(block_ends.len());
    let mut start = 0;
    for &end in block_ends {
        let mut columns = Vec::new();
        for block in tables.iter().flat_map(|table| table.blocks_of(start..end)) {
            columns.extend_from_slice(block.columns());
        }
        blocks.push(Block::new(end - start, columns));
        start = end;
    }
    blocks
}

/// Returns the columns of each band. A column that has many leaves is a band of its own.
fn split_into_bands(column_leaves: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut bands = Vec::new();
    let mut first_column = 0;
    let mut leaves_in_band = 0;
    for (column, leaves) in column_leaves.iter().enumerate() {
        if column > first_column && leaves_in_band + leaves.len() > MAX_UNCOUNTED_LEAVES {
            bands.push(first_column..column);
            first_column = column;
            leaves_in_band = 0;
        }
        leaves_in_band += leaves.len();
    }
    bands.push(first_column..column_leaves.len());
    bands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bands_are_filled_up_to_the_limit_and_never_split_a_column() {
        let column_leaves = [0..60, 60..64, 64..65, 65..200, 200..201];
        assert_eq!(split_into_bands(&column_leaves), [0..2, 2..3, 3..4, 4..5]);
    }
}
