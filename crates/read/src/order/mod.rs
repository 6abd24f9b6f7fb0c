//! Says which row stands at each position of a stream.
//!
//! An [`Order`] is a stack of [`Stage`]s. Each stage maps its own positions to positions of the
//! stage below, and the lowest stage maps them to rows. From the bottom up, an order may have:
//!
//! 1. the rows that a filter keeps;
//! 2. the range or list of rows that the ticket chooses, and a `split` of those;
//! 3. a `shuffle` or `sample`;
//! 4. the groups of `bucket`;
//! 5. the part that `skip`, `limit` and `shard` leave to one stream.
//!
//! A stage has no state but what the ticket and the dataset's version give it, so a read can begin
//! at any position.

mod buckets;
mod epoch;
mod lanes;
mod mix;
mod permutation;
mod random;
mod selection;
mod shard;
mod stage;
#[cfg(test)]
mod tests;

use std::ops::Range;

use buckets::BucketStage;
pub(crate) use buckets::{RowKeys, bucket_bytes};
use epoch::EndlessEpochs;
pub(crate) use epoch::{Epoch, RowWeights};
pub(crate) use lanes::STRETCH_ROWS;
pub(crate) use mix::MixSchedule;
pub(crate) use permutation::Permutation;
pub(crate) use random::{Purpose, RandomSequence, index_below, unit_interval};
use selection::{RangeStage, selection_stages};
use shard::ShardStage;
use slicewire_protocol::error::Result;
pub(crate) use stage::{Positions, Stage};

use crate::ticket::{Bucketing, RowSelection, StreamPart};

/// Maps the positions of a stream to rows.
#[derive(Debug)]
pub struct Order {
    /// The lowest stage comes first. There is at least one.
    stages: Vec<Box<dyn Stage>>,
    /// Whether the top stage is that of `skip`, `limit` and `shard`.
    has_part_stage: bool,
    skipped_rows: usize,
    padded_rows: usize,
    min_batches: usize,
}

/// The rows from which an order selects.
pub(crate) enum Candidates {
    /// The rows from 0 to just below this count.
    All(usize),
    /// The rows to which this stage maps its positions.
    Filtered(Box<dyn Stage>),
}

impl Candidates {
    pub fn count(&self) -> usize {
        match self {
            Self::All(count) => *count,
            Self::Filtered(filter) => filter.len(),
        }
    }
}

impl Order {
    /// Makes the order of the rows that `selection` takes from `candidates`. Error messages call
    /// the candidates `description`.
    pub(crate) fn select(
        candidates: Candidates,
        selection: &RowSelection,
        description: &str,
    ) -> Result<Self> {
        let count = candidates.count();
        let mut stages = selection_stages(selection, count, description)?;
        if let Candidates::Filtered(filter) = candidates {
            stages.insert(0, filter);
        }
        Ok(Self {
            stages,
            has_part_stage: false,
            skipped_rows: 0,
            padded_rows: 0,
            min_batches: 1,
        })
    }

    /// Draws one epoch from this order's rows.
    pub(crate) fn with_epoch(mut self, epoch: Epoch) -> Self {
        // A sequential epoch would change nothing, but would break ranges into single positions.
        if epoch.scatters() {
            self.stages.push(Box::new(epoch));
        }
        self
    }

    /// Draws one epoch after another from this order's rows. `first` must have at least one row.
    pub(crate) fn with_endless_epochs(mut self, first: Epoch) -> Self {
        self.stages.push(Box::new(EndlessEpochs { first }));
        self
    }

    /// Puts rows with similar `keys` next to each other.
    pub(crate) fn with_buckets(mut self, bucketing: Bucketing, keys: Box<dyn RowKeys>) -> Self {
        let stage = BucketStage::new(std::mem::take(&mut self.stages), keys, bucketing);
        self.stages.push(Box::new(stage));
        self
    }

    /// Keeps the part of this order that one stream reads.
    pub(crate) fn with_part(mut self, part: &StreamPart) -> Self {
        let epoch_rows = self.rows();
        self.skipped_rows = part.skip.min(epoch_rows);
        let remaining_rows = epoch_rows - self.skipped_rows;
        let kept_rows = part.limit.unwrap_or(usize::MAX).min(remaining_rows);
        let kept = self.skipped_rows..self.skipped_rows + kept_rows;

        if let Some(sharding) = &part.sharding {
            let shard = ShardStage::new(sharding, kept, epoch_rows);
            self.padded_rows = shard.padded_rows();
            self.min_batches = shard.batches().max(1);
            self.stages.push(Box::new(shard));
            self.has_part_stage = true;
        } else if kept_rows < epoch_rows {
            self.stages.push(Box::new(RangeStage(kept)));
            self.has_part_stage = true;
        }
        self
    }

    /// Returns the number of positions.
    pub fn rows(&self) -> usize {
        self.stages.last().map_or(0, |top| top.len())
    }

    /// Returns how many of the rows are repeats that only fill up a shard's last step.
    pub fn padded_rows(&self) -> usize {
        self.padded_rows
    }

    /// Returns the fewest batches that the stream may have. Any stream has at least one. A shard
    /// has one for each step, even for a step that has no rows for it.
    pub fn min_batches(&self) -> usize {
        self.min_batches
    }

    /// Returns how many rows `skip` left out.
    pub(crate) fn skipped_rows(&self) -> usize {
        self.skipped_rows
    }

    /// Returns whether neighbouring positions may lead to rows that are far apart.
    pub(crate) fn is_scattered(&self) -> bool {
        self.stages.iter().any(|stage| stage.scatters())
    }

    /// Returns the rows at `positions`, with consecutive rows joined into one range.
    pub fn row_ranges(&self, positions: Range<usize>) -> Vec<Range<usize>> {
        self.map_to_rows(Positions::from_range(positions))
    }

    /// Returns the rows at any positions, with consecutive rows joined into one range.
    pub(crate) fn map_to_rows(&self, mut positions: Positions) -> Vec<Range<usize>> {
        for stage in self.stages.iter().rev() {
            positions = stage.map(positions);
        }
        positions.into_ranges()
    }

    /// Returns where these positions of the stream lie in the whole epoch, before `skip`, `limit`
    /// and `shard`.
    pub(crate) fn positions_in_epoch(&self, positions: Range<usize>) -> Vec<usize> {
        let mut positions = Positions::from_range(positions);
        if self.has_part_stage
            && let Some(part_stage) = self.stages.last()
        {
            positions = part_stage.map(positions);
        }
        positions.into_list()
    }
}
