//! Makes one batch: selects its rows, pins their chunks, and cuts its columns.

use std::ops::Range;
use std::sync::Arc;

use arrow_data::ArrayData;
use arrow_ipc::CompressionType;

use super::Plan;
use super::column::Column;
use super::sizing::message_limit;
use crate::cut::{Cut, Cutter, Delivery, Dictionaries, Overflow, Run, Tally};
use crate::dataset::{PartRange, Pinned};
use crate::ipc::MAX_MESSAGE_BYTES;
use crate::segment::{Budget, Reservation};

/// Estimated `Span`s allocated for each row of a gather, used to reserve memory before cutting.
const SPANS_PER_SCATTERED_ROW: usize = 4;

/// The columns of some rows. It is a proposal until the slicer accepts it.
#[derive(Debug)]
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<Cut>,
    /// The codec of the columns' buffers, once a transform has compressed them.
    pub compression: Option<CompressionType>,
    /// The size of the largest message that may carry it.
    pub max_message_bytes: usize,
    pub tally: Tally,
    /// The reservation for the bytes that were written for this batch.
    pub scratch: Reservation,
    /// The numbers of the chunks that its rows came from.
    pub(super) chunks: Vec<usize>,
}

/// How all the batches of one stream are cut.
pub struct BatchCutter {
    pub budget: Arc<Budget>,
    pub delivery: Delivery,
    pub dictionaries: Dictionaries,
    /// See [`Cutter::exactly`].
    pub is_exact: bool,
}

/// Where the stored rows of one batch lie.
struct Selection {
    /// Columns share one list, unless a crop gives them different rows of each window.
    lists: Vec<Vec<PartRange>>,
    list_of_column: Vec<usize>,
}

impl BatchCutter {
    pub fn cut(&self, plan: &Plan, positions: Range<usize>) -> Result<Batch, Overflow> {
        let (rows, mut scratch) = (positions.len(), self.budget.read_scratch());
        let max_message_bytes = message_limit(plan, rows);
        let mut cutter = Cutter::new(max_message_bytes, &mut scratch, &self.dictionaries).delivering(self.delivery);
        if self.is_exact {
            cutter = cutter.exactly();
        }
        if plan.goes_row_by_row() {
            // So many rows could never make a message, and even listing them would take too long.
            if max_message_bytes == MAX_MESSAGE_BYTES
                && rows as f64 * plan.row_bytes() > 16.0 * MAX_MESSAGE_BYTES as f64
            {
                return Err(Overflow::Bytes(max_message_bytes));
            }
            cutter.reserve_spans(rows.saturating_mul(SPANS_PER_SCATTERED_ROW))?;
        }

        let selection = select(plan, positions, &mut cutter)?;
        let pinned = plan.dataset.chunks.pin(selection.chunks());
        let columns = plan.columns.iter().zip(&selection.list_of_column);
        let columns =
            columns.map(|(column, &list)| cut_column(plan, column, rows, &selection.lists[list], &pinned, &mut cutter));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        if pinned.has_mapped() {
            columns.iter().for_each(|column| column.each_buffer(&mut |buffer| pinned.make_present(buffer)));
        }
        let tally = cutter.tally();
        scratch.shrink_to(tally.copied);
        Ok(Batch { rows, columns, compression: None, max_message_bytes, tally, scratch, chunks: pinned.into_numbers() })
    }
}

fn select(plan: &Plan, positions: Range<usize>, cutter: &mut Cutter) -> Result<Selection, Overflow> {
    let (rows, served) = (positions.len(), plan.order.runs(positions));
    let mut selection = Selection { lists: Vec::new(), list_of_column: Vec::with_capacity(plan.columns.len()) };
    for (at, column) in plan.columns.iter().enumerate() {
        if at == 0 || column.of_window != plan.columns[at - 1].of_window {
            let mut ranges = Vec::with_capacity(served.len());
            for range in plan.locate(column, &served) {
                // Room for the first list, with one range for each row, is reserved already. A window may span any number of chunks.
                if (at > 0 || ranges.len() >= rows) && column.of_window.is_some() {
                    cutter.reserve_spans(SPANS_PER_SCATTERED_ROW)?;
                }
                ranges.push(range);
            }
            selection.lists.push(ranges);
        }
        selection.list_of_column.push(selection.lists.len() - 1);
    }
    Ok(selection)
}

impl Selection {
    fn chunks(&self) -> Vec<usize> {
        let mut chunks: Vec<_> = self.lists.iter().flatten().map(|range| range.part).collect();
        chunks.sort_unstable();
        chunks.dedup();
        chunks
    }
}

fn cut_column(
    plan: &Plan,
    column: &Column,
    rows: usize,
    ranges: &[PartRange],
    pinned: &Pinned,
    cutter: &mut Cutter,
) -> Result<Cut, Overflow> {
    let chunks = &plan.dataset.chunks;
    let field = chunks.schema().field(column.stored);
    if ranges.is_empty() {
        // Even a batch without rows has its ordered dictionaries, which it takes from the first chunk.
        let source = &match chunks.rows() {
            0 => ArrayData::new_empty(field.data_type()),
            _ => chunks.pin(vec![0]).column(0, column.stored).clone(),
        };
        return column.cut(cutter, field, rows, &[Run { source, start: 0, len: 0 }]);
    }
    let run = |&PartRange { part, start, len }| Run { source: pinned.column(part, column.stored), start, len };
    column.cut(cutter, field, rows, &ranges.iter().map(run).collect::<Vec<_>>())
}
