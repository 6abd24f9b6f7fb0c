//! Reads by processes on this machine, which map the segments that hold their rows, and their uploads.
//!
//! `docs/same-host.md` describes the protocol.

mod connection;
mod frames;
mod sockets;
mod upload;

pub use connection::serve;
pub use sockets::{LocalSocket, listen};
