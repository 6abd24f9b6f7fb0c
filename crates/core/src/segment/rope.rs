//! Bytes that lie in several buffers, and are sent without being joined.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::{Arc, LazyLock};

use arrow_buffer::Buffer;
use bytes::Buf;

use super::ALIGNMENT;
use super::budget::Reservation;

/// All padding is a slice of this buffer.
static ZEROS: LazyLock<Buffer> = LazyLock::new(|| Buffer::from_vec(vec![0_u8; ALIGNMENT]));

/// A socket copies pieces below this size, since that is cheaper than sharing them.
const MIN_EXPOSED_BYTES: usize = 1 << 10;
/// The most slices that one call of `writev` takes.
const MAX_IO_SLICES: usize = 1_024;

thread_local! {
    static EXPOSED_BUFFERS: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
    static EXPOSED_RESERVATION: RefCell<Option<Arc<Reservation>>> = const { RefCell::new(None) };
}

/// The buffers behind the slices that ropes have just shown to a writer on this thread.
///
/// hyper gives a socket plain slices, which a socket that writes later would have to copy. With
/// this list the socket can find the buffer that owns a slice, and keep a share of that instead.
pub struct ExposedBuffers {
    buffers: VecDeque<Buffer>,
    /// The reservation from [`Rope::hold_until_written`]. Whoever keeps a share of the buffers must
    /// keep this too.
    pub reservation: Option<Arc<Reservation>>,
}

impl ExposedBuffers {
    /// Takes all that has been exposed on this thread since the last call.
    pub fn take() -> Self {
        Self {
            buffers: EXPOSED_BUFFERS.take().into(),
            reservation: EXPOSED_RESERVATION.take(),
        }
    }

    /// Returns `slice` as a shared buffer, if it lies in one of the exposed buffers.
    pub fn share(&mut self, slice: &[u8]) -> Option<Buffer> {
        let is_owner = |buffer: &Buffer| {
            let offset = slice.as_ptr().addr().checked_sub(buffer.as_ptr().addr());
            offset.is_some_and(|offset| offset + slice.len() <= buffer.len())
        };
        let position = self.buffers.iter().position(is_owner)?;
        let owner = &self.buffers[position];
        if slice.len() == owner.len() {
            // A shuffled batch has a buffer for each row, so moving the buffer is measurably faster
            // than cloning it.
            return self.buffers.swap_remove_front(position);
        }
        let offset = slice.as_ptr().addr() - owner.as_ptr().addr();
        Some(owner.slice_with_length(offset, slice.len()))
    }
}

/// A sequence of shared buffers, its *pieces*, that reads as one run of bytes.
///
/// The transport writes a rope with `writev`, so bytes go from their blocks to the socket without
/// being joined.
#[derive(Debug, Default)]
pub struct Rope {
    pieces: VecDeque<Buffer>,
    len: usize,
    /// These cover the pieces that were written for this rope, until the rope has been sent.
    reservations: Vec<Arc<Reservation>>,
    /// A socket that keeps pieces of the rope shares this reservation.
    socket_reservation: Option<Arc<Reservation>>,
}

impl Rope {
    /// Makes an empty rope with room for so many `pieces`.
    pub fn with_capacity(pieces: usize) -> Self {
        Self {
            pieces: VecDeque::with_capacity(pieces),
            ..Self::default()
        }
    }

    /// Returns the number of bytes in all pieces.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether the rope has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the pieces in order. None of them is empty.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().map(Buffer::as_slice)
    }

    /// Returns as many of the first pieces as one `writev` takes.
    pub fn io_slices(&self) -> Vec<IoSlice<'_>> {
        self.pieces()
            .take(MAX_IO_SLICES)
            .map(IoSlice::new)
            .collect()
    }

    /// Like [`Self::pieces`], as the buffers that keep the bytes alive.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.pieces.iter()
    }

    /// Returns the rope's piece, if it has exactly one.
    pub fn only_piece(&self) -> Option<&Buffer> {
        match self.pieces.len() {
            1 => self.pieces.front(),
            _ => None,
        }
    }

    /// Moves the first `len` bytes into a rope of their own, without reading or copying them. The
    /// reservations stay.
    ///
    /// # Panics
    /// If the rope has fewer bytes.
    pub fn split_off_front(&mut self, len: usize) -> Self {
        assert!(len <= self.len);
        let mut whole_pieces = 0;
        let mut missing = len;
        for piece in &self.pieces {
            if piece.len() > missing {
                break;
            }
            whole_pieces += 1;
            missing -= piece.len();
        }
        let mut pieces: VecDeque<_> = self.pieces.drain(..whole_pieces).collect();
        if missing > 0 {
            let divided = &mut self.pieces[0];
            pieces.push_back(divided.slice_with_length(0, missing));
            divided.advance(missing);
        }
        self.len -= len;
        Self {
            pieces,
            len,
            ..Self::default()
        }
    }

    /// Adds `piece` at the front, unless it is empty.
    pub fn push_front(&mut self, piece: Buffer) {
        if !piece.is_empty() {
            self.len += piece.len();
            self.pieces.push_front(piece);
        }
    }

    /// Moves the reservations into an empty rope.
    pub fn take_reservations(&mut self) -> Self {
        Self {
            reservations: std::mem::take(&mut self.reservations),
            ..Self::default()
        }
    }

    /// Adds `piece` at the end, unless it is empty.
    pub fn push(&mut self, piece: Buffer) {
        if !piece.is_empty() {
            self.len += piece.len();
            self.pieces.push_back(piece);
        }
    }

    /// Moves the pieces of `other` to the end, and takes over the reservations that it holds.
    pub fn append(&mut self, mut other: Self) {
        self.len += other.len;
        self.pieces.append(&mut other.pieces);
        self.reservations.append(&mut other.reservations);
    }

    /// Adds the pieces of `other` at the end, without copying their bytes. `other` keeps its
    /// reservations.
    pub fn append_shared(&mut self, other: &Self) {
        self.len += other.len;
        self.pieces.extend(other.pieces.iter().cloned());
    }

    /// Adds zeros up to a multiple of `alignment`, which is at most [`ALIGNMENT`].
    pub fn pad_to(&mut self, alignment: usize) {
        let excess = self.len % alignment;
        if excess > 0 {
            self.push(ZEROS.slice_with_length(0, alignment - excess));
        }
    }

    /// Keeps `reservation` for as long as the rope lives.
    pub fn hold(&mut self, reservation: Reservation) {
        if reservation.bytes() > 0 {
            self.reservations.push(Arc::new(reservation));
        }
    }

    /// Like [`Self::hold`], for a reservation that other ropes keep too.
    pub fn hold_shared(&mut self, reservation: Arc<Reservation>) {
        if reservation.bytes() > 0 {
            self.reservations.push(reservation);
        }
    }

    /// Returns the sum of the reservations that were given to [`Self::hold`].
    pub fn held_bytes(&self) -> usize {
        self.reservations.iter().map(|held| held.bytes()).sum()
    }

    /// Like [`Self::hold`], for a finished rope. The reservation also outlives the rope, for as
    /// long as a socket keeps a share of its pieces.
    pub fn hold_until_written(&mut self, reservation: Reservation) {
        self.socket_reservation = Some(Arc::new(reservation));
    }

    /// Lets a socket on this thread find the owners of the first `count` pieces.
    fn expose(&self, count: usize) {
        let large_pieces = self
            .pieces
            .iter()
            .take(count)
            .filter(|piece| piece.len() >= MIN_EXPOSED_BYTES);
        EXPOSED_BUFFERS.with_borrow_mut(|exposed| exposed.extend(large_pieces.cloned()));
        if let Some(reservation) = &self.socket_reservation {
            EXPOSED_RESERVATION.set(Some(reservation.clone()));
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
        let count = slots.len().min(self.pieces.len());
        self.expose(count);
        for (slot, piece) in slots.iter_mut().zip(self.pieces()) {
            *slot = IoSlice::new(piece);
        }
        count
    }

    fn advance(&mut self, mut count: usize) {
        self.len -= count;
        while let Some(front) = self.pieces.front_mut() {
            if count < front.len() {
                front.advance(count);
                return;
            }
            count -= front.len();
            self.pieces.pop_front();
        }
    }
}
