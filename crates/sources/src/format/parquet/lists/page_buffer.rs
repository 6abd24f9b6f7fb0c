//! Holds the pages of a list column until all their numbers have been copied into blocks.
//!
//! Pages and blocks end at different rows, and a row may span pages. A data page stores two levels
//! for each number. A *repetition level* of 0 says that the number begins a row, and the highest
//! *definition level* says that the number exists, as opposed to a null or an empty list.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use parquet::basic::Encoding;
use parquet::column::page::Page;

use super::rle::{Run, RunDecoder, UnexpectedData};

/// How the numbers of a column are stored.
#[derive(Clone, Copy)]
pub struct NumberLayout {
    /// The bytes that a number takes in the file. Parquet stores small integers in four.
    pub stored_width: usize,
    /// The bytes that a number takes in an Arrow array.
    pub arrow_width: usize,
    /// The definition level of a number that exists.
    pub max_definition_level: usize,
}

/// The three sections of a data page.
struct PageSections {
    repetition_levels: Bytes,
    definition_levels: Bytes,
    values: Bytes,
}

impl PageSections {
    fn of(page: Page) -> Result<Self, UnexpectedData> {
        match page {
            Page::DataPage {
                mut buf,
                rep_level_encoding: Encoding::RLE,
                def_level_encoding: Encoding::RLE,
                ..
            } => Ok(Self {
                repetition_levels: split_length_prefixed(&mut buf)?,
                definition_levels: split_length_prefixed(&mut buf)?,
                values: buf,
            }),
            Page::DataPageV2 {
                mut buf,
                rep_levels_byte_len,
                def_levels_byte_len,
                ..
            } => Ok(Self {
                repetition_levels: split_section(&mut buf, rep_levels_byte_len)?,
                definition_levels: split_section(&mut buf, def_levels_byte_len)?,
                values: buf,
            }),
            Page::DataPage { .. } | Page::DictionaryPage { .. } => Err(UnexpectedData),
        }
    }
}

fn split_length_prefixed(page: &mut Bytes) -> Result<Bytes, UnexpectedData> {
    let len = page.try_get_u32_le().map_err(|_| UnexpectedData)?;
    split_section(page, len)
}

fn split_section(page: &mut Bytes, len: u32) -> Result<Bytes, UnexpectedData> {
    if len as usize > page.len() {
        return Err(UnexpectedData);
    }
    Ok(page.split_to(len as usize))
}

/// The values of a data page whose levels have been read.
struct PageValues {
    bytes: Bytes,
    /// Whether `bytes` holds keys into the dictionary instead of the numbers themselves.
    are_dictionary_keys: bool,
    count: usize,
    /// How many of the numbers are in blocks already.
    taken: usize,
}

/// The pages that have been read, and whose numbers are not all in blocks yet.
pub struct PageBuffer {
    layout: NumberLayout,
    /// The entries of the dictionary page, at the width that they have in Arrow.
    dictionary: Option<Vec<u8>>,
    pages: VecDeque<PageValues>,
    /// Where each buffered row begins, counted in numbers from the start of the column.
    row_starts: VecDeque<usize>,
    /// How many numbers all the pages so far have held.
    number_count: usize,
    /// Whether the first page begins with the end of a row, which is left out.
    begins_within_row: bool,
}

impl PageBuffer {
    /// Creates an empty buffer.
    pub fn new(layout: NumberLayout, begins_within_row: bool) -> Self {
        Self {
            layout,
            dictionary: None,
            pages: VecDeque::new(),
            row_starts: VecDeque::new(),
            number_count: 0,
            begins_within_row,
        }
    }

    /// How many rows begin in the buffer. The last of them may go on in the next page.
    pub fn begun_rows(&self) -> usize {
        self.row_starts.len()
    }

    /// How many buffered numbers come before the buffered row with the index `row`. For an index
    /// past the last row, that is all of them.
    pub fn row_offset(&self, row: usize) -> usize {
        let start_of = |row| self.row_starts.get(row).unwrap_or(&self.number_count);
        start_of(row) - start_of(0)
    }

    /// The most memory that the buffer takes once `page` has been pushed with `max_rows`.
    pub fn bytes_with(&self, page: &Page, max_rows: usize) -> usize {
        let mut bytes = page.buffer().len();
        for buffered in &self.pages {
            bytes += buffered.bytes.len() + size_of::<PageValues>();
        }
        if let Some(dictionary) = &self.dictionary {
            bytes += dictionary.len();
        }
        let max_new_rows = (page.num_values() as usize).min(max_rows);
        bytes + (self.row_starts.len() + max_new_rows) * size_of::<usize>()
    }

    /// Adds the column's next page. It is an error if more than `max_rows` are then buffered.
    pub fn push(&mut self, page: Page, max_rows: usize) -> Result<(), UnexpectedData> {
        if page.is_dictionary_page() {
            return self.set_dictionary(&page);
        }
        let count = page.num_values() as usize;
        let encoding = page.encoding();
        let sections = PageSections::of(page)?;
        self.check_all_defined(&sections.definition_levels, count)?;
        self.add_row_starts(&sections.repetition_levels, count, max_rows)?;

        let are_dictionary_keys = match encoding {
            Encoding::PLAIN if sections.values.len() >= count * self.layout.stored_width => false,
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => true,
            _ => return Err(UnexpectedData),
        };
        if count == 0 {
            return Ok(());
        }
        let mut numbers_of_earlier_row = 0;
        if self.number_count == 0 {
            numbers_of_earlier_row = *self.row_starts.front().ok_or(UnexpectedData)?;
            if self.begins_within_row != (numbers_of_earlier_row > 0) {
                return Err(UnexpectedData);
            }
        }
        self.number_count += count;
        self.pages.push_back(PageValues {
            bytes: sections.values,
            are_dictionary_keys,
            count,
            taken: numbers_of_earlier_row,
        });
        Ok(())
    }

    fn set_dictionary(&mut self, page: &Page) -> Result<(), UnexpectedData> {
        let layout = self.layout;
        let is_plain = matches!(
            page.encoding(),
            Encoding::PLAIN | Encoding::PLAIN_DICTIONARY
        );
        let entry_count = page.num_values() as usize;
        let stored_len = entry_count * layout.stored_width;
        if !is_plain || self.dictionary.is_some() || stored_len > page.buffer().len() {
            return Err(UnexpectedData);
        }
        let mut entries = Vec::with_capacity(entry_count * layout.arrow_width);
        for entry in page.buffer()[..stored_len].chunks_exact(layout.stored_width) {
            entries.extend_from_slice(&entry[..layout.arrow_width]);
        }
        self.dictionary = Some(entries);
        Ok(())
    }

    /// Checks that a page has no nulls and no empty lists, which the footer alone cannot prove.
    fn check_all_defined(&self, levels: &[u8], count: usize) -> Result<(), UnexpectedData> {
        let max_level = self.layout.max_definition_level;
        let bit_width = max_level.checked_ilog2().ok_or(UnexpectedData)? as usize + 1;
        let mut decoder = RunDecoder::new(levels, bit_width, count)?;
        while let Some((run, positions)) = decoder.next_run()? {
            let are_defined = match run {
                Run::Repeated(level) => level == max_level,
                Run::Packed(levels) => {
                    (0..positions.len()).all(|index| levels.get(index) == max_level)
                }
            };
            if !are_defined {
                return Err(UnexpectedData);
            }
        }
        Ok(())
    }

    /// Records the rows that begin in a page, from its repetition levels.
    fn add_row_starts(
        &mut self,
        levels: &[u8],
        count: usize,
        max_rows: usize,
    ) -> Result<(), UnexpectedData> {
        let mut decoder = RunDecoder::new(levels, 1, count)?;
        while let Some((run, positions)) = decoder.next_run()? {
            match run {
                Run::Repeated(0) => {
                    for position in positions {
                        self.begin_row(position, max_rows)?;
                    }
                }
                Run::Repeated(1) => {}
                Run::Repeated(_) => return Err(UnexpectedData),
                Run::Packed(levels) => {
                    for (index, position) in positions.enumerate() {
                        if levels.get(index) == 0 {
                            self.begin_row(position, max_rows)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn begin_row(
        &mut self,
        position_in_page: usize,
        max_rows: usize,
    ) -> Result<(), UnexpectedData> {
        if self.row_starts.len() >= max_rows {
            return Err(UnexpectedData);
        }
        let start = self.number_count + position_in_page;
        self.row_starts.push_back(start);
        Ok(())
    }

    /// Removes the first `row_count` rows, and writes their numbers to `output`, which must have
    /// exactly their size.
    pub fn take_rows(&mut self, row_count: usize, output: &mut [u8]) -> Result<(), UnexpectedData> {
        self.row_starts.drain(..row_count);
        // With the width as a constant, copying one number compiles to a single move.
        match self.layout.arrow_width {
            1 => self.take_numbers::<1>(output),
            2 => self.take_numbers::<2>(output),
            4 => self.take_numbers::<4>(output),
            _ => self.take_numbers::<8>(output),
        }
    }

    fn take_numbers<const WIDTH: usize>(
        &mut self,
        output: &mut [u8],
    ) -> Result<(), UnexpectedData> {
        let (mut unfilled, _) = output.as_chunks_mut::<WIDTH>();
        while !unfilled.is_empty() {
            let page = self.pages.front_mut().ok_or(UnexpectedData)?;
            let count = unfilled.len().min(page.count - page.taken);
            let (numbers, rest) = unfilled.split_at_mut(count);
            if page.are_dictionary_keys {
                let dictionary = self.dictionary.as_ref().ok_or(UnexpectedData)?;
                let (entries, _) = dictionary.as_chunks();
                look_up_keys(&page.bytes, page.taken, entries, numbers)?;
            } else if self.layout.stored_width == WIDTH {
                let (stored, _) = page.bytes.as_chunks();
                numbers.copy_from_slice(&stored[page.taken..][..count]);
            } else {
                // A small integer is the low bytes of the 32-bit integer that stores it.
                let (stored, _) = page.bytes.as_chunks::<4>();
                for (number, stored) in numbers.iter_mut().zip(&stored[page.taken..]) {
                    number.copy_from_slice(&stored[..WIDTH]);
                }
            }
            page.taken += count;
            if page.taken == page.count {
                self.pages.pop_front();
            }
            unfilled = rest;
        }
        Ok(())
    }
}

/// Fills `output` with the dictionary `entries` that a page's keys stand for, starting with the key
/// at position `first`.
fn look_up_keys<T: Copy>(
    page_values: &[u8],
    first: usize,
    entries: &[T],
    output: &mut [T],
) -> Result<(), UnexpectedData> {
    let (&bit_width, keys) = page_values.split_first().ok_or(UnexpectedData)?;
    let mut decoder = RunDecoder::new(keys, bit_width.into(), first + output.len())?;
    while let Some((run, positions)) = decoder.next_run()? {
        // For a run that lies wholly before `first`, this range is empty.
        let wanted = positions.start.saturating_sub(first)..positions.end.saturating_sub(first);
        let numbers = &mut output[wanted];
        match run {
            Run::Repeated(key) => numbers.fill(*entries.get(key).ok_or(UnexpectedData)?),
            Run::Packed(keys) => {
                let first_index = first.saturating_sub(positions.start);
                for (number, index) in numbers.iter_mut().zip(first_index..) {
                    *number = *entries.get(keys.get(index)).ok_or(UnexpectedData)?;
                }
            }
        }
    }
    Ok(())
}
