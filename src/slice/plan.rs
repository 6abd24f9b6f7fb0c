//! A ticket, checked against its dataset.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};

use super::Ticket;
use super::column::Column;
use super::order::Order;
use super::ticket::Window;
use crate::dataset::{Block, BlockRange, Dataset, Table, find_columns};
use crate::error::{Result, quoted, refuse};

/// More endpoints would not fit the 4 MiB message that most clients accept.
const MAX_PARTITIONS: usize = 10_000;

/// Which rows and columns a stream has. Making one finds every error but an oversized batch.
#[derive(Debug)]
pub struct Plan {
    pub dataset: Arc<Dataset>,
    pub ticket: Ticket,
    pub schema: SchemaRef,
    pub order: Order,
    pub(super) columns: Vec<Column>,
}

impl Plan {
    pub fn new(dataset: Arc<Dataset>, ticket: Ticket) -> Result<Self> {
        let order = match ticket.window {
            None => Order::new(&ticket, dataset.rows, &quoted(&dataset.name))?,
            Some(window) => {
                Order::new(&ticket, window.count_in(dataset.rows), &format!("{} in windows", quoted(&dataset.name)))?
            }
        };
        let (columns, schema) = columns(&dataset, &ticket)?;
        Ok(Self { dataset, ticket, schema, order, columns })
    }

    pub fn rows(&self) -> usize {
        self.order.rows()
    }

    /// The rows at `positions` of the stream, with neighbours joined.
    pub(super) fn runs(&self, positions: Range<usize>) -> Vec<Range<usize>> {
        self.order.runs(self.ticket.rows.as_deref().unwrap_or_default(), positions)
    }

    /// The mean size of a row.
    pub fn row_bytes(&self) -> f64 {
        self.columns.iter().map(|column| self.dataset.table.row_bytes(column.stored) * column.scale()).sum()
    }

    /// Where the stored rows lie that `column` needs for these runs of served rows.
    pub(super) fn locate(&self, column: &Column, runs: &[Range<usize>]) -> impl Iterator<Item = BlockRange> {
        // Without `window`, each row is a window of one.
        let (stride, kept) = (self.ticket.window.map_or(1, Window::stride), column.of_window.clone().unwrap_or(0..1));
        let stored = runs.iter().flat_map(move |rows| {
            // Windows that touch are one range, and so stay shared.
            let (count, Range { start, end }) = (if kept.len() == stride { rows.len() } else { 1 }, kept.clone());
            rows.clone().step_by(count).map(move |row| row * stride + start..(row + count - 1) * stride + end)
        });
        stored.flat_map(|rows| self.dataset.table.locate(rows))
    }

    /// The slice as a table that shares the dataset's memory.
    pub fn view(&self) -> Result<Table> {
        if let Some(field) = self.ticket.rearranging_field() {
            refuse!(r#"a view cannot have `{field}`; derive it with "copy": true"#);
        }
        let stored: Vec<_> = self.columns.iter().map(|column| column.stored).collect();
        let blocks = self.runs(0..self.rows()).into_iter().flat_map(|rows| self.dataset.table.blocks_of(rows));
        let selected = |block: Block| if self.ticket.columns.is_some() { block.select(&stored) } else { block };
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
            self.order.skipped() + units_before.saturating_mul(unit).min(self.rows())
        };
        let first_row = self.ticket.start.unwrap_or(0);
        let part = |(from, to): (usize, usize)| match self.order.is_scattered() {
            true => Ticket { skip: Some(from), limit: Some(to - from), ..pinned.clone() },
            false => Ticket {
                start: Some(first_row + from),
                stop: Some(first_row + to),
                skip: None,
                limit: None,
                ..pinned.clone()
            },
        };
        (0..parts).map(|at| part((edge(at), edge(at + 1)))).collect()
    }
}

fn columns(dataset: &Dataset, ticket: &Ticket) -> Result<(Vec<Column>, SchemaRef)> {
    let all = dataset.table.schema();
    let selected = match &ticket.columns {
        None if ticket.window.is_none() && ticket.crop.is_none() => {
            return Ok(((0..all.fields().len()).map(Column::whole).collect(), all.clone()));
        }
        None => (0..all.fields().len()).collect(),
        Some(names) => find_columns(all, names)?,
    };
    let (names, axes): (Vec<_>, Vec<_>) = ticket.crops().map(|(name, axes)| (name.clone(), axes)).unzip();
    let cropped = if names.is_empty() {
        Vec::new()
    } else {
        find_columns(all, &names).map_err(|error| error.context("in `crop`"))?
    };
    let mut crops: foldhash::HashMap<_, _> = cropped.into_iter().zip(axes).collect();

    let (mut columns, mut fields) = (Vec::new(), Vec::new());
    for stored in selected {
        let (field, axes) = (&all.fields()[stored], crops.remove(&stored));
        if ticket.window.is_none() && axes.is_none() {
            columns.push(Column::whole(stored));
            fields.push(field.clone());
            continue;
        }
        let (column, served) = Column::reshaped(stored, field, ticket.window, axes)
            .map_err(|error| error.context(format_args!("the column {}", quoted(field.name()))))?;
        if ticket.window.is_some() && dataset.table.has_nulls(stored, dataset.rows) {
            refuse!(
                "the column {} has nulls, which a `window` cannot hold; leave it out with `columns`",
                quoted(field.name())
            );
        }
        columns.push(column);
        fields.push(served.into());
    }
    if let Some(&left) = crops.keys().min() {
        refuse!("the column {} is in `crop` but not in `columns`", quoted(all.field(left).name()));
    }
    Ok((columns, Arc::new(Schema::new_with_metadata(fields, all.metadata.clone()))))
}
