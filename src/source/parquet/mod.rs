//! Parquet files.

mod footer;
mod pages;
mod sizing;

use std::sync::Arc;

use arrow_schema::SchemaRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use rayon::prelude::*;

use super::Loader;
use super::file::SourceFile;
use super::loader::WAVE;
use crate::dataset::{Block, Table};
use crate::error::{Result, contain, invalid, refuse};
use crate::ingest::Packer;
use crate::segment::Arena;
use pages::Pages;

/// A file, and the columns to read from it.
struct Reading<'a> {
    file: &'a SourceFile,
    metadata: ArrowReaderMetadata,
    mask: ProjectionMask,
    schema: SchemaRef,
    arena: &'a Arena,
}

/// Decodes the row groups in parallel, a few megabytes at a time.
pub fn read(file: &SourceFile, loader: &Loader) -> Result<Table> {
    if file.len() < 12 || file.peek(file.len() - 4, 4)? != b"PAR1" {
        refuse!("it is truncated: a Parquet file ends with a footer, and this has none");
    }
    let metadata = contain(|| footer::read(&Pages::new(file, loader.arena.budget().reserve(0)?)))?;
    let all = metadata.schema();
    let kept: Vec<_> = (0..all.fields().len()).filter(|&at| loader.keeps(all.field(at).name())).collect();
    let schema = Arc::new(all.project(&kept).map_err(invalid)?);
    let mask = ProjectionMask::roots(metadata.parquet_schema(), kept);
    let reading = Reading { file, metadata, mask, schema, arena: loader.arena };

    let footer = reading.metadata.metadata();
    let mut packer = Packer::new(reading.schema.clone(), loader.arena);
    for wave in Vec::from_iter(0..footer.num_row_groups()).chunks(WAVE) {
        let groups = wave.par_iter().map(|&group| contain(|| reading.read_group(group)));
        for group in groups.collect::<Result<Vec<_>>>()? {
            group.into_blocks().into_iter().try_for_each(|block| packer.adopt(block))?;
        }
    }
    check_rows(packer.finish()?, footer.file_metadata().num_rows())
}

impl Reading<'_> {
    fn read_group(&self, group: usize) -> Result<Table> {
        let (outline, budget) = (self.metadata.metadata().row_group(group), self.arena.budget());
        let mut packer = Packer::new(self.schema.clone(), self.arena);
        if outline.num_rows() == 0 {
            return packer.finish();
        }
        let pages = Pages::new(self.file, budget.reserve(0)?);
        let sizing = sizing::of_group(outline, &self.mask, &self.schema, &pages, budget.limit())
            .map_err(|cause| pages.explain(cause))?;
        let _decoding = budget.reserve(sizing.scratch_bytes)?;
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(pages.clone(), self.metadata.clone())
            .with_row_groups(vec![group])
            .with_projection(self.mask.clone())
            .with_batch_size(sizing.batch_rows)
            .build()
            .map_err(|cause| pages.explain(cause))?;
        for batch in batches {
            packer.copy(&Block::from(&batch.map_err(|cause| pages.explain(cause))?))?;
        }
        check_rows(packer.finish()?, outline.num_rows())
    }
}

fn check_rows(table: Table, declared: i64) -> Result<Table> {
    if table.rows() as i64 != declared {
        refuse!("it is corrupt: its footer declares {declared} rows where its pages hold {}", table.rows());
    }
    Ok(table)
}
