//! Memory that comes straight from the kernel, and goes back to it when it is dropped.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::{self, NonNull};

use rayon::prelude::*;

pub(super) const HUGE_PAGE: usize = 2 << 20;
/// Fewer huge pages than this are not worth handing to another thread.
const MIN_HUGE_PAGES_PER_THREAD: usize = 8;
/// The `libc` crate defines this constant only for glibc.
#[cfg(target_os = "linux")]
const MADV_COLLAPSE: libc::c_int = 25;

pub(super) fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub(super) fn round_up_to_pages(bytes: usize) -> usize {
    let page_size = page_size();
    bytes.div_ceil(page_size).saturating_mul(page_size)
}

/// Returns the distance from `address` to the next multiple of a huge page.
fn bytes_to_huge_page(address: usize) -> usize {
    address.wrapping_neg() % HUGE_PAGE
}

/// Asks for a huge page at each multiple of [`HUGE_PAGE`] within `bytes`, which must be zeros in a
/// memory file.
///
/// The kernel gives a file huge pages only when it is asked, from Linux 6.1 on, and only where a
/// small page is present already.
pub(super) fn make_huge(bytes: &mut [u8]) {
    let first_boundary = bytes_to_huge_page(bytes.as_ptr().addr());
    let Some(aligned) = bytes.get_mut(first_boundary..) else {
        return;
    };
    aligned
        .par_chunks_mut(HUGE_PAGE)
        .with_min_len(MIN_HUGE_PAGES_PER_THREAD)
        .for_each(make_one_page_huge);
}

fn make_one_page_huge(page: &mut [u8]) {
    // This write makes the first small page present.
    *std::hint::black_box(&mut page[0]) = 0;
    #[cfg(target_os = "linux")]
    // SAFETY: this advice changes no contents, even where the huge page ends beyond `page`, in
    // memory that has another owner or is not mapped.
    unsafe {
        libc::madvise(page.as_mut_ptr().cast(), HUGE_PAGE, MADV_COLLAPSE)
    };
}

/// What lies behind a mapping.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// Memory that only this process can reach.
    Private,
    /// A memory file.
    File,
}

/// Gives the pages at `addresses` back to the system, but leaves them mapped. What they hold
/// afterwards is unspecified.
///
/// # Safety
/// The addresses must be whole pages of a writable [`Pages`], to which nothing refers.
pub(super) unsafe fn discard(addresses: Range<usize>, kind: Kind) {
    let advice = match kind {
        #[cfg(target_os = "linux")]
        Kind::File => libc::MADV_REMOVE,
        _ => libc::MADV_DONTNEED,
    };
    let start = ptr::without_provenance_mut(addresses.start);
    // SAFETY: the caller vouches that nobody depends on the contents of these pages.
    unsafe { libc::madvise(start, addresses.len(), advice) };
}

/// What this process may do with a mapped file.
#[derive(Debug, Clone, Copy)]
pub(super) enum Access {
    Read,
    ReadWrite,
}

impl Access {
    fn protection(self) -> libc::c_int {
        match self {
            Self::Read => libc::PROT_READ,
            Self::ReadWrite => libc::PROT_READ | libc::PROT_WRITE,
        }
    }
}

/// A mapping of whole pages, which is unmapped when this value is dropped.
#[derive(Debug)]
pub(super) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: `Pages` owns its mapping and only hands out its address. No thread is special to it.
unsafe impl Send for Pages {}
// SAFETY: as above. A shared reference allows no access to the memory.
unsafe impl Sync for Pages {}

impl Pages {
    /// Maps at least `len` zeroed bytes, on huge pages where that is possible. Page faults are most
    /// of the time that filling fresh memory takes.
    pub fn map(len: usize) -> io::Result<Self> {
        let len = round_up_to_pages(len);
        let wants_huge_pages = len >= HUGE_PAGE;
        // The kernel aligns a mapping only to small pages. So one huge page more is mapped, and the
        // excess on both sides of the aligned range is unmapped again.
        let mapped_len = if wants_huge_pages {
            len.saturating_add(HUGE_PAGE)
        } else {
            len
        };
        let protection = Access::ReadWrite.protection();
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), mapped_len, protection, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }

        let excess_before = if wants_huge_pages {
            bytes_to_huge_page(base.addr())
        } else {
            0
        };
        if excess_before > 0 {
            // SAFETY: these pages begin the mapping just made, and nothing refers to them.
            unsafe { libc::munmap(base, excess_before) };
        }
        let start = base.cast::<u8>().wrapping_add(excess_before);
        let mut pages = Self {
            start: NonNull::new(start).expect("mmap avoids null"),
            len: mapped_len - excess_before,
        };
        // SAFETY: no address has been handed out yet.
        unsafe { pages.truncate(len) };

        #[cfg(target_os = "linux")]
        if wants_huge_pages {
            // SAFETY: the range belongs to `pages`, and this advice leaves its contents alone.
            unsafe { libc::madvise(start.cast(), len, libc::MADV_HUGEPAGE) };
        }
        Ok(pages)
    }

    /// Maps the first `len` bytes of `file`, aligned as by [`Self::map`]. Nobody else may be able
    /// to change the file.
    pub fn map_file(file: impl AsFd, len: usize, access: Access) -> io::Result<Self> {
        let pages = Self::map(len)?;
        let start = pages.start.as_ptr().cast();
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        let descriptor = file.as_fd().as_raw_fd();
        // SAFETY: this replaces the pages just mapped, whose address has not been handed out.
        let mapped =
            unsafe { libc::mmap(start, pages.len, access.protection(), flags, descriptor, 0) };
        if mapped == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(pages)
    }

    /// Changes the length to at least `len` bytes. The pages that remain stay present, but their
    /// address may change. A mapped file must have that length already.
    ///
    /// # Safety
    /// Nothing may refer to any of the bytes.
    pub unsafe fn resize(mut self, len: usize, kind: Kind) -> io::Result<Self> {
        if len <= self.len {
            // SAFETY: the caller vouches that all bytes are unused.
            unsafe { self.truncate(len) };
            return Ok(self);
        }
        // SAFETY: as above.
        unsafe { self.move_into(Self::map(len)?, kind) }
    }

    /// Moves the pages to the start of the longer `target`, and extends their mapping over it.
    ///
    /// # Safety
    /// Nothing may refer to the bytes of either mapping.
    #[cfg(target_os = "linux")]
    unsafe fn move_into(self, target: Self, kind: Kind) -> io::Result<Self> {
        let old_start = self.start.as_ptr().cast();
        let new_start = target.start.as_ptr().cast::<libc::c_void>();
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: both ranges are owned here, and the caller vouches that they are unused.
        let moved = unsafe { libc::mremap(old_start, self.len, target.len, flags, new_start) };
        if moved == libc::MAP_FAILED {
            // The call may have unmapped the target, whose addresses another thread may then get.
            std::mem::forget(target);
            return Err(io::Error::last_os_error());
        }
        // The old addresses are no longer this value's to unmap.
        std::mem::forget(self);
        if kind == Kind::Private && target.len >= HUGE_PAGE {
            // SAFETY: the range belongs to `target`, and this advice leaves its contents alone.
            unsafe { libc::madvise(new_start, target.len, libc::MADV_HUGEPAGE) };
        }
        Ok(target)
    }

    /// Only Linux can move pages, so other systems get the fresh ones of `target`. They have no
    /// memory files.
    #[cfg(not(target_os = "linux"))]
    unsafe fn move_into(self, target: Self, _kind: Kind) -> io::Result<Self> {
        Ok(target)
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Moves the mapping into the result, and leaves this value empty.
    pub fn take(&mut self) -> Self {
        Self {
            start: self.start,
            len: std::mem::take(&mut self.len),
        }
    }

    /// Asks for a huge page at `offset`, which is a multiple of [`HUGE_PAGE`].
    pub fn collapse_huge_page(&self, offset: usize) {
        assert!(offset + HUGE_PAGE <= self.len);
        #[cfg(target_os = "linux")]
        // SAFETY: the range is within this mapping, and this advice changes no contents.
        unsafe {
            let page = self.start.as_ptr().add(offset);
            libc::madvise(page.cast(), HUGE_PAGE, MADV_COLLAPSE)
        };
    }

    /// Gives back the pages after the first `len` bytes.
    ///
    /// # Safety
    /// Nothing may refer to the bytes past `len`.
    pub unsafe fn truncate(&mut self, len: usize) {
        let kept_len = round_up_to_pages(len);
        if kept_len < self.len {
            // SAFETY: the range is the end of this mapping, and the caller vouches that it is
            // unused.
            unsafe {
                libc::munmap(
                    self.start.as_ptr().add(kept_len).cast(),
                    self.len - kept_len,
                )
            };
            self.len = kept_len;
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: whoever uses the address keeps this value alive meanwhile.
        unsafe { self.truncate(0) };
    }
}
