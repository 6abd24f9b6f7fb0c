//! The state that all readers share, through which they divide the memory for chunks.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use slicewire_core::sync::lock;
use tokio::sync::RwLock;

/// For this long after a reader has given up waiting for memory, those behind it do not wait again.
const MEMORY_WAIT_COOLDOWN: Duration = Duration::from_secs(1);

/// Returns how much of the `room` for chunks may be pinned. The rest is for those on their way.
pub(super) fn max_pinned_bytes(room: usize) -> usize {
    room / 8 * 7
}

/// The lanes that a stream keeps to. Streams with the same set read the same chunks, so those count
/// once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaneSet {
    /// Tells one lane shuffle from all others.
    pub shuffle_hash: u64,
    pub first_lane: usize,
}

/// What some lanes keep in memory at any one time.
#[derive(Default, Clone, Copy)]
pub(crate) struct LaneMemory {
    /// The pieces that hold the lanes' current stretches.
    pub needed_bytes: usize,
    /// Those, and the later pieces that have been fetched with them.
    pub open_bytes: usize,
    /// What they keep besides by fetching small chunks of a store whole. This is 0 if they do not.
    pub whole_chunk_bytes: usize,
}

impl LaneMemory {
    pub fn plus(self, other: Self) -> Self {
        Self {
            needed_bytes: self.needed_bytes.saturating_add(other.needed_bytes),
            open_bytes: self.open_bytes.saturating_add(other.open_bytes),
            whole_chunk_bytes: self
                .whole_chunk_bytes
                .saturating_add(other.whole_chunk_bytes),
        }
    }

    fn total_bytes(self) -> usize {
        self.open_bytes.saturating_add(self.whole_chunk_bytes)
    }
}

struct OpenLanes {
    memory: LaneMemory,
    readers: usize,
}

/// Knows how many readers there are, whose turn it is, and which lanes they keep open.
#[derive(Default)]
pub(super) struct Readers {
    count: AtomicUsize,
    /// Readers share this lock while they gather chunks. One that is short of memory holds it
    /// alone.
    pub turns: RwLock<()>,
    /// When a reader gave up waiting for memory, unless a later one has got its memory.
    gave_up_at: Mutex<Option<Instant>>,
    open_lanes: Mutex<HashMap<LaneSet, OpenLanes>>,
}

impl Readers {
    pub fn add_reader(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    /// Forgets a reader that has called [`Self::open_lanes`] if it has a `lane_set`.
    pub fn remove_reader(&self, lane_set: Option<LaneSet>) {
        self.count.fetch_sub(1, Relaxed);
        let mut open_lanes = lock(&self.open_lanes);
        if let Some(lanes) = lane_set.and_then(|set| open_lanes.get_mut(&set)) {
            lanes.readers -= 1;
        }
        open_lanes.retain(|_, lanes| lanes.readers > 0);
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// Records that a reader keeps `memory` for the lanes of `set`.
    pub fn open_lanes(&self, set: LaneSet, memory: LaneMemory) {
        let mut open_lanes = lock(&self.open_lanes);
        let lanes = open_lanes
            .entry(set)
            .or_insert(OpenLanes { memory, readers: 0 });
        lanes.readers += 1;
    }

    /// Returns how many readers keep to the lanes of `set`.
    pub fn count_in(&self, set: LaneSet) -> usize {
        let open_lanes = lock(&self.open_lanes);
        open_lanes.get(&set).map_or(0, |lanes| lanes.readers)
    }

    fn memory_of_lanes(&self) -> LaneMemory {
        lock(&self.open_lanes)
            .values()
            .fold(LaneMemory::default(), |sum, lanes| sum.plus(lanes.memory))
    }

    /// Returns whether the lanes of `set` fetch small chunks of a store whole. They stop for good
    /// once all lanes take more than half of `room`, since each change fetches some rows again.
    pub fn choose_whole_chunks(&self, set: LaneSet, room: usize) -> bool {
        let is_crowded = self.memory_of_lanes().total_bytes() > room / 2;
        let mut open_lanes = lock(&self.open_lanes);
        let Some(lanes) = open_lanes.get_mut(&set) else {
            return false;
        };
        if is_crowded {
            lanes.memory.whole_chunk_bytes = 0;
        }
        lanes.memory.whole_chunk_bytes > 0
    }

    /// Returns whether `room` is enough for the current stretches of all open lanes.
    pub fn do_lanes_fit(&self, room: usize) -> bool {
        self.memory_of_lanes().needed_bytes <= max_pinned_bytes(room)
    }

    /// Returns what the open lanes leave of `room`. Lanes that do not fit are read from copies, and
    /// those take half of the room.
    pub fn room_beside_lanes(&self, room: usize) -> usize {
        if !self.do_lanes_fit(room) {
            return room / 2;
        }
        room.saturating_sub(self.memory_of_lanes().total_bytes())
    }

    /// Returns how much of `room` each reader may fill with rows that it needs later. Together they
    /// get at most a third of the room, and at most half of what the open lanes leave.
    pub fn share_of(&self, room: usize) -> usize {
        (room / 3).min(self.room_beside_lanes(room) / 2) / self.count()
    }

    /// Returns whether a reader that is short of memory has its turn, or waits for it.
    pub fn is_any_short_of_memory(&self) -> bool {
        self.turns.try_read().is_err()
    }

    /// Returns whether a wait for memory has failed so recently that another would fail too.
    pub fn is_in_cooldown(&self) -> bool {
        lock(&self.gave_up_at).is_some_and(|time| time.elapsed() <= MEMORY_WAIT_COOLDOWN)
    }

    pub fn start_cooldown(&self) {
        *lock(&self.gave_up_at) = Some(Instant::now());
    }

    pub fn end_cooldown(&self) {
        *lock(&self.gave_up_at) = None;
    }
}
