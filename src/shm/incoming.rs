//! Receives a client's messages. The returns of buffers may come between any two of the others.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use slicewire_core::segment::ClientBuffers;
use slicewire_protocol::shm::RETURN_MARKER;
use tokio::io::AsyncReadExt;
use tokio::net::unix::ReadHalf;

use super::buffer_writer::buffer_with_wire_number;

/// Enough for the lengths and the ticket of an ordinary request, which then take one system call.
const RECEIVE_BYTES: usize = 1 << 10;
const RETURN_BYTES: usize = size_of::<u32>() + size_of::<i64>();

/// The receiving half of a connection.
pub struct Incoming<'a> {
    socket: ReadHalf<'a>,
    /// The bytes that have arrived and have not been taken. A wait that is cancelled loses none.
    received: BytesMut,
    buffers: Arc<ClientBuffers>,
}

/// What [`Incoming::next_event`] has found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// The client has returned a buffer, which the pool has taken back.
    Returned,
    /// A request begins. None of its bytes have been taken.
    Request,
    /// The client sends no more.
    Ended,
}

impl<'a> Incoming<'a> {
    pub fn new(socket: ReadHalf<'a>, buffers: Arc<ClientBuffers>) -> Self {
        Self {
            socket,
            received: BytesMut::new(),
            buffers,
        }
    }

    /// Waits for the beginning of the client's next message. The wait may be cancelled.
    pub async fn next_event(&mut self) -> io::Result<Event> {
        if !self.receive(size_of::<u32>()).await? {
            return Ok(Event::Ended);
        }
        if !self.received.starts_with(&RETURN_MARKER.to_le_bytes()) {
            return Ok(Event::Request);
        }
        if !self.receive(RETURN_BYTES).await? {
            return Ok(Event::Ended);
        }
        self.received.advance(size_of::<u32>());
        let number = buffer_with_wire_number(self.received.get_i64_le());
        if !number.is_some_and(|number| self.buffers.take_back(number)) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(Event::Returned)
    }

    /// Takes back buffers until some other message begins, or the client sends no more.
    pub async fn take_returns(&mut self) -> io::Result<Event> {
        loop {
            let event = self.next_event().await?;
            if event != Event::Returned {
                return Ok(event);
            }
        }
    }

    pub async fn read_u32(&mut self) -> io::Result<u32> {
        if !self.receive(size_of::<u32>()).await? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(self.received.get_u32_le())
    }

    pub async fn read_exact(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let (front, rest) = bytes.split_at_mut(self.received.len().min(bytes.len()));
        self.received.copy_to_slice(front);
        self.socket.read_exact(rest).await?;
        Ok(())
    }

    /// Waits until `len` bytes are at hand. Returns false if the client sends no more before that.
    async fn receive(&mut self, len: usize) -> io::Result<bool> {
        while self.received.len() < len {
            self.received.reserve(RECEIVE_BYTES);
            if self.socket.read_buf(&mut self.received).await? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
