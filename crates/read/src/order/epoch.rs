//! The stages of `shuffle` and `sample`, for one epoch or for one after another.

use std::fmt::Debug;

use slicewire_core::dataset::MAX_ROWS;
use slicewire_protocol::error::{Result, refuse};

use super::lanes::{LaneShuffle, STRETCH_ROWS};
use super::permutation::Permutation;
use super::random::{Purpose, RandomSequence, index_below, unit_interval};
use super::stage::{Positions, Stage};
use crate::ticket::{EpochSeed, RowOrder};

/// The chances with which a weighted sample draws the selected rows. An index provides them.
pub(crate) trait RowWeights: Debug + Send + Sync {
    /// Lays the rows side by side on the numbers from 0 to just below 1, each as wide as its
    /// chance, and returns the row at `point`.
    fn row_at(&self, point: f64) -> usize;
}

/// One epoch, drawn from the selected rows.
#[derive(Debug)]
pub(crate) struct Epoch {
    selected_rows: usize,
    seed: EpochSeed,
    method: Method,
}

#[derive(Debug)]
enum Method {
    Sequential,
    Shuffle,
    Lanes {
        lanes: usize,
        /// A mix goes on to later epochs, whose lanes are found anew for each batch.
        first_epoch: Box<LaneShuffle>,
    },
    Sample {
        rows: usize,
        weights: Option<Box<dyn RowWeights>>,
    },
}

impl Epoch {
    /// `weights` must be given if `order` is a weighted sample.
    pub fn new(
        order: &RowOrder,
        selected_rows: usize,
        weights: Option<Box<dyn RowWeights>>,
    ) -> Result<Self> {
        let method = match *order {
            RowOrder::Sequential => Method::Sequential,
            RowOrder::Shuffle(_) => Method::Shuffle,
            RowOrder::Lanes { lanes, seed } => Method::Lanes {
                lanes,
                first_epoch: Box::new(LaneShuffle::new(
                    seed.seed,
                    seed.epoch,
                    selected_rows,
                    lanes,
                )),
            },
            RowOrder::Sample { rows, .. } => {
                let rows = rows.unwrap_or(selected_rows);
                if rows > 0 && selected_rows == 0 {
                    refuse!("`sample` cannot draw {rows} rows from none");
                }
                Method::Sample { rows, weights }
            }
        };
        Ok(Self {
            selected_rows,
            seed: order.seed(),
            method,
        })
    }

    /// Replaces each position with the selected row that stands there in the epoch that comes
    /// `epochs_later` after this one.
    fn apply(&self, epochs_later: usize, positions: &mut [usize]) {
        let seed = self.seed.seed;
        let epoch = self.seed.epoch + epochs_later as u64;
        let rows = self.selected_rows;
        match &self.method {
            Method::Sequential => {}
            Method::Shuffle => {
                Permutation::new(Purpose::Shuffle, seed, epoch, rows).apply(positions);
            }
            Method::Lanes { first_epoch, .. } if epochs_later == 0 => first_epoch.apply(positions),
            Method::Lanes { lanes, .. } => {
                LaneShuffle::new(seed, epoch, rows, *lanes).apply(positions)
            }
            Method::Sample { weights, .. } => {
                let draws = RandomSequence::new(Purpose::Sample, seed, epoch, rows);
                for position in positions {
                    let bits = draws.at(*position as u64);
                    *position = match weights {
                        Some(weights) => weights.row_at(unit_interval(bits)),
                        None => index_below(bits, rows),
                    };
                }
            }
        }
    }

    /// Estimates the work to map one position, in passes through a permutation's network.
    pub fn passes_per_position(&self) -> usize {
        match self.method {
            Method::Sequential | Method::Sample { .. } => 1,
            Method::Shuffle => Permutation::passes_per_position(self.selected_rows),
            Method::Lanes { lanes, .. } => {
                // A lane that is shorter than a stretch needs several tries to place a row.
                let lane_rows = self.selected_rows.div_ceil(lanes).max(1);
                Permutation::passes_per_position(self.selected_rows) + STRETCH_ROWS / lane_rows
            }
        }
    }
}

impl Stage for Epoch {
    fn len(&self) -> usize {
        match self.method {
            Method::Sample { rows, .. } => rows,
            _ => self.selected_rows,
        }
    }

    fn map(&self, positions: Positions) -> Positions {
        let mut list = positions.into_list();
        self.apply(0, &mut list);
        Positions::List(list)
    }

    fn scatters(&self) -> bool {
        !matches!(self.method, Method::Sequential)
    }
}

/// The order of a component of a mix. When its rows run out, it begins again with the next epoch.
#[derive(Debug)]
pub(super) struct EndlessEpochs {
    /// This epoch has at least one row.
    pub first: Epoch,
}

impl Stage for EndlessEpochs {
    fn len(&self) -> usize {
        MAX_ROWS
    }

    fn map(&self, positions: Positions) -> Positions {
        let mut list = positions.into_list();
        let epoch_rows = self.first.len();
        for same_epoch in list.chunk_by_mut(|one, next| one / epoch_rows == next / epoch_rows) {
            let epochs_later = same_epoch[0] / epoch_rows;
            for position in same_epoch.iter_mut() {
                *position -= epochs_later * epoch_rows;
            }
            self.first.apply(epochs_later, same_epoch);
        }
        Positions::List(list)
    }

    fn scatters(&self) -> bool {
        true
    }
}
