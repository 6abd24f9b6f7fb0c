//! Which row stands at each position of a stream. It is a pure function of the ticket and the row count.

use std::ops::Range;

use super::Ticket;
use super::permutation::{Permutation, Purpose};
use super::shard::Steps;
use crate::error::{Result, Tag};

#[derive(Debug)]
pub struct Order {
    selection: Selection,
    /// With the position at which the split begins.
    split: Option<(Permutation, usize)>,
    shuffle: Option<Permutation>,
    /// The length of the order before `skip`.
    epoch_rows: usize,
    /// What `skip` and `limit` leave of it.
    kept: Range<usize>,
    steps: Option<Steps>,
}

#[derive(Debug)]
enum Selection {
    From(usize),
    /// The ticket keeps the list, which may be long.
    Listed,
}

/// `start` and `stop`, bounded by `len`. `of` says what has that many rows.
fn bounded(field: &str, start: Option<usize>, stop: Option<usize>, len: usize, of: &str) -> Result<Range<usize>> {
    match start.unwrap_or(0) {
        start if start > len => {
            Err(Tag::OutOfRange.error(format_args!("`{field}` {start} is past the end of {of}, which has {len} rows")))
        }
        start => Ok(start..stop.unwrap_or(len).min(len)),
    }
}

impl Order {
    /// For a checked ticket, over `len` rows that errors call `name`.
    pub fn new(ticket: &Ticket, len: usize, name: &str) -> Result<Self> {
        let (selection, mut rows) = match &ticket.rows {
            Some(listed) => {
                if let Some(row) = listed.iter().find(|&&row| row >= len) {
                    return Err(Tag::OutOfRange
                        .error(format_args!("`rows` has {row}, past the end of {name}, which has {len} rows")));
                }
                (Selection::Listed, listed.len())
            }
            None => bounded("start", ticket.start, ticket.stop, len, name)
                .map(|range| (Selection::From(range.start), range.len()))?,
        };
        let mut split = None;
        if let Some(asked) = &ticket.split {
            let range = bounded("split.start", asked.start, asked.stop, rows, "the selection")?;
            split = Some((Permutation::new(Purpose::Split, asked.seed, 0, rows), range.start));
            rows = range.len();
        }
        let shuffle = ticket
            .shuffle
            .as_ref()
            .map(|asked| Permutation::new(Purpose::Shuffle, asked.seed, asked.epoch.unwrap_or(0), rows));
        let skip = ticket.skip.unwrap_or(0).min(rows);
        let kept = skip..skip + ticket.limit.unwrap_or(rows).min(rows - skip);
        let steps = ticket
            .shard
            .as_ref()
            .zip(ticket.batch_rows)
            .map(|(shard, batch_rows)| Steps::new(shard, batch_rows, kept.len()));
        Ok(Self { selection, split, shuffle, epoch_rows: rows, kept, steps })
    }

    pub fn rows(&self) -> usize {
        self.steps.as_ref().map_or(self.kept.len(), Steps::rows)
    }

    pub fn padded_rows(&self) -> usize {
        self.steps.as_ref().map_or(0, Steps::padded_rows)
    }

    /// A stream has at least one batch, and a shard one for each step, even if that has no rows for it.
    pub fn min_batches(&self) -> usize {
        self.steps.as_ref().map_or(0, Steps::batches).max(1)
    }

    pub fn skipped(&self) -> usize {
        self.kept.start
    }

    /// Whether each row may come from anywhere.
    pub fn is_scattered(&self) -> bool {
        self.split.is_some() || self.shuffle.is_some() || matches!(self.selection, Selection::Listed)
    }

    /// `listed` is the ticket's `rows`.
    pub(super) fn runs(&self, listed: &[usize], mut positions: Range<usize>) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        let mut push = |rows: Range<usize>| match runs.last_mut() {
            Some(last) if last.end == rows.start => last.end = rows.end,
            _ => runs.push(rows),
        };
        while !positions.is_empty() {
            let run = self.epoch_run(positions.clone());
            positions.start += run.len();
            match self.selection {
                Selection::From(first) if !self.is_scattered() => push(first + run.start..first + run.end),
                _ => self.rows_at(listed, run).for_each(|row| push(row..row + 1)),
            }
        }
        runs
    }

    /// Where the first few of the stream's `positions` are in the order before `skip`.
    fn epoch_run(&self, positions: Range<usize>) -> Range<usize> {
        let run = self.steps.as_ref().map_or(positions.clone(), |steps| steps.run_from(positions.start));
        let (start, end) = match run.start.checked_sub(self.kept.len()) {
            None => (self.kept.start + run.start, self.kept.end),
            Some(padding) => (padding % self.epoch_rows, self.epoch_rows),
        };
        start..end.min(start + run.len().min(positions.len()))
    }

    fn rows_at(&self, listed: &[usize], positions: Range<usize>) -> impl Iterator<Item = usize> {
        let mut positions = Vec::from_iter(positions);
        self.shuffle.iter().for_each(|shuffle| shuffle.apply(&mut positions));
        if let Some((split, first)) = &self.split {
            positions.iter_mut().for_each(|position| *position += first);
            split.apply(&mut positions);
        }
        positions.into_iter().map(move |position| match &self.selection {
            Selection::From(first) => first + position,
            Selection::Listed => listed[position],
        })
    }
}
