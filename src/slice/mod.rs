//! From a ticket to batches and their cost. No I/O, no async, no gRPC.

mod column;
mod cost;
pub mod cut;
mod order;
mod permutation;
mod plan;
mod shard;
mod slicer;
mod ticket;

pub use cost::{Cost, nanos_since};
pub use plan::Plan;
pub use slicer::{Batch, Slicer};
pub use ticket::{Compression, MAX_TICKET_BYTES, Ticket};
