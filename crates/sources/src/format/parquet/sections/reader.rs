//! Locates and decodes the sections of one column of one row group.

use std::ops::Range;

use arrow_array::{Array, UInt8Array};
use arrow_data::ArrayData;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, RowSelector};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use slicewire_core::blocks::BlockCollector;
use slicewire_core::dataset::stored::{SharedDictionaries, SharedDictionary, new_id};
use slicewire_core::dataset::{Block, Table};
use slicewire_core::segment::Arena;
use slicewire_protocol::error::{Error, Result, Tag, catch_parser_panic, invalid};

use super::division::section_ends;
use super::excerpt::Excerpt;
use super::leaf::{self, LeafPages, PageEdge, PageRun};
use crate::format::OnDemandReader;
use crate::format::dense::rows_of_chunk;
use crate::format::member::len_of;
use crate::format::parquet::footer;
use crate::format::parquet::lists::{ListColumn, RowEdges};
use crate::format::parquet::page_source::PageSource;
use crate::format::parquet::sizing::{BatchSizing, to_count};
use crate::storage::SourceFile;

/// The column of the sections' rows. Column `1 + n` stands for the dictionary page of leaf `n`.
const ROWS_COLUMN: usize = 0;

/// A table of one column, whose chunks are the sections of one row group.
pub struct ParquetSections {
    /// A footer that has only this column and this row group.
    metadata: ArrowReaderMetadata,
    leaves: Vec<LeafPages>,
    /// For each leaf, the key under which its dictionary page is cached. This is `None` unless
    /// several sections need that page. Otherwise it is fetched with the one that does.
    dictionary_keys: Vec<Option<u64>>,
    section_ends: Vec<usize>,
    decoded_bytes_per_row: f64,
}

/// What one section needs of one leaf.
struct LeafPart<'a> {
    /// The leaf's position in the column.
    leaf: usize,
    pages: PageRun<'a>,
    dictionary: DictionaryNeed,
}

enum DictionaryNeed {
    None,
    /// The dictionary page in this range of the file is fetched with the section.
    Own(Range<u64>),
    Shared(SharedDictionary),
}

impl ParquetSections {
    /// `decoded_bytes` estimates the size of the whole column as Arrow arrays.
    pub fn new(
        metadata: ArrowReaderMetadata,
        leaves: Vec<LeafPages>,
        decoded_bytes: usize,
        min_section_bytes: usize,
    ) -> Self {
        let row_group = metadata.metadata().row_group(0);
        let decoded_bytes_per_row = decoded_bytes as f64 / row_group.num_rows() as f64;
        let min_rows = (min_section_bytes as f64 / decoded_bytes_per_row) as usize;
        let largest = &leaves[leaf::largest_of(row_group.columns())];
        let section_ends = section_ends(&leaves, largest, min_rows);

        let is_shared = |leaf: &LeafPages| {
            let rows = (0..section_ends.len()).map(|section| rows_of_chunk(&section_ends, section));
            let users = rows.filter(|rows| leaf.covering(rows).needs_dictionary());
            users.count() > 1
        };
        let dictionary_keys = leaves
            .iter()
            .map(|leaf| {
                if is_shared(leaf) {
                    Some(new_id())
                } else {
                    None
                }
            })
            .collect();
        Self {
            metadata,
            leaves,
            dictionary_keys,
            section_ends,
            decoded_bytes_per_row,
        }
    }

    fn parts_of(&self, section: usize) -> impl Iterator<Item = LeafPart<'_>> {
        let rows = rows_of_chunk(&self.section_ends, section);
        self.leaves
            .iter()
            .enumerate()
            .map(move |(leaf, all_pages)| {
                let pages = all_pages.covering(&rows);
                let dictionary = match self.dictionary_keys[leaf] {
                    _ if !pages.needs_dictionary() => DictionaryNeed::None,
                    None => DictionaryNeed::Own(all_pages.dictionary.clone()),
                    Some(key) => DictionaryNeed::Shared(SharedDictionary {
                        key,
                        as_column: 1 + leaf,
                    }),
                };
                LeafPart {
                    leaf,
                    pages,
                    dictionary,
                }
            })
    }

    /// Lays each leaf's pages after its dictionary page, as if they were a file of their own.
    /// Returns the bytes of that file, and its only row group.
    fn assemble(
        &self,
        section: usize,
        fetched: Bytes,
        dictionaries: &[ArrayData],
    ) -> Result<(Bytes, RowGroupMetaData)> {
        let whole_group = self.metadata.metadata().row_group(0);
        let mut dictionaries = dictionaries.iter();
        let mut unused = &fetched[..];
        let mut slices = Vec::new();
        let mut leaves = Vec::new();
        let mut start = 0;
        let mut row_count = 0;
        for part in self.parts_of(section) {
            let mut fetched_len = len_of(&part.pages.byte_range());
            let mut shared: &[u8] = &[];
            match &part.dictionary {
                DictionaryNeed::None => {}
                DictionaryNeed::Own(range) => fetched_len += len_of(range),
                DictionaryNeed::Shared(_) => {
                    let dictionary = dictionaries.next().ok_or_else(missing_bytes)?;
                    shared = &dictionary.buffer(0)[..dictionary.len()];
                }
            }
            let own = unused.split_off(..fetched_len).ok_or_else(missing_bytes)?;
            slices.extend([shared, own]);
            let end = start + shared.len() + own.len();
            let leaf = whole_group.column(part.leaf);
            leaves.push(with_pages_at(leaf, start..end, part.pages.levels())?);
            start = end;
            row_count = row_count.max(part.pages.begun_rows());
        }
        let row_group = RowGroupMetaData::builder(whole_group.schema_descr_ptr())
            .set_num_rows(row_count as i64)
            .set_column_metadata(leaves)
            .build()
            .map_err(invalid)?;
        if start == fetched.len() {
            return Ok((fetched, row_group));
        }
        Ok((slices.concat().into(), row_group))
    }

    /// Returns `None` unless the column is plain lists of numbers.
    fn decode_with_list_fast_path(
        &self,
        section: usize,
        source: &SectionSource,
        arena: &Arena,
    ) -> Result<Option<Table>> {
        let field = &self.metadata.schema().fields()[0];
        let Some(list) = ListColumn::new(field, source.row_group.column(0)) else {
            return Ok(None);
        };
        // Such a column has one leaf, so a section starts with the first row that its pages begin.
        let rows = rows_of_chunk(&self.section_ends, section);
        let pages = self.leaves[0].covering(&rows);
        let edges = RowEdges {
            begins_within_row: pages.start().is_within_row,
            has_later_rows: pages.end().rows_before > rows.end,
        };
        let block_rows = source.sizing.batch_rows;
        list.with_edges(edges)
            .read(&source.pages, rows.len(), block_rows, arena)
    }

    fn decode_with_library(
        &self,
        section: usize,
        source: &SectionSource,
        arena: &Arena,
    ) -> Result<Table> {
        let explain = |cause| source.pages.explain(cause);
        let rows = rows_of_chunk(&self.section_ends, section);
        let file_metadata = self.metadata.metadata().file_metadata();
        let excerpt = Excerpt {
            footer: ParquetMetaData::new(file_metadata.clone(), vec![source.row_group.clone()]),
            pages: source.pages.clone(),
            row_count: rows.end,
            edges: self
                .parts_of(section)
                .map(|part| part.pages.edges.to_vec())
                .collect(),
        };
        let schema = self.schema();
        let levels = parquet_to_arrow_field_levels(
            self.metadata.parquet_schema(),
            ProjectionMask::all(),
            Some(schema.fields()),
        )
        .map_err(explain)?;
        let selection = vec![
            RowSelector::skip(rows.start),
            RowSelector::select(rows.len()),
        ];

        let _scratch = arena.budget().reserve(source.sizing.scratch_bytes)?;
        let batches = ParquetRecordBatchReader::try_new_with_row_groups(
            &levels,
            &excerpt,
            source.sizing.batch_rows,
            Some(selection.into()),
        )
        .map_err(explain)?;
        let mut collector = BlockCollector::new(schema, arena);
        for batch in batches {
            let batch = batch.map_err(|cause| source.pages.explain(cause))?;
            collector.push_copy(&Block::from(&batch))?;
        }
        collector.finish()
    }
}

/// One section, ready to be decoded.
struct SectionSource {
    pages: PageSource,
    /// Says where each leaf lies in `pages`.
    row_group: RowGroupMetaData,
    sizing: BatchSizing,
}

impl OnDemandReader for ParquetSections {
    fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
    }

    fn chunk_ends(&self) -> &[usize] {
        &self.section_ends
    }

    fn byte_ranges(&self, section: usize, column: usize) -> Vec<Range<u64>> {
        if column != ROWS_COLUMN {
            return vec![self.leaves[column - 1].dictionary.clone()];
        }
        let mut ranges = Vec::new();
        for part in self.parts_of(section) {
            let mut pages = part.pages.byte_range();
            match part.dictionary {
                // One range is not copied after it has been fetched, as two would be.
                DictionaryNeed::Own(range) if range.end == pages.start => pages.start = range.start,
                DictionaryNeed::Own(range) => ranges.push(range),
                DictionaryNeed::None | DictionaryNeed::Shared(_) => {}
            }
            ranges.push(pages);
        }
        ranges
    }

    fn decoded_bytes(&self, section: usize, column: usize) -> usize {
        if column != ROWS_COLUMN {
            return len_of(&self.leaves[column - 1].dictionary);
        }
        let rows = rows_of_chunk(&self.section_ends, section).len();
        (rows as f64 * self.decoded_bytes_per_row).ceil() as usize
    }

    fn decode(&self, section: usize, column: usize, bytes: Bytes, arena: &Arena) -> Result<Table> {
        self.decode_with(section, column, bytes, Vec::new(), arena)
    }

    fn shared_dictionaries(&self) -> Option<&dyn SharedDictionaries> {
        Some(self)
    }

    fn metadata_bytes(&self) -> usize {
        let edge_count: usize = self.leaves.iter().map(|leaf| leaf.edges.capacity()).sum();
        footer::bytes_in_memory(&self.metadata) + edge_count * size_of::<PageEdge>()
    }
}

impl SharedDictionaries for ParquetSections {
    fn needed_by(&self, section: usize, _column: usize) -> Vec<SharedDictionary> {
        let shared = |part: LeafPart| match part.dictionary {
            DictionaryNeed::Shared(dictionary) => Some(dictionary),
            DictionaryNeed::None | DictionaryNeed::Own(_) => None,
        };
        self.parts_of(section).filter_map(shared).collect()
    }

    /// Keeps the page as it is stored, since the library takes a dictionary in no other form.
    fn decode_dictionary(
        &self,
        _dictionary: SharedDictionary,
        _column: usize,
        bytes: Bytes,
        arena: &Arena,
    ) -> Result<ArrayData> {
        Ok(UInt8Array::new(arena.store(&bytes)?.into(), None).into_data())
    }

    fn decode_with(
        &self,
        section: usize,
        _column: usize,
        bytes: Bytes,
        dictionaries: Vec<ArrayData>,
        arena: &Arena,
    ) -> Result<Table> {
        let budget = arena.budget();
        let mut assembled = budget.reserve(0)?;
        if !dictionaries.is_empty() {
            let dictionary_bytes: usize = dictionaries.iter().map(ArrayData::len).sum();
            assembled.grow(dictionary_bytes + bytes.len())?;
        }
        let (bytes, row_group) = self.assemble(section, bytes, &dictionaries)?;
        let pages = PageSource::new(&SourceFile::in_memory(bytes), budget)?;
        let all_leaves = ProjectionMask::all();
        let schema = self.metadata.schema();
        let sizing = BatchSizing::choose(&row_group, &all_leaves, schema, &pages, budget.limit())
            .map_err(|cause| pages.explain(cause))?;
        let source = SectionSource {
            pages,
            row_group,
            sizing,
        };
        match catch_parser_panic(|| self.decode_with_list_fast_path(section, &source, arena)) {
            Ok(Some(table)) => Ok(table),
            Err(error) if error.kind() != Tag::InvalidRequest => Err(error),
            // The library is better at saying what is wrong with a file.
            Ok(None) | Err(_) => self.decode_with_library(section, &source, arena),
        }
    }
}

fn missing_bytes() -> Error {
    Tag::Internal.error("a section lacks some of its pages")
}

/// Describes some pages of `leaf` that have this many `levels`, and lie in this `range` of a file.
pub fn with_pages_at(
    leaf: &ColumnChunkMetaData,
    range: Range<usize>,
    levels: usize,
) -> Result<ColumnChunkMetaData> {
    let share_of_levels = levels as f64 / to_count(leaf.num_values()).max(1) as f64;
    let scaled = |bytes: i64| (bytes as f64 * share_of_levels) as i64;
    leaf.clone()
        .into_builder()
        .set_dictionary_page_offset(None)
        .set_data_page_offset(range.start as i64)
        .set_total_compressed_size(range.len() as i64)
        .set_num_values(levels as i64)
        .set_total_uncompressed_size(scaled(leaf.uncompressed_size()))
        .set_unencoded_byte_array_data_bytes(leaf.unencoded_byte_array_data_bytes().map(scaled))
        .build()
        .map_err(invalid)
}
