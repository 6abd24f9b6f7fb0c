//! Decides which segment each block of a load or an upload goes into.

use std::fs::File;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer, ToByteSlice};
use slicewire_protocol::error::{Result, Size, invalid};

use super::allocation::{Backing, DirtyExtent, Extent, OpenSegment};
use super::budget::{Budget, Reservation};
use super::memory_file::MemoryFile;
use super::pages::{Access, Pages, make_huge, round_up_to_pages};
use super::sharing::ArenaScope;
use super::{POOLING_THRESHOLD_BYTES, SHAREABLE_BYTES, TINY_BYTES};
use crate::sync::lock;

/// The capacity of a segment that several blocks lie in.
const POOLED_SEGMENT_BYTES: usize = 64 << 20;
/// A block of this size or more always gets a segment of its own.
const LARGE_BYTES: usize = POOLED_SEGMENT_BYTES / 4;
/// The allocator keeps freed buffers of up to this size for reuse.
const SCRATCH_HEAP_BYTES: usize = 8 << 20;

/// Hands out the memory of one load, upload or fetched chunk.
///
/// Blocks of a middling size are pooled in one segment, so that they get huge pages. Tiny and very
/// large blocks have segments of their own. Only segments of a huge page or more are memory files,
/// which clients can map, so that small writes take no descriptors.
#[derive(Debug)]
pub struct Arena {
    budget: Arc<Budget>,
    scope: ArenaScope,
    /// Blocks below this size lie on the heap.
    heap_bytes: usize,
    state: Mutex<ArenaState>,
}

#[derive(Debug, Default)]
struct ArenaState {
    /// The total of the blocks that are neither tiny nor large. Pooling begins at
    /// [`POOLING_THRESHOLD_BYTES`].
    middling_bytes: usize,
    /// About how many more bytes will be allocated, if that is known.
    expected_bytes: Option<usize>,
    pooled_segment: Option<OpenSegment>,
    bookkeeping: Vec<Reservation>,
}

impl Arena {
    /// Makes an empty arena.
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self {
            budget: budget.clone(),
            scope: ArenaScope::default(),
            heap_bytes: TINY_BYTES,
            state: Mutex::default(),
        }
    }

    /// Makes another arena for the same dataset, whose segments are freed apart from this one's.
    pub fn sibling(&self) -> Self {
        Self {
            scope: self.scope.clone(),
            ..Self::new(&self.budget)
        }
    }

    /// Makes the arena for a fetched chunk of about `bytes`. A chunk that is large enough is pooled
    /// from its first block on, so it gets a segment that clients can map, all to itself.
    pub fn for_chunk(budget: &Arc<Budget>, bytes: usize) -> Self {
        let mut state = ArenaState {
            expected_bytes: Some(bytes),
            ..ArenaState::default()
        };
        if bytes >= SHAREABLE_BYTES / 2 {
            state.middling_bytes = POOLING_THRESHOLD_BYTES;
        }
        Self {
            scope: ArenaScope::evictable(),
            state: Mutex::new(state),
            ..Self::new(budget)
        }
    }

    /// Makes the arena for fetched rows that are freed as soon as they have been copied. The heap
    /// gives the next such rows the same memory, while that is still in the processor's cache.
    pub fn for_scratch(budget: &Arc<Budget>) -> Self {
        Self {
            scope: ArenaScope::evictable(),
            heap_bytes: SCRATCH_HEAP_BYTES,
            ..Self::new(budget)
        }
    }

    /// Returns whether the arena is for a fetched chunk.
    pub fn is_evictable(&self) -> bool {
        self.scope.is_evictable()
    }

    /// Closes the last segment. No client can map any segment until the returned scope is set.
    pub fn close(self) -> ArenaScope {
        self.scope
    }

    /// Returns the budget that the arena's memory counts against.
    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// Reserves `bytes` that lie on the heap, until the arena is closed.
    pub fn count_bookkeeping(&self, bytes: usize) -> Result<()> {
        if bytes > 0 {
            let reservation = self.budget.reserve(bytes)?;
            lock(&self.state).bookkeeping.push(reservation);
        }
        Ok(())
    }

    /// Stores a copy of `bytes`.
    pub fn store(&self, bytes: &[u8]) -> Result<Buffer> {
        let copy = |extent: &mut [u8]| {
            extent.copy_from_slice(bytes);
            Ok(())
        };
        Ok(self.allocate_dirty(bytes.len())?.overwrite(copy)?.seal())
    }

    /// Stores `len` numbers, each of which `number_at` makes from its position.
    pub fn store_numbers<T: ArrowNativeType>(
        &self,
        len: usize,
        number_at: impl Fn(usize) -> T,
    ) -> Result<ScalarBuffer<T>> {
        let mut extent = self.allocate(len.saturating_mul(size_of::<T>()))?;
        for (position, bytes) in extent.chunks_exact_mut(size_of::<T>()).enumerate() {
            bytes.copy_from_slice(number_at(position).to_byte_slice());
        }
        Ok(extent.seal().into())
    }

    /// Reserves and then allocates `len` zeroed bytes, for data that lives as long as the rest of
    /// the arena's data.
    pub fn allocate(&self, len: usize) -> Result<Extent> {
        Ok(self.allocate_dirty(len)?.zeroed())
    }

    /// Like [`Self::allocate`], for a caller that writes every byte.
    pub fn allocate_dirty(&self, len: usize) -> Result<DirtyExtent> {
        if let Ok(mut extent) = self.allocate_by_size(len) {
            // Making huge pages is slow, so it is done while other threads may allocate.
            extent.make_huge();
            return Ok(extent);
        }
        // Near the memory limit, closing the pooled segment frees the unused part of its last huge
        // page, which may be enough.
        lock(&self.state).pooled_segment = None;
        DirtyExtent::standalone(&self.budget, len)
    }

    /// Allocates in the kind of segment that is fastest to fill for a block of `len` bytes.
    fn allocate_by_size(&self, len: usize) -> Result<DirtyExtent> {
        if len < self.heap_bytes {
            return DirtyExtent::on_heap(self.budget.reserve(0)?, len);
        }
        let mut state = lock(&self.state);
        let expected_bytes = state.expected_bytes.unwrap_or(POOLED_SEGMENT_BYTES);
        state.expected_bytes = state.expected_bytes.map(|bytes| bytes.saturating_sub(len));
        if len < LARGE_BYTES {
            state.middling_bytes += len;
            if state.middling_bytes >= POOLING_THRESHOLD_BYTES {
                return self.allocate_pooled(len, expected_bytes, &mut state);
            }
        }
        drop(state);
        if len < SHAREABLE_BYTES {
            return DirtyExtent::standalone(&self.budget, len);
        }
        OpenSegment::for_one_extent(self.budget.reserve(0)?, len, Some(&self.scope))?.take(len)
    }

    /// Allocates in the pooled segment. If that has no room for `len` bytes, a new one replaces it,
    /// which is likely to be filled with `expected_bytes`.
    fn allocate_pooled(
        &self,
        len: usize,
        expected_bytes: usize,
        state: &mut ArenaState,
    ) -> Result<DirtyExtent> {
        let open_segment = state.pooled_segment.take();
        let mut segment = match open_segment.filter(|segment| segment.has_room_for(len)) {
            Some(segment) => segment,
            None => OpenSegment::for_many_extents(
                self.budget.reserve(0)?,
                POOLED_SEGMENT_BYTES,
                expected_bytes.clamp(len, POOLED_SEGMENT_BYTES),
                &self.scope,
            )?,
        };
        let extent = segment.take(len)?;
        state.pooled_segment = Some(segment);
        Ok(extent)
    }

    /// Reserves a segment of `len` bytes for a client on this machine to fill. Returns the segment
    /// and the descriptor for the client, or `None` if no more memory files may be opened.
    ///
    /// The file is always new, since the client could read whatever spare pages held.
    pub fn allocate_for_client(&self, len: usize) -> Result<Option<(ClientSegment, File)>> {
        let capacity = round_up_to_pages(len);
        let reservation = self
            .budget
            .reserve(capacity)
            .map_err(|error| error.context(format_args!("a batch holds {}", Size(len))))?;
        let Some(file) = self.budget.registry.shared.new_file(capacity) else {
            return Ok(None);
        };
        let Ok(writable) = prepare_for_client(&file, len) else {
            return Ok(None);
        };
        let segment = ClientSegment {
            backing: Backing {
                file,
                scope: self.scope.clone(),
            },
            reservation,
            len,
        };
        Ok(Some((segment, writable)))
    }
}

/// Gives a new file its pages, and opens it for writing. A page counts against the container of the
/// process that first touches it, and that must be the server.
fn prepare_for_client(file: &MemoryFile, len: usize) -> std::io::Result<File> {
    let pages = Pages::map_file(file, len, Access::ReadWrite)?;
    // SAFETY: the mapping is new, so it is all zeros and nothing else refers to it.
    let bytes = unsafe { NonNull::slice_from_raw_parts(pages.start(), pages.len()).as_mut() };
    make_huge(bytes);
    file.open_for_filling()
}

/// A segment that a client on this machine is filling with an upload.
pub struct ClientSegment {
    backing: Backing,
    reservation: Reservation,
    len: usize,
}

impl ClientSegment {
    /// Ends the filling. Once this has succeeded nobody can change the bytes, so they can be
    /// validated where they lie.
    pub fn seal(self) -> Result<Buffer> {
        let pages = self
            .backing
            .file
            .end_filling()
            .and_then(|readable| Pages::map_file(readable, self.len, Access::Read))
            .map_err(|cause| {
                invalid(format_args!(
                    "cannot seal a body's file: {cause}; unmap it first"
                ))
            })?;
        let mut segment = OpenSegment::from_pages(pages, self.reservation, Some(self.backing));
        // The pages are read-only. They hold no old bytes to zero, and the extent is sealed before
        // anyone could write to it.
        Ok(segment.take(self.len)?.zeroed().seal())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::segment::ALIGNMENT;

    #[test]
    fn extents_are_aligned_disjoint_and_reserved_until_their_last_buffer_goes() {
        let budget = Budget::new(1 << 30);
        let arena = Arena::new(&budget);
        let sizes = [
            0, 1, 70_001, 3_000_001, 1_500_000, 65_536, 20_000_000, 1_500_000,
        ];
        let mut buffers = Vec::new();
        for (mark, &len) in sizes.iter().enumerate() {
            let mut extent = arena.allocate(len).unwrap();
            extent.fill(mark as u8);
            buffers.push(extent.seal());
        }
        drop(arena);

        for (mark, buffer) in buffers.iter().enumerate() {
            assert!(buffer.as_ptr().addr().is_multiple_of(ALIGNMENT));
            assert!(buffer.as_slice() == vec![mark as u8; sizes[mark]]);
        }
        let total: usize = sizes.iter().sum();
        assert!((total..total + (1 << 17)).contains(&budget.used()));
        drop(buffers);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn an_absurd_size_is_refused_before_it_is_allocated() {
        let arena = Arena::new(&Budget::new(1 << 20));
        let error = arena.allocate(usize::MAX).unwrap_err();
        assert_eq!(error.tag(), "memory_limit");
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_dropped_segment_stays_reserved_while_a_client_has_it() {
        let budget = Budget::new(1 << 30);
        let shared = &budget.registry.shared;
        shared.enable();
        let buffer = Arena::new(&budget)
            .allocate(SHAREABLE_BYTES)
            .unwrap()
            .seal();
        let segment = shared.find(buffer.as_ptr().addr()).unwrap();
        assert!(shared.try_pin(&segment, SHAREABLE_BYTES - 1).is_none());
        assert!(shared.try_pin(&segment, SHAREABLE_BYTES).is_some());

        let _clients_descriptor = segment.file.open_for_client().unwrap();
        drop(buffer);
        assert_eq!(shared.orphaned_bytes(), SHAREABLE_BYTES);
        assert_eq!(budget.used(), SHAREABLE_BYTES);
    }
}
