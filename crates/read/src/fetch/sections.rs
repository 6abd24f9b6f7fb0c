//! Finds the sections of chunks, once for all who want them.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use slicewire_core::dataset::stored::{FinderRead, SectionFinder, StoredChunk, StoredFile};
use slicewire_core::executor::{Effort, run_blocking};
use slicewire_core::segment::{CacheKey, Evictable};
use slicewire_protocol::error::Result;
use tokio::sync::OnceCell;

use super::admission::Waiter;
use super::decode::blame_file;
use super::fetcher::Fetcher;
use super::metrics::FetchMetrics;
use super::wanted::WantedRows;

/// A search makes many tiny reads one after another, so many searches must run at once.
pub(super) const MAX_CONCURRENT_SEARCHES: usize = 128;
/// What is known of sections takes no more than one in this many bytes of the memory limit.
const MEMORY_LIMIT_DIVISOR: usize = 32;
/// About what an entry in the cache takes besides the sections.
const ENTRY_BYTES: usize = 128;
/// A search may decompress what it reads, which for more than this takes too long for a worker.
const SHORT_READ_BYTES: usize = 16 << 10;
/// Cutting a chunk into pieces has it in memory a third time. So a chunk stays whole if it takes
/// more than one in this many bytes of the memory limit.
const LARGEST_CUT_CHUNK_DIVISOR: usize = 8;

/// The sections of one chunk, or `None` if it has turned out to have none.
type FoundSections = Option<Arc<dyn StoredFile>>;

/// Which chunks a reader fetches in sections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Division {
    /// All that have sections, which takes the least memory.
    AllChunks,
    /// Only those that are not [faster whole](StoredChunk::is_faster_whole).
    LargeChunks,
}

impl Division {
    pub fn applies_to(self, chunk: &StoredChunk) -> bool {
        if self == Self::LargeChunks && chunk.is_faster_whole() {
            return false;
        }
        chunk.estimate_sections().count > 1
    }
}

/// Returns the same rows as `wanted`, to be fetched in sections and kept in pieces.
pub(super) async fn divide(
    wanted: &WantedRows,
    division: Division,
    fetcher: &Fetcher,
    metrics: &FetchMetrics,
) -> Result<WantedRows> {
    let searches: Vec<_> = wanted
        .chunks()
        .filter(|chunk| division.applies_to(chunk))
        .map(|chunk| find_sections(chunk, fetcher, metrics))
        .collect();
    let found: Vec<_> = stream::iter(searches)
        .buffer_unordered(MAX_CONCURRENT_SEARCHES)
        .try_collect()
        .await?;
    let sections: HashMap<_, _> = found.into_iter().flatten().collect();
    let max_cut_bytes = fetcher.budget.limit() / LARGEST_CUT_CHUNK_DIVISOR;
    Ok(wanted.in_pieces(&sections, max_cut_bytes))
}

/// Returns the chunk's key with its sections, if it has any.
pub(super) async fn find_sections(
    chunk: &StoredChunk,
    fetcher: &Fetcher,
    metrics: &FetchMetrics,
) -> Result<Option<(CacheKey, Arc<dyn StoredFile>)>> {
    let search = Search {
        chunk,
        fetcher,
        metrics,
    };
    let found = search.run_once().await?;
    Ok(found.map(|sections| (chunk.key(), sections)))
}

/// The search for the sections of one chunk.
#[derive(Clone, Copy)]
struct Search<'a> {
    chunk: &'a StoredChunk,
    fetcher: &'a Fetcher,
    metrics: &'a FetchMetrics,
}

impl Search<'_> {
    /// Runs the search, unless the sections are known or are being sought already.
    async fn run_once(self) -> Result<FoundSections> {
        // A reload gives a column a new id. The identity stays, and so does what has been learned.
        let Some(identity) = self.chunk.identity() else {
            return Ok(None);
        };
        let key = ((identity >> 64) as u64, identity as usize);
        let cache = &self.fetcher.caches.sections;
        let entry = cache.get_or_insert_default::<OnceCell<FoundSections>>(key);
        let search = async || {
            let found = self.run().await?;
            let bytes = found.as_ref().map_or(0, |sections| sections.kept_bytes());
            cache.insert(key, entry.clone(), ENTRY_BYTES + bytes);
            let max_bytes = self.fetcher.budget.limit() / MEMORY_LIMIT_DIVISOR;
            while cache.cached_bytes() > max_bytes && cache.evict(bytes) {}
            Result::Ok(found)
        };
        let found = entry
            .get_or_try_init(search)
            .await
            .map_err(|error| blame_file(error, self.chunk))?;
        Ok(found.clone())
    }

    async fn run(self) -> Result<FoundSections> {
        let Some(mut finder) = self.chunk.section_finder() else {
            return Ok(None);
        };
        let admission = &self.fetcher.admission;
        while let Some(read) = finder.next_read() {
            let waiter = Waiter::join(admission.queue(self.chunk.column.dataset()));
            let _memory = admission.admit(&waiter, read.len).await?;
            let bytes = self.read(&*finder, &read, waiter).await?;

            let budget = self.fetcher.budget.clone();
            let advance = move || finder.advance(bytes, &budget).map(|()| finder);
            let effort = Effort::long_if(read.len > SHORT_READ_BYTES);
            finder = self.fetcher.cpu.run(effort, advance).await?;
        }
        finder.finish(&self.fetcher.budget)
    }

    /// Gets bytes from the disk cache or from the file. The wait that `waiter` stands for ends.
    async fn read(
        self,
        finder: &dyn SectionFinder,
        read: &FinderRead,
        waiter: Waiter,
    ) -> Result<Bytes> {
        let identity = read.identity;
        if let Some(disk_cache) = self.fetcher.disk_cache.get().cloned()
            && let Some(bytes) = run_blocking(move || Ok(disk_cache.read(identity))).await?
        {
            return Ok(bytes);
        }
        let requested_at = Instant::now();
        let bytes = finder.fetch().await.inspect_err(|error| {
            waiter.report_failure(&blame_file(error.clone(), self.chunk), requested_at);
        })?;
        drop(waiter);
        self.fetcher.count_fetched(bytes.len(), self.metrics);

        if let Some(disk_cache) = self.fetcher.disk_cache.get().cloned() {
            let bytes = bytes.clone();
            let write = move || {
                disk_cache.write(identity, &bytes);
                Ok(())
            };
            run_blocking(write).await?;
        }
        Ok(bytes)
    }
}
