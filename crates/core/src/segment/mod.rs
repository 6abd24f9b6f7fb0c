//! Immutable memory, and the budget that it counts against.
//!
//! A *segment* is an aligned run of bytes together with its [`Reservation`] in the [`Budget`]. All
//! data comes in one way: an [`Arena`] reserves and allocates an [`Extent`] of a segment, the
//! caller fills the extent and seals it, and Arrow arrays then view those bytes in place. The
//! segment is freed with the last array that points into it. On the way out, a [`Rope`] lists
//! pieces of segments, so that they reach a socket without a copy.
//!
//! The budget has four parts. `counter` counts bytes against the limit, `eviction` frees cached
//! values when a reservation does not fit, `registry` records which memory lies at which address,
//! and `spare` keeps the pages of freed segments for new ones.

mod allocation;
mod arena;
mod budget;
mod chunk_cache;
mod client_buffers;
mod clients;
mod counter;
mod eviction;
mod heap;
mod index_cache;
mod index_slots;
mod limit;
mod mapped;
mod memory_file;
mod pages;
mod registry;
#[cfg(test)]
mod reuse_tests;
mod rope;
mod sharing;
mod spare;

pub use allocation::{DirtyExtent, Extent};
pub use arena::{Arena, ClientSegment};
pub use budget::{BookkeepingReservation, Budget, Reservation};
pub use chunk_cache::{CacheKey, ChunkCache};
pub use client_buffers::{
    BufferLoan, BufferNumber, BufferQuota, ClientBuffers, ClientExtent, DEFERRED_WRITE_BYTES,
    DeferredWrite, Stores,
};
pub use eviction::{Caches, Evictable};
pub use heap::{HeapWatch, release_free_heap, tune_allocator};
pub use index_cache::{CachedIndex, IndexCache};
pub use mapped::{map_file, page_in};
pub use memory_file::MemoryFile;
pub use registry::{BacklogMarker, Registry};
pub use rope::{ExposedBuffers, Rope};
pub use sharing::{ArenaScope, PinPermit, ShareScope, SharedSegment, SharedSegments};

/// Every stored buffer starts at a multiple of this many bytes, as Arrow recommends.
pub const ALIGNMENT: usize = 64;

/// Blocks below this size are merged with their neighbours. Until then they lie on the heap, where
/// each can be freed alone.
pub const TINY_BYTES: usize = 64 << 10;

/// The size of the smallest segment that clients can map. Each such segment takes a file
/// descriptor, so small writes must not make one.
pub const SHAREABLE_BYTES: usize = pages::HUGE_PAGE;

/// An arena keeps blocks under [`SHAREABLE_BYTES`] in private memory until they add up to this.
pub const POOLING_THRESHOLD_BYTES: usize = 2 * SHAREABLE_BYTES;
