//! Goes from one page header of a column to the next, to learn which rows each page has.
//!
//! A header counts *levels*: values, nulls and empty lists. If each row has equally many, that
//! gives the rows. For ragged lists they come from a header of the second version, or from the
//! offset index. Failing those, the walk must read each page and count.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::column::page::PageReader;
use parquet::file::metadata::ColumnChunkMetaData;
use slicewire_core::segment::Budget;
use slicewire_core::tensor::list_item;
use slicewire_core::tensor::nesting::children;
use slicewire_protocol::error::{Error, Result, Tag, catch_parser_panic, invalid};

use super::headers::{PageHeader, PageKind, parse_offset_index};
use super::leaf::{self, LeafPages, PageEdge};
use super::reader::{ParquetSections, with_pages_at};
use super::row_check::row_starts_in;
use crate::format::parquet::lists::{RowStarts, count_row_starts};
use crate::format::parquet::page_source::PageSource;
use crate::format::parquet::sizing::to_count;
use crate::format::{OnDemandReader, SectionSearch};
use crate::storage::SourceFile;

/// Most headers fit in this. Those with statistics of long strings take a longer read.
const USUAL_HEADER_BYTES: usize = 256;
const MAX_HEADER_BYTES: usize = 1 << 20;
/// The first repetition level lies within this many bytes after a header of the second version.
const FIRST_LEVEL_BYTES: usize = 16;
/// A read for each header of pages this small would take longer than reading all their bytes.
const SMALL_PAGE_BYTES: usize = 16 << 10;
const BULK_READ_BYTES: usize = 1 << 20;
/// These bound the memory of a walk, which is counted only once the walk has ended.
const MAX_PAGES: usize = 1 << 14;
const MAX_OFFSET_INDEX_BYTES: usize = 1 << 18;

/// The search for the sections of one column of one row group.
pub struct PageWalk {
    /// A footer that has only this column and this row group.
    metadata: ArrowReaderMetadata,
    decoded_bytes: usize,
    min_section_bytes: usize,
    /// This is `None` once the walk has met something that it does not understand.
    leaves: Option<Vec<LeafWalk>>,
}

impl PageWalk {
    /// `metadata` must be a footer of one column and one row group, in a file of `file_len` bytes.
    pub fn new(
        metadata: ArrowReaderMetadata,
        file_len: u64,
        decoded_bytes: usize,
        min_section_bytes: usize,
    ) -> Self {
        let row_group = metadata.metadata().row_group(0);
        let row_count = to_count(row_group.num_rows());
        let mut levels_per_row = Vec::new();
        collect_levels_per_row(
            metadata.schema().field(0).data_type(),
            Some(1),
            &mut levels_per_row,
        );
        let leaves = row_group
            .columns()
            .iter()
            .zip(levels_per_row)
            .map(|(leaf, levels)| LeafWalk::new(leaf, row_count, levels, file_len))
            .collect();
        Self {
            metadata,
            decoded_bytes,
            min_section_bytes,
            leaves,
        }
    }
}

/// Adds, for each leaf of `data_type`, how many levels a row without null lists has. That is `None`
/// within a ragged list.
fn collect_levels_per_row(
    data_type: &DataType,
    mut levels: Option<usize>,
    leaves: &mut Vec<Option<usize>>,
) {
    if let Some((_, list_size)) = list_item(data_type) {
        levels = levels.and_then(|outer| outer.checked_mul(list_size?));
    } else if matches!(data_type, DataType::Map(..)) {
        levels = None;
    }
    let child_fields = children(data_type);
    if child_fields.is_empty() {
        leaves.push(levels);
    }
    for child in child_fields {
        collect_levels_per_row(child.data_type(), levels, leaves);
    }
}

impl SectionSearch for PageWalk {
    fn next_range(&self) -> Option<Range<u64>> {
        self.leaves.as_ref()?.iter().find_map(LeafWalk::next_range)
    }

    fn advance(&mut self, bytes: Bytes, budget: &Arc<Budget>) -> Result<()> {
        let mut leaves = self.leaves.iter_mut().flatten();
        let Some(leaf) = leaves.find(|leaf| leaf.next_range().is_some()) else {
            return Ok(());
        };
        match catch_parser_panic(|| leaf.advance(bytes, budget)) {
            Err(error) if error.kind() == Tag::InvalidRequest => {
                self.leaves = None;
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn finish(self: Box<Self>) -> Option<Box<dyn OnDemandReader>> {
        let leaves = self.leaves?.into_iter().map(LeafWalk::finish);
        Some(Box::new(ParquetSections::new(
            self.metadata,
            leaves.collect::<Option<_>>()?,
            self.decoded_bytes,
            self.min_section_bytes,
        )))
    }
}

fn unexpected_page() -> Error {
    invalid("a page is not as expected")
}

/// The walk through one leaf.
struct LeafWalk {
    leaf: ColumnChunkMetaData,
    row_count: usize,
    /// This is `None` unless all rows have equally many.
    levels_per_row: Option<usize>,
    /// The last of the edges is where the walk goes on.
    pages: LeafPages,
    end_offset: u64,
    /// Where the offset index lies, if it is needed and has not been read.
    unread_index: Option<Range<u64>>,
    /// The number of rows before each data page. This is empty without an offset index.
    indexed_rows: Vec<usize>,
    /// How much to read for a header.
    header_bytes: usize,
    /// How much more to read because the next page's rows must be counted.
    counted_page_bytes: usize,
}

impl LeafWalk {
    /// Returns `None` if the footer places the leaf outside the file.
    fn new(
        leaf: &ColumnChunkMetaData,
        row_count: usize,
        full_row_levels: Option<usize>,
        file_len: u64,
    ) -> Option<Self> {
        let (start, len) = leaf.byte_range();
        let end_offset = start.checked_add(len).filter(|&end| end <= file_len)?;
        // A null list has fewer levels than a full one, so the total shows whether there are any.
        let levels_per_row = full_row_levels.filter(|&levels| {
            levels > 0 && levels.checked_mul(row_count) == Some(to_count(leaf.num_values()))
        });

        let page_count = leaf::data_page_count(leaf);
        let mut pages = LeafPages::undivided(leaf, row_count);
        let mut unread_index = None;
        if page_count > 1 {
            pages.edges.truncate(1);
            if levels_per_row.is_none() {
                unread_index = offset_index_range(leaf).filter(|index| index.end <= file_len);
            }
        }
        let has_small_pages = len as usize / page_count < SMALL_PAGE_BYTES;
        Some(Self {
            leaf: leaf.clone(),
            row_count,
            levels_per_row,
            pages,
            end_offset,
            unread_index,
            indexed_rows: Vec::new(),
            header_bytes: if has_small_pages {
                BULK_READ_BYTES
            } else {
                USUAL_HEADER_BYTES
            },
            counted_page_bytes: 0,
        })
    }

    fn last_edge(&self) -> PageEdge {
        self.pages.edges[self.pages.edges.len() - 1]
    }

    fn next_range(&self) -> Option<Range<u64>> {
        if self.unread_index.is_some() {
            return self.unread_index.clone();
        }
        let start = self.last_edge().offset;
        if start >= self.end_offset {
            return None;
        }
        let len = (self.counted_page_bytes + self.header_bytes) as u64;
        Some(start..self.end_offset.min(start + len))
    }

    /// Walks as far as `bytes` go. If that is nowhere, the next range is a longer one.
    fn advance(&mut self, mut bytes: Bytes, budget: &Arc<Budget>) -> Result<()> {
        if self.unread_index.take().is_some() {
            self.indexed_rows = parse_offset_index(&bytes).ok_or_else(unexpected_page)?;
            return Ok(());
        }
        let first_offset = self.last_edge().offset;
        let was_counting = std::mem::take(&mut self.counted_page_bytes) > 0;
        while let Some(header) = PageHeader::parse(&bytes) {
            let bytes_left_in_leaf = self.end_offset - self.last_edge().offset;
            if header.page_len as u64 > bytes_left_in_leaf || self.pages.edges.len() > MAX_PAGES {
                return Err(unexpected_page());
            }
            let needed_len = self.bytes_needed_of(&header);
            if needed_len > bytes.len() {
                if was_counting && self.last_edge().offset == first_offset {
                    return Err(unexpected_page());
                }
                self.counted_page_bytes = needed_len;
                return Ok(());
            }
            self.add_page(&header, bytes.slice(..needed_len), budget)?;
            bytes = bytes.slice(header.page_len.min(bytes.len())..);
        }
        if self.last_edge().offset == first_offset {
            if self.header_bytes >= MAX_HEADER_BYTES {
                return Err(unexpected_page());
            }
            self.header_bytes *= 8;
        }
        Ok(())
    }

    /// Returns how much of a page, with its header, the walk must see.
    fn bytes_needed_of(&self, header: &PageHeader) -> usize {
        if self.levels_per_row.is_some() || !self.indexed_rows.is_empty() {
            return header.header_len;
        }
        match header.kind {
            PageKind::Dictionary => header.header_len,
            PageKind::DataV1 => header.page_len,
            PageKind::DataV2 { .. } => header.page_len.min(header.header_len + FIRST_LEVEL_BYTES),
        }
    }

    /// `page` has what [`Self::bytes_needed_of`] has asked for.
    fn add_page(&mut self, header: &PageHeader, page: Bytes, budget: &Arc<Budget>) -> Result<()> {
        let start = self.last_edge();
        let end_offset = start.offset + header.page_len as u64;
        if header.kind == PageKind::Dictionary {
            if self.pages.edges.len() > 1 || !self.pages.dictionary.is_empty() {
                return Err(unexpected_page());
            }
            self.pages.dictionary = start.offset..end_offset;
            self.pages.edges[0].offset = end_offset;
            return Ok(());
        }

        let starts = self.row_starts(header, page, budget)?;
        let is_v2 = matches!(header.kind, PageKind::DataV2 { .. });
        // The library takes for granted that a page of the second version begins a row.
        let may_begin_within_row = start.rows_before > 0 && !is_v2;
        if header.levels == 0 || (starts.begins_within_row && !may_begin_within_row) {
            return Err(unexpected_page());
        }
        let last = self.pages.edges.len() - 1;
        self.pages.edges[last].is_within_row = starts.begins_within_row;
        self.pages.edges[last].has_keys = header.has_keys;
        self.pages.edges.push(PageEdge {
            offset: end_offset,
            rows_before: start.rows_before + starts.count,
            levels_before: start.levels_before + header.levels,
            is_within_row: false,
            has_keys: false,
        });
        Ok(())
    }

    fn row_starts(
        &self,
        header: &PageHeader,
        page: Bytes,
        budget: &Arc<Budget>,
    ) -> Result<RowStarts> {
        let start = self.last_edge();
        if let Some(levels_per_row) = self.levels_per_row {
            let rows_by_end = (start.levels_before + header.levels).div_ceil(levels_per_row);
            return Ok(RowStarts {
                count: rows_by_end - start.rows_before,
                begins_within_row: !start.levels_before.is_multiple_of(levels_per_row),
            });
        }
        if !self.indexed_rows.is_empty() {
            let next_page = self.pages.edges.len();
            let rows_by_end = *self.indexed_rows.get(next_page).unwrap_or(&self.row_count);
            if rows_by_end <= start.rows_before || rows_by_end > self.row_count {
                return Err(unexpected_page());
            }
            return Ok(RowStarts {
                count: rows_by_end - start.rows_before,
                begins_within_row: false,
            });
        }
        if let PageKind::DataV2 { rows } = header.kind {
            let max_level = self.leaf.column_descr().max_rep_level();
            let first_level = count_row_starts(&page[header.header_len..], max_level, 1)
                .ok_or_else(unexpected_page)?;
            return Ok(RowStarts {
                count: rows,
                ..first_level
            });
        }
        self.count_rows_in_page(page, header.levels, budget)
    }

    /// Decompresses a page of the first version, and counts the rows that begin in it.
    fn count_rows_in_page(
        &self,
        page: Bytes,
        levels: usize,
        budget: &Arc<Budget>,
    ) -> Result<RowStarts> {
        let leaf = with_pages_at(&self.leaf, 0..page.len(), levels)?;
        let source = PageSource::new(&SourceFile::in_memory(page), budget)?;
        let decompressed = source
            .pages_of(&leaf, self.row_count)
            .and_then(|mut pages| pages.get_next_page())
            .map_err(|cause| source.explain(cause))?;
        let page = decompressed.ok_or_else(unexpected_page)?;
        row_starts_in(&page, leaf.column_descr().max_rep_level()).ok_or_else(unexpected_page)
    }

    /// Returns the pages, if they add up to what the footer says.
    fn finish(self) -> Option<LeafPages> {
        let end = self.last_edge();
        let page_count = self.pages.edges.len() - 1;
        let agrees = end.rows_before == self.row_count
            && end.levels_before == to_count(self.leaf.num_values())
            && (self.indexed_rows.is_empty() || self.indexed_rows.len() == page_count);
        if agrees { Some(self.pages) } else { None }
    }
}

fn offset_index_range(leaf: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(leaf.offset_index_offset()?).ok()?;
    let len = usize::try_from(leaf.offset_index_length()?).ok()?;
    if len == 0 || len > MAX_OFFSET_INDEX_BYTES {
        return None;
    }
    Some(start..start + len as u64)
}
