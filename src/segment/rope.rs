//! Bytes that lie in several buffers.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::LazyLock;

use arrow_buffer::Buffer;
use bytes::Buf;

use super::{ALIGNMENT, Reservation};

static ZEROS: LazyLock<Buffer> = LazyLock::new(|| Buffer::from_vec(vec![0_u8; ALIGNMENT]));

/// A sequence of shared buffers that reads as one. The transport writes it with `writev`, so bytes
/// go from their blocks to the socket without being joined.
#[derive(Debug, Default)]
pub struct Rope {
    pieces: VecDeque<Buffer>,
    len: usize,
    /// Covers the pieces that were written for this rope, until it has been sent.
    charges: Vec<Reservation>,
}

impl Rope {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(Buffer::as_slice)
    }

    pub fn push(&mut self, piece: Buffer) {
        if !piece.is_empty() {
            self.len += piece.len();
            self.pieces.push_back(piece);
        }
    }

    pub fn append(&mut self, mut other: Self) {
        self.len += other.len;
        self.pieces.append(&mut other.pieces);
        self.charges.append(&mut other.charges);
    }

    /// Adds the bytes of `other`, without copying them.
    pub fn share(&mut self, other: &Self) {
        self.len += other.len;
        self.pieces.extend(other.pieces.iter().cloned());
    }

    /// Adds zeros up to a multiple of `alignment`, which is at most [`ALIGNMENT`].
    pub fn pad_to(&mut self, alignment: usize) {
        if !self.len.is_multiple_of(alignment) {
            self.push(ZEROS.slice_with_length(0, alignment - self.len % alignment));
        }
    }

    pub fn hold(&mut self, charge: Reservation) {
        if charge.bytes() > 0 {
            self.charges.push(charge);
        }
    }
}

impl From<Buffer> for Rope {
    fn from(piece: Buffer) -> Self {
        let mut rope = Self::default();
        rope.push(piece);
        rope
    }
}

impl From<Vec<u8>> for Rope {
    fn from(bytes: Vec<u8>) -> Self {
        Buffer::from_vec(bytes).into()
    }
}

impl Buf for Rope {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&[], Buffer::as_slice)
    }

    fn chunks_vectored<'a>(&'a self, slots: &mut [IoSlice<'a>]) -> usize {
        slots.iter_mut().zip(self.pieces()).map(|(slot, piece)| *slot = IoSlice::new(piece)).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while let Some(front) = self.pieces.front_mut() {
            if count < front.len() {
                return front.advance(count);
            }
            count -= front.len();
            self.pieces.pop_front();
        }
    }
}
