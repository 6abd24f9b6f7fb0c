//! Assembles the boxes of many batches ahead, so that each tile is fetched once for all of them.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use slicewire_core::cut::Run;
use slicewire_core::segment::{Budget, Extent, Reservation};
use slicewire_core::sync::lock;
use slicewire_protocol::error::Result;

use super::{Overlap, TileShapes, TiledCrop, total_len};
use crate::fetch::{BoxCopies, BoxKey};
use crate::plan::seeded_row::SeededRow;

/// About the memory that finding one box, or one part of a box, takes.
const BYTES_PER_ENTRY: usize = 96;

/// The part of one box that lies in one tile.
struct BoxPart {
    tile_id: u64,
    row: usize,
    box_number: usize,
    overlaps: Box<[Overlap]>,
}

/// The boxes of some stored rows, one after another.
pub(super) struct AssembledBoxes {
    crop: TiledCrop,
    /// These are in the order of their tiles, and then of their rows.
    parts: Vec<BoxPart>,
    numbers_by_key: HashMap<BoxKey, usize>,
    boxes: Mutex<Extent>,
    bookkeeping: Reservation,
}

impl AssembledBoxes {
    /// Makes room for the boxes of the stored `rows`. `seeded` has an entry for each served row if
    /// the box is a patch.
    pub fn new(
        crop: &TiledCrop,
        rows: &[Range<usize>],
        seeded: &[SeededRow],
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let box_count = total_len(rows);
        let mut part_count = 0_usize;
        crop.visit_tiles(rows, seeded, |_| part_count += 1);
        let part_bytes = BYTES_PER_ENTRY + crop.axes.len() * size_of::<Overlap>();
        let bookkeeping = budget.reserve(box_count * BYTES_PER_ENTRY + part_count * part_bytes)?;
        let boxes = Extent::standalone(budget, box_count.saturating_mul(crop.box_bytes()))?;

        let mut parts = Vec::with_capacity(part_count);
        crop.visit_tiles(rows, seeded, |visit| {
            parts.push(BoxPart {
                tile_id: crop.stored.tile_id(visit.tile_number),
                row: visit.row,
                box_number: visit.row_position,
                overlaps: visit.overlaps.into(),
            });
        });
        parts.sort_unstable_by_key(|part| (part.tile_id, part.row));
        Ok(Self {
            crop: crop.clone(),
            parts,
            numbers_by_key: crop.box_keys(rows, seeded).zip(0..).collect(),
            boxes: Mutex::new(boxes),
            bookkeeping,
        })
    }

    /// Returns the position of the first part that is not before this row of this tile.
    fn first_part_from(&self, tile_id: u64, row: usize) -> usize {
        self.parts
            .partition_point(|part| (part.tile_id, part.row) < (tile_id, row))
    }

    fn bytes_of_box(&self, number: usize) -> Range<usize> {
        let box_bytes = self.crop.box_bytes();
        number * box_bytes..(number + 1) * box_bytes
    }
}

impl BoxCopies for AssembledBoxes {
    fn crop_id(&self) -> u64 {
        self.crop.id
    }

    fn bytes(&self) -> usize {
        lock(&self.boxes).len() + self.bookkeeping.bytes()
    }

    fn is_from(&self, column_id: u64) -> bool {
        let stored = &self.crop.stored;
        (stored.tile_id(0)..stored.ids().end).contains(&column_id)
    }

    fn fill_from(&self, column_id: u64, first_row: usize, run: Run<'_>) {
        let first = self.first_part_from(column_id, first_row);
        let end = self.first_part_from(column_id, first_row + run.len);
        let mut shapes = TileShapes::new(&self.crop);
        let mut boxes = lock(&self.boxes);
        for part in &self.parts[first..end] {
            let target = &mut boxes[self.bytes_of_box(part.box_number)];
            let tile_row = Run {
                start: run.start + part.row - first_row,
                len: 1,
                ..run
            };
            shapes.copy_overlap(&part.overlaps, tile_row, target);
        }
    }

    fn read(&self, key: BoxKey, target: &mut [u8]) {
        let number = self.numbers_by_key[&key];
        target.copy_from_slice(&lock(&self.boxes)[self.bytes_of_box(number)]);
    }
}
