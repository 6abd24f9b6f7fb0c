//! Chooses how many rows each batch of a stream gets.

use slicewire_core::cut::{CutError, Delivery};
use slicewire_core::ipc::{BUFFER_ALIGNMENT, MAX_MESSAGE_BYTES};
use slicewire_core::segment::Budget;
use slicewire_protocol::error::{Error, Result};

use crate::plan::Plan;

/// pyarrow's client is fastest with messages of this size.
const TARGET_MESSAGE_BYTES: usize = 1 << 20;
/// A client that maps its rows pays for each batch but not for its bytes, so it gets larger
/// batches.
const LARGE_TARGET_BYTES: usize = 7 << 19;
/// Each column of a batch has a fixed cost, which is small beside that of this many bytes. So the
/// batches of a wide table are larger too.
const TARGET_COLUMN_BYTES: usize = 8 << 10;
/// What one column adds to a message's header, with the padding of its buffers.
const HEADER_BYTES_PER_COLUMN: usize = 128;
/// What Go, Rust, C# and Node clients accept by default, less gRPC's own prefix.
pub(super) const DEFAULT_MAX_MESSAGE_BYTES: usize = (4 << 20) - 8;

// Without `batch_rows`, these two bound the work for one message when rows hold next to nothing.
const MAX_CONSECUTIVE_ROWS: usize = 1 << 22;
const MAX_SCATTERED_ROWS: usize = 1 << 15;

/// A batch ends early at a chunk's boundary only if it still has this many rows.
const MIN_ROWS_BEFORE_BOUNDARY: usize = 1 << 10;

// Each of these amounts can be cut in about a millisecond. A cell is one column of one row.
const SHORT_CELLS: usize = 1 << 15;
const SHORT_SCATTERED_CELLS: usize = 1 << 13;
const SHORT_BYTES: f64 = 4e6;
const SHORT_CROPPED_BYTES: f64 = 2e5;

/// What a ticket says about the size of its batches.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct BatchLimits {
    pub batch_rows: Option<usize>,
    pub max_message_bytes: Option<usize>,
}

impl BatchLimits {
    pub fn of(plan: &Plan) -> Self {
        Self {
            batch_rows: plan.output.batch_rows,
            max_message_bytes: plan.output.max_message_bytes,
        }
    }
}

/// Follows the ticket's `batch_rows`. Without that, it aims at a message size, and corrects its
/// estimate of a row's size after each batch.
pub(super) struct BatchSizer {
    limits: BatchLimits,
    /// How many rows the next batch gets, unless the ticket says.
    estimated_rows: usize,
    target_bytes: usize,
    max_rows: usize,
    /// Larger estimates are rounded down to a multiple of this.
    row_multiple: usize,
    /// The largest message for a batch whose size the server chose.
    default_limit: usize,
}

impl BatchSizer {
    pub fn new(plan: &Plan, limits: BatchLimits, delivery: Delivery, budget: &Budget) -> Self {
        let mut target_bytes = target_message_bytes(plan, limits, delivery, budget);
        let mut max_rows = if plan.is_cut_row_by_row() {
            MAX_SCATTERED_ROWS
        } else {
            MAX_CONSECUTIVE_ROWS
        };
        if plan.is_on_demand() {
            // Many streams must fit beside the chunks that they are cut from.
            target_bytes = target_bytes.min(budget.limit() / 64);
            // A crop may keep little of the stored rows, all of which are in memory while it is
            // cut.
            let fitting_rows = (budget.limit() / 16) as f64 / plan.row_estimate.stored_bytes;
            max_rows = (fitting_rows as usize).clamp(1, max_rows);
        }
        // If the rows are a multiple of the alignment, no column of numbers needs a piece of
        // padding.
        let is_wide = plan.schema.fields().len() * TARGET_COLUMN_BYTES > LARGE_TARGET_BYTES;
        let mut sizer = Self {
            limits,
            estimated_rows: 1,
            target_bytes,
            max_rows,
            row_multiple: if is_wide { BUFFER_ALIGNMENT } else { 1 },
            default_limit: default_message_limit(plan, delivery),
        };
        sizer.expect_row_bytes(plan.row_bytes());
        sizer
    }

    /// Sizes the next batch for rows of this mean size.
    pub fn expect_row_bytes(&mut self, row_bytes: f64) {
        let fitting_rows = self.target_bytes as f64 / row_bytes;
        self.estimated_rows = (fitting_rows as usize).clamp(1, self.max_rows);
        if self.estimated_rows > self.row_multiple {
            self.estimated_rows -= self.estimated_rows % self.row_multiple;
        }
    }

    /// Halves the batch of `rows` that overflowed at `position`. Fails if it has only one row, or
    /// if the ticket fixes its size.
    pub fn shrink(&mut self, position: usize, rows: usize, error: CutError) -> Result<()> {
        if rows <= 1 || self.limits.batch_rows.is_some() {
            return Err(self.explain(position, rows, error));
        }
        self.estimated_rows = rows / 2;
        Ok(())
    }

    /// Returns the number of rows in the batch at `position`.
    ///
    /// Where it is free to, a batch stops at a chunk's boundary, since the bitmaps and dictionary
    /// keys of a single chunk need not be copied.
    pub fn next_rows(&self, plan: &Plan, position: usize) -> usize {
        let rows = self.wanted_rows(plan, position);
        let may_stop_early = self.limits.batch_rows.is_none() && !plan.is_cut_row_by_row();
        if !may_stop_early || rows <= MIN_ROWS_BEFORE_BOUNDARY {
            return rows;
        }
        let runs = plan.order.row_ranges(position..position + rows);
        let Some(first_run) = runs.into_iter().next() else {
            return rows;
        };
        let boundaries = plan.components[0].dataset.boundaries();
        match boundaries.locate(first_run).next() {
            Some(in_first_chunk) if in_first_chunk.len >= MIN_ROWS_BEFORE_BOUNDARY => {
                in_first_chunk.len
            }
            _ => rows,
        }
    }

    /// Returns whether cutting the batch at `position` may take more than about a millisecond.
    pub fn is_next_cut_long(&self, plan: &Plan, position: usize) -> bool {
        let rows = self.wanted_rows(plan, position) as f64;
        let short_cells = if plan.is_cut_row_by_row() {
            SHORT_SCATTERED_CELLS
        } else {
            SHORT_CELLS
        };
        let is_cropped = plan.crops_tensors();
        // Any batch of `bucket` may be the one for which a whole run is sorted.
        let sorted_rows = plan.bucket_run_rows.unwrap_or(0);
        sorted_rows > SHORT_SCATTERED_CELLS
            || rows * plan.row_estimate.cells > short_cells as f64
            || rows * plan.row_estimate.bytes > SHORT_BYTES
            || (is_cropped && rows * plan.row_estimate.stored_bytes > SHORT_CROPPED_BYTES)
    }

    /// Returns the size that no message may pass, even one that cannot be made smaller.
    pub fn hard_message_limit(&self) -> usize {
        let requested = self.limits.max_message_bytes.unwrap_or(usize::MAX);
        requested.min(MAX_MESSAGE_BYTES)
    }

    /// Returns the size that the message for a batch of `rows` may have. A batch whose size the
    /// server chose stays within what its client accepts.
    pub fn message_limit(&self, rows: usize) -> usize {
        let client_chose =
            self.limits.max_message_bytes.is_some() || self.limits.batch_rows.is_some();
        if client_chose || rows <= 1 {
            self.hard_message_limit()
        } else {
            self.default_limit
        }
    }

    fn wanted_rows(&self, plan: &Plan, position: usize) -> usize {
        let rows = self.limits.batch_rows.unwrap_or(self.estimated_rows);
        rows.min(plan.rows() - position)
    }

    fn explain(&self, position: usize, rows: usize, error: CutError) -> Error {
        let what = match rows {
            0 => "an empty batch".to_owned(),
            1 => format!("row {position} of the stream"),
            _ => format!("the batch of {rows} rows from row {position} of the stream"),
        };
        let advice = match (rows, self.limits.max_message_bytes) {
            (0, _) | (1, Some(_)) => "raise `max_message_bytes`",
            (1, None) => "read fewer columns",
            (_, Some(_)) => "lower `batch_rows` or raise `max_message_bytes`",
            (_, None) => "lower `batch_rows`",
        };
        error.explain(&what, advice)
    }
}

/// Returns whether the client maps the plan's rows where they lie.
fn is_mapped_in_place(plan: &Plan, delivery: Delivery) -> bool {
    delivery == Delivery::Mapped && !plan.is_cut_row_by_row()
}

/// Returns the largest message that the client takes unless its ticket says otherwise.
fn default_message_limit(plan: &Plan, delivery: Delivery) -> usize {
    if is_mapped_in_place(plan, delivery) {
        MAX_MESSAGE_BYTES
    } else {
        DEFAULT_MAX_MESSAGE_BYTES
    }
}

/// Returns the message size at which the plan's client reads fastest.
fn target_message_bytes(
    plan: &Plan,
    limits: BatchLimits,
    delivery: Delivery,
    budget: &Budget,
) -> usize {
    // Scattered rows cost for each row, so more of them in one batch would save nothing.
    let columns = if plan.is_cut_row_by_row() {
        0
    } else {
        plan.schema.fields().len()
    };
    // A large batch also gives each core several images to decode.
    let for_few_columns = if is_mapped_in_place(plan, delivery) || plan.decodes() {
        LARGE_TARGET_BYTES
    } else {
        TARGET_MESSAGE_BYTES
    };
    // With as many rows in a wide table's batches as in a narrow one's, a scan's cost grows only as
    // its columns do. Such a batch may have to be copied, so the budget bounds it.
    let affordable = LARGE_TARGET_BYTES.max(budget.limit() / 64);
    let preferred = (columns * TARGET_COLUMN_BYTES).clamp(for_few_columns, affordable);

    // An eighth of the message is left for its header. Thousands of columns need more than that.
    let default_limit = default_message_limit(plan, delivery);
    let limit = limits.max_message_bytes.unwrap_or(default_limit);
    let beside_usual_header = limit - limit / 8;
    let beside_wide_header = limit
        .saturating_sub(columns * HEADER_BYTES_PER_COLUMN)
        .max(TARGET_MESSAGE_BYTES);
    preferred.min(beside_usual_header).min(beside_wide_header)
}
