//! What a request cost.

use std::time::Instant;

use serde::Serialize;

#[derive(Debug, Default, Clone, Copy, Serialize)]
pub struct Cost {
    pub rows: usize,
    /// Different blocks that rows came from.
    pub blocks: usize,
    /// Record batches.
    pub messages: usize,
    /// Buffer bytes handed to the transport by reference.
    pub bytes_shared: usize,
    /// Buffer bytes written anew for this request.
    pub bytes_copied: usize,
    pub slice_ns: u64,
    pub encode_ns: u64,
}

pub fn nanos_since(began: Instant) -> u64 {
    began.elapsed().as_nanos() as u64
}
