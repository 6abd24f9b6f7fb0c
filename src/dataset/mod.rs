//! Datasets: named, versioned lists of immutable blocks.

mod agreement;
mod beside;
mod block;
pub mod size;
mod table;

pub use agreement::{Agreement, pair_columns};
pub use beside::side_by_side;
pub use block::Block;
pub use table::{BlockRange, Table, find_columns};

use crate::error::{Result, quoted, refuse};

const MAX_NAME_BYTES: usize = 255;

/// One immutable state of a dataset.
#[derive(Debug)]
pub struct Dataset {
    pub name: String,
    pub version: String,
    pub table: Table,
    /// Whether reading it may wait for a disk.
    pub is_mapped: bool,
}

pub fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.chars().any(char::is_control) {
        refuse!("{} is not a dataset name: use 1 to {MAX_NAME_BYTES} bytes without control characters", quoted(name));
    }
    Ok(())
}
