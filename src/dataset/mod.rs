//! Datasets: named, versioned lists of immutable blocks.

mod agreement;
mod beside;
mod block;
mod columns;
mod id;
pub mod size;
mod table;

use std::sync::Arc;

pub use agreement::{common_schema, mismatch, pair_columns, pair_fields, same_layout};
pub use beside::side_by_side;
pub use block::Block;
pub use id::Id;
pub use table::{BlockRange, MAX_ROWS, Table};

use crate::error::{Result, quoted, refuse};
use crate::segment::{Audience, Bookkeeping};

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
    /// Whether its blocks may be parts of another dataset's, whose other rows its readers must not see.
    pub is_view: bool,
    /// Whoever may map the segments that were filled for it.
    pub audience: Audience,
    /// Those of the datasets that it views whole. So their segments stay shared after they are dropped.
    pub inherited: Arc<[Audience]>,
    /// The charge for its schema and its list of blocks. A source has none, since no client chose its size.
    pub _bookkeeping: Option<Arc<Bookkeeping>>,
    /// The version that an earlier release gave to these rows, before it served all their columns.
    pub former_version: Option<String>,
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
            is_view: false,
            _bookkeeping: None,
            former_version: None,
        }
    }
}

pub fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.chars().any(char::is_control) {
        refuse!("{} is not a dataset name: use 1 to {MAX_NAME_BYTES} bytes without control characters", quoted(name));
    }
    Ok(())
}
