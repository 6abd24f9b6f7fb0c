//! Lets a thread that may block read a request's body.

use std::fmt::Display;
use std::io::{self, BufRead, Read};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use slicewire_core::streaming::copy_past_cache;
use slicewire_protocol::error::Tag;
use tokio::runtime::Handle;
use tokio::time::timeout;

/// A read of this size is of rows, which should not push the frames that follow out of the cache.
const MIN_STREAMED_BYTES: usize = 64 << 10;

/// A request's body as a blocking reader.
///
/// A cancelled or broken request is an error here, and never an end. tonic would hide that
/// difference, and half an upload could then be committed.
pub struct BlockingBody {
    body: Incoming,
    /// What is left of the HTTP/2 frame that arrived last.
    unread: Bytes,
    /// The runtime that drives the connection and the timer.
    runtime: Handle,
    /// How long the client may send nothing.
    idle_timeout: Duration,
}

impl BlockingBody {
    /// Wraps `body`. This must be called on the runtime, and the result read off it.
    pub fn new(body: Incoming, idle_timeout: Duration) -> Self {
        Self {
            body,
            unread: Bytes::new(),
            runtime: Handle::current(),
            idle_timeout,
        }
    }

    /// Waits for the bytes of the next frame, which may be none. Returns `None` at a clean end.
    fn next_frame(&mut self) -> io::Result<Option<Bytes>> {
        // A timer can be made only on the runtime, so it is made within the future.
        let waiting = async { timeout(self.idle_timeout, self.body.frame()).await };
        match self.runtime.block_on(waiting) {
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(None) => Ok(None),
            Ok(Some(Err(_cause))) => Err(incomplete_upload(
                "the upload was cancelled or its connection broke",
            )),
            Err(_elapsed) => Err(incomplete_upload(format_args!(
                "the upload sent nothing for {:?} (--upload-idle-seconds)",
                self.idle_timeout
            ))),
        }
    }
}

fn incomplete_upload(reason: impl Display) -> io::Error {
    let error = Tag::IncompleteUpload.error(format_args!("{reason}, so nothing was committed"));
    io::Error::other(error)
}

impl BufRead for BlockingBody {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.unread.is_empty()
            && let Some(frame) = self.next_frame()?
        {
            self.unread = frame;
        }
        Ok(&self.unread)
    }

    fn consume(&mut self, count: usize) {
        self.unread.advance(count);
    }
}

impl Read for BlockingBody {
    fn read(&mut self, destination: &mut [u8]) -> io::Result<usize> {
        let arrived = self.fill_buf()?;
        let count = arrived.len().min(destination.len());
        if count >= MIN_STREAMED_BYTES {
            copy_past_cache(&arrived[..count], &mut destination[..count]);
        } else {
            destination[..count].copy_from_slice(&arrived[..count]);
        }
        self.consume(count);
        Ok(count)
    }
}
