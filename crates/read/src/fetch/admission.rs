//! Shares the memory for fetches among the datasets, so that one whose store fails cannot take it
//! all.
//!
//! A fetch has its memory for as long as its store takes to answer. So a dataset's fetches may
//! together take no more than all fetches leave free: half of the room if there is one dataset, and
//! a third each if there are two. The other fetches wait in their dataset's queue, and hold no
//! memory there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use slicewire_core::dataset::stored::new_id;
use slicewire_core::segment::{Budget, Evictable, Reservation};
use slicewire_core::sync::lock;
use slicewire_protocol::error::{Error, Result, Tag};
use tokio::sync::Notify;

use super::caches::FetchCaches;

/// A fetch that has waited this long for its bytes is *late*, and nobody else should wait for it.
const LATE_AFTER: Duration = Duration::from_millis(500);
/// Nothing announces that a reader has given memory back, so the head of a queue checks this often.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// The name of the queue for chunks that are in the disk cache, which need not wait behind a store.
/// No dataset has this name.
pub(super) const DISK_CACHE_QUEUE: &str = "";

/// Decides when a fetch may reserve its memory and start.
pub(super) struct AdmissionControl {
    budget: Arc<Budget>,
    caches: Arc<FetchCaches>,
    /// A queue lives for as long as it is in use.
    queues_by_dataset: Mutex<HashMap<Box<str>, Weak<FetchQueue>>>,
    /// The ids of the fetches that have their memory. An earlier admission has a smaller id.
    admitted_ids: Mutex<BTreeSet<u64>>,
    admitted_bytes: AtomicUsize,
    fetch_ended: Notify,
}

/// The fetches of one dataset.
#[derive(Default)]
pub(super) struct FetchQueue {
    /// The fetch that is next to be admitted holds this lock.
    head: tokio::sync::Mutex<()>,
    /// A reader that is short of memory holds this lock. Such readers of a slow store then still go
    /// one at a time, although each gives up its turn among all readers.
    pub reader_short_of_memory: tokio::sync::Mutex<()>,
    admitted_bytes: AtomicUsize,
    /// The time since which each waiter has waited, by its id. The earliest comes first.
    waiters: Mutex<BTreeMap<u64, Instant>>,
    last_outage: Mutex<Option<Outage>>,
}

/// A store stayed unavailable through all its retries.
struct Outage {
    noticed_at: Instant,
    error: Error,
}

impl AdmissionControl {
    pub fn new(budget: Arc<Budget>, caches: Arc<FetchCaches>) -> Self {
        Self {
            budget,
            caches,
            queues_by_dataset: Mutex::default(),
            admitted_ids: Mutex::default(),
            admitted_bytes: AtomicUsize::new(0),
            fetch_ended: Notify::new(),
        }
    }

    /// Returns the memory that chunks have or could have: all that nothing else has reserved.
    pub fn room_for_chunks(&self) -> usize {
        let used = self.budget.used();
        let used_by_chunks = self.caches.cached_bytes() + self.admitted_bytes.load(Relaxed);
        let used_by_others = used.saturating_sub(used_by_chunks);
        self.budget.room_for_data().saturating_sub(used_by_others)
    }

    /// Returns the queue of the dataset with this name.
    pub fn queue(&self, name: &str) -> Arc<FetchQueue> {
        let mut queues = lock(&self.queues_by_dataset);
        if let Some(queue) = queues.get(name).and_then(Weak::upgrade) {
            return queue;
        }
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::default();
        queues.insert(name.into(), Arc::downgrade(&queue));
        queue
    }

    /// Returns whether any fetch in the queue with this name is late.
    pub fn has_late_fetch(&self, name: &str) -> bool {
        let Some(queue) = lock(&self.queues_by_dataset)
            .get(name)
            .and_then(Weak::upgrade)
        else {
            return false;
        };
        let earliest = lock(&queue.waiters).values().next().copied();
        earliest.is_some_and(|since| since.elapsed() > LATE_AFTER)
    }

    /// Waits until `waiter` is the head of its queue and its dataset's share has room for `bytes`,
    /// and then reserves them.
    pub async fn admit(
        self: &Arc<Self>,
        waiter: &Waiter,
        bytes: usize,
    ) -> Result<(Admission, Reservation)> {
        let _head = waiter.queue.head.lock().await;
        let mut id_at_first_refusal = None;
        loop {
            // Listening begins before the checks, so that no end of a fetch is missed.
            let fetch_ended = self.fetch_ended.notified();
            waiter.check_for_outage()?;
            if self.fits_share(&waiter.queue, bytes) {
                let refusal = match self.budget.reserve(bytes) {
                    Ok(reservation) => {
                        return Ok((Admission::new(self, &waiter.queue, bytes), reservation));
                    }
                    Err(refusal) => refusal,
                };
                // The fetches that were under way at the first refusal will give their memory back.
                // Waiting for later ones too might never end.
                let id = *id_at_first_refusal.get_or_insert_with(new_id);
                if !self.has_admission_before(id) {
                    return Err(refusal);
                }
            }
            _ = tokio::time::timeout(RETRY_PAUSE, fetch_ended).await;
        }
    }

    fn fits_share(&self, queue: &FetchQueue, bytes: usize) -> bool {
        let dataset_bytes = queue.admitted_bytes.load(Relaxed);
        // A dataset may always have one fetch, however large that is.
        if dataset_bytes == 0 {
            return true;
        }
        let left_free = self
            .room_for_chunks()
            .saturating_sub(self.admitted_bytes.load(Relaxed))
            .saturating_sub(bytes);
        dataset_bytes.saturating_add(bytes) <= left_free
    }

    fn has_admission_before(&self, id: u64) -> bool {
        lock(&self.admitted_ids)
            .first()
            .is_some_and(|&earliest| earliest < id)
    }
}

/// Counts a fetch as waiting for its bytes, first in the queue and then for the store, until this
/// value is dropped.
pub(super) struct Waiter {
    queue: Arc<FetchQueue>,
    id: u64,
    since: Instant,
}

impl Waiter {
    pub fn join(queue: Arc<FetchQueue>) -> Self {
        let id = new_id();
        let since = Instant::now();
        lock(&queue.waiters).insert(id, since);
        Self { queue, id, since }
    }

    /// Fails if the store has had an outage while this fetch waited. Otherwise each fetch in a long
    /// queue would go through all the retries in turn.
    fn check_for_outage(&self) -> Result<()> {
        match &*lock(&self.queue.last_outage) {
            Some(outage) if outage.noticed_at > self.since + LATE_AFTER => {
                Err(outage.error.clone())
            }
            _ => Ok(()),
        }
    }

    /// Passes a store's failure on to the other waiters, if the store was unavailable and took long
    /// to say so. A quick failure costs them little to meet themselves.
    pub fn report_failure(&self, error: &Error, requested_at: Instant) {
        if error.kind() == Tag::Unavailable && requested_at.elapsed() > LATE_AFTER {
            let outage = Outage {
                noticed_at: Instant::now(),
                error: error.clone(),
            };
            *lock(&self.queue.last_outage) = Some(outage);
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        lock(&self.queue.waiters).remove(&self.id);
    }
}

/// Counts a fetch's memory against its dataset's share, until this value is dropped.
pub(super) struct Admission {
    control: Arc<AdmissionControl>,
    queue: Arc<FetchQueue>,
    id: u64,
    bytes: usize,
}

impl Admission {
    fn new(control: &Arc<AdmissionControl>, queue: &Arc<FetchQueue>, bytes: usize) -> Self {
        let id = new_id();
        lock(&control.admitted_ids).insert(id);
        control.admitted_bytes.fetch_add(bytes, Relaxed);
        queue.admitted_bytes.fetch_add(bytes, Relaxed);
        Self {
            control: control.clone(),
            queue: queue.clone(),
            id,
            bytes,
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.queue.admitted_bytes.fetch_sub(self.bytes, Relaxed);
        self.control.admitted_bytes.fetch_sub(self.bytes, Relaxed);
        lock(&self.control.admitted_ids).remove(&self.id);
        self.control.fetch_ended.notify_waiters();
    }
}
