//! Fetches chunks into the cache before their reader needs them, to hide the latency of a store.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures::future::join_all;
use slicewire_core::dataset::stored::StoredChunk;
use slicewire_core::segment::CacheKey;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::gather::{Gatherer, MAX_CONCURRENT_FETCHES};
use super::wanted::{ChunkGroup, WantedRows, decoded_bytes};

/// Bounds a reader's list of prefetched chunks when those are tiny.
const MAX_PREFETCHED_CHUNKS: usize = 4_096;

/// The chunks that one call began to fetch. Dropping this value cancels those fetches that nobody
/// else waits for.
struct Prefetch {
    /// The reader has no more need of the chunks once it has come to this position.
    needed_until: usize,
    decoded_bytes: usize,
    keys: Vec<CacheKey>,
    _task: AbortOnDropHandle<()>,
}

/// The prefetches of one reader. They pin nothing, so the budget may evict a prefetched chunk.
pub(super) struct Prefetcher {
    /// These are in the order in which the reader needs them.
    prefetches: VecDeque<Prefetch>,
    /// The keys of all the chunks in `prefetches`.
    keys: HashSet<CacheKey>,
    fetch_permits: Arc<Semaphore>,
}

impl Prefetcher {
    pub fn new() -> Self {
        Self {
            prefetches: VecDeque::new(),
            keys: HashSet::default(),
            fetch_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_FETCHES)),
        }
    }

    /// Begins to fetch those wanted chunks that are neither cached, prefetched nor `in_use`.
    /// Returns false, and fetches nothing, if all prefetches together would then pass the reader's
    /// share.
    pub fn start(
        &mut self,
        gatherer: &Gatherer,
        wanted: &WantedRows,
        needed_until: usize,
        in_use: &HashSet<CacheKey>,
    ) -> bool {
        let is_new = |chunk: &StoredChunk| {
            !gatherer.is_cached(chunk)
                && !self.keys.contains(&chunk.key())
                && !in_use.contains(&chunk.key())
        };
        let mut new_groups = Vec::new();
        for group in wanted.groups() {
            // Every chunk is looked up, because that also keeps a cached one from being evicted
            // soon.
            let new_chunks = group.iter().filter(|chunk| is_new(chunk)).count();
            if new_chunks > 0 {
                new_groups.push(group.clone());
            }
        }
        if new_groups.is_empty() {
            return true;
        }
        // Several chunks may need one dictionary, which counts once.
        let bytes_by_dictionary: HashMap<CacheKey, usize> = new_groups
            .iter()
            .flatten()
            .flat_map(StoredChunk::dictionaries)
            .filter(is_new)
            .map(|dictionary| (dictionary.key(), dictionary.size().decoded))
            .collect();
        let new_bytes = new_groups
            .iter()
            .map(|group| decoded_bytes(group))
            .chain(bytes_by_dictionary.values().copied())
            .fold(0, usize::saturating_add);

        let fetcher = &gatherer.fetcher;
        let share = fetcher.readers.share_of(fetcher.room_for_chunks());
        if self.bytes().saturating_add(new_bytes) > share
            || self.keys.len() >= MAX_PREFETCHED_CHUNKS
        {
            return false;
        }

        let mut keys: Vec<_> = new_groups.iter().flatten().map(StoredChunk::key).collect();
        keys.extend(bytes_by_dictionary.into_keys());
        self.keys.extend(&keys);
        let task = tokio::spawn(fetch_into_cache(
            gatherer.clone(),
            new_groups,
            self.fetch_permits.clone(),
        ));
        self.prefetches.push_back(Prefetch {
            needed_until,
            decoded_bytes: new_bytes,
            keys,
            _task: AbortOnDropHandle::new(task),
        });
        true
    }

    /// Drops the prefetches that are not needed from `position` on.
    pub fn advance_to(&mut self, position: usize) {
        while let Some(passed) = self
            .prefetches
            .pop_front_if(|prefetch| prefetch.needed_until <= position)
        {
            for key in &passed.keys {
                self.keys.remove(key);
            }
        }
    }

    /// Returns whether any chunk has been prefetched that the reader has not come to.
    pub fn is_ahead(&self) -> bool {
        !self.prefetches.is_empty()
    }

    fn bytes(&self) -> usize {
        self.prefetches
            .iter()
            .map(|prefetch| prefetch.decoded_bytes)
            .fold(0, usize::saturating_add)
    }
}

async fn fetch_into_cache(gatherer: Gatherer, groups: Vec<ChunkGroup>, permits: Arc<Semaphore>) {
    let fetch_group = async |group: ChunkGroup| {
        let _permit = permits.acquire().await;
        // A prefetch must not take the memory that another reader is waiting for.
        if gatherer.fetcher.readers.is_any_short_of_memory() {
            return;
        }
        // A failure is left for the read itself to meet.
        _ = gatherer.fetcher.get(&group, &gatherer.metrics).await;
    };
    join_all(groups.into_iter().map(fetch_group)).await;
}
