//! The segments that other processes may map, who may map them, and what they cost meanwhile.
//!
//! A client's mapping keeps a segment's memory alive, whatever the server does. That has two
//! consequences. A segment that the server has dropped becomes an *orphan*, and counts against the
//! limit until its last client unmaps it. And a mapped chunk is *pinned*, since evicting it would
//! free nothing, so a quota bounds how many bytes of chunks clients may map.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use foldhash::HashMap;
use rustix::process::{Resource, getrlimit};
use slicewire_protocol::responses::MappingProcess;

use super::clients::{ClientList, ProcessMappings};
use super::counter::CountedBytes;
use super::memory_file::MemoryFile;
use crate::sync::lock;

const SEGMENT_FILE_NAME: &str = "slicewire";
/// This is well below the 65,530 mappings that Linux allows a process.
const MAX_FILES: u64 = 32_768;
/// The pause between two checks of the orphans. It grows with their number, since each one costs a
/// system call.
const POLL_PAUSE: Duration = Duration::from_millis(20);
const POLL_PAUSE_PER_ORPHAN: Duration = Duration::from_micros(100);

/// A dataset's name, or a prefix of several names. A client may map the segments in a scope if it
/// may read that name.
///
/// The dataset holds its scope through appends, and the segments refer to it only weakly.
pub type ShareScope = Arc<str>;

/// The dataset that an arena's segments belong to. A segment is shared with a client only while
/// that dataset exists and the client may read it.
#[derive(Debug, Clone, Default)]
pub struct ArenaScope {
    owner: Arc<OnceLock<Owner>>,
    is_evictable: bool,
}

#[derive(Debug)]
struct Owner {
    scope: Weak<str>,
    /// The text of the scope, for reports on segments that have outlived their dataset.
    name: String,
}

impl ArenaScope {
    /// Makes the scope for a fetched chunk.
    pub(super) fn evictable() -> Self {
        Self {
            is_evictable: true,
            ..Self::default()
        }
    }

    pub(super) fn is_evictable(&self) -> bool {
        self.is_evictable
    }

    /// Lets the clients in `scope` map the arena's segments. Each of those clients must be allowed
    /// to read every byte of the arena. Only the first call has an effect.
    pub fn set(&self, scope: &ShareScope) {
        self.owner.get_or_init(|| Owner {
            scope: Arc::downgrade(scope),
            name: scope.to_string(),
        });
    }

    fn name(&self) -> &str {
        self.owner.get().map_or("", |owner| &owner.name)
    }
}

/// A segment that clients can map. Its file is sealed when it is first shared.
#[derive(Debug)]
pub struct SharedSegment {
    /// A random id, by which a client recognises a segment that it has mapped already.
    pub key: [u8; 16],
    /// Where the segment lies in the server's memory.
    pub addresses: Range<usize>,
    /// The file whose descriptor clients are given.
    pub file: MemoryFile,
    scope: ArenaScope,
    clients: ClientList,
    /// The bytes for which [`Self::lend_to_socket`] has been asked.
    bytes_offered_to_sockets: AtomicUsize,
}

impl SharedSegment {
    /// Returns the scope whose clients may map the segment. There is none before the segment's
    /// dataset is complete, or after the dataset is gone.
    pub fn share_scope(&self) -> Option<ShareScope> {
        self.scope.owner.get()?.scope.upgrade()
    }

    /// Returns whether a socket may refer to `len` bytes of the file in place of copying them.
    ///
    /// A socket keeps such pages for an unknown time, so lending any seals the segment, and its
    /// pages are never reused. Reuse saves more than lending does for a chunk that is sent once and
    /// evicted, so an evictable segment is lent only once it has been asked for twice over.
    pub fn lend_to_socket(&self, len: usize) -> bool {
        if self.is_evictable() {
            let offered = self.bytes_offered_to_sockets.fetch_add(len, Relaxed);
            if offered < 2 * self.addresses.len() {
                return false;
            }
        }
        self.file.seal().is_ok()
    }

    /// Records that `client` was given the segment.
    pub fn record_client(&self, client: MappingProcess) {
        self.clients.add(client);
    }

    /// Returns whether the segment holds a fetched chunk. A read may hand such
    /// a segment to a client only with a [`PinPermit`].
    pub fn is_evictable(&self) -> bool {
        self.scope.is_evictable
    }
}

/// A read's permission to hand an evictable segment to its client. The segment counts against the
/// pin quota until no read has a permit for it and no client maps it.
#[derive(Debug, Clone, Default)]
pub struct PinPermit(Arc<()>);

#[derive(Debug)]
struct PinnedSegment {
    segment: Weak<SharedSegment>,
    permit: PinPermit,
    bytes: usize,
}

impl PinnedSegment {
    fn is_released(&self) -> bool {
        // The permits are checked first, because the file must not be probed while a read may
        // still hand it out.
        if Arc::strong_count(&self.permit.0) > 1 {
            return false;
        }
        self.segment
            .upgrade()
            .is_none_or(|segment| !segment.file.is_open_in_client())
    }
}

/// Counts the evictable segments that clients may be mapping.
#[derive(Debug, Default)]
struct PinQuota {
    pinned_by_key: HashMap<[u8; 16], PinnedSegment>,
    pinned_bytes: usize,
}

impl PinQuota {
    fn try_pin(&mut self, segment: &Arc<SharedSegment>, quota_bytes: usize) -> Option<PinPermit> {
        if let Some(pinned) = self.pinned_by_key.get(&segment.key) {
            return Some(pinned.permit.clone());
        }
        let bytes = segment.addresses.len();
        if self.pinned_bytes + bytes > quota_bytes {
            self.forget_released_segments();
        }
        if self.pinned_bytes + bytes > quota_bytes {
            return None;
        }
        let permit = PinPermit::default();
        let pinned = PinnedSegment {
            segment: Arc::downgrade(segment),
            permit: permit.clone(),
            bytes,
        };
        self.pinned_by_key.insert(segment.key, pinned);
        self.pinned_bytes += bytes;
        Some(permit)
    }

    fn forget_released_segments(&mut self) {
        for (_, released) in self
            .pinned_by_key
            .extract_if(|_, pinned| pinned.is_released())
        {
            self.pinned_bytes -= released.bytes;
        }
    }
}

/// A segment that the server has dropped, but that a client still maps.
#[derive(Debug)]
struct Orphan {
    segment: Arc<SharedSegment>,
    counted: CountedBytes,
}

/// All the segments that clients on this machine can map.
#[derive(Debug, Default)]
pub struct SharedSegments {
    /// This is 0 until sharing is enabled.
    max_files: AtomicUsize,
    /// Each open memory file holds a clone of this.
    open_files: Arc<()>,
    by_address: Mutex<BTreeMap<usize, Arc<SharedSegment>>>,
    orphans: Arc<Mutex<Vec<Orphan>>>,
    pin_quota: Mutex<PinQuota>,
}

impl SharedSegments {
    /// Lets new segments be memory files. They leave three quarters of the process's descriptors
    /// for connections. Nothing changes where a file cannot be sealed and reopened, as when `/proc`
    /// is missing.
    pub fn enable(&self) {
        let trial = MemoryFile::create(SEGMENT_FILE_NAME, 0, Arc::default())
            .and_then(|file| file.open_for_client());
        if trial.is_err() {
            return;
        }
        let descriptor_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_files = (descriptor_limit / 4).min(MAX_FILES);
        self.max_files.store(max_files as usize, Relaxed);
    }

    /// Creates the file for a segment of `len` bytes, unless no more files may be opened. A segment
    /// without a file is private memory, whose bytes are sent through sockets.
    pub(super) fn new_file(&self, len: usize) -> Option<MemoryFile> {
        self.new_named_file(SEGMENT_FILE_NAME, len)
    }

    /// Like [`Self::new_file`], with the name that lists of a process's mappings show.
    pub(super) fn new_named_file(&self, name: &str, len: usize) -> Option<MemoryFile> {
        let open_files = self.open_files.clone();
        let count_with_new_file = Arc::strong_count(&open_files) - 1;
        if count_with_new_file > self.max_files.load(Relaxed) {
            return None;
        }
        MemoryFile::create(name, len, open_files).ok()
    }

    /// Returns whether new segments can be memory files.
    pub(super) fn is_enabled(&self) -> bool {
        self.max_files.load(Relaxed) > 0
    }

    /// Cuts the file that is mapped at `addresses` to their length, and makes it available to
    /// clients. A file that cannot be cut is never shared.
    pub(super) fn add(&self, file: MemoryFile, addresses: Range<usize>, scope: ArenaScope) {
        let mut key = [0; 16];
        if file.set_len(addresses.len()).is_err() || getrandom::fill(&mut key).is_err() {
            return;
        }
        let start = addresses.start;
        let segment = Arc::new(SharedSegment {
            key,
            addresses,
            file,
            scope,
            clients: ClientList::default(),
            bytes_offered_to_sockets: AtomicUsize::new(0),
        });
        lock(&self.by_address).insert(start, segment);
    }

    /// Returns the shared segment that contains `address`.
    pub fn find(&self, address: usize) -> Option<Arc<SharedSegment>> {
        let by_address = lock(&self.by_address);
        let (_, segment) = by_address.range(..=address).next_back()?;
        if !segment.addresses.contains(&address) {
            return None;
        }
        Some(segment.clone())
    }

    /// Counts an evictable segment as pinned, unless more than `quota_bytes` would then be. So
    /// clients that keep their mappings cannot starve the chunk cache.
    pub fn try_pin(&self, segment: &Arc<SharedSegment>, quota_bytes: usize) -> Option<PinPermit> {
        lock(&self.pin_quota).try_pin(segment, quota_bytes)
    }

    /// Returns the size of the segments that the server has dropped and clients still map.
    pub fn orphaned_bytes(&self) -> usize {
        lock(&self.orphans)
            .iter()
            .map(|orphan| orphan.counted.bytes)
            .sum()
    }

    /// For each scope that has orphaned segments, returns their size and the clients that still map
    /// them. This reads files in `/proc`, and so blocks.
    pub fn orphans_by_scope(&self) -> BTreeMap<String, (usize, BTreeSet<MappingProcess>)> {
        // The list is copied, so that the lock is not held while files are read.
        let orphans: Vec<_> = lock(&self.orphans)
            .iter()
            .map(|orphan| (orphan.segment.clone(), orphan.counted.bytes))
            .collect();
        let mut by_scope = BTreeMap::<String, (usize, BTreeSet<MappingProcess>)>::new();
        let mut mappings = ProcessMappings::default();
        for (segment, bytes) in orphans {
            let (total_bytes, clients) =
                by_scope.entry(segment.scope.name().to_owned()).or_default();
            *total_bytes += bytes;
            clients.extend(segment.clients.still_mapping(&segment.file, &mut mappings));
        }
        by_scope
    }

    /// Forgets the segment at `address`, which the server has dropped. Returns its file, if that
    /// has never been shared and may be kept for reuse.
    ///
    /// If a client still has the segment, it becomes an orphan, and takes over its reservation
    /// through `take_reserved`.
    pub(super) fn remove(
        &self,
        address: usize,
        take_reserved: impl FnOnce() -> CountedBytes,
    ) -> Option<MemoryFile> {
        let segment = lock(&self.by_address).remove(&address)?;
        if segment.file.is_sealed() && segment.file.is_open_in_client() {
            self.add_orphan(segment, take_reserved());
            return None;
        }
        // Whoever else holds the segment could still share it.
        let file = Arc::into_inner(segment)?.file;
        if file.is_sealed() || !self.has_files_to_spare() {
            return None;
        }
        Some(file)
    }

    /// Spare files are kept only while half of the descriptors are left for files with a use.
    fn has_files_to_spare(&self) -> bool {
        Arc::strong_count(&self.open_files) <= self.max_files.load(Relaxed) / 2
    }

    fn add_orphan(&self, segment: Arc<SharedSegment>, counted: CountedBytes) {
        let mut orphans = lock(&self.orphans);
        orphans.push(Orphan { segment, counted });
        let is_first_orphan = orphans.len() == 1;
        if is_first_orphan && self.start_polling().is_err() {
            // Without the thread, nobody would ever give the bytes back.
            orphans.clear();
        }
    }

    /// The kernel does not say when a client unmaps a file, so a thread polls while there are
    /// orphans.
    fn start_polling(&self) -> std::io::Result<()> {
        let orphans = self.orphans.clone();
        std::thread::Builder::new()
            .name("held segments".into())
            .spawn(move || poll_until_empty(&orphans))?;
        Ok(())
    }
}

fn poll_until_empty(orphans: &Mutex<Vec<Orphan>>) {
    let mut remaining = 1;
    while remaining > 0 {
        std::thread::sleep(POLL_PAUSE + POLL_PAUSE_PER_ORPHAN * remaining as u32);
        let mut orphans = lock(orphans);
        let unmapped: Vec<_> = orphans
            .extract_if(.., |orphan| !orphan.segment.file.is_open_in_client())
            .collect();
        remaining = orphans.len();
        // Freeing the pages takes time, so the lock is released first.
        drop(orphans);
        drop(unmapped);
    }
}
