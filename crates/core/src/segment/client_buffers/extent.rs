//! Writes a part of a client buffer, without ever reading it.

use std::panic::AssertUnwindSafe;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use arrow_buffer::Buffer;

use super::buffer::ClientBuffer;
use super::deferred::Stores;
use crate::prefetch::prefetch_all;
use crate::streaming;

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

    /// Appends all `pieces`, one after another.
    pub fn append_all(&mut self, pieces: &[&[u8]], stores: Stores) {
        if stores == Stores::Uncached {
            return self.append_uncached(pieces);
        }
        for piece in pieces {
            self.append(piece);
        }
    }

    /// Stores that bypass the caches are faster for bytes that would be evicted before the client
    /// reads them, since the old contents need not be loaded.
    pub(super) fn append_uncached(&mut self, pieces: &[&[u8]]) {
        for (index, piece) in pieces.iter().enumerate() {
            // The first bytes of a later piece bring its page's address into the processor's
            // tables.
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
    /// The client can write these bytes at any time, so nothing may read them or make a `&[u8]` of
    /// them. The buffer may only be narrowed with [`Buffer::slice_with_length`], and passed on until
    /// [`super::ClientBuffers::locate`] finds it.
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
