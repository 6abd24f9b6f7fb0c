//! Hides the latency of a store from a shuffle in lanes.
//!
//! The sections of the next few windows are fetched ahead. Finding the sections of a chunk takes a
//! request for each of its pages, one after another, so that begins a whole chunk ahead.

use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};

use foldhash::HashMap;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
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
    windows: Vec<Arc<LaterWindow>>,
    /// Each task comes with the end of the last window that it fetches for.
    tasks: Vec<(usize, AbortOnDropHandle<()>)>,
    claims: Arc<Mutex<Claims>>,
    /// The searches in the chunks that the lanes come to next, by the keys of those chunks.
    searches: HashMap<CacheKey, AbortOnDropHandle<()>>,
    search_permits: Arc<Semaphore>,
}

struct LaterWindow {
    /// The position at which the window ends.
    end: usize,
    wanted: WantedRows,
    /// Holds the pieces that have been fetched for the window, until the reader has come to it.
    read_ahead: ReadAhead,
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
            windows: Vec::new(),
            tasks: Vec::new(),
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
        self.tasks.retain(|&(end, _)| end > position);
        lock(&self.claims).retain(|_, claim| claim.window_end > position);
    }

    /// Adds a window after the others, which has the `wanted` rows and ends at the position `end`.
    pub fn add_window(
        &mut self,
        gatherer: &Gatherer,
        wanted: WantedRows,
        end: usize,
        division: Division,
    ) {
        self.search_following_chunks(gatherer, &wanted, division);
        self.windows.push(Arc::new(LaterWindow {
            end,
            wanted,
            read_ahead: ReadAhead::new(&gatherer.fetcher.caches),
        }));
    }

    /// Begins to fetch what no earlier call has, in the order of the windows, as far as all of it
    /// stays within `max_bytes`.
    pub fn start(&mut self, gatherer: &Gatherer, division: Division, max_bytes: usize) {
        let Some(last_window) = self.windows.last() else {
            return;
        };
        let prefetch = Prefetch {
            gatherer: gatherer.clone(),
            division,
            claims: self.claims.clone(),
            max_bytes,
        };
        let windows = self.windows.iter().map(Arc::downgrade).collect();
        let task = AbortOnDropHandle::new(tokio::spawn(prefetch.run(windows)));
        self.tasks.push((last_window.end, task));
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

/// A task that fetches ahead. A failure is left for the read itself to meet.
struct Prefetch {
    gatherer: Gatherer,
    division: Division,
    claims: Arc<Mutex<Claims>>,
    max_bytes: usize,
}

impl Prefetch {
    /// The references are weak, so that the task keeps no pieces that the reader has passed.
    async fn run(self, windows: Vec<Weak<LaterWindow>>) {
        let mut fetches = FuturesUnordered::new();
        for window in &windows {
            let mut dividing = pin!(self.divide_window(window));
            // The fetches of earlier windows go on while the sections of this one are sought.
            let divided = loop {
                tokio::select! {
                    divided = &mut dividing => break divided,
                    Some(()) = fetches.next() => {}
                }
            };
            let Some((end, wanted)) = divided else {
                continue;
            };
            let (groups, is_full) = self.claim_groups(&wanted, end);
            let concurrency = self.gatherer.concurrency_for(&wanted);
            for group in groups {
                while fetches.len() >= concurrency {
                    fetches.next().await;
                }
                fetches.push(self.fetch(group, window));
            }
            if is_full {
                break;
            }
        }
        fetches.count().await;
    }

    /// Returns the end of the window, and its rows in sections.
    async fn divide_window(&self, window: &Weak<LaterWindow>) -> Option<(usize, WantedRows)> {
        let window = window.upgrade()?;
        let Gatherer {
            fetcher, metrics, ..
        } = &self.gatherer;
        let divided = divide(&window.wanted, self.division, fetcher, metrics).await;
        Some((window.end, divided.ok()?))
    }

    /// Claims the groups that are neither cached nor claimed. Returns those for which there is
    /// room, and whether there are others.
    fn claim_groups(&self, wanted: &WantedRows, window_end: usize) -> (Vec<ChunkGroup>, bool) {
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
                window_end,
                decoded_bytes: decoded_bytes(group),
            };
            claimed_bytes = claimed_bytes.saturating_add(claim.decoded_bytes);
            if claimed_bytes > self.max_bytes {
                return (groups, true);
            }
            claims.insert(key, claim);
            groups.push(group.clone());
        }
        (groups, false)
    }

    async fn fetch(&self, group: ChunkGroup, window: &Weak<LaterWindow>) {
        let fetcher = &self.gatherer.fetcher;
        // A prefetch must not take the memory that another reader is waiting for.
        if window.strong_count() == 0 || fetcher.readers.is_any_short_of_memory() {
            return;
        }
        let outcome = fetcher.get(&group, &self.gatherer.metrics).await;
        if let Ok(fetched) = outcome
            && let Some(window) = window.upgrade()
        {
            for (chunk, pieces) in group.iter().zip(fetched) {
                window.read_ahead.hold(pieces, chunk.size().stored);
            }
        }
    }
}
