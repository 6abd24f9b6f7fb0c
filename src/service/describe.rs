//! What the `describe` action says of a dataset.

use serde::{Deserialize, Serialize};

use super::Call;
use crate::dataset::size::schema_bytes;
use crate::dataset::{Dataset, Table};
use crate::error::Result;
use crate::tensor::{RowLayout, dtype_name};

/// A description is larger than its schema while it is turned into JSON.
const JSON_BYTES_PER_SCHEMA_BYTE: usize = 6;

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

impl Call {
    pub fn describe(&mut self, body: &[u8]) -> Result<Description> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Describe {
            dataset: String,
            version: Option<String>,
        }
        let Describe { dataset, version } = self.parse("describe action", body)?;
        let dataset = self.service.catalog.get(&self.caller, &dataset, version.as_deref())?;
        self.charge.grow_if_large(JSON_BYTES_PER_SCHEMA_BYTE * schema_bytes(dataset.chunks.schema()))?;
        Description::of(&dataset)
    }
}

impl Description {
    pub fn of(dataset: &Dataset) -> Result<Self> {
        let (chunks, schema) = (&dataset.chunks, dataset.chunks.schema());
        let (blocks, bytes) = match dataset.rows < chunks.rows() {
            true => Table::new(schema.clone(), chunks.blocks_of(0..dataset.rows))
                .map(|it| (it.blocks().len(), it.bytes()))?,
            false => (chunks.parts().len(), chunks.bytes()),
        };
        let columns = schema.fields().iter().map(|field| {
            let layout = RowLayout::of(field);
            Column { name: field.name().clone(), dtype: dtype_name(layout.element), shape: layout.shape }
        });
        Ok(Self {
            dataset: dataset.name.clone(),
            version: dataset.version.clone(),
            rows: dataset.rows,
            blocks,
            bytes,
            columns: columns.collect(),
        })
    }
}
