//! Anonymous memory straight from the kernel, which goes back to it when dropped.

use std::io;
use std::ptr::{self, NonNull};

pub const HUGE_PAGE: usize = 2 << 20;

#[derive(Debug)]
pub struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: `Pages` owns its mapping and only hands out its address; no thread is special to it.
unsafe impl Send for Pages {}
// SAFETY: as above; shared references allow no access to the memory.
unsafe impl Sync for Pages {}

/// Rounds up to whole pages.
pub fn whole_pages(bytes: usize) -> usize {
    // SAFETY: `sysconf` has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    bytes.div_ceil(page).saturating_mul(page)
}

impl Pages {
    /// Maps at least `len` zeroed bytes, on huge pages where it can: page faults are most of the
    /// time that filling fresh memory takes.
    pub fn map(len: usize) -> io::Result<Self> {
        let len = whole_pages(len);
        let slack = if len >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let mapped = len.saturating_add(slack);
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), mapped, access, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let lead = if slack == 0 { 0 } else { base.addr().wrapping_neg() % HUGE_PAGE };
        if lead > 0 {
            // SAFETY: these pages begin the mapping just made, and nothing refers to them.
            unsafe { libc::munmap(base, lead) };
        }
        let start = NonNull::new(base.cast::<u8>().wrapping_add(lead)).expect("mmap avoids null");
        let mut pages = Self { start, len: mapped - lead };
        // SAFETY: no address has been handed out yet.
        unsafe { pages.truncate(len) };
        #[cfg(target_os = "linux")]
        if slack > 0 {
            // SAFETY: the range is ours, and this advice leaves its contents alone.
            unsafe { libc::madvise(start.as_ptr().cast(), len, libc::MADV_HUGEPAGE) };
        }
        Ok(pages)
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Gives back the pages after the first `len` bytes.
    ///
    /// # Safety
    /// Nothing may refer to the bytes past `len`.
    pub unsafe fn truncate(&mut self, len: usize) {
        let kept = whole_pages(len);
        if kept < self.len {
            // SAFETY: the range is the end of our mapping, and the caller vouches that it is unused.
            unsafe { libc::munmap(self.start.as_ptr().add(kept).cast(), self.len - kept) };
            self.len = kept;
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: whoever uses the address keeps this value alive meanwhile.
        unsafe { self.truncate(0) };
    }
}
