//! What the `describe` action says of a dataset.

use serde::{Deserialize, Serialize};

use crate::dataset::{Dataset, Table};
use crate::error::Result;
use crate::tensor::{RowLayout, dtype_name};

#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub dataset: String,
    pub version: String,
    pub rows: usize,
    pub blocks: usize,
    pub bytes: usize,
    pub columns: Vec<Column>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<Option<usize>>,
}

impl Description {
    pub fn of(dataset: &Dataset) -> Result<Self> {
        let is_earlier = dataset.rows < dataset.table.rows();
        let earlier =
            is_earlier.then(|| Table::new(dataset.table.schema().clone(), dataset.table.blocks_of(0..dataset.rows)));
        let earlier = earlier.transpose()?;
        let table = earlier.as_ref().unwrap_or(&dataset.table);
        let columns = table.schema().fields().iter().map(|field| {
            let layout = RowLayout::of(field);
            Column { name: field.name().clone(), dtype: dtype_name(layout.element), shape: layout.shape }
        });
        Ok(Self {
            dataset: dataset.name.clone(),
            version: dataset.version.clone(),
            rows: table.rows(),
            blocks: table.blocks().len(),
            bytes: table.bytes(),
            columns: columns.collect(),
        })
    }
}
