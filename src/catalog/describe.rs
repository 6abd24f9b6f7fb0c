//! What the `describe` action says of a dataset.

use serde::{Deserialize, Serialize};

use crate::dataset::Dataset;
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
    pub fn of(dataset: &Dataset) -> Self {
        let table = &dataset.table;
        let columns = table.schema().fields().iter().map(|field| {
            let layout = RowLayout::of(field);
            Column { name: field.name().clone(), dtype: dtype_name(layout.element), shape: layout.shape }
        });
        Self {
            dataset: dataset.name.clone(),
            version: dataset.version.clone(),
            rows: table.rows(),
            blocks: table.blocks().len(),
            bytes: table.bytes(),
            columns: columns.collect(),
        }
    }
}
