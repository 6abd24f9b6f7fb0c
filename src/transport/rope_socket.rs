//! Writes ropes to a connection, with as few copies as its kind allows.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use slicewire_core::segment::{Budget, Rope};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// A connection that can write the pieces of a rope without joining them first.
pub(super) trait RopeSocket: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// Writes some of the rope's first bytes, and returns how many. The budget knows which pieces
    /// lie in segments that have a file.
    fn poll_write_rope(
        &mut self,
        context: &mut Context<'_>,
        rope: &Rope,
        _budget: &Budget,
    ) -> Poll<io::Result<usize>> {
        Pin::new(self).poll_write_vectored(context, &rope.io_slices())
    }
}

impl RopeSocket for tokio_rustls::server::TlsStream<TcpStream> {}

#[cfg(not(target_os = "linux"))]
impl RopeSocket for TcpStream {}

/// On Linux, a large piece of a memory file goes out by `sendfile`. The kernel then lends the
/// segment's pages to the socket in place of copying them. That is safe because the segment is
/// sealed first, so that nothing can change or reuse those pages.
#[cfg(target_os = "linux")]
mod sendfile {
    use std::io::IoSlice;
    use std::sync::Arc;
    use std::task::ready;

    use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
    use slicewire_core::segment::SharedSegment;
    use tokio::io::Interest;

    use super::*;

    /// For a smaller piece, two more system calls cost more than the copy does.
    const MIN_SENDFILE_BYTES: usize = 64 << 10;

    impl RopeSocket for TcpStream {
        fn poll_write_rope(
            &mut self,
            context: &mut Context<'_>,
            rope: &Rope,
            budget: &Budget,
        ) -> Poll<io::Result<usize>> {
            let pieces = rope.io_slices();
            match first_piece_in_a_file(&pieces, budget) {
                None => Pin::new(self).poll_write_vectored(context, &pieces),
                Some((0, segment)) => {
                    poll_write_with(self, context, || send_from_file(self, &pieces[0], &segment))
                }
                Some((index, _segment)) => {
                    poll_write_with(self, context, || send_before_file(self, &pieces[..index]))
                }
            }
        }
    }

    /// Returns the index of the first piece that is worth a `sendfile`, and its segment.
    fn first_piece_in_a_file(
        pieces: &[IoSlice<'_>],
        budget: &Budget,
    ) -> Option<(usize, Arc<SharedSegment>)> {
        for (index, piece) in pieces.iter().enumerate() {
            if piece.len() >= MIN_SENDFILE_BYTES
                && let Some(segment) = budget.registry.shared.find(piece.as_ptr().addr())
                && segment.lend_to_socket(piece.len())
            {
                return Some((index, segment));
            }
        }
        None
    }

    fn send_from_file(
        socket: &TcpStream,
        piece: &[u8],
        segment: &SharedSegment,
    ) -> io::Result<usize> {
        let mut offset = (piece.as_ptr().addr() - segment.addresses.start) as u64;
        let sent = rustix::fs::sendfile(socket, &segment.file, Some(&mut offset), piece.len())?;
        Ok(sent)
    }

    /// Sends `pieces`, and tells the kernel that more follows, so that they need no packet of their
    /// own.
    fn send_before_file(socket: &TcpStream, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut no_control_messages = SendAncillaryBuffer::default();
        let sent = sendmsg(socket, pieces, &mut no_control_messages, SendFlags::MORE)?;
        Ok(sent)
    }

    /// Runs a raw `write` on the socket as soon as the socket has room.
    fn poll_write_with(
        socket: &TcpStream,
        context: &mut Context<'_>,
        write: impl Fn() -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(socket.poll_write_ready(context))?;
            match socket.try_io(Interest::WRITABLE, &write) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
        }
    }
}
