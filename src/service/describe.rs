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
    /// This and the rest are absent from the answers of earlier releases.
    #[serde(default)]
    pub on_demand: bool,
    #[serde(default)]
    pub chunks: usize,
    #[serde(default)]
    pub largest_chunk_bytes: usize,
    #[serde(default)]
    pub resident_bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<Option<usize>>,
    /// Only on demand: how many chunks it has, and about their size in memory. A loader chooses its lanes by these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chunks: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<usize>,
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
        let (blocks, bytes, largest) = match (&dataset.stored, dataset.rows < chunks.rows()) {
            (Some(stored), _) => (chunks.parts().len(), chunks.bytes(), stored.largest_chunk_bytes),
            (_, true) => Table::new(schema.clone(), chunks.blocks_of(0..dataset.rows))
                .map(|it| (it.blocks().len(), it.bytes(), it.largest_part_bytes()))?,
            (_, false) => (chunks.parts().len(), chunks.bytes(), chunks.largest_part_bytes()),
        };
        let columns = schema.fields().iter().enumerate().map(|(at, field)| {
            let layout = RowLayout::of(field);
            let (chunks, bytes) = dataset.stored.as_ref().map(|stored| stored.totals[at]).unzip();
            Column { name: field.name().clone(), dtype: dtype_name(layout.element), shape: layout.shape, chunks, bytes }
        });
        Ok(Self {
            dataset: dataset.name.clone(),
            version: dataset.version.clone(),
            rows: dataset.rows,
            blocks,
            bytes,
            columns: columns.collect(),
            on_demand: dataset.stored.is_some(),
            chunks: blocks,
            largest_chunk_bytes: largest,
            resident_bytes: dataset.stored.as_ref().map_or(bytes, |stored| stored.resident_bytes()),
        })
    }
}
