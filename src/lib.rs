//! An Arrow Flight server that holds tensor datasets in memory and serves zero-copy slices of them.
//!
//! Most people run the `slicewire` binary. To run the server inside a program, see [`Server`].

// A module imports only from those before it.
mod error;

mod crypto;
mod json;
mod settings;
mod sync;
mod telemetry;
mod tensor;
#[cfg(test)]
mod testing;

mod access;
mod segment;

mod dataset;

mod slice;

mod ingest;

mod source;
mod wire;

mod store;

mod catalog;

mod service;

mod flight;
mod http;
mod local;

mod net;

mod server;

mod cli;

#[doc(hidden)]
pub use cli::main as run_command_line;
pub use error::Error;
pub use server::Server;
pub use settings::Settings;
#[cfg(fuzzing)]
pub use source::fuzzing;
