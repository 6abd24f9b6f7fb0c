//! What the builder of an index works from.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::DataType;

use super::Indexes;
use crate::dataset::{Dataset, Part};
use crate::error::{Result, quoted, refuse, shortened};
use crate::expression::Rows;
use crate::scalars::Kind;
use crate::segment::{Budget, Reservation};
use crate::slice::Ticket;

/// This many rows are worked on at a time: enough to be fast, and few enough to stay in a core's cache.
pub const STEP_ROWS: usize = 1 << 13;
/// The most memory that reading one column's values takes for each row of a step.
const STEP_BYTES_PER_ROW: usize = 48;

pub struct Pass {
    pub dataset: Arc<Dataset>,
    pub ticket: Ticket,
    /// The ticket's earlier indexes.
    pub found: Indexes,
    pub budget: Arc<Budget>,
}

/// The positions of the columns that the ticket's `field` names.
pub fn find_columns(dataset: &Dataset, names: &[String], field: &str) -> Result<Vec<usize>> {
    dataset.chunks.find_columns(names).map_err(|error| error.context(format_args!("in `{field}`")))
}

impl Pass {
    pub fn scratch(&self) -> Reservation {
        self.budget.read_scratch()
    }

    /// Reserves what `threads` threads need to read a column step by step, and `more_per_row` besides.
    pub fn step_scratch(&self, threads: usize, more_per_row: usize) -> Result<Reservation> {
        let (mut scratch, rows) = (self.scratch(), self.dataset.rows.min(STEP_ROWS * threads));
        scratch.grow(rows * (STEP_BYTES_PER_ROW + more_per_row)).map(|()| scratch)
    }

    /// The position of the column that the ticket's `field` names, which must be `wanted`.
    pub fn column(
        &self,
        field: &str,
        name: &String,
        wanted: &str,
        is_fit: impl Fn(&DataType) -> bool,
    ) -> Result<usize> {
        let at = find_columns(&self.dataset, std::slice::from_ref(name), field)?[0];
        match self.dataset.chunks.schema().field(at).data_type() {
            data_type if is_fit(data_type) => Ok(at),
            other => refuse!(
                "`{field}` needs a column of {wanted}, and {} is {}",
                quoted(name),
                shortened(&other.to_string(), 200)
            ),
        }
    }

    /// The same, for a column whose values are only told apart.
    pub fn key_column(&self, field: &str, name: &String) -> Result<usize> {
        self.column(field, name, "numbers, strings, times or booleans", |it| Kind::of(it) != Kind::Other)
    }

    /// Some of the dataset's rows, a step at a time.
    pub fn steps(&self, rows: Range<usize>) -> impl Iterator<Item = Rows<'_>> {
        let (chunks, mut number) = (&self.dataset.chunks, rows.start);
        chunks.locate(rows).flat_map(move |range| {
            let (block, first) = (chunks.parts()[range.part].block(), number);
            number += range.len;
            (0..range.len).step_by(STEP_ROWS).map(move |done| Rows {
                block,
                start: range.start + done,
                len: STEP_ROWS.min(range.len - done),
                number: first + done,
            })
        })
    }

    pub fn all_steps(&self) -> impl Iterator<Item = Rows<'_>> {
        self.steps(0..self.dataset.rows)
    }
}
