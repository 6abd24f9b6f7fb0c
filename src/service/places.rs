//! A limit on how many of something there are at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Result, Tag};

/// One is taken until this is dropped.
pub type Place = OwnedSemaphorePermit;

#[derive(Debug)]
pub struct Places {
    free: Arc<Semaphore>,
    count: usize,
    /// What they are for, in the plural, and what sets their number.
    what: &'static str,
}

impl Places {
    pub fn new(count: usize, what: &'static str) -> Self {
        let count = count.min(Semaphore::MAX_PERMITS);
        Self { free: Arc::new(Semaphore::new(count)), count, what }
    }

    pub fn take(&self) -> Result<Place> {
        let full = |_| {
            Tag::Unavailable.error(format_args!("the server is at its limit of {} {}; retry", self.count, self.what))
        };
        self.free.clone().try_acquire_owned().map_err(full)
    }

    pub fn taken(&self) -> usize {
        self.count - self.free.available_permits()
    }
}
