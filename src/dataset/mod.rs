//! Datasets: named, versioned lists of immutable blocks.

mod agreement;
mod beside;
mod block;
mod id;
pub mod size;
mod table;

use std::sync::Arc;

pub use agreement::{Agreement, pair_columns};
pub use beside::side_by_side;
pub use block::Block;
pub use id::Id;
pub use table::{BlockRange, MAX_ROWS, Table, find_columns};

use crate::error::{Result, quoted, refuse};
use crate::segment::Audience;

const MAX_NAME_BYTES: usize = 255;

/// One immutable state of a dataset.
#[derive(Debug, Clone)]
pub struct Dataset {
    pub name: String,
    pub version: String,
    /// An earlier version is the first `rows` of a table that has grown since.
    pub rows: usize,
    pub table: Arc<Table>,
    /// Whether reading it may wait for a disk.
    pub is_mapped: bool,
    /// Whoever may map the segments that were filled for it.
    pub audience: Audience,
    /// Those of the datasets that it views whole. So their segments stay shared after they are dropped.
    pub inherited: Arc<[Audience]>,
}

impl Dataset {
    pub fn new(name: String, version: String, table: Table) -> Self {
        Self {
            audience: name.as_str().into(),
            inherited: Arc::default(),
            name,
            version,
            rows: table.rows(),
            table: Arc::new(table),
            is_mapped: false,
        }
    }
}

pub fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.chars().any(char::is_control) {
        refuse!("{} is not a dataset name: use 1 to {MAX_NAME_BYTES} bytes without control characters", quoted(name));
    }
    Ok(())
}
