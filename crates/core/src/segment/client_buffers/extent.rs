//! Writes a part of a client buffer, without ever reading it.

use std::panic::AssertUnwindSafe;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use arrow_buffer::Buffer;

use super::buffer::ClientBuffer;
use crate::prefetch::prefetch_all;

// Together, these two made the copy of scattered rows of 3 KB a fifth faster.
const PIECES_AHEAD: usize = 3;
const PIECE_HEAD_BYTES: usize = 192;

/// A part of a client buffer, which is filled from its front. It offers no way to read the bytes,
/// since the client may change them at any moment.
///
/// Whoever takes an extent must write all of it, or it shows bytes of an earlier batch.
#[derive(Debug)]
pub struct ClientExtent {
    buffer: Arc<ClientBuffer>,
    /// Where the unwritten bytes begin in the buffer.
    offset: usize,
    /// The number of unwritten bytes.
    len: usize,
    is_prepared: bool,
}

impl ClientExtent {
    /// No other extent may cover these bytes while this one lives.
    pub(super) fn new(buffer: Arc<ClientBuffer>, offset: usize, len: usize) -> Self {
        assert!(offset + len <= buffer.len());
        Self {
            buffer,
            offset,
            len,
            is_prepared: false,
        }
    }

    /// Returns the number of bytes that are still to be written.
    pub fn remaining(&self) -> usize {
        self.len
    }

    /// Moves the next `len` bytes into an extent of their own, which another thread can fill.
    ///
    /// # Panics
    /// If fewer bytes remain.
    pub fn split_off_front(&mut self, len: usize) -> Self {
        assert!(len <= self.len);
        let front = Self::new(self.buffer.clone(), self.offset, len);
        self.offset += len;
        self.len -= len;
        front
    }

    /// Writes `bytes` after those that have been written.
    ///
    /// # Panics
    /// If fewer bytes remain.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        let target = self.advance(bytes.len());
        // SAFETY: `advance` vouches for the target. A slice cannot overlap it, since nothing makes
        // a slice of a client buffer.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target.as_ptr(), bytes.len()) };
    }

    /// Like [`Self::append`], with stores that bypass the caches. Those are faster for bytes that
    /// would be evicted before the client reads them, since the old contents need not be loaded.
    pub fn append_uncached(&mut self, pieces: &[&[u8]]) {
        for (index, piece) in pieces.iter().enumerate() {
            // The first bytes of a later piece bring its page's address into the processor's tables.
            if let Some(later) = pieces.get(index + PIECES_AHEAD) {
                prefetch_all(&later[..later.len().min(PIECE_HEAD_BYTES)]);
            }
            let target = self.advance(piece.len());
            let upcoming = pieces.get(index + 1).copied().unwrap_or_default();
            // SAFETY: as in `append`.
            unsafe { streaming::copy(piece, target.as_ptr(), upcoming) };
        }
        streaming::finish();
    }

    /// Fills all that remains with zeros.
    pub fn fill_with_zeros(&mut self) {
        let len = self.len;
        let target = self.advance(len);
        // SAFETY: `advance` vouches for the target.
        unsafe { target.write_bytes(0, len) };
    }

    /// Returns a buffer that stands for the remaining bytes in a cut, by its address and length.
    ///
    /// # Safety
    /// Nothing may read the buffer's contents, or make a slice of them. It may only be sliced,
    /// and passed on until [`super::ClientBuffers::locate`] finds it.
    pub unsafe fn placeholder(&self) -> Buffer {
        let owner = Arc::new(AssertUnwindSafe(self.buffer.clone()));
        // SAFETY: the owner keeps the range mapped, and the caller vouches that it is not read.
        unsafe { Buffer::from_custom_allocation(self.next_byte(), self.len, owner) }
    }

    /// Returns the address of the next `len` bytes, which are mapped for writing and are in no
    /// other extent.
    #[inline]
    fn advance(&mut self, len: usize) -> NonNull<u8> {
        assert!(len <= self.len);
        if !self.is_prepared {
            let remaining = self.offset..self.offset + self.len;
            self.buffer.prepare_for_writing(remaining);
            self.is_prepared = true;
        }
        let target = self.next_byte();
        self.offset += len;
        self.len -= len;
        target
    }

    #[inline]
    fn next_byte(&self) -> NonNull<u8> {
        // SAFETY: the extent lies within the buffer, as `new` asserts.
        unsafe { self.buffer.start().add(self.offset) }
    }
}

#[cfg(target_arch = "x86_64")]
mod streaming {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    use std::ptr::copy_nonoverlapping;

    use crate::prefetch::{CACHE_LINE_BYTES, prefetch};

    /// How far the loads are announced ahead. The processor's own prefetching stops at the end of
    /// each row, and cannot know where the next begins.
    const PREFETCH_DISTANCE: usize = 2 << 10;

    /// Copies `source`, and begins to load the `upcoming` bytes. [`finish`] must follow.
    ///
    /// # Safety
    /// `target` must be valid for writes of `source`'s length, and must not overlap `source`.
    pub unsafe fn copy(source: &[u8], target: *mut u8, upcoming: &[u8]) {
        // Only whole cache lines can bypass the cache.
        let head_len = target.align_offset(CACHE_LINE_BYTES).min(source.len());
        let (head, rest) = source.split_at(head_len);
        let (lines, tail) = rest.as_chunks::<CACHE_LINE_BYTES>();
        // SAFETY: the head is the beginning of the source.
        unsafe { copy_nonoverlapping(head.as_ptr(), target, head.len()) };

        let mut position = head_len;
        for line in lines {
            let ahead = position + PREFETCH_DISTANCE;
            let ahead = match ahead.checked_sub(source.len()) {
                Some(past_the_end) => upcoming.get(past_the_end),
                None => source.get(ahead),
            };
            if let Some(byte) = ahead {
                prefetch(byte);
            }
            for vector in line.as_chunks::<{ size_of::<__m128i>() }>().0 {
                // SAFETY: every x86-64 processor has SSE2. The position is that of the vector in
                // the source, and is aligned in the target because the lines are.
                unsafe {
                    let bytes = _mm_loadu_si128(vector.as_ptr().cast());
                    _mm_stream_si128(target.add(position).cast(), bytes);
                }
                position += vector.len();
            }
        }
        // SAFETY: the tail is the end of the source, and begins at this position.
        unsafe { copy_nonoverlapping(tail.as_ptr(), target.add(position), tail.len()) };
    }

    /// Orders the streaming stores before later ones, such as those that tell the client.
    pub fn finish() {
        // SAFETY: every x86-64 processor has this instruction.
        unsafe { _mm_sfence() };
    }
}

/// Other processors get an ordinary copy.
#[cfg(not(target_arch = "x86_64"))]
mod streaming {
    /// # Safety
    /// `target` must be valid for writes of `source`'s length, and must not overlap `source`.
    pub unsafe fn copy(source: &[u8], target: *mut u8, _upcoming: &[u8]) {
        // SAFETY: the caller vouches for the target.
        unsafe { std::ptr::copy_nonoverlapping(source.as_ptr(), target, source.len()) };
    }

    pub fn finish() {}
}
