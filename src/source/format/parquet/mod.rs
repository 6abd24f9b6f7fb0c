//! Parquet files.

mod footer;
mod lists;
mod pages;
mod parts;
mod repair;
mod runs;
mod sizing;

use std::sync::Arc;

use arrow_schema::SchemaRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaData;

use super::{Format, Input, Member, Opened, Outline, Parts};
use crate::blocks::Packer;
use crate::dataset::{Block, Table, side_by_side};
use crate::error::{Result, Tag, contain, invalid, quoted, refuse};
use crate::segment::Arena;
use crate::source::storage::SourceFile;
use lists::Lists;
use pages::Pages;

const MAGIC: &[u8] = b"PAR1";

pub struct Parquet;

impl Format for Parquet {
    fn extensions(&self) -> &'static [&'static str] {
        &["parquet", "parq", "pq"]
    }

    fn magic(&self) -> Option<&'static [u8]> {
        Some(MAGIC)
    }

    fn open<'a>(&self, input: &'a Input) -> Result<Opened<'a>> {
        let (file, arena) = (input.bytes, input.reading.arena);
        if file.len() < 12 || file.peek(file.len() - 4, 4)? != MAGIC {
            refuse!("it is truncated: a Parquet file ends with a footer, and this has none");
        }
        let metadata = contain(|| footer::read(&Pages::new(file, arena.budget().reserve(0)?), arena.budget()))?;
        let all = metadata.schema();
        let kept: Vec<_> = (0..all.fields().len()).filter(|&at| input.reading.keeps(all.field(at).name())).collect();
        let schema = Arc::new(all.project(&kept).map_err(invalid)?);
        let mask = ProjectionMask::roots(metadata.parquet_schema(), kept);
        refuse_encrypted(metadata.metadata(), &mask)?;
        Ok(Opened::one(RowGroups { file, metadata, mask, schema, arena }))
    }
}

/// The first bytes of a file whose name and last bytes say that it is Parquet. That spares one of its two requests.
pub fn start_by_its_end(file: &SourceFile, extension: &str) -> Result<Option<Vec<u8>>> {
    let is_likely = file.is_far() && Parquet.extensions().contains(&extension);
    Ok(is_likely.then(|| file.peek(file.len().saturating_sub(4), 4)).transpose()?.filter(|end| end == MAGIC))
}

fn refuse_encrypted(footer: &ParquetMetaData, mask: &ProjectionMask) -> Result<()> {
    let mut columns = footer.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
    match columns.find(|(leaf, column)| mask.leaf_included(*leaf) && column.crypto_metadata().is_some()) {
        None => Ok(()),
        Some((_, column)) => refuse!(
            "its column {} is encrypted; write it again without encryption, or leave that column out with `columns`",
            quoted(&column.column_path().string())
        ),
    }
}

/// A file, and the columns to read from it. Each row group is a chunk.
struct RowGroups<'a> {
    file: &'a SourceFile,
    metadata: ArrowReaderMetadata,
    mask: ProjectionMask,
    schema: SchemaRef,
    arena: &'a Arena,
}

impl Member for RowGroups<'_> {
    fn chunks(&self) -> usize {
        self.metadata.metadata().num_row_groups().max(1)
    }

    fn read_chunk(&self, group: usize) -> Result<Table> {
        if self.metadata.metadata().row_groups().get(group).is_none_or(|group| group.num_rows() == 0) {
            return Table::new(self.schema.clone(), []);
        }
        // The library names what is wrong with a file.
        match contain(|| self.decode_with_lists(group)) {
            Ok(Some(table)) => return Ok(table),
            Err(error) if error.kind() != Tag::InvalidRequest => return Err(error),
            _ => {}
        }
        contain(|| self.decode(&self.metadata, group, None)).or_else(|error| match error.kind() {
            Tag::InvalidRequest => contain(|| self.decode_mended(group)).ok().flatten().ok_or(error),
            _ => Err(error),
        })
    }

    fn outline(&self) -> Result<Outline> {
        let (footer, pages) = (self.metadata.metadata(), self.pages()?);
        let bytes = contain(|| {
            sizing::in_memory(footer, &self.mask, &self.schema, &pages).map_err(|cause| pages.explain(cause))
        })?;
        Ok(Outline { schema: self.schema.clone(), rows: footer.file_metadata().num_rows() as usize, bytes })
    }

    fn parts(&self) -> Result<Option<Box<dyn Parts>>> {
        contain(|| Ok(Some(Box::new(parts::Columns::of(self)?) as _)))
    }
}

impl RowGroups<'_> {
    fn pages(&self) -> Result<Pages> {
        Ok(Pages::new(self.file, self.arena.budget().reserve(0)?))
    }

    /// Leaves to the library only the columns that are not [`Lists`]. `None` if that is all of them.
    fn decode_with_lists(&self, group: usize) -> Result<Option<Table>> {
        let (file, outline) = (self.metadata.parquet_schema(), self.metadata.metadata().row_group(group));
        let leaves = Vec::from_iter((0..file.num_columns()).filter(|&leaf| self.mask.leaf_included(leaf)));
        let columns = Vec::from_iter(
            leaves.chunk_by(|&one, &next| file.get_column_root_idx(one) == file.get_column_root_idx(next)),
        );
        let lists =
            columns.iter().zip(self.schema.fields()).map(|(leaves, field)| Lists::of(field, outline.column(leaves[0])));
        let lists = Vec::from_iter(lists);
        let (mut order, others): (Vec<_>, Vec<_>) = (0..lists.len()).partition(|&at| lists[at].is_some());
        if order.is_empty() || columns.len() != self.schema.fields().len() {
            return Ok(None);
        }
        let (budget, pages, mut parts) = (self.arena.budget(), self.pages()?, Vec::new());
        let sizing = sizing::of_group(outline, &self.mask, &self.schema, &pages, budget.limit())
            .map_err(|cause| pages.explain(cause))?;
        for column in lists.iter().flatten() {
            let read = column.read(&pages, sizing::count(outline.num_rows()), sizing.batch_rows, self.arena)?;
            let Some(table) = read else { return Ok(None) };
            parts.push((String::new(), table));
        }
        if !others.is_empty() {
            let mask = ProjectionMask::leaves(file, others.iter().flat_map(|&at| columns[at]).copied());
            let schema = Arc::new(self.schema.project(&others).map_err(invalid)?);
            let rest = RowGroups { mask, schema, metadata: self.metadata.clone(), ..*self };
            parts.push((String::new(), rest.decode(&self.metadata, group, Some(sizing.batch_rows))?));
        }
        order.extend(others);
        let mut places = Vec::from_iter(0..order.len());
        places.sort_by_key(|&place| order[place]);
        let blocks = side_by_side(&parts, budget)?.into_blocks();
        Table::new(self.schema.clone(), blocks.iter().map(|block| block.select(&places))).map(Some)
    }

    /// Decodes a row group a few megabytes at a time, or in batches of no more rows than that.
    fn decode(&self, metadata: &ArrowReaderMetadata, group: usize, batch_rows: Option<usize>) -> Result<Table> {
        let (outline, budget, pages) = (metadata.metadata().row_group(group), self.arena.budget(), self.pages()?);
        let sizing = sizing::of_group(outline, &self.mask, &self.schema, &pages, budget.limit())
            .map_err(|cause| pages.explain(cause))?;
        let _decoding = budget.reserve(sizing.scratch_bytes)?;
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(pages.clone(), metadata.clone())
            .with_row_groups(vec![group])
            .with_projection(self.mask.clone())
            .with_batch_size(batch_rows.unwrap_or(sizing.batch_rows))
            .build()
            .map_err(|cause| pages.explain(cause))?;
        let mut packer = Packer::new(self.schema.clone(), self.arena);
        for batch in batches {
            packer.copy(&Block::from(&batch.map_err(|cause| pages.explain(cause))?))?;
        }
        let (table, declared) = (packer.finish()?, outline.num_rows());
        if table.rows() as i64 != declared {
            refuse!("it is corrupt: its footer declares {declared} rows where its pages hold {}", table.rows());
        }
        Ok(table)
    }

    /// A second try at a row group that failed, if its footer understates the size of some columns.
    fn decode_mended(&self, group: usize) -> Result<Option<Table>> {
        let footer = self.metadata.metadata();
        let Some(mended) = repair::with_true_sizes(footer.row_group(group), &self.mask, &self.pages()?) else {
            return Ok(None);
        };
        let alone = Arc::new(ParquetMetaData::new(footer.file_metadata().clone(), vec![mended]));
        let options = ArrowReaderOptions::new().with_schema(self.metadata.schema().clone());
        self.decode(&ArrowReaderMetadata::try_new(alone, options).map_err(invalid)?, 0, None).map(Some)
    }
}
