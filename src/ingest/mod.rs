//! The way into memory: Arrow data from anywhere becomes blocks in segments.

mod append;
mod batch_header;
mod copier;
mod ipc_decoder;
pub mod ipc_schema;
mod joiner;
mod packer;
mod pickle;
pub mod ray;

pub use append::appended;
pub use batch_header::BatchHeader;
pub use copier::Copier;
pub use ipc_decoder::{IpcDecoder, MAX_HEADER_BYTES, parse_message, unreadable};
pub use joiner::Joiner;
pub use packer::Packer;
#[cfg(fuzzing)]
pub use pickle::ray_shape_as_json;
