//! The way into memory: Arrow data from anywhere becomes blocks in segments.

mod append;
mod batch_header;
mod cast;
mod conformer;
mod copier;
mod ipc_decoder;
pub mod ipc_schema;
mod joiner;
mod packer;
mod pickle;
mod pruning;
pub mod ray;

pub use append::Growing;
pub use batch_header::BatchHeader;
pub use conformer::conform;
pub use copier::Copier;
pub use ipc_decoder::{IpcDecoder, MAX_HEADER_BYTES, parse_message, plain_body_len, unreadable};
pub use joiner::Joiner;
pub use packer::Packer;
#[cfg(fuzzing)]
pub use pickle::ray_shape_as_json;
pub use pruning::without_unused_entries;
