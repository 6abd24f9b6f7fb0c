//! Divides a shuffle in lanes into *windows*: runs of positions whose rows are fetched together.
//!
//! All lanes go from one stretch to the next in the same round. So a window that ends there needs
//! just one stretch of each lane, and the next window needs none of those rows again.

use std::ops::Range;

use super::wanted::{MAX_WINDOW_ROWS, extend_to};
use crate::plan::Plan;
use crate::plan::footprint::LaneFootprint;

/// With few lanes or small rows, a window has several stretches, up to this size. Fetching one
/// window ahead then still hides the latency of a store.
const PREFERRED_WINDOW_BYTES: usize = 16 << 20;

/// Returns the window that has the last row of `batch`. It begins within the batch if a stretch
/// does. `memory_share` is what the stream may take beyond what its lanes need.
pub(super) fn window_for(
    plan: &Plan,
    lanes: &LaneFootprint,
    batch: &Range<usize>,
    memory_share: usize,
) -> Range<usize> {
    let spare_bytes = PREFERRED_WINDOW_BYTES.min(memory_share / 2);
    let Some(stretch_positions) = lanes.stretch_positions.filter(|_| !batch.is_empty()) else {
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
