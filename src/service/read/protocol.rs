//! What a read needs from the protocol that brought it.

use http::HeaderMap;
use slicewire_core::cut::Delivery;
use slicewire_core::ipc::Message;
use slicewire_core::segment::Rope;
use slicewire_protocol::error::Result;
use slicewire_read::plan::Plan;
use slicewire_read::stream::MessageStream;

use crate::access::{Caller, Peer};
use crate::service::Service;

/// How a read's messages go on the wire: as gRPC, as an IPC stream, or as shared-memory frames.
///
/// A plain function that frames one message implements this.
pub trait Framing: Send + 'static {
    /// Small messages go to the transport together until they have this size, because HTTP/2 peers
    /// close a connection that sends many tiny frames.
    const MIN_WRITE_BYTES: usize = 32 << 10;

    /// Chooses how the rows reach the client. This comes before the first message, and may change
    /// the plan's output options.
    fn begin(&mut self, _caller: &Caller, _plan: &mut Plan) -> Delivery {
        Delivery::Sent
    }

    /// Is given the stream before its first message, and may tell it where to write.
    fn prepare(&self, _stream: &mut MessageStream) {}

    /// Appends `message` to `out`.
    fn frame(&mut self, message: Message, out: &mut Rope) -> Result<()>;

    /// Completes `out` after the last message of a group.
    fn finish_group(&mut self, _out: &mut Rope) -> Result<()> {
        Ok(())
    }

    /// Returns how many bytes have gone into client buffers so far.
    fn bytes_buffered(&self) -> usize {
        0
    }
}

impl<F: Fn(Message, &mut Rope) + Send + 'static> Framing for F {
    fn frame(&mut self, message: Message, out: &mut Rope) -> Result<()> {
        self(message, out);
        Ok(())
    }
}

/// What is known of a read before its ticket has arrived.
pub struct RequestHead<'a> {
    /// Who asks, or why they were not let in. A refused read still gets a span.
    pub caller: Result<Caller>,
    pub peer: Peer,
    /// The request's headers, which may name a trace to continue.
    pub headers: &'a HeaderMap,
}

impl<'a> RequestHead<'a> {
    /// Authenticates an HTTP or gRPC request.
    pub fn of(service: &Service, request: &'a http::request::Parts) -> Self {
        let peer = Peer::of(&request.extensions);
        Self {
            caller: service.gate.admit(&request.headers, peer),
            peer,
            headers: &request.headers,
        }
    }
}
