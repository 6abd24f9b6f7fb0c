//! Gives all ranks of a job the same memory to choose their lanes by.
//!
//! A reload changes the room that the loaded sources leave. Ranks that asked before and after it
//! would get different orders, and so would read some rows twice and others never.

use std::hash::{BuildHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lru::LruCache;
use slicewire_core::sync::lock;
use slicewire_protocol::ticket::Ticket;
use slicewire_read::plan::Plan;

/// A job's room is kept for this long after its latest rank has asked.
const MAX_TIME_BETWEEN_RANKS: Duration = Duration::from_secs(15 * 60);
const MAX_JOBS: NonZeroUsize = NonZeroUsize::new(4_096).unwrap();

/// A hash of what the ranks of one job have in common. Jobs that share it merely share a room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct JobKey(u64);

impl JobKey {
    /// Returns `None` unless `ticket` is that of one among several ranks or workers.
    pub fn of(ticket: &Ticket, plan: &Plan) -> Option<Self> {
        let shard = ticket.shard.as_ref()?;
        if shard.world == 1 && shard.workers.unwrap_or(1) == 1 {
            return None;
        }
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        (shard.world, ticket.batch_rows).hash(&mut hasher);
        for dataset in plan.datasets() {
            (&dataset.name, &dataset.version).hash(&mut hasher);
        }
        for component in ticket.components() {
            let seed = component.shuffle.as_ref().map(|shuffle| shuffle.seed);
            seed.hash(&mut hasher);
        }
        Some(Self(hasher.finish()))
    }
}

/// The room that the first rank of each recent job has met.
#[derive(Debug)]
pub struct JobRooms {
    rooms: Mutex<LruCache<JobKey, JobRoom>>,
}

#[derive(Debug)]
struct JobRoom {
    bytes: usize,
    asked_at: Instant,
}

impl Default for JobRooms {
    fn default() -> Self {
        Self {
            rooms: Mutex::new(LruCache::new(MAX_JOBS)),
        }
    }
}

impl JobRooms {
    /// Returns the room that earlier ranks of `job` were given, or else `current_bytes`.
    pub fn room_for(&self, job: JobKey, current_bytes: usize, now: Instant) -> usize {
        let mut rooms = lock(&self.rooms);
        let bytes = match rooms.get(&job) {
            Some(room) if now - room.asked_at <= MAX_TIME_BETWEEN_RANKS => room.bytes,
            _ => current_bytes,
        };
        let room = JobRoom {
            bytes,
            asked_at: now,
        };
        rooms.put(job, room);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_keeps_its_room_for_as_long_as_its_ranks_go_on_asking() {
        let rooms = JobRooms::default();
        let start = Instant::now();
        let after = |minutes: u64| start + Duration::from_secs(60 * minutes);
        assert_eq!(rooms.room_for(JobKey(1), 100, start), 100);
        assert_eq!(rooms.room_for(JobKey(2), 50, start), 50);
        assert_eq!(rooms.room_for(JobKey(1), 50, after(10)), 100);
        assert_eq!(rooms.room_for(JobKey(1), 50, after(20)), 100);
        assert_eq!(rooms.room_for(JobKey(1), 50, after(40)), 50);
    }
}
