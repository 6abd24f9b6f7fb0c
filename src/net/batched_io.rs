//! Joins the small writes of one turn of a connection's task.
//!
//! h2 writes and flushes once for each frame, and most clients keep frames at 16 KiB. So a flush
//! here does nothing, and what has gathered goes out when the task is about to yield. Large writes
//! pass by without a copy.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::sync::lock;

/// Copying less than this is cheaper than a system call of its own.
const MIN_PASSING_WRITE: usize = 32 << 10;
/// Small enough to stay in the processor's cache until the kernel takes it.
const MAX_GATHERED: usize = 256 << 10;

pub struct BatchedIo<S>(Arc<Mutex<Batch<S>>>);

struct Batch<S> {
    socket: S,
    gathered: Vec<u8>,
    written: usize,
}

impl<S> Clone for BatchedIo<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncWrite + Unpin> BatchedIo<S> {
    pub fn new(socket: S) -> Self {
        Self(Arc::new(Mutex::new(Batch { socket, gathered: Vec::new(), written: 0 })))
    }

    /// Writes what has gathered. The task must call this whenever it yields.
    pub fn poll_send(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut batch = lock(&self.0);
        ready!(batch.poll_drain(context))?;
        // An idle connection keeps no buffer.
        batch.gathered = Vec::new();
        Pin::new(&mut batch.socket).poll_flush(context)
    }
}

impl<S: AsyncWrite + Unpin> Batch<S> {
    /// Writes the gathered bytes and then `more` in one call. Returns how much of `more` went.
    fn poll_write_through(&mut self, context: &mut Context<'_>, more: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let waiting = &self.gathered[self.written..];
        let slices: Vec<_> = std::iter::once(IoSlice::new(waiting)).chain(more.iter().copied()).collect();
        let count = ready!(Pin::new(&mut self.socket).poll_write_vectored(context, &slices))?;
        if count == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        let Some(of_more) = count.checked_sub(waiting.len()) else {
            self.written += count;
            return Poll::Ready(Ok(0));
        };
        self.gathered.clear();
        self.written = 0;
        Poll::Ready(Ok(of_more))
    }

    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.gathered.is_empty() {
            ready!(self.poll_write_through(context, &[]))?;
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for BatchedIo<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut batch = lock(&self.0);
        let len: usize = slices.iter().map(|slice| slice.len()).sum();
        if len < MIN_PASSING_WRITE && batch.gathered.len() + len <= MAX_GATHERED {
            if batch.gathered.len() + len > batch.gathered.capacity().max(MIN_PASSING_WRITE / 4) {
                let room = MAX_GATHERED - batch.gathered.len();
                batch.gathered.reserve_exact(room);
            }
            slices.iter().for_each(|slice| batch.gathered.extend_from_slice(slice));
            return Poll::Ready(Ok(len));
        }
        loop {
            let taken = ready!(batch.poll_write_through(context, slices))?;
            if taken > 0 || len == 0 {
                return Poll::Ready(Ok(taken));
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut batch = lock(&self.0);
        ready!(batch.poll_drain(context))?;
        Pin::new(&mut batch.socket).poll_shutdown(context)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for BatchedIo<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut lock(&self.0).socket).poll_read(context, bytes)
    }
}
