//! From a ticket to batches and their cost. Nothing here knows of a protocol, and only waits for indexes and chunks are async.
//!
//! A [`Draft`] finds a ticket's datasets and indexes, and becomes a [`Plan`]. A [`Slicer`] walks that: for each batch
//! it chooses a size, selects the rows, pins their chunks, and cuts them.

mod batch;
mod column;
mod component;
mod contribution;
mod cost;
mod draft;
mod footprint;
mod index;
mod mix;
mod order;
mod origin;
mod partitions;
mod plan;
mod selection;
mod sizing;
mod slicer;
mod staging;
mod ticket;

pub use batch::{Batch, Undecoded};
pub use cost::{Cost, nanos_since};
pub use draft::Draft;
pub use index::Indexer;
pub use origin::Origin;
pub use plan::{Plan, Versions};
pub use slicer::Slicer;
pub use staging::{Fetch, Staged};
pub use ticket::{Compression, MAX_TICKET_BYTES, Ticket};
