//! Where the pages of one leaf lie, and which rows they hold.

use std::ops::Range;

use parquet::basic::PageType;
use parquet::file::metadata::ColumnChunkMetaData;

use crate::format::parquet::sizing::to_count;

/// About what one page takes in an offset index.
const OFFSET_INDEX_BYTES_PER_PAGE: usize = 14;

/// Returns how many data pages the footer says or suggests that a leaf has, and 1 if it is silent.
pub fn data_page_count(leaf: &ColumnChunkMetaData) -> usize {
    let count = match (leaf.page_encoding_stats(), leaf.offset_index_length()) {
        (Some(counts), _) => counts
            .iter()
            .filter(|pages| pages.page_type != PageType::DICTIONARY_PAGE)
            .map(|pages| to_count(pages.count.into()))
            .sum(),
        (None, Some(index_len)) => to_count(index_len.into()) / OFFSET_INDEX_BYTES_PER_PAGE,
        (None, None) => 1,
    };
    count.max(1)
}

/// Returns the position of the leaf whose pages decide where a column's sections end.
pub fn largest_of(leaves: &[ColumnChunkMetaData]) -> usize {
    let positions = 0..leaves.len();
    let largest = positions.max_by_key(|&position| leaves[position].uncompressed_size());
    largest.unwrap_or(0)
}

/// The start of a data page, or the end of the last one.
#[derive(Clone, Copy)]
pub struct PageEdge {
    /// The offset in the file.
    pub offset: u64,
    /// How many rows begin before this edge.
    pub rows_before: usize,
    pub levels_before: usize,
    /// Whether the last of those rows goes on after the edge.
    pub is_within_row: bool,
    /// Whether the page that starts here needs the dictionary page.
    pub has_keys: bool,
}

/// The pages of one leaf in one row group.
pub struct LeafPages {
    /// Where the dictionary page lies. The range is empty if there is none.
    pub dictionary: Range<u64>,
    /// These are in order. The first has no rows before it, and the last has all.
    pub edges: Vec<PageEdge>,
}

impl LeafPages {
    /// Treats all of a leaf, with any dictionary, as if it were a single page.
    pub fn undivided(leaf: &ColumnChunkMetaData, row_count: usize) -> Self {
        let (start, len) = leaf.byte_range();
        let first = PageEdge {
            offset: start,
            rows_before: 0,
            levels_before: 0,
            is_within_row: false,
            has_keys: false,
        };
        let last = PageEdge {
            offset: start + len,
            rows_before: row_count,
            levels_before: to_count(leaf.num_values()),
            ..first
        };
        Self {
            dictionary: 0..0,
            edges: vec![first, last],
        }
    }

    /// Returns the fewest pages that hold all of `rows`, which must not be empty.
    pub fn covering(&self, rows: &Range<usize>) -> PageRun<'_> {
        let begins_by_start = |edge: &PageEdge| edge.rows_before <= rows.start;
        let first = self.edges.partition_point(begins_by_start) - 1;
        let lacks_last_row = |edge: &PageEdge| edge.whole_rows_before() < rows.end;
        let end = self.edges.partition_point(lacks_last_row);
        PageRun {
            edges: &self.edges[first..=end],
        }
    }
}

impl PageEdge {
    /// Returns how many rows end before this edge.
    pub fn whole_rows_before(&self) -> usize {
        self.rows_before - usize::from(self.is_within_row)
    }
}

/// One or more consecutive data pages.
#[derive(Clone, Copy)]
pub struct PageRun<'a> {
    pub edges: &'a [PageEdge],
}

impl PageRun<'_> {
    pub fn start(self) -> PageEdge {
        self.edges[0]
    }

    pub fn end(self) -> PageEdge {
        self.edges[self.edges.len() - 1]
    }

    pub fn byte_range(self) -> Range<u64> {
        self.start().offset..self.end().offset
    }

    /// Returns how many rows begin in the pages.
    pub fn begun_rows(self) -> usize {
        self.end().rows_before - self.start().rows_before
    }

    pub fn levels(self) -> usize {
        self.end().levels_before - self.start().levels_before
    }

    pub fn needs_dictionary(self) -> bool {
        let page_starts = &self.edges[..self.edges.len() - 1];
        page_starts.iter().any(|edge| edge.has_keys)
    }
}
