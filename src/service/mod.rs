//! What requests do, whichever protocol brought them.

mod read;
mod record;
mod request;

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::combinators::UnsyncBoxBody;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use read::Read;
pub use record::ReadRecord;
pub use request::read_request;

use crate::catalog::Catalog;
use crate::error::{Error, Result, Tag};
use crate::segment::{Budget, Rope};
use crate::settings::{Access, Settings};

pub type Request = http::Request<hyper::body::Incoming>;
pub type Response = http::Response<UnsyncBoxBody<Rope, Error>>;

/// Parsing a request of this size takes about a millisecond.
pub const LONG_REQUEST_BYTES: usize = 64 << 10;

/// Each has a thread, and half of tokio's 512 are left for reads.
const MAX_UPLOADS: usize = 256;

#[derive(Debug, Clone, Copy)]
pub enum Phase {
    Loading,
    Serving,
    Draining,
}

/// The state that all requests share.
#[derive(Debug)]
pub struct Service {
    pub catalog: Catalog,
    pub budget: Arc<Budget>,
    /// How long an upload may send nothing.
    pub upload_patience: Duration,
    /// The origins of the web pages that may read over HTTP.
    pub cors_origins: Vec<String>,
    is_writable: bool,
    upload_places: Arc<Semaphore>,
    phase: AtomicU8,
    active_streams: AtomicUsize,
}

impl Service {
    pub fn new(budget: Arc<Budget>, settings: &Settings) -> Self {
        Self {
            catalog: Catalog::new(&budget),
            budget,
            upload_patience: Duration::from_secs(settings.upload_idle_seconds),
            cors_origins: settings
                .cors_origin
                .split(',')
                .map(|origin| origin.trim().trim_end_matches('/').to_owned())
                .filter(|origin| !origin.is_empty())
                .collect(),
            is_writable: settings.anonymous != Some(Access::Read),
            upload_places: Arc::new(Semaphore::new(MAX_UPLOADS)),
            phase: AtomicU8::new(Phase::Loading as u8),
            active_streams: AtomicUsize::new(0),
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        if !self.is_writable {
            return Err(
                Tag::Forbidden.error("this server allows only reads; start it with --anonymous write to allow more")
            );
        }
        Ok(())
    }

    /// A place for one upload or derive, until the result is dropped.
    pub fn admit_upload(&self) -> Result<OwnedSemaphorePermit> {
        let place = self.upload_places.clone().try_acquire_owned();
        place.map_err(|_| {
            Tag::Unavailable.error(format_args!("{MAX_UPLOADS} uploads and derives are in progress; retry"))
        })
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
    }

    pub fn check_ready(&self) -> Result<()> {
        match self.phase.load(Relaxed) {
            phase if phase == Phase::Serving as u8 => Ok(()),
            phase if phase == Phase::Loading as u8 => Err(Tag::Unavailable.error("the server is still loading; retry")),
            _ => Err(Tag::Unavailable.error("the server is shutting down; retry")),
        }
    }

    /// Reads and writes.
    pub fn active_streams(&self) -> usize {
        self.active_streams.load(Relaxed) + MAX_UPLOADS - self.upload_places.available_permits()
    }
}
