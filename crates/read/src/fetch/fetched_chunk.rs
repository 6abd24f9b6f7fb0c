//! One column of one chunk in memory, as the chunk cache holds it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow_data::ArrayData;
use arrow_schema::{Field, FieldRef};
use slicewire_core::cut::{CutError, Cutter, Run, SentDictionaries};
use slicewire_core::dataset::size::{block_overhead, referenced_bytes};
use slicewire_core::dataset::stored::StoredChunk;
use slicewire_core::dataset::{Block, Table, contains_nulls};
use slicewire_core::segment::{Budget, Reservation};
use slicewire_protocol::error::Result;

/// About what it takes to keep track of a fetched chunk, with its entry in the cache, or of one
/// array in it.
const BOOKKEEPING_BYTES: usize = 384;

/// Decoded rows of one column of one chunk: all of them, one piece, or a reader's copies of some. A
/// dictionary that several chunks share is held as one of these too.
pub(super) struct FetchedChunk {
    pub column_id: u64,
    field: FieldRef,
    arrays: Vec<Arc<ArrayData>>,
    /// These are in the order of their rows. Only a dictionary has none.
    locations: Vec<RowLocation>,
    /// Whether any row of the whole chunk has a null, at any depth.
    pub has_nulls: bool,
    /// The memory that dropping this value frees.
    pub bytes: usize,
    pub is_copy: bool,
    /// Copies do not count as a resident part of their column.
    _resident: Option<ResidentBytes>,
    /// The shared dictionaries that the arrays point into. Holding them keeps them from being
    /// evicted before this chunk, which would free nothing.
    dictionaries: Vec<Arc<FetchedChunk>>,
    /// This covers the bookkeeping, and any copies. The rows of a whole chunk lie in segments,
    /// which have reservations of their own.
    _reservation: Reservation,
}

/// Where some consecutive rows of the dataset lie among the arrays of a fetched chunk.
struct RowLocation {
    dataset_rows: Range<usize>,
    array: usize,
    start_in_array: usize,
}

/// Consecutive rows in an array, with the number that the first of them has in the dataset.
pub(super) struct NumberedRun<'a> {
    pub first_row: usize,
    pub run: Run<'a>,
}

/// Counts bytes in a column's `resident_bytes`, until this value is dropped.
struct ResidentBytes {
    column_total: Arc<AtomicUsize>,
    bytes: usize,
}

impl ResidentBytes {
    fn count(chunk: &StoredChunk, bytes: usize) -> Self {
        let column_total = chunk.column.resident_bytes.clone();
        column_total.fetch_add(bytes, Relaxed);
        Self {
            column_total,
            bytes,
        }
    }
}

impl Drop for ResidentBytes {
    fn drop(&mut self) {
        self.column_total.fetch_sub(self.bytes, Relaxed);
    }
}

impl FetchedChunk {
    /// Holds all the rows of `chunk`, which were decoded into `table` with these `dictionaries`.
    pub fn whole(
        chunk: &StoredChunk,
        table: &Table,
        dictionaries: Vec<Arc<Self>>,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let blocks = table.blocks();
        let reservation =
            budget.reserve(BOOKKEEPING_BYTES + blocks.len() * block_overhead(table.schema()))?;

        let mut arrays = Vec::with_capacity(blocks.len());
        let mut locations = Vec::with_capacity(blocks.len());
        let mut first_row = chunk.rows.start;
        for block in blocks {
            locations.push(RowLocation {
                dataset_rows: first_row..first_row + block.rows(),
                array: arrays.len(),
                start_in_array: 0,
            });
            arrays.push(Arc::new(block.columns()[0].clone()));
            first_row += block.rows();
        }

        let row_bytes = if chunk.size().decoded == 0 {
            // These rows are in memory anyway, so evicting the chunk would not free them.
            0
        } else if dictionaries.is_empty() {
            table.bytes()
        } else {
            // Shared dictionaries are counted on their own.
            blocks.iter().map(Block::bytes).sum()
        };
        Ok(Self {
            column_id: chunk.column.id,
            field: table.schema().fields()[0].clone(),
            has_nulls: arrays.iter().any(|array| contains_nulls(array)),
            arrays,
            locations,
            bytes: row_bytes + reservation.bytes(),
            is_copy: false,
            _resident: Some(ResidentBytes::count(chunk, row_bytes)),
            dictionaries,
            _reservation: reservation,
        })
    }

    /// Holds the decoded `entries` of a shared `dictionary`.
    pub fn dictionary(
        dictionary: &StoredChunk,
        entries: ArrayData,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let reservation = budget.reserve(2 * BOOKKEEPING_BYTES)?;
        let entry_bytes = referenced_bytes(&entries);
        Ok(Self {
            column_id: dictionary.column.id,
            field: Arc::new(Field::new("", entries.data_type().clone(), true)),
            has_nulls: contains_nulls(&entries),
            arrays: vec![Arc::new(entries)],
            locations: Vec::new(),
            bytes: entry_bytes + reservation.bytes(),
            is_copy: false,
            _resident: Some(ResidentBytes::count(dictionary, entry_bytes)),
            dictionaries: Vec::new(),
            _reservation: reservation,
        })
    }

    /// Returns the entries of a value that [`Self::dictionary`] made.
    pub fn dictionary_entries(&self) -> &ArrayData {
        &self.arrays[0]
    }

    /// Copies the `wanted` rows, which must be in order. The copies keep nothing of this chunk
    /// alive but an ordered dictionary.
    pub fn copy_rows(&self, wanted: &[Range<usize>], budget: &Arc<Budget>) -> Result<Self> {
        let runs: Vec<_> = wanted
            .iter()
            .flat_map(|rows| self.runs(rows.clone()))
            .collect();
        let mut reservation =
            budget.reserve(2 * BOOKKEEPING_BYTES + runs.len() * size_of::<RowLocation>())?;

        let mut arrays = Vec::new();
        let mut locations = Vec::with_capacity(runs.len());
        // Each array gets a copy of its own, so that no copy can overflow its offsets or its keys.
        for runs_of_array in
            runs.chunk_by(|left, right| std::ptr::eq(left.run.source, right.run.source))
        {
            let mut start_in_array = 0;
            for &NumberedRun { first_row, run } in runs_of_array {
                locations.push(RowLocation {
                    dataset_rows: first_row..first_row + run.len,
                    array: arrays.len(),
                    start_in_array,
                });
                start_in_array += run.len;
            }
            let copy = self
                .copy_runs(runs_of_array, &mut reservation)
                .map_err(|error| error.explain("rows of a chunk", "read fewer"))?;
            arrays.push(Arc::new(copy));
        }
        Ok(Self {
            column_id: self.column_id,
            field: self.field.clone(),
            arrays,
            locations,
            has_nulls: self.has_nulls,
            bytes: reservation.bytes(),
            is_copy: true,
            _resident: None,
            dictionaries: Vec::new(),
            _reservation: reservation,
        })
    }

    /// Copies one piece out of this value, which must have all the rows of `chunk`.
    pub fn piece(&self, chunk: &StoredChunk, piece: usize, budget: &Arc<Budget>) -> Result<Self> {
        let copy = self.copy_rows(&[chunk.piece_rows(piece)], budget)?;
        Ok(Self {
            is_copy: false,
            _resident: Some(ResidentBytes::count(chunk, copy.bytes)),
            // The lane that reads this piece will need the dictionaries for its next section.
            dictionaries: self.dictionaries.clone(),
            ..copy
        })
    }

    /// Joins `runs` into an array on the heap, and grows `reservation` by its size.
    fn copy_runs(
        &self,
        runs: &[NumberedRun],
        reservation: &mut Reservation,
    ) -> Result<ArrayData, CutError> {
        let runs: Vec<Run> = runs.iter().map(|numbered| numbered.run).collect();
        let mut scratch = reservation.budget().read_reservation();
        let always_pruned = SentDictionaries::new(0, 0);
        let mut cutter = Cutter::new(usize::MAX, &mut scratch, &always_pruned).with_exact_bitmaps();
        let cut = cutter.column(&self.field, &runs)?;
        reservation
            .grow(cutter.cut_bytes().of_rows() + BOOKKEEPING_BYTES)
            .map_err(CutError::Failed)?;
        cut.to_array(self.field.data_type())
            .map_err(CutError::Failed)
    }

    /// Returns the number in the dataset of the first row that is here.
    pub fn first_row(&self) -> usize {
        self.locations[0].dataset_rows.start
    }

    /// Returns the number of the dataset's row after the last one that is here.
    pub fn end_row(&self) -> usize {
        self.locations[self.locations.len() - 1].dataset_rows.end
    }

    /// Returns the array that has all the rows from [`Self::first_row`] to [`Self::end_row`], if
    /// there is one.
    pub fn only_array(&self) -> Option<&Arc<ArrayData>> {
        match self.locations[..] {
            [_] => self.arrays.first(),
            _ => None,
        }
    }

    /// Returns those of the dataset's `rows` that are here.
    pub fn runs(&self, rows: Range<usize>) -> impl Iterator<Item = NumberedRun<'_>> {
        let first = self
            .locations
            .partition_point(|location| location.dataset_rows.end <= rows.start);
        let overlapping = self.locations[first..]
            .iter()
            .take_while(move |location| location.dataset_rows.start < rows.end);
        overlapping.map(move |location| {
            let first_row = location.dataset_rows.start.max(rows.start);
            let end_row = location.dataset_rows.end.min(rows.end);
            let run = Run {
                source: &self.arrays[location.array],
                start: location.start_in_array + first_row - location.dataset_rows.start,
                len: end_row - first_row,
            };
            NumberedRun { first_row, run }
        })
    }
}
