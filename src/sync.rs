//! Locks, and the way off the async workers.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::error::{Result, Tag};

/// Takes a lock even if a holder panicked: one failed request must not fail all later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs blocking or long work on a thread of its own.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Tag::Internal.error(cause))?
}

/// Runs short work here, since changing threads would cost more than it does, and long work elsewhere.
pub async fn off_thread_if<T: Send + 'static>(
    long: bool,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if long { off_thread(work).await } else { work() }
}

/// Tells long work that nobody waits for it any more.
#[derive(Debug, Clone, Default)]
pub struct Cancellation(CancellationToken);

impl Cancellation {
    /// Cancels when the guard is dropped. A request's future holds it, and is dropped when its client leaves.
    pub fn on_drop(&self) -> DropGuard {
        self.0.clone().drop_guard()
    }

    pub fn check(&self) -> Result<()> {
        match self.0.is_cancelled() {
            true => Err(Tag::Unavailable.error("the request was cancelled")),
            false => Ok(()),
        }
    }
}
