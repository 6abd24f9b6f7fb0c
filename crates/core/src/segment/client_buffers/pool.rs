//! The client buffers of one connection, and who may use each of them.

use std::fs::File;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use arrow_buffer::Buffer;
use tokio::sync::Notify;

use super::buffer::ClientBuffer;
use super::deferred::DeferredWrite;
use super::extent::ClientExtent;
use super::quota::BufferQuota;
use crate::segment::ALIGNMENT;
use crate::segment::pages::round_up_to_pages;
use crate::sync::lock;

/// A smaller run of bytes goes through the socket, and the client copies it. So a loop that keeps
/// only its labels keeps no buffer.
pub(super) const MIN_EXTENT_BYTES: usize = 16 << 10;
const MIN_BUFFER_BYTES: usize = 256 << 10;
/// A batch that is kept keeps all of its buffer. So a buffer larger than this is used only for a
/// group that fills at least a quarter of it.
const ALWAYS_SUITABLE_BYTES: usize = 4 << 20;

/// Names a buffer within its connection. Numbers count from 1, and none is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BufferNumber(pub u64);

/// A buffer that holds batches of one message group, and is the client's until it returns it.
#[derive(Debug)]
pub struct BufferLoan {
    /// The buffer's number.
    pub number: BufferNumber,
    /// The size of the whole buffer.
    pub capacity: usize,
    /// The descriptor for the client, if this is the buffer's first loan.
    pub descriptor: Option<File>,
}

/// The buffers that the server shares with one connection.
#[derive(Debug)]
pub struct ClientBuffers {
    quota: Arc<BufferQuota>,
    state: Mutex<PoolState>,
    has_returned: Notify,
}

#[derive(Debug, Default)]
struct PoolState {
    /// The buffers that the client has returned. The last is the likeliest to be in a cache.
    free: Vec<Entry>,
    /// The buffers of the group that is being made. Only the last one takes more extents.
    filling: Vec<Entry>,
    /// The writes into those buffers that have not begun.
    deferred_writes: Vec<DeferredWrite>,
    lent: Vec<Entry>,
    /// The buffers that are gone, and that the client has yet to be told to unmap.
    retired: Vec<BufferNumber>,
    last_number: u64,
    previous_group_bytes: usize,
    /// Whether the group that is being made has been refused a new buffer.
    was_refused: bool,
}

#[derive(Debug)]
struct Entry {
    number: BufferNumber,
    buffer: Arc<ClientBuffer>,
    used: usize,
    /// This is `None` once the buffer has been lent.
    unsent_descriptor: Option<File>,
}

impl Entry {
    fn has_room_for(&self, len: usize) -> bool {
        len <= self.buffer.len().saturating_sub(self.used)
    }

    /// The tasks of a read that has failed may still be writing their extents.
    fn has_no_extents(&self) -> bool {
        Arc::strong_count(&self.buffer) == 1
    }
}

impl ClientBuffers {
    /// Makes a pool without any buffers.
    pub fn new(quota: &Arc<BufferQuota>) -> Arc<Self> {
        Arc::new(Self {
            quota: quota.clone(),
            state: Mutex::default(),
            has_returned: Notify::new(),
        })
    }

    /// Returns room for `len` bytes of the group that is being made.
    ///
    /// Returns `None` if so few bytes are not worth it, or if no buffer can be had. The bytes must
    /// then go through the socket.
    pub fn take(&self, len: usize) -> Option<ClientExtent> {
        if len < MIN_EXTENT_BYTES {
            return None;
        }
        let mut state = lock(&self.state);
        let last_filling = state.filling.last();
        if !last_filling.is_some_and(|entry| entry.has_room_for(len)) {
            let entry = self.next_buffer(&mut state, len)?;
            state.filling.push(entry);
        }
        let entry = state.filling.last_mut()?;
        let extent = ClientExtent::new(entry.buffer.clone(), entry.used, len);
        entry.used = (entry.used + len).next_multiple_of(ALIGNMENT);
        Some(extent)
    }

    /// Finds a buffer for `len` bytes, and if possible for all that the group is likely to need.
    fn next_buffer(&self, state: &mut PoolState, len: usize) -> Option<Entry> {
        let group_bytes = state.group_bytes();
        let expected_rest = state.previous_group_bytes.saturating_sub(group_bytes);
        let expected_len = len.max(expected_rest);
        let max_len = expected_len.saturating_mul(4).max(ALWAYS_SUITABLE_BYTES);
        if let Some(entry) = state.take_free(expected_len..=max_len) {
            return Some(entry);
        }
        if !state.was_refused {
            // The new buffer takes the place of one that has proved unsuitable.
            if let Some(unsuitable) = state.take_free(0..=usize::MAX) {
                state.retire(unsuitable);
            }
            // The sizes double within a group, so that even an unforeseen one has few buffers.
            let created = self.create(state, expected_len.max(group_bytes));
            if created.is_some() {
                return created;
            }
            state.was_refused = true;
        }
        state.take_free(len..=usize::MAX)
    }

    fn create(&self, state: &mut PoolState, min_len: usize) -> Option<Entry> {
        // The eighth is for batches of ragged rows, which differ a little in size.
        let len = round_up_to_pages(min_len.saturating_add(min_len / 8).max(MIN_BUFFER_BYTES));
        let reservation = self.quota.reserve(len, state.total_bytes())?;
        let (buffer, descriptor) = ClientBuffer::create(self.quota.budget(), len, reservation)?;
        state.last_number += 1;
        Some(Entry {
            number: BufferNumber(state.last_number),
            buffer: Arc::new(buffer),
            used: 0,
            unsent_descriptor: Some(descriptor),
        })
    }

    /// Notes a write into an extent of this group.
    pub fn defer(&self, write: DeferredWrite) {
        lock(&self.state).deferred_writes.push(write);
    }

    /// Returns the group's writes, all of which must be done before the client hears of its loans.
    pub fn take_deferred_writes(&self) -> Vec<DeferredWrite> {
        std::mem::take(&mut lock(&self.state).deferred_writes)
    }

    /// If `bytes` is the placeholder of an extent of this group, returns its buffer and its offset.
    pub fn locate(&self, bytes: &Buffer) -> Option<(BufferNumber, usize)> {
        let address = bytes.as_ptr().addr();
        for entry in &lock(&self.state).filling {
            let offset = address.wrapping_sub(entry.buffer.start().addr().get());
            if offset < entry.buffer.len() {
                return Some((entry.number, offset));
            }
        }
        None
    }

    /// Ends the group, and returns its buffers, which are the client's from here on.
    pub fn lend_group(&self) -> Vec<BufferLoan> {
        let mut state = lock(&self.state);
        state.previous_group_bytes = state.group_bytes();
        state.was_refused = false;
        let mut loans = Vec::with_capacity(state.filling.len());
        for mut entry in std::mem::take(&mut state.filling) {
            loans.push(BufferLoan {
                number: entry.number,
                capacity: entry.buffer.len(),
                descriptor: entry.unsent_descriptor.take(),
            });
            state.lent.push(entry);
        }
        loans
    }

    /// Returns the number of buffers, if the quota has no room for another one like the last loan.
    pub fn count_if_full(&self) -> Option<usize> {
        let state = lock(&self.state);
        let len = state.lent.last()?.buffer.len();
        if self.quota.has_room_for(len, state.total_bytes()) {
            return None;
        }
        Some(state.lent.len() + state.free.len())
    }

    /// Gives up the group that is being made. Its buffers become free, and its writes let go of the
    /// rows that they would have copied.
    pub fn abandon_group(&self) {
        drop(self.take_deferred_writes());
        let mut state = lock(&self.state);
        state.was_refused = false;
        for entry in std::mem::take(&mut state.filling) {
            state.free.push(Entry { used: 0, ..entry });
        }
    }

    /// Ends a read, which may have failed within a group.
    pub fn end_read(&self) {
        self.abandon_group();
        lock(&self.state).previous_group_bytes = 0;
    }

    /// Takes a buffer back from the client. Returns false if the client did not have it.
    pub fn take_back(&self, number: BufferNumber) -> bool {
        let mut state = lock(&self.state);
        let Some(index) = state.lent.iter().position(|entry| entry.number == number) else {
            return false;
        };
        let entry = state.lent.swap_remove(index);
        state.free.push(Entry { used: 0, ..entry });
        self.has_returned.notify_one();
        true
    }

    /// Waits until the client has fewer than `count` buffers.
    pub async fn wait_until_fewer_are_lent(&self, count: usize) {
        while lock(&self.state).lent.len() >= count {
            self.has_returned.notified().await;
        }
    }

    /// Returns whether any buffer waits to be used again.
    pub fn has_free_buffers(&self) -> bool {
        !lock(&self.state).free.is_empty()
    }

    /// Gives back the memory of the buffers that the client does not have. That may take some
    /// milliseconds.
    pub fn retire_free_buffers(&self) {
        let mut state = lock(&self.state);
        for entry in std::mem::take(&mut state.free) {
            state.retire(entry);
        }
    }

    /// Returns the buffers that have gone since the last call, and that the client should unmap.
    pub fn take_retired(&self) -> Vec<BufferNumber> {
        std::mem::take(&mut lock(&self.state).retired)
    }

    /// After the connection has ended, gives back the memory of each lent buffer that the client
    /// has unmapped. Returns whether it still maps any.
    pub fn retire_unmapped_buffers(&self) -> bool {
        let mut state = lock(&self.state);
        for entry in std::mem::take(&mut state.lent) {
            if entry.buffer.is_open_in_client() {
                state.lent.push(entry);
            } else {
                state.retire(entry);
            }
        }
        !state.lent.is_empty()
    }

    /// Returns whether the pool has no buffers at all.
    pub fn is_empty(&self) -> bool {
        lock(&self.state).total_bytes() == 0
    }
}

impl PoolState {
    fn group_bytes(&self) -> usize {
        self.filling.iter().map(|entry| entry.used).sum()
    }

    fn total_bytes(&self) -> usize {
        let entries = self.free.iter().chain(&self.filling).chain(&self.lent);
        entries.map(|entry| entry.buffer.len()).sum()
    }

    fn take_free(&mut self, sizes: RangeInclusive<usize>) -> Option<Entry> {
        let is_usable =
            |entry: &Entry| sizes.contains(&entry.buffer.len()) && entry.has_no_extents();
        let index = self.free.iter().rposition(is_usable)?;
        Some(self.free.remove(index))
    }

    /// The client's mapping would keep the pages alive after they have ceased to count, so they are
    /// cut out of the file.
    fn retire(&mut self, entry: Entry) {
        entry.buffer.discard_pages();
        if entry.unsent_descriptor.is_none() {
            self.retired.push(entry.number);
        }
    }
}
