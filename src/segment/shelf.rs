//! The segments that other processes may map, and who may.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use super::Reservation;
use super::memory_file::MemoryFile;
use crate::sync::lock;

/// Well below the 65,530 mappings that Linux allows a process.
const MAX_FILES: usize = 32_768;
const SWEEP_PAUSE: Duration = Duration::from_millis(20);

/// Whoever may read a dataset of this name. It lasts while the dataset does, through appends.
pub type Audience = Arc<str>;

/// Whose bytes an arena's segments hold. Until that is known, and once they are nobody's, none is lent.
#[derive(Debug, Clone, Default)]
pub struct Owner(Arc<OnceLock<Weak<str>>>);

impl Owner {
    /// `audience` must be free to read every byte of the arena.
    pub fn is(&self, audience: &Audience) {
        self.0.get_or_init(|| Arc::downgrade(audience));
    }
}

/// A segment that can no longer be changed through its file.
#[derive(Debug)]
pub struct Sealed {
    /// Random, so that a client can tell a segment that it has mapped already.
    pub key: [u8; 16],
    pub addresses: Range<usize>,
    pub file: MemoryFile,
    owner: Owner,
}

impl Sealed {
    pub fn audience(&self) -> Option<Audience> {
        self.owner.0.get()?.upgrade()
    }
}

type Held = Mutex<Vec<(Arc<Sealed>, Reservation)>>;

#[derive(Debug, Default)]
pub struct Shelf {
    max_files: AtomicUsize,
    /// Each open file has a clone.
    files: Arc<()>,
    by_address: Mutex<BTreeMap<usize, Arc<Sealed>>>,
    /// Segments that only clients still use. The memory is the server's until they let go.
    held: Arc<Held>,
}

impl Shelf {
    /// From now on, segments may be files. They leave three quarters of the descriptors for connections.
    pub fn open(&self) {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        self.max_files.store((limit / 4).min(MAX_FILES as u64) as usize, Relaxed);
    }

    /// Without one, a segment is private memory, and is sent through sockets.
    pub(super) fn new_file(&self, len: usize) -> Option<MemoryFile> {
        let count = self.files.clone();
        if Arc::strong_count(&count) - 1 > self.max_files.load(Relaxed) {
            return None;
        }
        MemoryFile::create(len, count).ok()
    }

    /// Seals the file that is mapped at `addresses`. One that cannot be sealed is never lent.
    pub(super) fn add(&self, file: MemoryFile, addresses: Range<usize>, owner: Owner) {
        let mut key = [0; 16];
        if file.seal(addresses.len()).is_ok() && getrandom::fill(&mut key).is_ok() {
            lock(&self.by_address).insert(addresses.start, Arc::new(Sealed { key, addresses, file, owner }));
        }
    }

    pub fn find(&self, address: usize) -> Option<Arc<Sealed>> {
        let all = lock(&self.by_address);
        all.range(..=address).next_back().map(|(_, found)| found).filter(|it| it.addresses.contains(&address)).cloned()
    }

    /// What only clients still use.
    pub(super) fn held_bytes(&self) -> usize {
        lock(&self.held).iter().map(|(_, charge)| charge.bytes()).sum()
    }

    /// Forgets the segment at `address`, which is about to be unmapped. If a client still has it, this takes over `charge`.
    pub(super) fn remove(&self, address: usize, charge: &mut Reservation) {
        let Some(segment) = lock(&self.by_address).remove(&address) else { return };
        if !segment.file.is_lent() {
            return;
        }
        let mut held = lock(&self.held);
        held.push((segment, charge.take()));
        if held.len() == 1 {
            let list = self.held.clone();
            // Nothing tells of a mapping's end. Without a thread to watch for it, the charge ends now.
            if std::thread::Builder::new().name("held segments".into()).spawn(move || sweep(&list)).is_err() {
                held.clear();
            }
        }
    }
}

fn sweep(held: &Held) {
    let mut left = 1;
    while left > 0 {
        std::thread::sleep(SWEEP_PAUSE + Duration::from_micros(100) * left as u32);
        let mut held = lock(held);
        let freed: Vec<_> = held.extract_if(.., |(segment, _)| !segment.file.is_lent()).collect();
        left = held.len();
        drop((held, freed));
    }
}
