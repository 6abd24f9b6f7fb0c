//! The handle through which one stream, or one index build, gets its chunks.

use std::sync::Arc;

use foldhash::HashSet;
use slicewire_core::dataset::stored::new_id;
use slicewire_core::segment::{CacheKey, ChunkCache};
use slicewire_protocol::error::Result;

use super::caches::ReadAhead;
use super::fetcher::Fetcher;
use super::gather::Gatherer;
use super::lane_prefetch::LanePrefetcher;
use super::metrics::FetchMetrics;
use super::pinned::PinnedRows;
use super::prefetch::Prefetcher;
use super::readers::{LaneMemory, LaneSet};
use super::sections::{Division, divide};
use super::wanted::WantedRows;

/// How a reader retains the rows of several batches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// As [`ChunkReader::pin`] gives them, which waits for memory.
    Chunks,
    /// As copies. If memory is short, getting those fails and does not wait.
    Copies,
}

/// One consumer of on-demand rows. While it lives, it counts among the readers that share the
/// memory for chunks.
///
/// A reader that gets the rows of several batches at once must not pin them while it waits for its
/// client. So it has one slot in the caches, where those rows stay unless their memory is
/// needed.
pub struct ChunkReader {
    gatherer: Gatherer,
    /// The key of this reader's slot.
    slot_key: CacheKey,
    prefetcher: Prefetcher,
    lane_set: Option<LaneSet>,
    /// The pieces that the lanes come to after the window in the slot.
    read_ahead: Option<Arc<ReadAhead>>,
    lane_prefetcher: LanePrefetcher,
    /// The keys of the pieces of the lanes' windows so far, if those are to be freed once passed.
    passed_keys: HashSet<CacheKey>,
}

impl Drop for ChunkReader {
    fn drop(&mut self) {
        self.fetcher().readers.remove_reader(self.lane_set);
        self.empty_slot();
    }
}

impl ChunkReader {
    /// Makes a reader whose fetches are counted in `metrics`.
    pub fn new(fetcher: &Arc<Fetcher>, metrics: &Arc<FetchMetrics>) -> Self {
        fetcher.readers.add_reader();
        Self {
            gatherer: Gatherer {
                fetcher: fetcher.clone(),
                metrics: metrics.clone(),
                read_ahead: None,
            },
            slot_key: (new_id(), 0),
            prefetcher: Prefetcher::new(),
            lane_set: None,
            read_ahead: None,
            lane_prefetcher: LanePrefetcher::new(),
            passed_keys: HashSet::default(),
        }
    }

    /// Returns the fetcher that the reader gets its chunks from.
    pub fn fetcher(&self) -> &Fetcher {
        &self.gatherer.fetcher
    }

    /// Returns the memory that the reader may fill with rows which it needs later.
    pub fn memory_share(&self) -> usize {
        let fetcher = self.fetcher();
        fetcher.readers.share_of(fetcher.room_for_chunks())
    }

    /// Returns the memory that the reader may fill with boxes out of tiles. That is most of the
    /// room, since a box saves as many fetches as a cached tile of many times its size.
    pub fn share_for_boxes(&self) -> usize {
        let readers = &self.fetcher().readers;
        readers.room_beside_lanes(self.fetcher().room_for_chunks()) / 4 * 3 / readers.count()
    }

    /// Pins the wanted chunks, or copies of the wanted rows if the chunks do not all fit at once.
    /// If memory is short, this waits for as long as other reads may give some back.
    pub fn pin(
        &self,
        wanted: WantedRows,
    ) -> impl Future<Output = Result<Arc<PinnedRows>>> + Send + 'static + use<> {
        let gatherer = self.gatherer.clone();
        async move { gatherer.pin(&wanted).await.map(Arc::new) }
    }

    /// Gets the wanted rows, and puts them into the reader's slot for [`Self::retained_rows`].
    pub async fn retain(
        &self,
        wanted: &WantedRows,
        retention: Retention,
    ) -> Result<Arc<PinnedRows>> {
        self.empty_slot();
        let caches = &self.fetcher().caches;
        Ok(match retention {
            Retention::Chunks => self.fill_slot(&caches.chunks, self.gatherer.pin(wanted).await?),
            Retention::Copies => self.fill_slot(&caches.windows, self.gatherer.copy(wanted).await?),
        })
    }

    /// Like [`Self::retain`], but returns `None` if that would take any fetch.
    pub fn retain_if_cached(&self, wanted: &WantedRows) -> Option<Arc<PinnedRows>> {
        let pinned = self.gatherer.pin_if_cached(wanted)?;
        self.empty_slot();
        Some(self.fill_slot(&self.fetcher().caches.chunks, pinned))
    }

    fn fill_slot(&self, cache: &ChunkCache, rows: PinnedRows) -> Arc<PinnedRows> {
        let rows = Arc::new(rows);
        // Whole chunks and pieces have been counted already, under their own keys.
        cache.insert(self.slot_key, rows.clone(), rows.copied_bytes());
        rows
    }

    /// Lets go of the retained rows, to make room for the next ones.
    pub fn empty_slot(&self) {
        let caches = &self.fetcher().caches;
        caches.chunks.remove(self.slot_key);
        caches.windows.remove(self.slot_key);
    }

    /// Returns the rows in the reader's slot, unless they have been evicted.
    pub fn retained_rows(&self) -> Option<Arc<PinnedRows>> {
        let caches = &self.fetcher().caches;
        let in_window = caches.windows.get(self.slot_key);
        in_window.or_else(|| caches.chunks.get(self.slot_key))
    }

    /// Begins to fetch rows that the reader needs before it comes to the position `needed_until`.
    /// Returns false instead if the reader's share of memory has no room for them.
    ///
    /// The chunks that are `in_use`, or are about to be, take nothing of that share.
    pub fn prefetch(
        &mut self,
        wanted: &WantedRows,
        needed_until: usize,
        in_use: &HashSet<CacheKey>,
    ) -> bool {
        self.prefetcher
            .start(&self.gatherer, wanted, needed_until, in_use)
    }

    /// Returns whether any chunk has been prefetched that the reader has not come to.
    pub fn is_prefetching(&self) -> bool {
        self.prefetcher.is_ahead()
    }

    /// Says that the reader needs nothing before `position` any more, which frees its share for
    /// further prefetches.
    pub fn advance_to(&mut self, position: usize) {
        self.prefetcher.advance_to(position);
    }
}

/// Reading in lanes.
impl ChunkReader {
    /// Records that the reader keeps `memory` for the lanes of `set`. This must be called only
    /// once.
    pub(crate) fn open_lanes(&mut self, set: LaneSet, memory: LaneMemory) {
        self.lane_set = Some(set);
        self.fetcher().readers.open_lanes(set, memory);
    }

    /// Returns whether there is room for the current stretches of the lanes of all readers.
    pub fn do_lanes_fit(&self) -> bool {
        let fetcher = self.fetcher();
        fetcher.readers.do_lanes_fit(fetcher.room_for_chunks())
    }

    /// Returns the memory that the reader may fill with copies, if its lanes do not fit.
    pub fn share_for_crowded_lanes(&self) -> usize {
        let fetcher = self.fetcher();
        fetcher.room_for_chunks() / 2 / fetcher.readers.count()
    }

    /// Returns the same rows as `wanted`, to be fetched in sections and kept in pieces.
    pub async fn divide(&self, wanted: &WantedRows) -> Result<WantedRows> {
        divide(
            wanted,
            self.division(),
            self.fetcher(),
            &self.gatherer.metrics,
        )
        .await
    }

    fn division(&self) -> Division {
        let fetcher = self.fetcher();
        let room = fetcher.room_for_chunks();
        match self.lane_set {
            Some(set) if fetcher.readers.choose_whole_chunks(set, room) => Division::LargeChunks,
            _ => Division::AllChunks,
        }
    }

    /// Puts the pieces of rows that have been through [`Self::divide`] into the reader's slot, and
    /// holds the pieces that follow them. If memory is short, this fails and does not wait.
    ///
    /// The window ends at the position `end`. `epoch_bytes` is the size of all that the lanes read
    /// in an epoch, unless other ranks share them.
    pub async fn retain_window(
        &mut self,
        wanted: &WantedRows,
        end: usize,
        epoch_bytes: Option<usize>,
    ) -> Result<Arc<PinnedRows>> {
        // The last window makes room for this one, but not with the pieces that both have.
        let _cached_pieces: Vec<_> = self.gatherer.look_up(wanted).flatten().collect();
        self.empty_slot();
        self.free_passed_pieces(wanted, epoch_bytes);

        let gatherer = Gatherer {
            read_ahead: Some(Arc::new(ReadAhead::new(&self.fetcher().caches))),
            ..self.gatherer.clone()
        };
        let outcome = gatherer.try_pin(wanted).await;
        self.read_ahead = gatherer.read_ahead;
        self.lane_prefetcher.advance_to(end);
        Ok(self.fill_slot(&self.fetcher().caches.windows, outcome?))
    }

    /// Frees the pieces of earlier windows if they would be evicted before anyone needs them again.
    /// The next pieces then reuse their memory. Left to fill the cache, they would have the heap
    /// trimmed all the time, and each new piece would take fresh pages.
    fn free_passed_pieces(&mut self, next_window: &WantedRows, epoch_bytes: Option<usize>) {
        let fetcher = &self.gatherer.fetcher;
        let exceeds_room = epoch_bytes.is_some_and(|bytes| bytes > fetcher.room_for_chunks());
        // Another job with the same seed may be a window behind.
        if !exceeds_room || self.readers_of_lanes() > 1 {
            self.passed_keys.clear();
            return;
        }
        let cache = &fetcher.caches.chunks;
        self.passed_keys.retain(|&key| !cache.remove_if_idle(key));
        self.passed_keys.extend(next_window.piece_keys());
    }

    fn readers_of_lanes(&self) -> usize {
        let readers = &self.fetcher().readers;
        self.lane_set.map_or(1, |set| readers.count_in(set))
    }

    /// Returns the position at which each window ends that has been added but not retained.
    pub fn later_window_ends(&self) -> Vec<usize> {
        self.lane_prefetcher.window_ends()
    }

    /// Says that the lanes will need the `wanted` rows, in a window that ends at the position `end`.
    pub fn add_later_window(&mut self, wanted: WantedRows, end: usize) {
        let division = self.division();
        self.lane_prefetcher
            .add_window(&self.gatherer, wanted, end, division);
    }

    /// Begins to fetch the later windows, as far as the reader's share of memory allows.
    pub fn prefetch_later_windows(&mut self) {
        // The readers of the same lanes prefetch the same sections, so their shares add up.
        let max_bytes = self.memory_share().saturating_mul(self.readers_of_lanes());
        let division = self.division();
        self.lane_prefetcher
            .start(&self.gatherer, division, max_bytes);
    }
}
