//! From a ticket to batches and their cost. Nothing here is async, or knows of a protocol.
//!
//! A [`Plan`] is a ticket checked against its dataset. A [`Slicer`] walks it: for each batch it chooses a
//! size, selects the rows, pins their chunks, and cuts them.

mod batch;
mod column;
mod cost;
mod order;
mod plan;
mod sizing;
mod slicer;
mod ticket;

pub use batch::Batch;
pub use cost::{Cost, nanos_since};
pub use plan::Plan;
pub use slicer::Slicer;
pub use ticket::{Compression, MAX_TICKET_BYTES, Ticket};
