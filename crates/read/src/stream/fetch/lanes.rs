//! Reads a shuffle in lanes in *windows*: runs of positions whose rows are fetched together.
//!
//! All lanes go from one stretch to the next in the same round. So a window that ends there needs
//! just one stretch of each lane, and the next window needs none of those rows again.

use std::ops::Range;

use super::wanted::{MAX_WINDOW_ROWS, covers, extend_to, wanted_rows};
use super::{ChunkPinner, Failure, RowsInMemory, copied_rows_in, unless_too_large};
use crate::plan::Plan;
use crate::plan::footprint::{LaneFootprint, warn_of_crowded_lanes};

/// With few lanes or small rows, a window has several stretches, up to this size. Fetching a few
/// windows ahead then still hides the latency of a store.
const PREFERRED_WINDOW_BYTES: usize = 16 << 20;
/// While one window is being decoded, the requests for the next ones are with the store.
const WINDOWS_AHEAD: usize = 3;

impl ChunkPinner {
    /// Retains the window that `batch` ends in. Without room for that, the stream goes on with
    /// copies of as many rows as its share of memory holds.
    pub(super) async fn read_lanes(
        &mut self,
        plan: &Plan,
        lanes: &LaneFootprint,
        batch: Range<usize>,
    ) -> Result<RowsInMemory, Failure> {
        if !self.reader.do_lanes_fit() {
            warn_of_crowded_lanes(plan);
        } else if batch.end > self.no_window_until {
            let outcome = self.open_window(plan, lanes, batch.clone()).await;
            if let Some(fetched) = unless_too_large(outcome)? {
                return Ok(fetched);
            }
        }
        let rows = copied_rows_in(plan, self.reader.share_for_crowded_lanes());
        self.copy_rows(plan, batch, rows).await
    }

    async fn open_window(
        &mut self,
        plan: &Plan,
        lanes: &LaneFootprint,
        batch: Range<usize>,
    ) -> Result<RowsInMemory, Failure> {
        let window = window_for(plan, lanes, &batch, self.reader.memory_share());
        // The pieces of the last stretch are pinned for this batch only, and not for the window.
        let _earlier_rows = self.pin_alone(plan, batch.start..window.start).await?;
        self.no_window_until = window.end;
        let wanted = self.wanted(plan, window.clone()).await?;
        let pinned_rows = self
            .reader
            .retain_window(&wanted, window.end, lanes.unshared_epoch_bytes)
            .await?;
        let fetched = self.retain(window.clone(), pinned_rows);
        self.prefetch_windows_after(plan, lanes, &window);
        if covers(&window, &batch) {
            return Ok(fetched);
        }
        self.pin_alone(plan, batch).await
    }

    /// Lists the next few windows, and has the reader fetch as much of them as it has room for.
    fn prefetch_windows_after(
        &mut self,
        plan: &Plan,
        lanes: &LaneFootprint,
        window: &Range<usize>,
    ) {
        let listed_ends = self.reader.later_window_ends();
        let mut start = *listed_ends.last().unwrap_or(&window.end);
        for _ in listed_ends.len()..WINDOWS_AHEAD {
            if start >= plan.rows() {
                break;
            }
            let next = window_for(plan, lanes, &(start..start + 1), self.reader.memory_share());
            start = next.end;
            let Ok(wanted) = wanted_rows(plan, next.clone(), &self.budget) else {
                break;
            };
            self.reader.add_later_window(wanted, next.end);
        }
        self.reader.prefetch_later_windows();
    }
}

/// Returns the window that has the last row of `batch`. It begins within the batch if a stretch
/// does. `memory_share` is what the stream may take beyond what its lanes need.
fn window_for(
    plan: &Plan,
    lanes: &LaneFootprint,
    batch: &Range<usize>,
    memory_share: usize,
) -> Range<usize> {
    let spare_bytes = PREFERRED_WINDOW_BYTES.min(memory_share / 2);
    if batch.is_empty() {
        return batch.clone();
    }
    let Some(stretch_positions) = lanes.stretch_positions else {
        // The components of a mix go to their next stretches at different times. A window of half
        // their size is the most that keeps each within two stretches.
        let bytes = spare_bytes.max(lanes.stretch_bytes / 2);
        let rows = bytes as f64 / plan.row_estimate.stored_bytes.max(1.0);
        return extend_to(plan, batch, MAX_WINDOW_ROWS.min(rows as usize));
    };

    let stretch_at = |position: usize| {
        let in_epoch = plan.order.positions_in_epoch(position..position + 1)[0];
        in_epoch / stretch_positions
    };
    let first_stretch = stretch_at(batch.end - 1);
    let stretch_count = (spare_bytes / lanes.stretch_bytes.max(1)).max(1);
    let start = first_where(batch.start..batch.end - 1, |position| {
        stretch_at(position) >= first_stretch
    });
    let furthest_end = extend_to(plan, batch, MAX_WINDOW_ROWS).end;
    let end = first_where(batch.end..furthest_end, |position| {
        stretch_at(position) >= first_stretch + stretch_count
    });
    start..end
}

/// Returns the first of `positions` from which on `is_past` holds, or else their end. The padding
/// of a shard's last step breaks that order, which only makes a window longer or shorter.
fn first_where(mut positions: Range<usize>, is_past: impl Fn(usize) -> bool) -> usize {
    while !positions.is_empty() {
        let middle = positions.start.midpoint(positions.end);
        if is_past(middle) {
            positions.end = middle;
        } else {
            positions.start = middle + 1;
        }
    }
    positions.start
}
