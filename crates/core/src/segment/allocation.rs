//! Segments, and the extents through which they are filled.
//!
//! The safety of this module rests on one rule: the extents of a segment never overlap, and
//! sealing an extent consumes it. So each byte has either one writer or only readers.
//!
//! A segment may be made of spare pages, which hold the bytes of a freed one. None of those bytes
//! outlasts the filling. An extent begins as a [`DirtyExtent`], which is overwritten or zeroed, and
//! the open segment zeroes the gaps between its extents and the rest of its last page.

use std::ops::{Deref, DerefMut, Range};
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use arrow_buffer::{Buffer, MutableBuffer};
use slicewire_protocol::error::{Result, Size, Tag};

use super::budget::{Budget, Reservation};
use super::memory_file::MemoryFile;
use super::pages::{Access, HUGE_PAGE, Kind, Pages, make_huge, round_up_to_pages};
use super::sharing::ArenaScope;
use super::spare::{Loan, SpareSegment};
use super::{ALIGNMENT, TINY_BYTES};
use crate::sync::lock;

/// A run of memory with its reservation. Both go when the last extent or buffer in it does.
#[derive(Debug)]
enum Segment {
    Heap {
        _bytes: MutableBuffer,
        _reservation: Reservation,
    },
    Pages(Mutex<ReservedPages>),
}

#[derive(Debug)]
struct ReservedPages {
    pages: Pages,
    kind: Kind,
    reservation: Reservation,
}

impl Drop for ReservedPages {
    fn drop(&mut self) {
        // A segment that was truncated to nothing has given its address back, and another segment
        // may be registered there.
        if self.pages.len() == 0 {
            return;
        }
        let budget = self.reservation.budget().clone();
        let start = self.pages.start().addr().get();
        budget.registry.segments.remove(start);
        let mut file = None;
        if self.kind == Kind::File {
            let take_reserved = || self.reservation.take_bytes();
            file = budget.registry.shared.remove(start, take_reserved);
            if file.is_none() {
                return;
            }
        }
        budget.spare_pages.keep(SpareSegment {
            pages: self.pages.take(),
            file,
            counted: self.reservation.take_bytes().into_spare(),
        });
    }
}

/// The file behind a segment, and the scope whose clients may map it.
#[derive(Debug)]
pub(super) struct Backing {
    pub file: MemoryFile,
    pub scope: ArenaScope,
}

/// A segment of pages that still has room. Dropping this value gives the unused room back, and
/// adds the segment to the registry.
#[derive(Debug)]
pub(super) struct OpenSegment {
    segment: Arc<Segment>,
    /// This is `None` for private memory.
    backing: Option<Backing>,
    capacity: usize,
    used: usize,
    /// So many of the first bytes may hold what a freed segment left there.
    dirty_len: usize,
    /// So many of the first bytes are known to have their pages already.
    present_len: usize,
    /// The reused pages that are not reserved yet.
    loan: Option<Loan>,
}

impl OpenSegment {
    /// Reserves and allocates a segment for just one extent of `len` bytes. With a `scope` it is a
    /// memory file, if another may be opened.
    pub fn for_one_extent(
        mut reservation: Reservation,
        len: usize,
        scope: Option<&ArenaScope>,
    ) -> Result<Self> {
        let capacity = round_up_to_pages(len);
        let mut spare = take_spare(reservation.budget(), capacity, scope);
        // The reservation takes the room of the spare pages.
        if let Some(spare) = &mut spare {
            spare.counted.shrink_to(0);
        }
        reservation.grow(capacity)?;
        Self::open(reservation, capacity, scope, spare)
    }

    /// Opens a segment for up to `capacity` bytes of extents, which are likely to add up to
    /// `expected_len`. The empty `reservation` grows as they are taken.
    pub fn for_many_extents(
        reservation: Reservation,
        capacity: usize,
        expected_len: usize,
        scope: &ArenaScope,
    ) -> Result<Self> {
        let spare = take_spare(reservation.budget(), expected_len, Some(scope));
        Self::open(reservation, capacity, Some(scope), spare)
    }

    fn open(
        reservation: Reservation,
        capacity: usize,
        scope: Option<&ArenaScope>,
        spare: Option<SpareSegment>,
    ) -> Result<Self> {
        match spare.and_then(|spare| resize_spare(spare, capacity)) {
            Some((spare, old_len)) => Ok(Self::reuse(spare, old_len, reservation, scope)),
            None => Self::map_fresh(reservation, capacity, scope),
        }
    }

    fn map_fresh(
        reservation: Reservation,
        capacity: usize,
        scope: Option<&ArenaScope>,
    ) -> Result<Self> {
        let shared = &reservation.budget().registry.shared;
        let backing = scope.and_then(|scope| {
            let file = shared.new_file(capacity)?;
            let scope = scope.clone();
            Some(Backing { file, scope })
        });
        let pages = match &backing {
            Some(backing) => Pages::map_file(&backing.file, capacity, Access::ReadWrite),
            None => Pages::map(capacity),
        };
        let pages = pages.map_err(|cause| {
            Tag::MemoryLimit.error(format_args!(
                "the system refused {}: {cause}",
                Size(capacity)
            ))
        })?;
        Ok(Self::from_pages(pages, reservation, backing))
    }

    /// Opens `spare`, whose first `old_len` bytes are present and hold old bytes.
    fn reuse(
        spare: SpareSegment,
        old_len: usize,
        reservation: Reservation,
        scope: Option<&ArenaScope>,
    ) -> Self {
        let start = spare.pages.start().addr().get();
        let kind = spare.kind();
        let mut loan = None;
        let reserved_len = reservation.bytes();
        if reserved_len < old_len {
            let unreserved = start + reserved_len..start + old_len;
            let spare_pages = &reservation.budget().spare_pages;
            // SAFETY: `take` claims pages before it hands them out, and the loan is ended before
            // the segment is truncated.
            loan = Some(unsafe { spare_pages.lend(unreserved, kind, spare.counted) });
        }
        let backing = spare.file.zip(scope.cloned());
        let backing = backing.map(|(file, scope)| Backing { file, scope });
        let mut segment = Self::from_pages(spare.pages, reservation, backing);
        segment.dirty_len = old_len;
        segment.present_len = old_len.min(reserved_len);
        segment.loan = loan;
        segment
    }

    /// Opens `pages`, which hold no bytes of any other segment.
    pub fn from_pages(pages: Pages, reservation: Reservation, backing: Option<Backing>) -> Self {
        let kind = match backing {
            Some(_) => Kind::File,
            None => Kind::Private,
        };
        Self {
            capacity: pages.len(),
            segment: Arc::new(Segment::Pages(Mutex::new(ReservedPages {
                pages,
                kind,
                reservation,
            }))),
            backing,
            used: 0,
            dirty_len: 0,
            present_len: 0,
            loan: None,
        }
    }

    pub fn has_room_for(&self, len: usize) -> bool {
        len <= self.capacity - self.used
    }

    /// Hands out the next `len` bytes, which must fit. After a failure, the segment must be closed.
    pub fn take(&mut self, len: usize) -> Result<DirtyExtent> {
        assert!(self.has_room_for(len));
        let offset = self.used;
        let new_used = (offset + len).next_multiple_of(ALIGNMENT);
        // Touching one byte of a huge page makes all of the page resident.
        let resident_bytes = new_used.next_multiple_of(HUGE_PAGE).min(self.capacity);

        let base = self.lock_pages().pages.start();
        if let Some(loan) = &self.loan
            && let Some(present_end) = loan.claim_up_to(base.addr().get() + resident_bytes)
        {
            self.present_len = present_end - base.addr().get();
        }
        self.lock_pages().reservation.resize(resident_bytes)?;
        self.used = new_used;
        // SAFETY: the padding is claimed, and lies between this extent and the next.
        unsafe { self.zero_old_bytes(offset + len..new_used) };

        let extent = Extent {
            segment: self.segment.clone(),
            // SAFETY: `offset` is within the mapping, as asserted above.
            start: unsafe { base.add(offset) },
            len,
        };
        let first_absent = self.present_len.saturating_sub(offset).min(len);
        let absent_from_file = self.backing.as_ref().map(|_file| first_absent..len);
        Ok(DirtyExtent {
            extent: Some(extent),
            dirty_len: self.dirty_len.saturating_sub(offset).min(len),
            absent_from_file,
        })
    }

    /// Zeroes whatever a freed segment may have left at these `offsets`.
    ///
    /// # Safety
    /// The bytes must be mapped and claimed, and in no extent.
    unsafe fn zero_old_bytes(&self, offsets: Range<usize>) {
        let end = offsets.end.min(self.dirty_len);
        if offsets.start < end {
            let base = self.lock_pages().pages.start();
            // SAFETY: the caller vouches for the range, and reused pages are always writable.
            unsafe { base.add(offsets.start).write_bytes(0, end - offsets.start) };
        }
    }

    fn lock_pages(&self) -> MutexGuard<'_, ReservedPages> {
        match &*self.segment {
            Segment::Pages(pages) => lock(pages),
            Segment::Heap { .. } => unreachable!("an open segment is made of pages"),
        }
    }
}

impl Drop for OpenSegment {
    fn drop(&mut self) {
        self.loan = None;
        // SAFETY: the rest of the last extent's page is claimed, and follows all extents.
        unsafe { self.zero_old_bytes(self.used..round_up_to_pages(self.used)) };
        let backing = self.backing.take();
        let memory = &mut *self.lock_pages();
        // SAFETY: every extent taken from this segment ends at or before `used`.
        unsafe { memory.pages.truncate(self.used) };
        let len = memory.pages.len();
        memory.reservation.shrink_to(len);
        if len == 0 {
            return;
        }
        let registry = &memory.reservation.budget().registry;
        let start = memory.pages.start().addr().get();
        registry.segments.insert(start, len);
        if let Some(Backing { file, scope }) = backing {
            registry.shared.add(file, start..start + len, scope);
        }
    }
}

/// Takes spare pages for about `len` bytes. They are a file only if a `scope` may map them.
fn take_spare(budget: &Budget, len: usize, scope: Option<&ArenaScope>) -> Option<SpareSegment> {
    let is_file = scope.is_some() && budget.registry.shared.is_enabled();
    budget.take_spare(if is_file { Kind::File } else { Kind::Private }, len)
}

/// Makes `spare` `capacity` bytes long. Returns it with the number of bytes that it has kept.
fn resize_spare(mut spare: SpareSegment, capacity: usize) -> Option<(SpareSegment, usize)> {
    let kind = spare.kind();
    let kept_len = spare.pages.len().min(capacity);
    if let Some(file) = &spare.file {
        file.set_len(capacity).ok()?;
    }
    // SAFETY: nothing refers to the bytes of a spare segment.
    spare.pages = unsafe { spare.pages.resize(capacity, kind) }.ok()?;
    spare.counted.shrink_to(kept_len);
    Some((spare, kept_len))
}

/// An extent that may still hold the bytes of a freed segment, which may have been another
/// caller's. Dropping this value zeroes them.
#[derive(Debug)]
pub struct DirtyExtent {
    /// This is `None` once the old bytes are gone.
    extent: Option<Extent>,
    /// So many of the first bytes may be old, and the others are zeros.
    dirty_len: usize,
    /// In a memory file, the bytes that have no pages yet.
    absent_from_file: Option<Range<usize>>,
}

impl DirtyExtent {
    /// Like [`Extent::standalone`], for a caller that writes every byte.
    pub fn standalone(budget: &Arc<Budget>, len: usize) -> Result<Self> {
        Self::in_own_segment(budget.reserve(0)?, len)
    }

    fn in_own_segment(reservation: Reservation, len: usize) -> Result<Self> {
        if len >= TINY_BYTES {
            return OpenSegment::for_one_extent(reservation, len, None)?.take(len);
        }
        Self::on_heap(reservation, len)
    }

    /// Grows the empty `reservation` to `len` bytes, and allocates those on the heap.
    pub(super) fn on_heap(mut reservation: Reservation, len: usize) -> Result<Self> {
        reservation.grow(len)?;
        Ok(Self {
            extent: Some(Extent::on_heap(reservation)),
            dirty_len: 0,
            absent_from_file: None,
        })
    }

    /// Asks for huge pages where the extent lies in a memory file and has no pages yet.
    pub(super) fn make_huge(&mut self) {
        if let (Some(extent), Some(absent)) = (&mut self.extent, self.absent_from_file.take()) {
            make_huge(&mut extent[absent]);
        }
    }

    /// Returns the extent, filled with zeros.
    pub fn zeroed(mut self) -> Extent {
        self.zero_old_bytes();
        self.into_extent()
    }

    /// Returns the extent as `write` has filled it, which spares the cost of zeroing it first.
    ///
    /// Unless `write` fails, it must write every byte, padding included. It may read only what it
    /// has written.
    pub fn overwrite(mut self, write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Extent> {
        if let Some(extent) = &mut self.extent {
            write(extent)?;
        }
        Ok(self.into_extent())
    }

    fn zero_old_bytes(&mut self) {
        if let Some(extent) = &mut self.extent {
            extent[..self.dirty_len].fill(0);
        }
    }

    fn into_extent(mut self) -> Extent {
        self.extent.take().expect("only this method takes it")
    }
}

impl Drop for DirtyExtent {
    fn drop(&mut self) {
        self.zero_old_bytes();
    }
}

/// A part of a segment that is being filled. It derefs to its bytes, none of which is left from
/// another segment, and [`Self::seal`] turns it into an immutable Arrow buffer.
#[derive(Debug)]
pub struct Extent {
    segment: Arc<Segment>,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: an extent is the only way to its bytes, like a `Box<[u8]>`.
unsafe impl Send for Extent {}

impl Extent {
    /// Reserves and then allocates `len` zeros in a private segment of their own, so that they are
    /// freed as soon as they are unused.
    pub fn standalone(budget: &Arc<Budget>, len: usize) -> Result<Self> {
        Ok(DirtyExtent::standalone(budget, len)?.zeroed())
    }

    /// Like [`Self::standalone`], for what a read writes, so the bytes may come from the headroom.
    pub fn for_read(budget: &Arc<Budget>, len: usize) -> Result<Self> {
        let reservation = budget.read_reservation();
        Ok(DirtyExtent::in_own_segment(reservation, len)?.zeroed())
    }

    /// Allocates as many bytes as `reservation` has.
    fn on_heap(reservation: Reservation) -> Self {
        let len = reservation.bytes();
        // Asking glibc for the alignment would fragment its heap, so the block has room to spare.
        let mut bytes = MutableBuffer::from(vec![0_u8; len + ALIGNMENT]);
        let padding = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        let start = NonNull::from(&mut bytes[padding..]).cast();
        Self {
            segment: Arc::new(Segment::Heap {
                _bytes: bytes,
                _reservation: reservation,
            }),
            start,
            len,
        }
    }

    /// Moves the first `len` bytes into an extent of their own, which another thread can fill.
    ///
    /// # Panics
    /// If the extent has fewer bytes.
    pub fn split_off_front(&mut self, len: usize) -> Self {
        assert!(len <= self.len);
        let front = Self {
            segment: self.segment.clone(),
            start: self.start,
            len,
        };
        // SAFETY: `len` is within the extent, as asserted above.
        self.start = unsafe { self.start.add(len) };
        self.len -= len;
        front
    }

    /// Undoes [`Self::split_off_front`].
    ///
    /// # Panics
    /// If `next` does not directly follow this extent in the same segment.
    pub fn join(self, next: Self) -> Self {
        assert!(Arc::ptr_eq(&self.segment, &next.segment));
        assert!(self.as_ptr_range().end == next.as_ptr());
        Self {
            len: self.len + next.len,
            ..self
        }
    }

    /// Ends the filling. The buffer and its slices keep the segment alive.
    pub fn seal(self) -> Buffer {
        let owner = Arc::new(AssertUnwindSafe(self.segment));
        // SAFETY: the bytes live as long as the segment, and `self` was the only way to write them.
        unsafe { Buffer::from_custom_allocation(self.start, self.len, owner) }
    }
}

impl Deref for Extent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is initialised, inside the live segment, and in no other extent.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.len).as_ref() }
    }
}

impl DerefMut for Extent {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `&mut self` excludes other borrows.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.len).as_mut() }
    }
}

impl AsRef<[u8]> for Extent {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
