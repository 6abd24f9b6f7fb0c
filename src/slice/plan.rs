//! A ticket, checked against its dataset.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::Ticket;
use crate::dataset::{Block, BlockRange, Dataset, Table, find_columns};
use crate::error::{Result, Tag, invalid, quoted};

/// More endpoints would not fit the 4 MiB message that most clients accept.
const MAX_PARTITIONS: usize = 10_000;

/// Which rows and columns a stream has. Making one finds every error but an oversized batch.
#[derive(Debug)]
pub struct Plan {
    pub dataset: Arc<Dataset>,
    pub ticket: Ticket,
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    range: Range<usize>,
}

impl Plan {
    pub fn new(dataset: Arc<Dataset>, ticket: Ticket) -> Result<Self> {
        let table = &dataset.table;
        let (start, rows) = (ticket.start.unwrap_or(0), dataset.rows);
        if start > rows {
            return Err(Tag::OutOfRange.error(format_args!(
                "`start` {start} is past the end of {}, which has {rows} rows",
                quoted(&dataset.name)
            )));
        }
        let range = start..ticket.stop.unwrap_or(rows).min(rows);
        let (columns, schema) = match &ticket.columns {
            None => ((0..table.schema().fields().len()).collect(), table.schema().clone()),
            Some(names) => {
                let columns = find_columns(table.schema(), names)?;
                let schema = table.schema().project(&columns).map_err(invalid)?;
                (columns, Arc::new(schema))
            }
        };
        Ok(Self { dataset, ticket, columns, schema, range })
    }

    pub fn rows(&self) -> usize {
        self.range.len()
    }

    /// The mean size of a row.
    pub fn row_bytes(&self) -> f64 {
        self.dataset.table.row_bytes(&self.columns)
    }

    /// Where the stream's rows at `positions` lie.
    pub fn locate(&self, positions: Range<usize>) -> impl Iterator<Item = BlockRange> {
        self.dataset.table.locate(self.range.start + positions.start..self.range.start + positions.end)
    }

    /// The slice as a table that shares the dataset's memory.
    pub fn view(&self) -> Result<Table> {
        let blocks = self.dataset.table.blocks_of(self.range.clone());
        let selected = |block: Block| if self.ticket.columns.is_some() { block.select(&self.columns) } else { block };
        Table::new(self.schema.clone(), blocks.map(selected))
    }

    /// Tickets that pin the version, and whose streams, joined in order, are this one.
    pub fn partitions(&self) -> Vec<Ticket> {
        let pinned = Ticket { version: Some(self.dataset.version.clone()), partitions: None, ..self.ticket.clone() };
        let Some(wanted) = self.ticket.partitions else {
            return vec![pinned];
        };
        let unit = self.ticket.batch_rows.unwrap_or(1);
        let units = self.rows().div_ceil(unit);
        let affordable = ((3 << 20) / pinned.to_json().len().saturating_add(64)).min(MAX_PARTITIONS);
        let parts = wanted.min(units).min(affordable).max(1);
        let edge = |part: usize| {
            let units_before = part * (units / parts) + part.min(units % parts);
            Some(self.range.start + units_before.saturating_mul(unit).min(self.rows()))
        };
        (0..parts).map(|part| Ticket { start: edge(part), stop: edge(part + 1), ..pinned.clone() }).collect()
    }
}
