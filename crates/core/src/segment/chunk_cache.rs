//! Keeps fetched chunks until their memory is needed. The least recently used one leaves first.

use std::any::Any;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use lru::LruCache;

use super::eviction::Evictable;
use crate::sync::lock;

/// The id of a value's owner, such as a column, and a number that the owner chooses.
pub type CacheKey = (u64, usize);

#[derive(Debug)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
}

impl Entry {
    /// Whoever uses a value holds a clone of it. Evicting such a value would free nothing.
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.value) > 1
    }
}

/// Values that can be fetched again: decoded chunks, and the copies that readers make of their
/// rows.
///
/// The cache has no capacity of its own. It grows until the budget evicts from it.
#[derive(Debug)]
pub struct ChunkCache {
    entries: Mutex<LruCache<CacheKey, Entry, foldhash::fast::RandomState>>,
    bytes: AtomicUsize,
}

impl Default for ChunkCache {
    fn default() -> Self {
        Self {
            entries: Mutex::new(LruCache::unbounded_with_hasher(Default::default())),
            bytes: AtomicUsize::new(0),
        }
    }
}

impl ChunkCache {
    /// Returns the value under `key` if it is a `T`, and marks it as recently used.
    pub fn get<T: Send + Sync + 'static>(&self, key: CacheKey) -> Option<Arc<T>> {
        let value = lock(&self.entries).get(&key)?.value.clone();
        value.downcast().ok()
    }

    /// Like [`Self::get`], but first adds a default value of no size if there is none.
    pub fn get_or_insert_default<T: Default + Send + Sync + 'static>(
        &self,
        key: CacheKey,
    ) -> Arc<T> {
        let new_entry = || Entry {
            value: Arc::new(T::default()),
            bytes: 0,
        };
        let value = lock(&self.entries)
            .get_or_insert(key, new_entry)
            .value
            .clone();
        value.downcast().unwrap_or_default()
    }

    /// Adds `value`, which must itself hold the reservation for its `bytes`.
    pub fn insert(&self, key: CacheKey, value: Arc<dyn Any + Send + Sync>, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
        let replaced = lock(&self.entries).put(key, Entry { value, bytes });
        if let Some(entry) = replaced {
            self.release(entry);
        }
    }

    /// Drops the value under `key`, if there is one.
    pub fn remove(&self, key: CacheKey) {
        let removed = lock(&self.entries).pop(&key);
        if let Some(entry) = removed {
            self.release(entry);
        }
    }

    /// Drops the value under `key` unless it is in use. Returns whether the key is then absent.
    pub fn remove_if_idle(&self, key: CacheKey) -> bool {
        let mut entries = lock(&self.entries);
        if entries.peek(&key).is_some_and(Entry::is_in_use) {
            return false;
        }
        let removed = entries.pop(&key);
        drop(entries);
        if let Some(entry) = removed {
            self.release(entry);
        }
        true
    }

    /// Drops all values of the owners whose ids `is_gone` accepts.
    pub fn remove_owners(&self, is_gone: impl Fn(u64) -> bool) {
        let keys: Vec<CacheKey> = lock(&self.entries)
            .iter()
            .map(|(&key, _)| key)
            .filter(|&(owner, _)| is_gone(owner))
            .collect();
        for key in keys {
            self.remove(key);
        }
    }

    /// Takes out the least recently used entry that is not in use.
    fn pop_idle(&self) -> Option<Entry> {
        let mut entries = lock(&self.entries);
        for _ in 0..entries.len() {
            let (&key, entry) = entries.peek_lru()?;
            if !entry.is_in_use() {
                return entries.pop(&key);
            }
            // The entry counts as used now, so that the next eviction need not pass it again.
            entries.promote(&key);
        }
        None
    }

    /// Frees an entry that has been taken out. The caller must not hold the lock, since unmapping
    /// takes time and others wait for the lock.
    fn release(&self, entry: Entry) {
        self.bytes.fetch_sub(entry.bytes, Relaxed);
    }
}

impl Evictable for ChunkCache {
    fn cached_bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Evicts a single value, whatever the shortfall.
    fn evict(&self, _shortfall: usize) -> bool {
        let Some(entry) = self.pop_idle() else {
            return false;
        };
        self.release(entry);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_idle_value_is_evicted() {
        let cache = ChunkCache::default();
        for number in 0..3_usize {
            cache.insert((0, number), Arc::new(number), 1 << number);
        }
        let in_use = cache.get::<usize>((0, 0));
        cache.get::<usize>((0, 2));
        cache.get::<usize>((0, 1));

        assert!(cache.evict(1));
        assert_eq!(cache.cached_bytes(), 0b011);
        assert!(cache.evict(1));
        assert!(!cache.evict(1));
        assert_eq!(cache.cached_bytes(), 0b001);
        drop(in_use);
        assert!(cache.evict(1));
    }
}
