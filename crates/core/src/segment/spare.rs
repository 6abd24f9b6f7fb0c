//! Keeps the pages of freed segments for new ones, because the kernel's zeroing of a fresh page
//! costs as much as filling it.
//!
//! Spare pages count against the limit, but make way for any reservation, and go back to the
//! system when nothing has reused any for most of a second. They still hold their old bytes, so
//! they leave this module only for `allocation`, which sees to it that those are overwritten.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::counter::SpareBytes;
use super::memory_file::MemoryFile;
use super::pages::{Kind, Pages, discard};
use crate::sync::lock;

/// Spare pages go back to the system once none have been reused for this long.
const MAX_IDLE_TIME: Duration = Duration::from_millis(750);
/// Spare pages go back after this long in any case, so that a trickle of small allocations cannot
/// keep all of a dropped dataset.
const MAX_AGE: Duration = Duration::from_secs(10);
const EXPIRY_PAUSE: Duration = Duration::from_millis(50);
/// A spare segment is cut down to the size that is wanted, so one that is more than this many times
/// as large waits for a better use.
const MAX_EXCESS_FACTOR: usize = 2;

/// The memory of a freed segment that has never left this process.
#[derive(Debug)]
pub(super) struct SpareSegment {
    pub pages: Pages,
    /// This is `None` for private memory.
    pub file: Option<MemoryFile>,
    pub counted: SpareBytes,
}

impl SpareSegment {
    pub fn kind(&self) -> Kind {
        match self.file {
            Some(_) => Kind::File,
            None => Kind::Private,
        }
    }
}

/// The reused pages of an open segment that no extent has reached yet. They stay spare, so that a
/// stalled upload keeps no more memory than it has filled.
#[derive(Debug)]
struct Remainder {
    addresses: Range<usize>,
    kind: Kind,
    counted: SpareBytes,
}

#[derive(Debug)]
enum Spare {
    Segment(SpareSegment),
    Remainder(Remainder),
}

#[derive(Debug)]
struct Entry {
    spare: Spare,
    added_at: Instant,
}

/// Entries are numbered in the order in which they were added.
type EntryNumber = u64;

#[derive(Debug, Default)]
struct State {
    entries: BTreeMap<EntryNumber, Entry>,
    /// The entries that are whole segments, by their kind and length.
    segments: BTreeSet<(Kind, usize, EntryNumber)>,
    next_number: EntryNumber,
    last_reuse: Option<Instant>,
    has_expiry_thread: bool,
}

impl State {
    fn add(&mut self, spare: Spare) -> EntryNumber {
        let number = self.next_number;
        self.next_number += 1;
        if let Spare::Segment(segment) = &spare {
            let key = (segment.kind(), segment.pages.len(), number);
            self.segments.insert(key);
        }
        let added_at = Instant::now();
        self.entries.insert(number, Entry { spare, added_at });
        number
    }

    fn remove(&mut self, number: EntryNumber) -> Option<Spare> {
        let spare = self.entries.remove(&number)?.spare;
        if let Spare::Segment(segment) = &spare {
            let key = (segment.kind(), segment.pages.len(), number);
            self.segments.remove(&key);
        }
        Some(spare)
    }

    /// Finds the segment of this kind whose length is nearest to `len`.
    fn best_fit(&self, kind: Kind, len: usize) -> Option<EntryNumber> {
        let wanted = (kind, len, EntryNumber::MAX);
        let longest = (
            kind,
            len.saturating_mul(MAX_EXCESS_FACTOR),
            EntryNumber::MAX,
        );
        let shorter = self.segments.range((kind, 0, 0)..wanted).next_back();
        let longer = self.segments.range(wanted..=longest).next();
        let candidates = shorter.into_iter().chain(longer);
        let (_, _, number) = candidates.min_by_key(|(_, spare_len, _)| spare_len.abs_diff(len))?;
        Some(*number)
    }

    fn is_expired(&self, entry: &Entry) -> bool {
        let age = entry.added_at.elapsed();
        let is_idle = self
            .last_reuse
            .is_none_or(|last_reuse| last_reuse.elapsed() >= MAX_IDLE_TIME);
        age >= MAX_AGE || (age >= MAX_IDLE_TIME && is_idle)
    }
}

/// The cache of spare pages. Clones are handles to the same cache.
#[derive(Debug, Default, Clone)]
pub(super) struct SparePages(Arc<Mutex<State>>);

impl SparePages {
    /// Keeps `segment` for reuse.
    pub fn keep(&self, segment: SpareSegment) {
        self.add(Spare::Segment(segment));
    }

    /// Takes out the segment of this kind that is nearest to `len` bytes long.
    pub fn take(&self, kind: Kind, len: usize) -> Option<SpareSegment> {
        let mut state = lock(&self.0);
        let number = state.best_fit(kind, len)?;
        let Spare::Segment(segment) = state.remove(number)? else {
            unreachable!("only segments are listed by their length");
        };
        state.last_reuse = Some(Instant::now());
        Some(segment)
    }

    /// Keeps the pages at `addresses` spare, although they are part of a segment.
    ///
    /// # Safety
    /// The pages must stay mapped until the result is dropped. Nothing may refer to any of them
    /// before it has been claimed through the result.
    pub unsafe fn lend(&self, addresses: Range<usize>, kind: Kind, counted: SpareBytes) -> Loan {
        let number = self.add(Spare::Remainder(Remainder {
            addresses,
            kind,
            counted,
        }));
        Loan {
            cache: self.clone(),
            number,
        }
    }

    /// Gives the oldest spare pages back to the system. Returns whether there were any.
    pub fn evict_oldest(&self) -> bool {
        self.evict_oldest_if(|_, _| true)
    }

    fn evict_oldest_if(&self, should_go: impl FnOnce(&State, &Entry) -> bool) -> bool {
        let mut state = lock(&self.0);
        let oldest = state.entries.first_key_value();
        let Some((&number, _)) = oldest.filter(|(_, entry)| should_go(&state, entry)) else {
            return false;
        };
        match state.remove(number) {
            Some(Spare::Segment(segment)) => {
                // Unmapping takes time, for which neither the lock nor a reservation should wait.
                drop(segment.counted);
                drop(state);
            }
            // SAFETY: the pages are unclaimed and still mapped, since both claiming them and ending
            // their loan take the lock that is held here.
            Some(Spare::Remainder(remainder)) => unsafe {
                discard(remainder.addresses, remainder.kind);
            },
            None => {}
        }
        true
    }

    fn add(&self, spare: Spare) -> EntryNumber {
        let mut state = lock(&self.0);
        let number = state.add(spare);
        if !state.has_expiry_thread {
            let cache = self.clone();
            let spawned = std::thread::Builder::new()
                .name("spare pages".into())
                .spawn(move || cache.expire_until_empty());
            state.has_expiry_thread = spawned.is_ok();
        }
        if !state.has_expiry_thread {
            // Without the thread, nobody would ever give the pages back.
            drop(state);
            self.evict_oldest();
        }
        number
    }

    fn expire_until_empty(&self) {
        loop {
            std::thread::sleep(EXPIRY_PAUSE);
            while self.evict_oldest_if(State::is_expired) {}
            let mut state = lock(&self.0);
            if state.entries.is_empty() {
                state.has_expiry_thread = false;
                return;
            }
        }
    }
}

/// An open segment's right to the spare pages that lie ahead of its extents.
#[derive(Debug)]
pub(super) struct Loan {
    cache: SparePages,
    number: EntryNumber,
}

impl Loan {
    /// Makes the pages before the address `end` the segment's own, which must then reserve them.
    /// Returns the address up to which the pages are present, or `None` if they have been evicted.
    pub fn claim_up_to(&self, end: usize) -> Option<usize> {
        let mut state = lock(&self.cache.0);
        let Spare::Remainder(remainder) = &mut state.entries.get_mut(&self.number)?.spare else {
            unreachable!("a loan's entry is a remainder");
        };
        let addresses = &mut remainder.addresses;
        let claimed_end = end.clamp(addresses.start, addresses.end);
        addresses.start = claimed_end;
        remainder.counted.shrink_to(addresses.len());
        state.last_reuse = Some(Instant::now());
        Some(claimed_end)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        lock(&self.cache.0).remove(self.number);
    }
}
