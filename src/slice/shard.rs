//! One rank's, and one worker's, part of an order.

use std::ops::Range;

use super::ticket::{Shard, Tail};

/// The batches of a stream, as positions in the order that is left after `skip` and `limit`.
/// Positions from that order's length on are padding.
#[derive(Debug, Clone)]
pub struct Steps {
    batch_rows: usize,
    /// Where this stream's first whole batch begins, and how far on each next one does.
    first: usize,
    stride: usize,
    whole_batches: usize,
    /// Its part of a last, short step, which may be no rows at all.
    last: Option<Range<usize>>,
    len: usize,
}

impl Steps {
    /// The ticket's check has made sure that a step's size does not overflow.
    pub fn new(shard: &Shard, batch_rows: usize, len: usize) -> Self {
        let (rank, world, worker, workers) =
            (shard.rank, shard.world, shard.worker.unwrap_or(0), shard.workers.unwrap_or(1));
        let step_rows = world * batch_rows;
        let (whole_steps, left) = (len / step_rows, len % step_rows);
        let part = match shard.tail.unwrap_or_default() {
            _ if left == 0 || whole_steps % workers != worker => None,
            Tail::Drop => None,
            Tail::Pad => Some((rank * left.div_ceil(world), left.div_ceil(world))),
            Tail::Exact => {
                let (each, longer) = (left / world, left % world);
                Some((rank * each + rank.min(longer), each + usize::from(rank < longer)))
            }
        };
        Self {
            batch_rows,
            first: worker.saturating_mul(step_rows).saturating_add(rank * batch_rows),
            stride: workers.saturating_mul(step_rows),
            whole_batches: whole_steps.saturating_sub(worker).div_ceil(workers),
            last: part.map(|(start, rows)| len - left + start..len - left + start + rows),
            len,
        }
    }

    pub fn batches(&self) -> usize {
        self.whole_batches + usize::from(self.last.is_some())
    }

    pub fn rows(&self) -> usize {
        self.whole_batches * self.batch_rows + self.last.as_ref().map_or(0, Range::len)
    }

    pub fn padded_rows(&self) -> usize {
        self.last.as_ref().map_or(0, |last| last.end.saturating_sub(last.start.max(self.len)))
    }

    /// The positions of the stream's rows from `row` to the end of their batch.
    pub fn run_from(&self, row: usize) -> Range<usize> {
        let (batch, within) = (row / self.batch_rows, row % self.batch_rows);
        match &self.last {
            Some(last) if batch == self.whole_batches => last.start + within..last.end,
            _ => self.first + batch * self.stride + within..self.first + batch * self.stride + self.batch_rows,
        }
    }
}
