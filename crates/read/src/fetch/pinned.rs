//! Fetched rows that a reader is using, found by their numbers in the dataset.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use slicewire_core::cut::Run;
use slicewire_core::dataset::stored::StoredColumn;

use super::boxes::BoxCopies;
use super::fetched_chunk::FetchedChunk;

/// All the rows that a reader wanted, as whole chunks or as copies. None of them is evicted while
/// this value lives.
#[derive(Default)]
pub struct PinnedRows {
    /// The chunks of each column are in the order of their rows.
    chunks_by_column_id: HashMap<u64, Vec<PinnedChunk>>,
    box_copies: Vec<Arc<dyn BoxCopies>>,
    pinned_bytes: usize,
}

struct PinnedChunk {
    /// A search compares many of these, so each lies in the list and not behind the pointer.
    end_row: usize,
    chunk: Arc<FetchedChunk>,
}

impl FromIterator<Arc<FetchedChunk>> for PinnedRows {
    fn from_iter<I: IntoIterator<Item = Arc<FetchedChunk>>>(chunks: I) -> Self {
        let mut pinned = Self::default();
        for chunk in chunks {
            pinned.pinned_bytes += chunk.bytes;
            let chunks = pinned
                .chunks_by_column_id
                .entry(chunk.column_id)
                .or_default();
            let end_row = chunk.end_row();
            chunks.push(PinnedChunk { end_row, chunk });
        }
        for chunks in pinned.chunks_by_column_id.values_mut() {
            chunks.sort_unstable_by_key(|chunk| chunk.end_row);
        }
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
        let chunks = self.chunks_by_column_id.values().flatten();
        let row_bytes: usize = chunks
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
        let chunks = self.chunks_by_column_id.get(&id);
        PinnedColumn {
            chunks: chunks.map_or(&[], Vec::as_slice),
        }
    }
}

/// The pinned rows of one column.
#[derive(Clone, Copy)]
pub struct PinnedColumn<'a> {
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
        let position = self.chunks.partition_point(|chunk| chunk.end_row <= row);
        let chunk = &self.chunks.get(position)?.chunk;
        let found = chunk.runs(row..row + max_len).next()?;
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
