//! Parquet files.

mod pages;
mod sizing;

use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use rayon::prelude::*;

use super::file::SourceFile;
use crate::dataset::{Block, Table};
use crate::error::{Error, Result, contain, invalid, refuse};
use crate::ingest::Packer;
use crate::segment::Arena;
use pages::Pages;

/// Decodes the row groups in parallel, a few megabytes at a time.
pub fn read(file: &SourceFile, arena: &Arena) -> Result<Table> {
    if file.len() < 12 || file.peek(file.len() - 4, 4)? != b"PAR1" {
        refuse!("it is truncated: a Parquet file ends with a footer, and this has none");
    }
    let footer = Pages::new(file, arena.budget().reserve(0)?);
    let metadata = contain(|| ArrowReaderMetadata::load(&footer, ArrowReaderOptions::new()).map_err(corrupt))?;
    let groups = (0..metadata.metadata().num_row_groups()).into_par_iter();
    let groups = groups.map(|group| contain(|| read_group(file, &metadata, group, arena)));
    let mut packer = Packer::new(metadata.schema().clone(), arena);
    for group in groups.collect::<Result<Vec<_>>>()? {
        group.into_blocks().into_iter().try_for_each(|block| packer.adopt(block))?;
    }
    check_rows(packer.finish()?, metadata.metadata().file_metadata().num_rows())
}

fn read_group(file: &SourceFile, metadata: &ArrowReaderMetadata, group: usize, arena: &Arena) -> Result<Table> {
    let group_metadata = metadata.metadata().row_group(group);
    let mut packer = Packer::new(metadata.schema().clone(), arena);
    if group_metadata.num_rows() == 0 {
        return packer.finish();
    }
    let pages = Pages::new(file, arena.budget().reserve(0)?);
    let sizing =
        sizing::of_group(group_metadata, &pages, arena.budget().limit()).map_err(|cause| pages.explain(cause))?;
    let _decoding = arena.budget().reserve(sizing.scratch_bytes)?;
    let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(pages.clone(), metadata.clone())
        .with_row_groups(vec![group])
        .with_batch_size(sizing.batch_rows)
        .build()
        .map_err(corrupt)?;
    for batch in batches {
        packer.copy(&Block::from(&batch.map_err(|cause| pages.explain(cause))?))?;
    }
    check_rows(packer.finish()?, group_metadata.num_rows())
}

fn check_rows(table: Table, declared: i64) -> Result<Table> {
    if table.rows() as i64 != declared {
        refuse!("it is corrupt: its footer declares {declared} rows where its pages hold {}", table.rows());
    }
    Ok(table)
}

fn corrupt(cause: ParquetError) -> Error {
    invalid(format_args!("it is corrupt or unsupported: {cause}"))
}
