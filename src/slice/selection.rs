//! Where the stored values lie that one component gives to one batch.

use std::ops::Range;

use super::column::Reach;
use super::component::Component;
use super::index::{Packing, Part};
use crate::cut::{Cutter, Overflow};
use crate::dataset::{Chunks, PartRange};

/// Estimated `Span`s allocated for each entry of a list, used to reserve memory before cutting.
pub const SPANS_PER_ENTRY: usize = 4;

pub struct Selection {
    pub rows: usize,
    /// The rows, as the ticket's `start` and `stop` would count them without a filter.
    served: Vec<Range<usize>>,
    /// For a context: the episode of each row.
    pub episodes: Vec<Range<usize>>,
    lists: Vec<List>,
    list_of_column: Vec<usize>,
}

pub enum List {
    Ranges(Vec<PartRange>),
    Pieces(Vec<Piece>),
}

/// Neighbouring items of a packed row.
pub struct Piece {
    /// The document's row, or `None` for fill.
    pub document: Option<PartRange>,
    /// The first item's place in its document.
    pub start: usize,
    pub len: usize,
    /// The first item's `position_ids`.
    pub position: i32,
    pub segment: i32,
}

impl List {
    pub fn ranges(&self) -> &[PartRange] {
        if let Self::Ranges(ranges) = self { ranges } else { &[] }
    }

    pub fn pieces(&self) -> &[Piece] {
        if let Self::Pieces(pieces) = self { pieces } else { &[] }
    }
}

/// The row at `offset` from `row`, or else the episode's nearest, and whether it is the latter.
pub fn at_offset(row: usize, offset: i64, episode: &Range<usize>) -> (usize, bool) {
    let wanted = (row as i64).saturating_add(offset);
    let found = wanted.clamp(episode.start as i64, episode.end as i64 - 1);
    (found as usize, found != wanted)
}

/// Pushes an entry onto a list whose length no ticket states, and reserves memory whenever the list grows.
fn push<T>(list: &mut Vec<T>, entry: T, cutter: &mut Cutter) -> Result<(), Overflow> {
    if list.len() == list.capacity() {
        let more = list.len().max(4);
        cutter.reserve_spans(more * SPANS_PER_ENTRY)?;
        list.reserve_exact(more);
    }
    list.push(entry);
    Ok(())
}

impl Selection {
    /// One entry for each of the `served` runs must be reserved already, unless they are in order.
    pub fn new(component: &Component, served: Vec<Range<usize>>, cutter: &mut Cutter) -> Result<Self, Overflow> {
        let (rows, list_of_column) = (served.iter().map(Range::len).sum(), Vec::with_capacity(component.columns.len()));
        let mut selection = Self { rows, served, episodes: Vec::new(), lists: Vec::new(), list_of_column };
        for (at, column) in component.columns.iter().enumerate() {
            if at == 0 || column.reach != component.columns[at - 1].reach {
                let list = selection.list(component, &column.reach, cutter)?;
                selection.lists.push(list);
            }
            selection.list_of_column.push(selection.lists.len() - 1);
        }
        Ok(selection)
    }

    pub fn each_row(&self) -> impl Iterator<Item = usize> {
        self.served.iter().cloned().flatten()
    }

    pub fn list_of(&self, column: usize) -> &List {
        &self.lists[self.list_of_column[column]]
    }

    fn ranges(&self) -> impl Iterator<Item = &PartRange> {
        let documents = self.lists.iter().flat_map(List::pieces).filter_map(|piece| piece.document.as_ref());
        self.lists.iter().flat_map(List::ranges).chain(documents)
    }

    /// The dataset's rows that it needs, in no order.
    pub fn stored_rows(&self, chunks: &Chunks) -> Vec<Range<usize>> {
        self.ranges().map(|range| chunks.rows_in(range)).collect()
    }

    /// The numbers of the chunks that it needs.
    pub fn chunks(&self) -> Vec<usize> {
        let mut chunks: Vec<_> = self.ranges().map(|it| it.part).collect();
        chunks.sort_unstable();
        chunks.dedup();
        chunks
    }

    fn list(&mut self, component: &Component, reach: &Reach, cutter: &mut Cutter) -> Result<List, Overflow> {
        let (chunks, mut ranges) = (&*component.dataset.chunks, Vec::new());
        if self.lists.is_empty() {
            ranges.reserve_exact(self.served.len());
        }
        match reach {
            Reach::None => {}
            Reach::Own => {
                cutter.reserve_spans(if self.lists.is_empty() { 0 } else { self.served.len() })?;
                ranges.extend(self.served.iter().flat_map(|rows| chunks.locate(rows.clone())));
            }
            Reach::Window { stride, kept } => {
                for rows in &self.served {
                    // Windows that touch are one range, and so stay shared.
                    let count = if kept.len() == *stride { rows.len() } else { 1 };
                    let stored = |row: usize| row * stride + kept.start..(row + count - 1) * stride + kept.end;
                    let mut located = rows.clone().step_by(count).flat_map(|row| chunks.locate(stored(row)));
                    located.try_for_each(|range| push(&mut ranges, range, cutter))?;
                }
            }
            Reach::Offsets(offsets) => self.around(component, offsets, &mut ranges, cutter)?,
            Reach::Packed(kept) => {
                let packing = component.indexes.packing.as_ref().expect("a pack has its index");
                return self.pieces(packing, chunks, kept, cutter).map(List::Pieces);
            }
        }
        Ok(List::Ranges(ranges))
    }

    fn around(
        &mut self,
        component: &Component,
        offsets: &[i64],
        ranges: &mut Vec<PartRange>,
        cutter: &mut Cutter,
    ) -> Result<(), Overflow> {
        if self.episodes.is_empty() {
            let episodes = self.each_row().scan(0..0, |episode, row| {
                if !episode.contains(&row) {
                    *episode = component.indexes.episode_of(row, component.dataset.rows);
                }
                Some(episode.clone())
            });
            self.episodes = episodes.collect();
        }
        let mut add = |rows| component.dataset.chunks.locate(rows).try_for_each(|range| push(ranges, range, cutter));
        let mut run = 0..0;
        for (row, episode) in self.each_row().zip(&self.episodes) {
            for (stored, _) in offsets.iter().map(|&offset| at_offset(row, offset, episode)) {
                if stored != run.end {
                    add(std::mem::replace(&mut run, stored..stored))?;
                }
                run.end += 1;
            }
        }
        add(run)
    }

    /// `kept` is the part of each packed row that a crop leaves.
    fn pieces(
        &self,
        packing: &Packing,
        chunks: &Chunks,
        kept: &Range<usize>,
        cutter: &mut Cutter,
    ) -> Result<Vec<Piece>, Overflow> {
        let (mut pieces, mut parts) = (Vec::new(), Vec::new());
        for row in self.each_row() {
            packing.parts(row, &mut parts);
            let fill = packing.size() - parts.iter().map(|part| part.len).sum::<usize>();
            let documents =
                parts.drain(..).zip(1..).map(|(Part { row, start, len }, segment)| (Some(row), start, len, segment));
            let mut end = 0;
            for (row, start, len, segment) in documents.chain([(None, 0, fill, 0)]) {
                let (first, left_out) = (end.max(kept.start), kept.start.saturating_sub(end));
                end += len;
                if let len @ 1.. = end.min(kept.end).saturating_sub(first) {
                    let document = row.and_then(|row| chunks.locate(row..row + 1).next());
                    push(
                        &mut pieces,
                        Piece { document, start: start + left_out, len, position: left_out as i32, segment },
                        cutter,
                    )?;
                }
            }
        }
        Ok(pieces)
    }
}
