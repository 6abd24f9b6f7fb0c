//! A ticket, checked against its dataset.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};

use super::Ticket;
use super::column::Column;
use super::order::Order;
use super::ticket::Window;
use crate::dataset::size::block_overhead;
use crate::dataset::{Dataset, Part, PartRange, Table};
use crate::error::{Result, quoted, refuse};
use crate::segment::Reservation;

/// More endpoints would not fit the 4 MiB message that most clients accept.
const MAX_PARTITIONS: usize = 10_000;
const MAX_PARTITIONS_BYTES: usize = 3 << 20;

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

    /// Whether the stream has every row of the dataset's current version, in their order.
    pub fn has_all_rows(&self) -> bool {
        self.rows() == self.dataset.chunks.rows() && !self.order.is_scattered()
    }

    /// About the memory that the plan takes, with its ticket. What it shares with its dataset does not count.
    pub fn bytes(&self) -> usize {
        let has_own_fields = self.ticket.columns.is_some() || self.columns.iter().any(Column::is_reshaped);
        let fields = if has_own_fields { 2 * self.schema.fields().size() } else { 0 };
        let listed_rows = self.ticket.rows.as_ref().map_or(0, |rows| rows.capacity());
        size_of::<Self>() + self.columns.len() * size_of::<Column>() + fields + listed_rows * size_of::<usize>()
    }

    /// Whether each row must be cut by itself, since it is reshaped or may come from anywhere.
    pub(super) fn goes_row_by_row(&self) -> bool {
        self.order.is_scattered() || self.columns.iter().any(Column::is_reshaped)
    }

    /// The mean size of a row.
    pub fn row_bytes(&self) -> f64 {
        self.columns.iter().map(|column| self.dataset.chunks.row_bytes(column.stored) * column.scale()).sum()
    }

    /// Where the stored rows lie that `column` needs for these runs of served rows.
    pub(super) fn locate(&self, column: &Column, runs: &[Range<usize>]) -> impl Iterator<Item = PartRange> {
        // Without `window`, each row is a window of one.
        let (stride, kept) = (self.ticket.window.map_or(1, Window::stride), column.of_window.clone().unwrap_or(0..1));
        let stored = runs.iter().flat_map(move |rows| {
            // Windows that touch are one range, and so stay shared.
            let (count, Range { start, end }) = (if kept.len() == stride { rows.len() } else { 1 }, kept.clone());
            rows.clone().step_by(count).map(move |row| row * stride + start..(row + count - 1) * stride + end)
        });
        stored.flat_map(|rows| self.dataset.chunks.locate(rows))
    }

    /// The slice as a table that shares the dataset's memory. `charge` grows to cover its list of blocks.
    pub fn view(&self, charge: &mut Reservation) -> Result<Table> {
        if let Some(field) = self.ticket.rearranging_field() {
            refuse!(r#"a view cannot have `{field}`; derive it with "copy": true"#);
        }
        let stored: Vec<_> = self.columns.iter().map(|column| column.stored).collect();
        let table = &self.dataset.chunks;
        let ranges = self.order.runs(0..self.rows()).into_iter().flat_map(|rows| table.locate(rows));
        let ranges: Vec<_> = ranges.collect();
        charge.grow((ranges.len() + 1).saturating_mul(block_overhead(&self.schema)))?;
        // Columns go first, so that one column of a wide table costs no more than one of a narrow table.
        let blocks = ranges.into_iter().map(|PartRange { part, start, len }| match self.ticket.columns {
            Some(_) => table.parts()[part].block().select(&stored).slice(start, len),
            None => table.parts()[part].block().slice(start, len),
        });
        Table::new(self.schema.clone(), blocks)
    }

    /// The most memory that [`Self::into_partitions`] takes, if the ticket's JSON had `ticket_len` bytes.
    pub fn partitions_bytes(&self, ticket_len: usize) -> usize {
        let (one, parts) = (ticket_len + 512, self.ticket.partitions.unwrap_or(1).min(MAX_PARTITIONS));
        2 * (parts * one).min(MAX_PARTITIONS_BYTES.max(one) + parts * 256)
    }

    /// The JSON of tickets that pin the version, and whose streams, joined in order, are this one.
    pub fn into_partitions(mut self) -> Vec<Vec<u8>> {
        let (rows, wanted) = (self.rows(), self.ticket.partitions.take());
        let mut ticket = self.ticket;
        ticket.version = Some(self.dataset.version.clone());
        let whole = ticket.to_json();
        let unit = ticket.batch_rows.unwrap_or(1);
        let units = rows.div_ceil(unit);
        let affordable = (MAX_PARTITIONS_BYTES / whole.len().saturating_add(64)).min(MAX_PARTITIONS);
        let Some(parts) = wanted.map(|wanted| wanted.min(units).min(affordable).max(1)) else { return vec![whole] };
        drop(whole);
        let edge = |part: usize| {
            let units_before = part * (units / parts) + part.min(units % parts);
            self.order.skipped() + units_before.saturating_mul(unit).min(rows)
        };
        let first_row = ticket.start.unwrap_or(0);
        let part = |at: usize| {
            let (from, to) = (edge(at), edge(at + 1));
            if self.order.is_scattered() {
                (ticket.skip, ticket.limit) = (Some(from), Some(to - from));
            } else {
                (ticket.start, ticket.stop) = (Some(first_row + from), Some(first_row + to));
                (ticket.skip, ticket.limit) = (None, None);
            }
            ticket.to_json()
        };
        (0..parts).map(part).collect()
    }
}

fn columns(dataset: &Dataset, ticket: &Ticket) -> Result<(Vec<Column>, SchemaRef)> {
    let all = dataset.chunks.schema();
    let selected = match &ticket.columns {
        None if ticket.window.is_none() && ticket.crop.is_none() => {
            return Ok(((0..all.fields().len()).map(Column::whole).collect(), all.clone()));
        }
        None => (0..all.fields().len()).collect(),
        Some(names) => dataset.chunks.find_columns(names)?,
    };
    let (names, axes): (Vec<_>, Vec<_>) = ticket.crops().map(|(name, axes)| (name.clone(), axes)).unzip();
    let cropped = if names.is_empty() {
        Vec::new()
    } else {
        dataset.chunks.find_columns(&names).map_err(|error| error.context("in `crop`"))?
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
        if ticket.window.is_some() && dataset.chunks.has_nulls(stored, dataset.rows) {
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
