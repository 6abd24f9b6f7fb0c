//! An Arrow Flight server that holds tensor datasets in memory and serves zero-copy slices of them.
//!
//! Most people run the `slicewire` binary. To run the server inside a program, see [`Server`].

// A module imports only from the groups above its own. `tests/layers.rs` checks that, and
// `docs/architecture.md` says what each module is for.
mod error;

mod crypto;
mod json;
mod progress;
mod settings;
mod sync;
mod tensor;
#[cfg(test)]
mod testing;

mod access;
mod cpu;
mod segment;

mod dataset;
mod telemetry;

mod cut;

mod cast;
mod fetch;
mod image;
mod ipc;
mod scalars;

mod expression;
mod summary;

// The way in, and the way out. Neither knows the other.
mod blocks;
mod slice;

mod source;
mod transform;

mod data_dir;
mod wire;

mod catalog;

mod service;

mod flight;
mod http;
mod shm;

mod transport;

mod server;

mod cli;
#[cfg(fuzzing)]
pub mod fuzzing;

#[doc(hidden)]
pub use cli::main as run_command_line;
pub use error::Error;
pub use server::Server;
pub use settings::Settings;
