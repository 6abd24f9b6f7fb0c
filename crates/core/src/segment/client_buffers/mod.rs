//! Reused memory that the server writes batches into, and that one client on its machine maps.
//!
//! Unlike a segment, a *client buffer* is writable for its client, which uses the bytes as its own
//! tensors. So the server treats the contents as hostile: it only ever writes them. The file's size
//! is sealed, so no write of the server's can fault. A buffer belongs to one connection for all its
//! life, so it never shows the bytes of another caller.
//!
//! A [`ClientBuffers`] pool hands out [`ClientExtent`]s for the batches of one message group. It
//! then lends their buffers to the client, and reuses each once the client has returned it.

mod buffer;
mod deferred;
mod extent;
mod pool;
mod quota;
#[cfg(all(test, target_os = "linux"))]
mod tests;

pub use deferred::{DEFERRED_WRITE_BYTES, DeferredWrite, Stores};
pub use extent::ClientExtent;
pub use pool::{BufferLoan, BufferNumber, ClientBuffers};
pub use quota::BufferQuota;
