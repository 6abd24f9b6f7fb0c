//! Which row stands at each position of a stream.
//!
//! An order is a stack of stages. Each maps its own positions to those of the stage below, and the lowest
//! to rows. No stage has any state but what the ticket and the row count give it, so a read can begin anywhere.

mod permutation;
mod shard;
mod stages;
#[cfg(test)]
mod tests;

use std::fmt::Debug;
use std::ops::Range;

use super::Ticket;
use crate::error::{Result, Tag};
use permutation::{Permutation, Purpose};
use shard::Sharded;
use stages::{Listed, Within};

pub trait Stage: Debug + Send + Sync {
    /// How many positions it has.
    fn len(&self) -> usize;

    /// The positions in the stage below that these positions of its own stand for.
    fn map(&self, positions: Positions) -> Positions;

    /// Whether neighbouring positions may lead anywhere.
    fn scatters(&self) -> bool {
        false
    }
}

/// A sequence of positions, in whichever form the stage above found cheaper.
pub enum Positions {
    Runs(Vec<Range<usize>>),
    Each(Vec<usize>),
}

impl Positions {
    pub fn into_each(self) -> Vec<usize> {
        match self {
            Self::Each(positions) => positions,
            Self::Runs(runs) => {
                let mut positions = Vec::with_capacity(runs.iter().map(Range::len).sum());
                runs.into_iter().for_each(|run| positions.extend(run));
                positions
            }
        }
    }

    /// With neighbours joined, and no run empty.
    pub fn into_runs(self) -> Vec<Range<usize>> {
        let mut runs = match self {
            Self::Runs(runs) => runs,
            Self::Each(positions) => positions.into_iter().map(|position| position..position + 1).collect(),
        };
        runs.retain(|run| !run.is_empty());
        runs.dedup_by(|next, run| {
            let follows = run.end == next.start;
            run.end = if follows { next.end } else { run.end };
            follows
        });
        runs
    }
}

#[derive(Debug)]
pub struct Order {
    /// The lowest first. There is always one.
    stages: Vec<Box<dyn Stage>>,
    skipped: usize,
    padded_rows: usize,
    min_batches: usize,
}

/// `start` and `stop`, bounded by `len`. `of` says what has that many rows.
fn bounded(field: &str, start: Option<usize>, stop: Option<usize>, len: usize, of: &str) -> Result<Within> {
    match start.unwrap_or(0) {
        start if start > len => {
            Err(Tag::OutOfRange.error(format_args!("`{field}` {start} is past the end of {of}, which has {len} rows")))
        }
        start => Ok(Within(start..stop.unwrap_or(len).min(len))),
    }
}

impl Order {
    /// For a checked ticket, over `len` rows that errors call `name`.
    pub fn new(ticket: &Ticket, len: usize, name: &str) -> Result<Self> {
        let mut order = Self { stages: Vec::with_capacity(3), skipped: 0, padded_rows: 0, min_batches: 1 };
        match &ticket.rows {
            Some(rows) => order.push(Listed::new(rows.clone(), len, name)?),
            None => order.push(bounded("start", ticket.start, ticket.stop, len, name)?),
        }
        if let Some(split) = &ticket.split {
            order.push(Permutation::new(Purpose::Split, split.seed, 0, order.rows()));
            order.push(bounded("split.start", split.start, split.stop, order.rows(), "the selection")?);
        }
        if let Some(shuffle) = &ticket.shuffle {
            order.push(Permutation::new(Purpose::Shuffle, shuffle.seed, shuffle.epoch.unwrap_or(0), order.rows()));
        }

        let epoch_rows = order.rows();
        order.skipped = ticket.skip.unwrap_or(0).min(epoch_rows);
        let kept = order.skipped..order.skipped + ticket.limit.unwrap_or(epoch_rows).min(epoch_rows - order.skipped);
        match ticket.shard.as_ref().zip(ticket.batch_rows) {
            Some((shard, batch_rows)) => {
                let sharded = Sharded::new(shard, batch_rows, kept, epoch_rows);
                (order.padded_rows, order.min_batches) = (sharded.padded_rows(), sharded.batches().max(1));
                order.push(sharded);
            }
            None if kept.len() < epoch_rows => order.push(Within(kept)),
            None => {}
        }
        Ok(order)
    }

    fn push(&mut self, stage: impl Stage + 'static) {
        self.stages.push(Box::new(stage));
    }

    pub fn rows(&self) -> usize {
        self.stages.last().map_or(0, |top| top.len())
    }

    /// How many of its rows only fill up a last step.
    pub fn padded_rows(&self) -> usize {
        self.padded_rows
    }

    /// A stream has at least one batch, and a shard one for each step, even if that has no rows for it.
    pub fn min_batches(&self) -> usize {
        self.min_batches
    }

    /// The rows that `skip` left out.
    pub fn skipped(&self) -> usize {
        self.skipped
    }

    /// Whether each row may come from anywhere.
    pub fn is_scattered(&self) -> bool {
        self.stages.iter().any(|stage| stage.scatters())
    }

    /// The rows at `positions` of the stream, with neighbours joined.
    pub fn runs(&self, positions: Range<usize>) -> Vec<Range<usize>> {
        let top = Positions::Runs(std::iter::once(positions).collect());
        self.stages.iter().rev().fold(top, |positions, stage| stage.map(positions)).into_runs()
    }
}
