//! Hides the latency of a store from a shuffle in lanes.
//!
//! The sections of the next few windows are fetched ahead. Finding the sections of a chunk takes a
//! request for each of its pages, one after another, so that begins a whole chunk ahead.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use futures::{StreamExt, stream};
use slicewire_core::dataset::stored::StoredChunk;
use slicewire_core::segment::CacheKey;
use slicewire_core::sync::lock;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::caches::ReadAhead;
use super::gather::Gatherer;
use super::sections::{Division, MAX_CONCURRENT_SEARCHES, divide, find_sections};
use super::wanted::{ChunkGroup, WantedRows, decoded_bytes};

/// The prefetches of one reader's lanes. Dropping this value cancels those fetches that nobody else
/// waits for, and lets go of the pieces.
pub(super) struct LanePrefetcher {
    /// These are in the order in which the reader needs them.
    windows: VecDeque<WindowPrefetch>,
    claims: Arc<Mutex<Claims>>,
    /// The searches in the chunks that the lanes come to next, by the keys of those chunks.
    searches: HashMap<CacheKey, AbortOnDropHandle<()>>,
    search_permits: Arc<Semaphore>,
}

struct WindowPrefetch {
    /// The position at which the window ends.
    end: usize,
    _task: AbortOnDropHandle<()>,
    _read_ahead: Arc<ReadAhead>,
}

/// The groups that the windows have set out to fetch, by the key of each group's first chunk. So
/// a section that several windows need counts once against the reader's share of memory.
type Claims = HashMap<CacheKey, Claim>;

struct Claim {
    window_end: usize,
    decoded_bytes: usize,
}

impl LanePrefetcher {
    pub fn new() -> Self {
        Self {
            windows: VecDeque::new(),
            claims: Arc::default(),
            searches: HashMap::default(),
            search_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_SEARCHES)),
        }
    }

    /// Returns the position at which each window ends that is being prefetched.
    pub fn window_ends(&self) -> Vec<usize> {
        self.windows.iter().map(|window| window.end).collect()
    }

    /// Drops the prefetches of the windows that end at or before `position`.
    pub fn advance_to(&mut self, position: usize) {
        self.windows.retain(|window| window.end > position);
        lock(&self.claims).retain(|_, claim| claim.window_end > position);
    }

    /// Begins to fetch the window that has the `wanted` rows and ends at `end`, as far as all
    /// prefetched windows together stay within `max_bytes`.
    pub fn start(
        &mut self,
        gatherer: &Gatherer,
        wanted: WantedRows,
        end: usize,
        division: Division,
        max_bytes: usize,
    ) {
        self.search_following_chunks(gatherer, &wanted, division);
        let read_ahead = Arc::new(ReadAhead::new(&gatherer.fetcher.caches));
        let fetch = WindowFetch {
            gatherer: gatherer.clone(),
            read_ahead: read_ahead.clone(),
            claims: self.claims.clone(),
            end,
            max_bytes,
        };
        self.windows.push_back(WindowPrefetch {
            end,
            _task: AbortOnDropHandle::new(tokio::spawn(fetch.run(wanted, division))),
            _read_ahead: read_ahead,
        });
    }

    fn search_following_chunks(
        &mut self,
        gatherer: &Gatherer,
        wanted: &WantedRows,
        division: Division,
    ) {
        let mut earlier_searches = std::mem::take(&mut self.searches);
        for chunk in wanted.chunks() {
            if chunk.file().is_remote()
                && let Some(next) = chunk.following()
                && division.applies_to(&next)
            {
                let key = next.key();
                let search = earlier_searches
                    .remove(&key)
                    .unwrap_or_else(|| self.spawn_search(gatherer.clone(), next));
                self.searches.insert(key, search);
            }
        }
        // A lane that has come to its next chunk still waits for the search in it.
        earlier_searches.retain(|_, search| !search.is_finished());
        self.searches.extend(earlier_searches);
    }

    fn spawn_search(&self, gatherer: Gatherer, chunk: StoredChunk) -> AbortOnDropHandle<()> {
        let permits = self.search_permits.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let _permit = permits.acquire().await;
            // A failure is left for the read itself to meet.
            _ = find_sections(&chunk, &gatherer.fetcher, &gatherer.metrics).await;
        }))
    }
}

/// The task that fetches one window ahead. A failure is left for the read itself to meet.
struct WindowFetch {
    gatherer: Gatherer,
    read_ahead: Arc<ReadAhead>,
    claims: Arc<Mutex<Claims>>,
    end: usize,
    max_bytes: usize,
}

impl WindowFetch {
    async fn run(self, wanted: WantedRows, division: Division) {
        let gatherer = &self.gatherer;
        let Ok(wanted) = divide(&wanted, division, &gatherer.fetcher, &gatherer.metrics).await
        else {
            return;
        };
        let groups = self.claim_groups(&wanted);
        let fetches: Vec<_> = groups.into_iter().map(|group| self.fetch(group)).collect();
        stream::iter(fetches)
            .buffer_unordered(gatherer.concurrency_for(&wanted))
            .count()
            .await;
    }

    /// Returns the groups that are neither cached nor claimed, as far as there is room for them.
    fn claim_groups<'a>(&self, wanted: &'a WantedRows) -> Vec<&'a ChunkGroup> {
        let mut claims = lock(&self.claims);
        let mut claimed_bytes: usize = claims.values().map(|claim| claim.decoded_bytes).sum();
        let mut groups = Vec::new();
        for group in wanted.groups() {
            let key = group[0].key();
            let is_cached = group.iter().all(|chunk| self.gatherer.is_cached(chunk));
            if is_cached || claims.contains_key(&key) {
                continue;
            }
            let claim = Claim {
                window_end: self.end,
                decoded_bytes: decoded_bytes(group),
            };
            claimed_bytes = claimed_bytes.saturating_add(claim.decoded_bytes);
            if claimed_bytes > self.max_bytes {
                break;
            }
            claims.insert(key, claim);
            groups.push(group);
        }
        groups
    }

    async fn fetch(&self, group: &ChunkGroup) {
        let fetcher = &self.gatherer.fetcher;
        // A prefetch must not take the memory that another reader is waiting for.
        if fetcher.readers.is_any_short_of_memory() {
            return;
        }
        let Ok(fetched) = fetcher.get(group, &self.gatherer.metrics).await else {
            return;
        };
        for (chunk, pieces) in group.iter().zip(fetched) {
            self.read_ahead.hold(pieces, chunk.size().stored);
        }
    }
}
