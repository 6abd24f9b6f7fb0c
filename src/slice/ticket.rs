//! The request that a client writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::dataset::MAX_ROWS;
use crate::error::{Result, quoted, refuse};
use crate::json::{optional_object, parse_request};
use crate::tensor::AxisCrop;

/// Also the limit for descriptors and actions, which hold tickets.
pub const MAX_TICKET_BYTES: usize = 16 << 20;
/// The largest integer that every JSON reader keeps exactly.
const MAX_SEED: u64 = (1 << 53) - 1;

/// The fields apply in this order.
#[skip_serializing_none]
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ticket {
    pub dataset: String,
    pub version: Option<String>,
    #[serde(default, deserialize_with = "optional_object")]
    pub window: Option<Window>,
    pub start: Option<usize>,
    pub stop: Option<usize>,
    pub rows: Option<Arc<Vec<usize>>>,
    #[serde(default, deserialize_with = "optional_object")]
    pub split: Option<Split>,
    #[serde(default, deserialize_with = "optional_object")]
    pub shuffle: Option<Shuffle>,
    pub skip: Option<usize>,
    pub limit: Option<usize>,
    #[serde(default, deserialize_with = "optional_object")]
    pub shard: Option<Shard>,
    pub columns: Option<Vec<String>>,
    pub crop: Option<BTreeMap<String, Option<Vec<AxisCrop>>>>,
    pub batch_rows: Option<usize>,
    pub max_message_bytes: Option<usize>,
    pub compression: Option<Compression>,
    pub cost: Option<bool>,
    pub partitions: Option<usize>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    pub size: usize,
    pub stride: Option<usize>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Split {
    pub seed: u64,
    pub start: Option<usize>,
    pub stop: Option<usize>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shuffle {
    pub seed: u64,
    pub epoch: Option<u64>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shard {
    pub rank: usize,
    pub world: usize,
    pub tail: Option<Tail>,
    pub worker: Option<usize>,
    pub workers: Option<usize>,
}

#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tail {
    #[default]
    Pad,
    Drop,
    Exact,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Lz4,
    Zstd,
}

impl Window {
    pub fn stride(self) -> usize {
        self.stride.unwrap_or(self.size)
    }

    /// A short last window is left out.
    pub fn count_in(self, rows: usize) -> usize {
        rows.checked_sub(self.size).map_or(0, |spare| spare / self.stride() + 1)
    }
}

impl Ticket {
    pub fn whole(dataset: &str) -> Self {
        Self { dataset: dataset.to_owned(), ..Self::default() }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        parse_request("ticket", bytes)
    }

    /// Each column that is cropped, with its axes.
    pub fn crops(&self) -> impl Iterator<Item = (&String, &[AxisCrop])> {
        self.crop.iter().flatten().filter_map(|(column, axes)| Some((column, axes.as_deref()?)))
    }

    /// A field that makes the slice more than a range of stored rows.
    pub fn rearranging_field(&self) -> Option<&'static str> {
        let fields = [
            ("window", self.window.is_some()),
            ("rows", self.rows.is_some()),
            ("split", self.split.is_some()),
            ("shuffle", self.shuffle.is_some()),
            ("shard", self.shard.is_some()),
            ("crop", self.crop.is_some()),
        ];
        fields.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }

    /// Refuses what is wrong whatever the dataset holds.
    pub fn check(&self) -> Result<()> {
        let (split, shuffle, shard) = (self.split.as_ref(), self.shuffle.as_ref(), self.shard.as_ref());
        check_range(self.start, self.stop, "the ticket")?;
        split.map_or(Ok(()), |split| check_range(split.start, split.stop, "`split`"))?;
        for (column, axes) in self.crops() {
            let place = format!("the crop of {}", quoted(column));
            axes.iter().flatten().try_for_each(|&(start, stop)| check_range(start, stop, &place))?;
        }
        if self.rows.is_some() && self.start.or(self.stop).is_some() {
            refuse!("`rows` takes the place of `start` and `stop`; give one or the other");
        }
        let counts = [
            ("batch_rows", self.batch_rows),
            ("max_message_bytes", self.max_message_bytes),
            ("partitions", self.partitions),
            ("window.size", self.window.map(|window| window.size)),
            ("window.stride", self.window.map(Window::stride)),
            ("shard.world", shard.map(|shard| shard.world)),
            ("shard.workers", shard.and_then(|shard| shard.workers)),
        ];
        if let Some((name, _)) = counts.iter().find(|(_, count)| *count == Some(0)) {
            refuse!("`{name}` is 0; it must be at least 1");
        }
        let seeds = [
            ("split.seed", split.map(|split| split.seed)),
            ("shuffle.seed", shuffle.map(|shuffle| shuffle.seed)),
            ("shuffle.epoch", shuffle.and_then(|shuffle| shuffle.epoch)),
        ];
        if let Some((name, Some(seed))) = seeds.iter().find(|(_, seed)| *seed > Some(MAX_SEED)) {
            refuse!("`{name}` is {seed}; it may be {MAX_SEED} at most");
        }
        shard.map_or(Ok(()), |shard| self.check_shard(shard))
    }

    fn check_shard(&self, &Shard { rank, world, worker, workers, .. }: &Shard) -> Result<()> {
        let (worker, workers) = (worker.unwrap_or(0), workers.unwrap_or(1));
        let Some(batch_rows) = self.batch_rows else {
            refuse!("`shard` needs `batch_rows`, the rows that each rank gets in a step");
        };
        if self.partitions.is_some() {
            refuse!("`partitions` cannot go with `shard`; use `shard.workers` to divide a rank's stream");
        }
        if rank >= world {
            refuse!("`shard.rank` is {rank}, but ranks count from 0 and `shard.world` is {world}");
        }
        if worker >= workers {
            refuse!("`shard.worker` is {worker}, but workers count from 0 and `shard.workers` is {workers}");
        }
        if world.saturating_mul(batch_rows) > MAX_ROWS {
            refuse!("a step of `shard.world` {world} times `batch_rows` {batch_rows} is more than {MAX_ROWS} rows");
        }
        Ok(())
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a ticket is plain data")
    }
}

fn check_range(start: Option<usize>, stop: Option<usize>, place: &str) -> Result<()> {
    match start.zip(stop) {
        Some((start, stop)) if start > stop => refuse!("in {place}, the start {start} is after the stop {stop}"),
        _ => Ok(()),
    }
}
