//! The shared-memory protocol, for clients on the server's machine.
//!
//! A read is planned and cut as for any other protocol. But in place of a batch's bytes, the client
//! is told where they lie. Consecutive rows lie in the segments that hold them, which the client
//! maps read-only. All other rows are written once, into buffers that the client shares and may
//! change. In an upload, the client writes large bodies straight into the server's segments.
//!
//! `docs/same-host.md` specifies the protocol, and [`slicewire_protocol::shm`] has its frames.

mod buffer_writer;
mod connection;
mod framer;
mod incoming;
mod read;
mod segment_table;
mod sockets;
mod upload;

pub use connection::serve;
pub use sockets::{LocalSocket, listen};
