//! Makes one batch: selects its rows, pins their chunks, and cuts its columns.

use std::ops::Range;
use std::sync::Arc;

use arrow_ipc::CompressionType;

use super::Plan;
use super::contribution::{Contribution, cut_column};
use super::selection::SPANS_PER_ENTRY;
use super::sizing::message_limit;
use crate::cut::{Cut, Cutter, Delivery, Dictionaries, Overflow, Tally};
use crate::fetch::Holding;
use crate::ipc::MAX_MESSAGE_BYTES;
use crate::segment::{Budget, Reservation, page_in};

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
    /// The chunks that its rows came from: the address of a dataset's list of them, and a number in that.
    pub(super) chunks: Vec<(usize, usize)>,
}

/// How all the batches of one stream are cut.
pub struct BatchCutter {
    pub budget: Arc<Budget>,
    pub delivery: Delivery,
    pub dictionaries: Dictionaries,
    /// See [`Cutter::exactly`].
    pub is_exact: bool,
}

impl Batch {
    /// Copies what it shares, so that it keeps no chunk alive.
    pub fn detach(&mut self) -> Result<(), Overflow> {
        self.scratch.grow(self.tally.shared).map_err(Overflow::Failed)?;
        self.columns.iter_mut().for_each(Cut::detach);
        self.tally.copied += std::mem::take(&mut self.tally.shared);
        Ok(())
    }
}

impl BatchCutter {
    pub fn cut(&self, plan: &Plan, positions: Range<usize>, holding: Option<&Holding>) -> Result<Batch, Overflow> {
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
            cutter.reserve_spans(rows.saturating_mul(SPANS_PER_ENTRY))?;
        }

        let turns = plan.turns(positions);
        let contribute = |(component, rows)| Contribution::new(&plan.components[component], rows, holding, &mut cutter);
        let contributions = turns.rows.into_iter().map(contribute).collect::<Result<Vec<_>, _>>()?;
        let columns = plan.schema.fields().iter().enumerate();
        let columns = columns.map(|(at, field)| cut_column(at, field, &contributions, &turns.sequence, &mut cutter));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        // Only the cut says which pages of a mapped file are needed, since a crop may want few of a row's bytes.
        // They are read now, so that whoever sends them need not wait.
        if contributions.iter().any(Contribution::has_mapped) {
            columns.iter().for_each(|column| column.each_buffer(&mut |buffer| buffer.pieces().for_each(page_in)));
        }
        let (tally, chunks) = (cutter.tally(), contributions.into_iter().flat_map(Contribution::into_chunks));
        let mut chunks = Vec::from_iter(chunks);
        if plan.mix.is_some() {
            chunks.sort_unstable();
            chunks.dedup();
        }
        scratch.shrink_to(tally.copied);
        Ok(Batch { rows, columns, compression: None, max_message_bytes, tally, scratch, chunks })
    }
}
