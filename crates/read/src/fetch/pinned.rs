//! Fetched rows that a reader is using, found by their numbers in the dataset.

use std::ops::Range;
use std::sync::Arc;

use arrow_data::ArrayData;
use foldhash::HashMap;
use slicewire_core::cut::Run;
use slicewire_core::dataset::stored::StoredColumn;

use super::boxes::BoxCopies;
use super::fetched_chunk::FetchedChunk;

/// All the rows that a reader wanted, as whole chunks or as copies. None of them is evicted while
/// this value lives.
#[derive(Default)]
pub struct PinnedRows {
    chunks_by_column_id: HashMap<u64, ColumnChunks>,
    box_copies: Vec<Arc<dyn BoxCopies>>,
    pinned_bytes: usize,
}

/// The chunks of one column, in the order of their rows.
///
/// A shuffle looks for each row in another chunk, and thousands of chunks do not fit the
/// processor's cache. So what a search needs of them is kept together here.
struct ColumnChunks {
    end_rows: Vec<usize>,
    chunks: Vec<PinnedChunk>,
}

struct PinnedChunk {
    first_row: usize,
    only_array: Option<Arc<ArrayData>>,
    chunk: Arc<FetchedChunk>,
}

impl ColumnChunks {
    fn new(mut chunks: Vec<Arc<FetchedChunk>>) -> Self {
        chunks.sort_by_cached_key(|chunk| chunk.end_row());
        let pin = |chunk: Arc<FetchedChunk>| PinnedChunk {
            first_row: chunk.first_row(),
            only_array: chunk.only_array().cloned(),
            chunk,
        };
        Self {
            end_rows: chunks.iter().map(|chunk| chunk.end_row()).collect(),
            chunks: chunks.into_iter().map(pin).collect(),
        }
    }
}

impl FromIterator<Arc<FetchedChunk>> for PinnedRows {
    fn from_iter<I: IntoIterator<Item = Arc<FetchedChunk>>>(chunks: I) -> Self {
        let mut pinned = Self::default();
        let mut unsorted: HashMap<u64, Vec<_>> = HashMap::default();
        for chunk in chunks {
            pinned.pinned_bytes += chunk.bytes;
            unsorted.entry(chunk.column_id).or_default().push(chunk);
        }
        pinned.chunks_by_column_id = unsorted
            .into_iter()
            .map(|(column_id, chunks)| (column_id, ColumnChunks::new(chunks)))
            .collect();
        pinned
    }
}

impl PinnedRows {
    /// Adds filled copies of boxes, which stand in for the tiles that they are from.
    pub(super) fn with_box_copies(mut self, copies: &[Arc<dyn BoxCopies>]) -> Self {
        self.box_copies = copies.to_vec();
        self.pinned_bytes += self.box_bytes();
        self
    }

    fn box_bytes(&self) -> usize {
        self.box_copies.iter().map(|copies| copies.bytes()).sum()
    }

    /// Returns the boxes of the crop with this id, if they are here in place of its tiles.
    pub fn box_copies(&self, crop_id: u64) -> Option<&dyn BoxCopies> {
        let mut all_copies = self.box_copies.iter().map(Arc::as_ref);
        all_copies.find(|copies| copies.crop_id() == crop_id)
    }

    /// Returns the memory that this value keeps alive.
    pub fn bytes(&self) -> usize {
        self.pinned_bytes
    }

    /// Returns the part of [`Self::bytes`] that is copies, and so is not shared with cached chunks.
    pub(super) fn copied_bytes(&self) -> usize {
        let columns = self.chunks_by_column_id.values();
        let row_bytes: usize = columns
            .flat_map(|column| &column.chunks)
            .filter(|pinned| pinned.chunk.is_copy)
            .map(|pinned| pinned.chunk.bytes)
            .sum();
        row_bytes + self.box_bytes()
    }

    /// Returns the rows of `column`. There are none if the column was not wanted.
    pub fn column(&self, column: &StoredColumn) -> PinnedColumn<'_> {
        self.column_with_id(column.id)
    }

    /// Like [`Self::column`], for the column or the tile with this id.
    pub fn column_with_id(&self, id: u64) -> PinnedColumn<'_> {
        let Some(column) = self.chunks_by_column_id.get(&id) else {
            return PinnedColumn::default();
        };
        PinnedColumn {
            end_rows: &column.end_rows,
            chunks: &column.chunks,
        }
    }
}

/// The pinned rows of one column.
#[derive(Default, Clone, Copy)]
pub struct PinnedColumn<'a> {
    end_rows: &'a [usize],
    chunks: &'a [PinnedChunk],
}

impl<'a> PinnedColumn<'a> {
    /// Returns whether any chunk that the rows come from has a null, even in a row that was not
    /// wanted.
    pub fn has_nulls(self) -> bool {
        self.chunks.iter().any(|pinned| pinned.chunk.has_nulls)
    }

    /// Returns the longest run that begins at the dataset's `row`, and has at most `max_len` rows.
    ///
    /// # Panics
    /// If the row was not wanted. To serve any other row in its place would be worse.
    pub fn run(self, row: usize, max_len: usize) -> Run<'a> {
        self.find_run(row, max_len)
            .expect("a row is fetched before it is cut")
    }

    fn find_run(self, row: usize, max_len: usize) -> Option<Run<'a>> {
        let position = self.end_rows.partition_point(|&end_row| end_row <= row);
        let pinned = self.chunks.get(position)?;
        if let Some(array) = &pinned.only_array {
            return Some(Run {
                source: array,
                start: row.checked_sub(pinned.first_row)?,
                len: max_len.min(self.end_rows[position] - row),
            });
        }
        let found = pinned.chunk.runs(row..row + max_len).next()?;
        if found.first_row == row {
            Some(found.run)
        } else {
            None
        }
    }

    /// Returns the runs that make up the dataset's `rows`.
    ///
    /// # Panics
    /// If any of the rows was not wanted.
    pub fn runs(self, mut rows: Range<usize>) -> impl Iterator<Item = Run<'a>> {
        std::iter::from_fn(move || {
            if rows.is_empty() {
                return None;
            }
            let run = self.run(rows.start, rows.len());
            rows.start += run.len;
            Some(run)
        })
    }
}
