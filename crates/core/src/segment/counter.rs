//! Counts the bytes in use against the memory limit.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const MAX_READ_HEADROOM: usize = 256 << 20;

/// The arithmetic of the budget. The counter neither allocates nor evicts.
#[derive(Debug)]
pub(super) struct UsageCounter {
    limit: usize,
    /// The part of the limit that only reads may use, so that a full server still answers them.
    headroom: AtomicUsize,
    /// The bytes that are reserved.
    used: AtomicUsize,
    /// The bytes of spare pages.
    spare: AtomicUsize,
    /// The bytes that are reserved or spare. This is the figure that may not pass the limit.
    occupied: AtomicUsize,
    refusals: AtomicUsize,
}

impl UsageCounter {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            headroom: AtomicUsize::new((limit / 16).min(MAX_READ_HEADROOM)),
            used: AtomicUsize::new(0),
            spare: AtomicUsize::new(0),
            occupied: AtomicUsize::new(0),
            refusals: AtomicUsize::new(0),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn headroom(&self) -> usize {
        self.headroom.load(Relaxed)
    }

    pub fn set_headroom(&self, bytes: usize) {
        self.headroom.store(bytes, Relaxed);
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn spare(&self) -> usize {
        self.spare.load(Relaxed)
    }

    pub fn refusals(&self) -> usize {
        self.refusals.load(Relaxed)
    }

    pub fn record_refusal(&self) {
        self.refusals.fetch_add(1, Relaxed);
    }

    /// Counts `bytes` as used, unless the used and the spare bytes together would pass `ceiling`.
    /// The error is the number of bytes that are in use.
    pub fn try_add(&self, bytes: usize, ceiling: usize) -> Result<(), usize> {
        let add = |occupied: usize| occupied.checked_add(bytes).filter(|&sum| sum <= ceiling);
        if self.occupied.fetch_update(Relaxed, Relaxed, add).is_err() {
            return Err(self.used());
        }
        self.used.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub fn subtract(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
        self.occupied.fetch_sub(bytes, Relaxed);
    }
}

/// Bytes that have been added to a counter, and are subtracted when this value is dropped.
///
/// Unlike a reservation, the value cannot grow and does not refer to the whole budget. So the
/// budget's own registry can hold one.
#[derive(Debug)]
pub(super) struct CountedBytes {
    pub counter: Arc<UsageCounter>,
    pub bytes: usize,
}

impl CountedBytes {
    /// Counts the bytes as spare and no longer as used.
    pub fn into_spare(mut self) -> SpareBytes {
        let bytes = std::mem::take(&mut self.bytes);
        self.counter.used.fetch_sub(bytes, Relaxed);
        self.counter.spare.fetch_add(bytes, Relaxed);
        SpareBytes {
            counter: self.counter.clone(),
            bytes,
        }
    }
}

impl Drop for CountedBytes {
    fn drop(&mut self) {
        self.counter.subtract(self.bytes);
    }
}

/// The bytes of spare pages, which count against the limit until this value is dropped.
#[derive(Debug)]
pub(super) struct SpareBytes {
    counter: Arc<UsageCounter>,
    bytes: usize,
}

impl SpareBytes {
    /// Stops counting whatever is beyond `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let excess = self.bytes.saturating_sub(bytes);
        self.bytes -= excess;
        self.counter.spare.fetch_sub(excess, Relaxed);
        self.counter.occupied.fetch_sub(excess, Relaxed);
    }
}

impl Drop for SpareBytes {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
