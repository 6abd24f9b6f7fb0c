//! What requests do, whichever protocol brought them.

mod read;
mod record;

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use http_body_util::combinators::UnsyncBoxBody;

pub use read::Read;
pub use record::ReadRecord;

use crate::catalog::Catalog;
use crate::error::{Error, Result, Tag};
use crate::segment::{Budget, Rope};

pub type Request = http::Request<hyper::body::Incoming>;
pub type Response = http::Response<UnsyncBoxBody<Rope, Error>>;

/// Parsing a request of this size takes about a millisecond.
pub const LONG_REQUEST_BYTES: usize = 64 << 10;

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
    phase: AtomicU8,
    active_streams: AtomicUsize,
}

impl Service {
    pub fn new(budget: Arc<Budget>) -> Self {
        let phase = AtomicU8::new(Phase::Loading as u8);
        Self { catalog: Catalog::default(), budget, phase, active_streams: AtomicUsize::new(0) }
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

    pub fn active_streams(&self) -> usize {
        self.active_streams.load(Relaxed)
    }
}
