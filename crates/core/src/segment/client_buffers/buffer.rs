//! One client buffer: its file, the server's mapping of it, and its reservation.

use std::fs::File;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Once;

use super::quota::BufferReservation;
use crate::segment::budget::Budget;
use crate::segment::memory_file::MemoryFile;
use crate::segment::pages::{Access, HUGE_PAGE, Pages};

const FILE_NAME: &str = "batches-from-slicewire";

/// A memory file that the server and one client both map for writing.
#[derive(Debug)]
pub(super) struct ClientBuffer {
    file: MemoryFile,
    pages: Pages,
    /// Each entry stands for one huge page, which its first writer asks the kernel for.
    huge_pages: Box<[Once]>,
    _reservation: BufferReservation,
}

impl ClientBuffer {
    /// Makes a buffer of `len` bytes, which must be whole pages, and the descriptor for its client.
    /// Returns `None` if the system has no room for it.
    pub fn create(
        budget: &Budget,
        len: usize,
        reservation: BufferReservation,
    ) -> Option<(Self, File)> {
        let file = budget.registry.shared.new_named_file(FILE_NAME, len)?;
        let descriptor = file.open_for_writing_client().ok()?;
        let pages = Pages::map_file(&file, len, Access::ReadWrite).ok()?;
        let buffer = Self {
            file,
            pages,
            huge_pages: (0..len / HUGE_PAGE).map(|_| Once::new()).collect(),
            _reservation: reservation,
        };
        Some((buffer, descriptor))
    }

    pub fn start(&self) -> NonNull<u8> {
        self.pages.start()
    }

    pub fn len(&self) -> usize {
        self.pages.len()
    }

    /// Returns whether the client still has a descriptor or a mapping of the buffer.
    pub fn is_open_in_client(&self) -> bool {
        self.file.is_open_in_client()
    }

    /// Asks for huge pages behind these bytes, unless an earlier writer has. They spare both sides
    /// most of their page faults.
    pub fn prepare_for_writing(&self, bytes: Range<usize>) {
        let touched = self.huge_pages.iter().enumerate();
        let touched = touched.take(bytes.end.div_ceil(HUGE_PAGE));
        for (number, is_prepared) in touched.skip(bytes.start / HUGE_PAGE) {
            is_prepared.call_once(|| self.make_page_huge(number));
        }
    }

    fn make_page_huge(&self, number: usize) {
        // The kernel collapses only a range in which a small page is present already.
        self.file.allocate_page(number * HUGE_PAGE);
        self.pages.collapse_huge_page(number * HUGE_PAGE);
    }

    /// Frees the pages, even if the client maps them. The client must not be using their bytes.
    pub fn discard_pages(&self) {
        self.file.discard_pages(self.len());
    }
}
