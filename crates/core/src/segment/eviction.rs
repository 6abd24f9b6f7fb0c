//! The trait through which caches give up memory, and the order in which they are asked to.

use std::sync::{Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// For this long after a reservation has evicted a chunk, the next ones are expected to do so too.
const TURNOVER_TIME: Duration = Duration::from_secs(1);

/// A cache whose values are kept only until a reservation needs their memory.
///
/// The values hold reservations of their own, so dropping one lowers the budget's count.
pub trait Evictable: Send + Sync {
    /// Returns the size of the cached values, whether or not they are in use. A cache that does
    /// not track their size returns 0.
    fn cached_bytes(&self) -> usize {
        0
    }

    /// Drops values that are not in use, because a reservation lacks `shortfall` bytes. Returns
    /// whether any value was dropped. The cache may free less than the shortfall, since the budget
    /// asks again for as long as the answer is true.
    fn evict(&self, shortfall: usize) -> bool;

    /// Like [`Self::evict`], before any reservation lacks memory. So no value may be dropped that
    /// is known to be needed again.
    fn evict_early(&self) -> bool {
        self.evict(1)
    }
}

/// The caches that count against one budget, from the cheapest to lose to the dearest.
///
/// The references are weak, because cached values hold reservations, and those hold the budget.
#[derive(Debug)]
pub struct Caches {
    /// Fetched chunks, each of which costs one fetch to get back.
    chunks: OnceLock<Weak<dyn Evictable>>,
    /// Indexes, each of which may cost a pass over all chunks to build again.
    indexes: Weak<dyn Evictable>,
    /// Replaced versions of datasets that clients still hold weakly. Those cannot be made again.
    held_versions: OnceLock<Weak<dyn Evictable>>,
    /// When a reservation last needed the room of a chunk.
    last_chunk_shortage: Mutex<Option<Instant>>,
}

impl Caches {
    pub(super) fn new(indexes: Weak<dyn Evictable>) -> Self {
        Self {
            chunks: OnceLock::new(),
            indexes,
            held_versions: OnceLock::new(),
            last_chunk_shortage: Mutex::default(),
        }
    }

    pub(super) fn set_chunks(&self, chunks: Weak<dyn Evictable>) {
        self.chunks.get_or_init(|| chunks);
    }

    pub(super) fn set_held_versions(&self, held_versions: Weak<dyn Evictable>) {
        self.held_versions.get_or_init(|| held_versions);
    }

    /// Returns the size of the cached chunks.
    pub(super) fn chunk_bytes(&self) -> usize {
        let chunks = self.chunks.get().and_then(Weak::upgrade);
        chunks.map_or(0, |chunks| chunks.cached_bytes())
    }

    /// Returns the size of the cached indexes of all datasets.
    pub fn index_bytes(&self) -> usize {
        self.indexes
            .upgrade()
            .map_or(0, |indexes| indexes.cached_bytes())
    }

    /// Evicts chunks or indexes, unless both together could not cover `shortfall`. Returns whether
    /// anything was evicted.
    pub(super) fn evict_chunks_or_indexes(&self, shortfall: usize) -> bool {
        let Some(chunks) = self.chunks.get().and_then(Weak::upgrade) else {
            return self.evict_indexes(shortfall);
        };
        let chunk_bytes = chunks.cached_bytes();
        if shortfall <= chunk_bytes {
            *lock(&self.last_chunk_shortage) = Some(Instant::now());
            return chunks.evict(shortfall) || self.evict_indexes(shortfall);
        }
        // The chunks are not enough. They stay until the indexes have covered the difference, so
        // that a reservation which can never fit does not empty the cache.
        self.evict_indexes(shortfall - chunk_bytes)
    }

    /// Evicts the chunk that is next in line, if reservations are evicting chunks anyway. Returns
    /// the size of what was evicted, which is at least 1.
    pub(super) fn evict_chunk_early(&self) -> Option<usize> {
        let last_shortage = (*lock(&self.last_chunk_shortage))?;
        if last_shortage.elapsed() > TURNOVER_TIME {
            return None;
        }
        let chunks = self.chunks.get()?.upgrade()?;
        let bytes_before = chunks.cached_bytes();
        if !chunks.evict_early() {
            return None;
        }
        Some(bytes_before.saturating_sub(chunks.cached_bytes()).max(1))
    }

    fn evict_indexes(&self, shortfall: usize) -> bool {
        self.indexes
            .upgrade()
            .is_some_and(|indexes| indexes.evict(shortfall))
    }

    /// Ends a weak hold on a replaced version. Returns whether there was one.
    pub(super) fn evict_held_version(&self, shortfall: usize) -> bool {
        let held_versions = self.held_versions.get().and_then(Weak::upgrade);
        held_versions.is_some_and(|held_versions| held_versions.evict(shortfall))
    }
}
