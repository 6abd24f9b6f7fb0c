//! How much memory client buffers may take.
//!
//! A lent buffer can be neither evicted nor spilled, however long its client pauses. So buffers get
//! only a share of the memory that the data leaves, and reads always have the rest.

use std::sync::Arc;

use crate::segment::budget::{Budget, Reservation};

/// All buffers together get the available memory divided by this.
const SHARE_DIVISOR: usize = 4;
/// One connection gets that share divided by this, so that it cannot starve the others.
const CONNECTION_DIVISOR: usize = 4;

/// Counts the buffers of all connections.
#[derive(Debug)]
pub struct BufferQuota {
    budget: Arc<Budget>,
    /// This sets no limit.
    in_buffers: Arc<Budget>,
}

/// A buffer's place in the quota and in the memory limit. Dropping it gives both back.
#[derive(Debug)]
pub(super) struct BufferReservation {
    _memory: Reservation,
    _counted: Reservation,
}

impl BufferQuota {
    /// Makes the quota of a server that has this budget.
    pub fn new(budget: &Arc<Budget>) -> Arc<Self> {
        Arc::new(Self {
            budget: budget.clone(),
            in_buffers: Budget::new(usize::MAX),
        })
    }

    pub(super) fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// Returns whether a connection whose buffers have `connection_bytes` may have `len` more.
    pub(super) fn has_room_for(&self, len: usize, connection_bytes: usize) -> bool {
        let share = self.share();
        connection_bytes.saturating_add(len) <= share / CONNECTION_DIVISOR
            && self.in_buffers.used().saturating_add(len) <= share
    }

    fn share(&self) -> usize {
        let reclaimable = self.budget.caches.chunk_bytes() + self.in_buffers.used();
        let taken_for_good = self.budget.used().saturating_sub(reclaimable);
        self.budget.limit().saturating_sub(taken_for_good) / SHARE_DIVISOR
    }

    /// Reserves `len` bytes for a connection whose buffers have `connection_bytes` already.
    pub(super) fn reserve(&self, len: usize, connection_bytes: usize) -> Option<BufferReservation> {
        if !self.has_room_for(len, connection_bytes) {
            return None;
        }
        Some(BufferReservation {
            _memory: self.budget.reserve_optional(len).ok()?,
            _counted: self.in_buffers.reserve(len).ok()?,
        })
    }
}
