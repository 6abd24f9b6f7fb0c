//! Batches as Arrow IPC messages that share their buffers, and their framing for a transport.

mod compress;
mod encoder;
pub mod grpc;
pub mod ipc_stream;
mod message;

pub use encoder::Encoder;
pub use message::Message;
