//! How much of its on-demand datasets a stream needs in memory, if it is to fetch each chunk once.
//!
//! A chunk is open from the first row that the stream takes from it to the last. A sequential read
//! has one open chunk of each column, a shuffle in lanes has about one for each lane, and a full
//! shuffle has them all open.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;

use slicewire_core::dataset::stored::StoredRows;
use slicewire_protocol::error::{Error, Result, Size, Tag};

use super::Plan;
use super::component::Component;
use crate::fetch::{ChunkReader, LaneSet};
use crate::order::STRETCH_ROWS;
use crate::ticket::{RandomAccess, RowOrder};

/// The share of the room for chunks that open ones may take. The rest is for those on their way.
const MAX_OPEN_SHARE: f64 = 0.8;
/// The share for open chunks that an error advises, since it leaves enough room to fetch ahead.
const ADVISED_OPEN_SHARE: f64 = 0.5;
/// A shorter list of `rows` is only a look at the data, and deserves no warning.
const MIN_LISTED_ROWS_TO_WARN: usize = 16;
/// With fewer rows to a chunk, a copy of the wanted ones takes nearly the room of the chunk.
const MIN_CHUNK_ROWS_TO_COPY: f64 = 8.0;

/// One component of a plan whose dataset is served on demand.
struct OnDemandComponent<'a> {
    component: &'a Component,
    stored: &'a StoredRows,
}

/// What a component reads of one stored column.
struct ColumnFootprint {
    /// The column's position in the dataset.
    column: usize,
    chunks: f64,
    /// The size of the column, or of the tiles that its crop touches.
    bytes: f64,
}

fn on_demand_components(plan: &Plan) -> impl Iterator<Item = OnDemandComponent<'_>> {
    plan.components.iter().filter_map(|component| {
        let stored = component.dataset.stored_rows()?;
        Some(OnDemandComponent { component, stored })
    })
}

impl OnDemandComponent<'_> {
    fn columns(&self) -> impl Iterator<Item = ColumnFootprint> {
        let whole = self
            .component
            .stored_columns()
            .map(|column| self.footprint(column, 1.0));
        let tiled = self
            .component
            .tiled_columns()
            .map(|(_, tiles)| self.footprint(tiles.column, tiles.share_of_column()));
        whole.chain(tiled)
    }

    fn footprint(&self, column: usize, touched_share: f64) -> ColumnFootprint {
        let totals = self.stored.column_totals[column];
        ColumnFootprint {
            column,
            chunks: totals.chunks as f64,
            bytes: touched_share * totals.decoded_bytes as f64,
        }
    }

    /// Leaves out the columns in which each row is a chunk, because no order needs those twice.
    fn columns_with_shared_chunks(&self) -> impl Iterator<Item = ColumnFootprint> {
        let dataset_rows = self.component.dataset.rows as f64;
        self.columns()
            .filter(move |column| column.chunks < dataset_rows)
    }

    /// Estimates the size of all the chunks that an epoch touches.
    fn touched_bytes(&self) -> f64 {
        let column_bytes: f64 = self.columns().map(|column| column.bytes).sum();
        match self.component.query.random_access() {
            // These choose rows from all over the dataset, however few they choose.
            Some(RandomAccess::Pack | RandomAccess::ListedRows | RandomAccess::Split) => {
                column_bytes
            }
            Some(RandomAccess::Sample | RandomAccess::Shuffle) | None => {
                let selected_share = self.component.selected_rows as f64 / self.candidate_rows();
                selected_share * column_bytes
            }
        }
    }

    /// Estimates what one lane keeps open: a chunk, and as much more as its stretch reaches into.
    fn bytes_per_lane(&self) -> f64 {
        let stretch_share = (STRETCH_ROWS - 1) as f64 / self.candidate_rows();
        self.columns_with_shared_chunks()
            .map(|column| column.bytes * (1.0 / column.chunks + stretch_share))
            .sum()
    }

    fn candidate_rows(&self) -> f64 {
        self.component.candidate_rows.max(1) as f64
    }
}

/// Returns whether the stream takes its rows from all over more chunks than fit in `room`. If so,
/// this logs a warning, but only once for each dataset.
pub(crate) fn random_access_exceeds(plan: &Plan, room: usize) -> bool {
    let mut open_bytes = 0.0;
    let mut causes = Vec::new();
    for part in on_demand_components(plan) {
        if let Some(cause) = part.component.query.random_access() {
            let shared_bytes = part
                .columns_with_shared_chunks()
                .map(|column| column.bytes)
                .sum();
            open_bytes += part.touched_bytes().min(shared_bytes);
            causes.push((part, cause));
        }
    }
    if open_bytes <= MAX_OPEN_SHARE * room as f64 {
        return false;
    }

    for (part, cause) in causes {
        let is_glance = cause == RandomAccess::ListedRows && plan.rows() < MIN_LISTED_ROWS_TO_WARN;
        if !is_glance && !part.stored.has_warned_of_jumps.swap(true, Relaxed) {
            tracing::warn!(
                dataset = part.component.dataset.name,
                field = cause.field_name(),
                "a read is slow: it takes rows from all over a dataset that does not fit in \
                 memory, so each chunk is fetched many times; shuffle with `lanes`, as the Loader \
                 does, and choose rows with `where` or `fraction`"
            );
        }
    }
    true
}

/// Returns whether many more rows fit in memory once they are copied out of their chunks.
pub(crate) fn copies_save_room(plan: &Plan) -> bool {
    on_demand_components(plan).any(|part| {
        let dataset_rows = part.component.dataset.rows as f64;
        part.columns()
            .any(|column| column.chunks * MIN_CHUNK_ROWS_TO_COPY <= dataset_rows)
    })
}

/// Registers the plan's lanes with `reader`. Refuses them if their open chunks cannot fit beside
/// those that other ranks of the same shuffle keep open on this server.
pub(crate) fn register_lanes(plan: &Plan, reader: &mut ChunkReader) -> Result<()> {
    let rank_lanes = RankLanes::of(plan);
    let mut has_lanes = false;
    let mut open_bytes = 0.0;
    let mut bytes_per_lane = 0.0;
    // All ranks of one shuffle of the same columns arrive at the same hash.
    let mut shuffle_hasher = foldhash::fast::FixedState::default().build_hasher();
    rank_lanes.share.to_bits().hash(&mut shuffle_hasher);

    for part in on_demand_components(plan) {
        let RowOrder::Lanes { seed, lanes } = part.component.query.order else {
            continue;
        };
        // Lanes over rows that are scattered already cannot keep to a few chunks.
        if part.component.query.random_access().is_some() {
            continue;
        }
        has_lanes = true;
        let all_lanes_bytes = lanes as f64 * part.bytes_per_lane();
        open_bytes += rank_lanes.share * part.touched_bytes().min(all_lanes_bytes);
        bytes_per_lane += part.bytes_per_lane();

        let column_ids: Vec<_> = part
            .columns()
            .map(|footprint| part.stored.columns[footprint.column].id)
            .collect();
        (column_ids, seed, lanes).hash(&mut shuffle_hasher);
    }
    if !has_lanes {
        return Ok(());
    }

    let lane_set = LaneSet {
        shuffle_hash: shuffle_hasher.finish(),
        first_lane: rank_lanes.group,
    };
    let open_for_all_ranks = reader.open_lanes(lane_set, open_bytes as usize);
    let room = reader.fetcher().room_for_chunks();
    if open_for_all_ranks as f64 > MAX_OPEN_SHARE * room as f64 {
        return Err(too_many_lanes(open_for_all_ranks, room, bytes_per_lane));
    }
    Ok(())
}

fn too_many_lanes(open_bytes: usize, room: usize, bytes_per_lane: f64) -> Error {
    let advice = match (ADVISED_OPEN_SHARE * room as f64 / bytes_per_lane) as usize {
        0 => "not even one lane would fit, so read fewer columns".to_owned(),
        lanes => format!("{lanes} lanes would fit"),
    };
    Tag::MemoryLimit.error(format_args!(
        "`shuffle.lanes` would keep about {} of chunks open, and there is room for {}; {advice}, \
         or raise --memory-limit",
        Size(open_bytes),
        Size(room)
    ))
}

/// Which of a shuffle's lanes one rank reads.
struct RankLanes {
    share: f64,
    /// A number that exactly the ranks with the same lanes have in common.
    group: usize,
}

impl RankLanes {
    /// If a round of the lanes is a whole number of steps, each rank meets the same lanes in every
    /// round. Otherwise, and in any mix, every rank reads from all lanes.
    fn of(plan: &Plan) -> Self {
        if plan.mix.is_none()
            && let RowOrder::Lanes { lanes, .. } = plan.components[0].query.order
            && let Some(sharding) = plan.sharding
            && lanes.is_multiple_of(sharding.step_rows())
        {
            return Self {
                share: 1.0 / sharding.world as f64,
                group: sharding.rank,
            };
        }
        Self {
            share: 1.0,
            group: 0,
        }
    }
}
