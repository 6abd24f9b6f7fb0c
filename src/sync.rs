//! Locks, and the way off the async workers.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Result, Tag};

/// Takes a lock even if a holder panicked: one failed request must not fail all later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs blocking work on a thread of its own. Long computing belongs in the `cpu` pool instead.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Tag::Internal.error(cause))?
}
