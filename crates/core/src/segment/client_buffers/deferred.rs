//! Writes into client buffers that are noted while a group is cut, and made afterwards on all
//! cores.

use std::fmt;

/// Larger writes should be divided, so that several cores can share them.
pub const DEFERRED_WRITE_BYTES: usize = 1 << 20;

/// Whether written bytes should stay in the processor's caches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stores {
    /// The client is waiting for these bytes, and they are few.
    Cached,
    /// The bytes of several groups will be written before the client reads these.
    Uncached,
}

/// Fills an extent when it is run. It owns that extent, and the bytes that it copies.
pub struct DeferredWrite {
    /// The number of bytes that it writes.
    pub len: usize,
    work: Box<dyn FnOnce(Stores) + Send>,
}

impl DeferredWrite {
    /// Makes a write of `len` bytes.
    pub fn new(len: usize, work: impl FnOnce(Stores) + Send + 'static) -> Self {
        Self {
            len,
            work: Box::new(work),
        }
    }

    /// Writes the bytes.
    pub fn run(self, stores: Stores) {
        (self.work)(stores);
    }
}

impl fmt::Debug for DeferredWrite {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "DeferredWrite({} bytes)", self.len)
    }
}
