//! Locks, and the way off the async workers.

use std::sync::{Mutex, MutexGuard, PoisonError};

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
