//! Cuts a plan into batches, one at a time.

use std::sync::Arc;
use std::time::Instant;

use arrow_data::ArrayData;
use foldhash::HashSet;

use super::column::Column;
use super::cut::{Cut, Cutter, Delivery, Dictionaries, Overflow, Run, Tally};
use super::{Cost, Plan, nanos_since};
use crate::dataset::{Block, BlockRange};
use crate::error::{Error, Result};
use crate::segment::{Budget, Reservation};

/// pyarrow's client is fastest with messages of this size.
const TARGET_MESSAGE_BYTES: usize = 1 << 20;
/// A reader that maps its rows pays for each batch, and not for its bytes.
const TARGET_MAPPED_BYTES: usize = 7 << 19;
/// What Go, Rust, C# and Node clients accept by default, less gRPC's own prefix.
const DEFAULT_MAX_MESSAGE_BYTES: usize = (4 << 20) - 8;
/// Protobuf's limit.
const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;
/// Keeps the work for one message bounded when rows hold next to nothing.
const MAX_UNASKED_BATCH_ROWS: usize = 1 << 22;
const MAX_UNASKED_SCATTERED_ROWS: usize = 1 << 15;
/// A scattered row is in this many lists of spans at once, or so.
const SPANS_PER_SCATTERED_ROW: usize = 4;
/// Whole dictionaries may add this much to each row of a stream.
const DICTIONARY_CREDIT_PER_ROW: usize = 8;
/// How much can be cut in about a millisecond.
const SHORT_CELLS: usize = 1 << 15;
const SHORT_SCATTERED_CELLS: usize = 1 << 13;
const SHORT_BYTES: f64 = 4e6;
const SHORT_CROPPED_BYTES: f64 = 2e5;

/// The columns of some rows. It is a proposal until the slicer accepts it.
#[derive(Debug)]
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<Cut>,
    /// The size of the largest message that may carry it.
    pub max_message_bytes: usize,
    pub tally: Tally,
    /// Covers the bytes that were written for it.
    pub scratch: Reservation,
    blocks: Vec<usize>,
}

pub struct Slicer {
    plan: Plan,
    budget: Arc<Budget>,
    position: usize,
    /// How many rows the next batch tries for, unless the ticket says.
    guess: usize,
    delivery: Delivery,
    dictionaries: Dictionaries,
    /// See [`Cutter::exactly`].
    is_exact: bool,
    blocks_seen: HashSet<usize>,
    pub cost: Cost,
}

impl Slicer {
    pub fn new(plan: Plan, delivery: Delivery, budget: &Arc<Budget>) -> Self {
        let message_bytes = plan.ticket.max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES);
        let credit = if plan.has_all_rows() { usize::MAX } else { plan.rows() * DICTIONARY_CREDIT_PER_ROW };
        let is_exact = plan.dataset.is_view;
        Self {
            is_exact,
            ..Self::with_dictionaries(plan, delivery, budget, Dictionaries::new(credit, message_bytes / 4))
        }
    }

    /// For batches that become blocks, to which the ticket's word on messages does not apply.
    pub fn for_copying(mut plan: Plan, budget: &Arc<Budget>) -> Self {
        (plan.ticket.batch_rows, plan.ticket.max_message_bytes) = (None, None);
        Self { is_exact: true, ..Self::with_dictionaries(plan, Delivery::Sent, budget, Dictionaries::always_whole()) }
    }

    fn with_dictionaries(plan: Plan, delivery: Delivery, budget: &Arc<Budget>, dictionaries: Dictionaries) -> Self {
        let mut slicer = Self {
            dictionaries,
            is_exact: false,
            budget: budget.clone(),
            position: 0,
            guess: 1,
            delivery,
            blocks_seen: HashSet::default(),
            cost: Cost::default(),
            plan,
        };
        slicer.guess_from(slicer.plan.row_bytes());
        slicer
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn is_done(&self) -> bool {
        self.position == self.plan.rows() && self.cost.messages >= self.plan.order.min_batches()
    }

    /// Whether `batch` would end the stream.
    pub fn ends_with(&self, batch: &Batch) -> bool {
        self.position + batch.rows == self.plan.rows() && self.cost.messages + 1 >= self.plan.order.min_batches()
    }

    /// The size that no message may pass, even one that cannot be made smaller.
    pub fn hard_message_limit(&self) -> usize {
        self.plan.ticket.max_message_bytes.unwrap_or(usize::MAX).min(MAX_MESSAGE_BYTES)
    }

    /// Whether cutting the next batch may take more than about a millisecond.
    pub fn next_is_long(&self) -> bool {
        let (rows, plan) = (self.wanted_rows(), &self.plan);
        let max_cells = if self.goes_row_by_row() { SHORT_SCATTERED_CELLS } else { SHORT_CELLS };
        let stored_bytes =
            || plan.columns.iter().map(|column| plan.dataset.table.row_bytes(column.stored)).sum::<f64>();
        rows.saturating_mul(plan.columns.len()) > max_cells
            || rows as f64 * plan.row_bytes() > SHORT_BYTES
            || (plan.ticket.crop.is_some() && rows as f64 * plan.row_bytes().max(stored_bytes()) > SHORT_CROPPED_BYTES)
    }

    fn goes_row_by_row(&self) -> bool {
        self.plan.order.is_scattered() || self.plan.columns.iter().any(Column::is_reshaped)
    }

    /// Cuts the next batch. Follow with [`Self::accept`] or [`Self::reject`].
    pub fn propose(&mut self) -> Result<Batch> {
        let began = Instant::now();
        let batch = loop {
            let rows = self.next_rows();
            match self.cut(rows) {
                Ok(batch) => break Ok(batch),
                Err(overflow) => {
                    if let Err(error) = self.reject(rows, overflow) {
                        break Err(error);
                    }
                }
            }
        };
        self.cost.slice_ns += nanos_since(began);
        batch
    }

    /// Has the next proposal take fewer than `rows` rows, or says why it cannot.
    pub fn reject(&mut self, rows: usize, overflow: Overflow) -> Result<()> {
        if rows <= 1 || self.plan.ticket.batch_rows.is_some() {
            return Err(self.explain(rows, overflow));
        }
        self.guess = rows / 2;
        Ok(())
    }

    /// The cost of the stream if `batch` is accepted.
    pub fn cost_with(&self, batch: &Batch) -> Cost {
        Cost {
            rows: self.cost.rows + batch.rows,
            blocks: self.cost.blocks + batch.blocks.iter().filter(|block| !self.blocks_seen.contains(block)).count(),
            messages: self.cost.messages + 1,
            bytes_shared: self.cost.bytes_shared + batch.tally.shared,
            bytes_copied: self.cost.bytes_copied + batch.tally.copied,
            ..self.cost
        }
    }

    pub fn accept(&mut self, batch: &Batch, row_bytes: usize) {
        self.cost = self.cost_with(batch);
        self.position += batch.rows;
        self.blocks_seen.extend(&batch.blocks);
        batch.columns.iter().for_each(|column| self.dictionaries.delivered(column));
        self.guess_from(row_bytes as f64 / batch.rows.max(1) as f64);
    }

    fn guess_from(&mut self, row_bytes: f64) {
        let asked = self.plan.ticket.max_message_bytes.unwrap_or(usize::MAX);
        // The rest is left for the header.
        let is_viewed = self.delivery == Delivery::Mapped && !self.goes_row_by_row();
        let target = if is_viewed { TARGET_MAPPED_BYTES } else { TARGET_MESSAGE_BYTES }.min(asked - asked / 8);
        self.guess = ((target as f64 / row_bytes) as usize)
            .clamp(1, if self.goes_row_by_row() { MAX_UNASKED_SCATTERED_ROWS } else { MAX_UNASKED_BATCH_ROWS });
    }

    fn wanted_rows(&self) -> usize {
        self.plan.ticket.batch_rows.unwrap_or(self.guess).min(self.plan.rows() - self.position)
    }

    /// Where it is free to, a batch stops at a block's edge, so that its bitmaps and keys can be shared.
    fn next_rows(&self) -> usize {
        let rows = self.wanted_rows();
        if self.plan.ticket.batch_rows.is_some() || self.goes_row_by_row() {
            return rows;
        }
        let runs = self.plan.runs(self.position..self.position + rows);
        let first = runs.first().and_then(|run| self.plan.dataset.table.locate(run.clone()).next());
        first.filter(|first| first.len >= 1 << 10).map_or(rows, |first| first.len)
    }

    fn cut(&self, rows: usize) -> Result<Batch, Overflow> {
        let ticket = &self.plan.ticket;
        let may_be_large = ticket.max_message_bytes.is_some() || ticket.batch_rows.is_some() || rows <= 1;
        let max_message_bytes = if may_be_large { self.hard_message_limit() } else { DEFAULT_MAX_MESSAGE_BYTES };
        let mut scratch = self.budget.read_scratch();
        let mut cutter = Cutter::new(max_message_bytes, &mut scratch, &self.dictionaries).delivering(self.delivery);
        if self.is_exact {
            cutter = cutter.exactly();
        }
        if self.goes_row_by_row() {
            // Before the rows are even listed: they are too many by any measure.
            if max_message_bytes == MAX_MESSAGE_BYTES
                && rows as f64 * self.plan.row_bytes() > 16.0 * MAX_MESSAGE_BYTES as f64
            {
                return Err(Overflow::Bytes(max_message_bytes));
            }
            cutter.reserve_spans(rows.saturating_mul(SPANS_PER_SCATTERED_ROW))?;
        }
        let served = self.plan.runs(self.position..self.position + rows);
        let (mut ranges, mut blocks) = (Vec::new(), Vec::new());
        let mut columns = Vec::with_capacity(self.plan.columns.len());
        for (at, column) in self.plan.columns.iter().enumerate() {
            // Each column may keep other rows of a window.
            if at == 0 || column.of_window != self.plan.columns[at - 1].of_window {
                ranges.clear();
                for range in self.plan.locate(column, &served) {
                    // A window may span any number of blocks.
                    if ranges.len() >= rows && column.of_window.is_some() {
                        cutter.reserve_spans(SPANS_PER_SCATTERED_ROW)?;
                    }
                    ranges.push(range);
                }
                blocks.extend(ranges.iter().map(|range| range.block));
            }
            columns.push(self.cut_column(&mut cutter, column, rows, &ranges)?);
        }
        let tally = cutter.tally();
        scratch.shrink_to(tally.copied);
        blocks.sort_unstable();
        blocks.dedup();
        Ok(Batch { rows, columns, max_message_bytes, tally, scratch, blocks })
    }

    fn cut_column(
        &self,
        cutter: &mut Cutter,
        column: &Column,
        rows: usize,
        ranges: &[BlockRange],
    ) -> Result<Cut, Overflow> {
        let table = &self.plan.dataset.table;
        let field = table.schema().field(column.stored);
        let stored = |block: &Block| block.columns()[column.stored].clone();
        if ranges.is_empty() {
            // Even without rows, an ordered dictionary is sent.
            let source = &table.blocks().first().map_or_else(|| ArrayData::new_empty(field.data_type()), stored);
            return column.cut(cutter, field, rows, &[Run { source, start: 0, len: 0 }]);
        }
        let run = |&BlockRange { block, start, len }| Run {
            source: &table.blocks()[block].columns()[column.stored],
            start,
            len,
        };
        column.cut(cutter, field, rows, &ranges.iter().map(run).collect::<Vec<_>>())
    }

    fn explain(&self, rows: usize, overflow: Overflow) -> Error {
        let position = self.position;
        let (what, way_out) = match (rows, self.plan.ticket.max_message_bytes) {
            (0, _) => ("an empty batch".to_owned(), "raise `max_message_bytes`"),
            (1, Some(_)) => (format!("row {position} of the stream"), "raise `max_message_bytes`"),
            (1, None) => (format!("row {position} of the stream"), "read fewer columns"),
            (_, asked) => (
                format!("the batch of {rows} rows from row {position} of the stream"),
                asked.map_or("lower `batch_rows`", |_| "lower `batch_rows` or raise `max_message_bytes`"),
            ),
        };
        overflow.explain(&what, way_out)
    }
}
