//! Finds a CSV file's separator and header, and refuses a file that could be read in more than one way.

use std::io::{self, Read};

use csv::{ReaderBuilder, StringRecord};

use super::{Lines, MAX_COLUMNS, MAX_ROW_BYTES};
use crate::error::{Error, Result, Size, invalid, io_error, quoted, refuse};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLED_BYTES: u64 = 4 << 20;
const SAMPLED_ROWS: usize = 50;
pub const TITLE: &str = "if it has a title or other text above the line that names its columns, remove that";

/// The rows of a file, without the empty ones.
pub struct Records<'a> {
    pub separator: u8,
    /// Each cell of the header, trimmed.
    pub names: Vec<String>,
    reader: csv::Reader<Strict<Box<dyn Read + 'a>>>,
}

fn reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
}

/// Spreadsheets save an empty row as separators alone.
fn is_blank(cells: &csv::ByteRecord) -> bool {
    cells.as_slice().trim_ascii().is_empty()
}

/// Excel's own way to state the separator is a first line such as `sep=;`.
fn stated_separator(start: &[u8]) -> Option<u8> {
    if let [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] = *start { Some(separator) } else { None }
}

fn find_separator(start: &[u8], usual: u8) -> Result<u8> {
    let counts_with = |separator: u8| {
        let rows = reader(start, separator).into_byte_records().flatten();
        let has_text = |row: &csv::ByteRecord| {
            row.as_slice().iter().any(|byte| !byte.is_ascii_whitespace() && !SEPARATORS.contains(byte))
        };
        let mut counts = Vec::from_iter(rows.filter(has_text).take(SAMPLED_ROWS).map(|row| row.len()));
        // The sample may end within a row.
        counts.truncate(counts.len().saturating_sub(usize::from(start.len() as u64 == SAMPLED_BYTES)).max(1));
        (separator, counts)
    };
    let all = SEPARATORS.map(counts_with);
    let in_header = |(_, counts): &&(u8, Vec<usize>)| counts.first().copied().unwrap_or(0);
    let is_even = |it: &&(u8, Vec<usize>)| in_header(it) > 1 && it.1.iter().all(|&count| count == it.1[0]);
    match Vec::from_iter(all.iter().filter(is_even).map(|(separator, _)| *separator))[..] {
        [only] => return Ok(only),
        ref several if several.contains(&b'\t') => return Ok(b'\t'),
        [one, other, ..] => {
            refuse!(
                "both {:?} and {:?} could be what separates its cells; quote the cells that hold one",
                one as char,
                other as char
            )
        }
        [] => {}
    }
    // The row that does not fit will say so.
    if let Some((separator, _)) = all.iter().rev().filter(|it| in_header(it) > 1).max_by_key(in_header) {
        return Ok(*separator);
    }
    let is_table_below =
        |counts: &[usize]| counts.len() > 1 && counts[counts.len() / 2..].iter().all(|&count| count > 1);
    match all.iter().find(|(_, counts)| is_table_below(counts)) {
        Some((separator, _)) => {
            refuse!("its first line is one cell, but later ones hold {:?}; {TITLE}", *separator as char)
        }
        None => Ok(usual),
    }
}

impl<'a> Records<'a> {
    pub fn open(file: &'a Lines) -> Result<Self> {
        let (mut text, mut start) = (file.open()?, Vec::new());
        text.by_ref().take(SAMPLED_BYTES).read_to_end(&mut start).map_err(io_error)?;
        let (stated, usual) = (stated_separator(&start), if file.extension == "tsv" { b'\t' } else { b',' });
        let separator = stated.map_or_else(|| find_separator(&start, usual), Ok)?;
        start.drain(..stated.map_or(0, |_| "sep=;".len()));
        let text: Box<dyn Read> = Box::new(io::Cursor::new(start).chain(text));
        let strict = Strict { text, separator, state: State::BeforeCell, line: 1, first_line: 1, row_bytes: 0 };
        let (mut records, mut header) =
            (Self { separator, names: Vec::new(), reader: reader(strict, separator) }, StringRecord::new());
        if !records.next(&mut header)? {
            refuse!("it has no line that names its columns");
        }
        if header.len() > MAX_COLUMNS {
            refuse!("it has {} columns; the limit is {MAX_COLUMNS}", header.len());
        }
        records.names = header.iter().map(|name| name.trim().to_owned()).collect();
        // pandas names the columns of an array 0, 1 and so on.
        let named = || records.names.iter().skip_while(|name| name.is_empty());
        let are_counted = named().enumerate().all(|(at, name)| *name == at.to_string());
        if !are_counted
            && named().all(|name| name.contains(|c: char| c.is_ascii_digit()) && name.parse::<f64>().is_ok())
        {
            refuse!(
                "its first line holds only numbers, such as {}; add a line that names its columns",
                quoted(&header[header.len() - 1])
            );
        }
        Ok(records)
    }

    /// Returns false at the end. A row has a cell for each name, and any further ones are empty.
    pub fn next(&mut self, row: &mut StringRecord) -> Result<bool> {
        while self.reader.read_record(row).map_err(explain)? {
            // In a file of one column, that is how a null is written.
            let is_null = self.names.len() == 1 && row.len() == 1 && row[0].is_empty();
            if is_blank(row.as_byte_record()) && !is_null {
                continue;
            }
            let (names, line) = (&self.names, line_of(row));
            let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
            if !names.is_empty() && (row.len() < named || row.iter().skip(names.len()).any(|cell| !cell.is_empty())) {
                refuse!(
                    "line {line} has {} cells, but the header has {}; quote a cell that holds the separator, or {TITLE}",
                    row.len(),
                    names.len()
                );
            }
            if names.len() > 1 && row.iter().map(|cell| cell.trim_start_matches('\u{feff}').trim()).eq(names) {
                refuse!("line {line} repeats the header, as when files are joined; remove it");
            }
            return Ok(true);
        }
        Ok(false)
    }
}

pub fn line_of(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

fn explain(cause: csv::Error) -> Error {
    let line = cause.position().map_or(0, csv::Position::line);
    match cause.into_kind() {
        csv::ErrorKind::Io(cause) => io_error(cause),
        _ => invalid(format_args!("line {line} is not UTF-8 text; save it as UTF-8")),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    BeforeCell,
    Bare,
    Quoted,
    AfterQuote,
}

/// Passes text on, and fails at a stray quote. The parser would take all up to the next one as a cell, and lose those rows.
struct Strict<R> {
    text: R,
    separator: u8,
    state: State,
    line: usize,
    /// Of the row that it is in.
    first_line: usize,
    row_bytes: usize,
}

impl<R: Read> Read for Strict<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.text.read(bytes)?;
        let stray = |line: usize| {
            let cause = format_args!("a quoted cell of line {line} does not end with its quote");
            Err(io::Error::other(invalid(cause).advise("quote the whole cell, and double the quotes within it")))
        };
        for &byte in &bytes[..len] {
            (self.line, self.row_bytes) = (self.line + usize::from(byte == b'\n'), self.row_bytes + 1);
            self.state = match (self.state, byte) {
                (State::Quoted, b'"') => State::AfterQuote,
                (State::Quoted, _) | (State::BeforeCell | State::AfterQuote, b'"') => State::Quoted,
                (_, b'\n' | b'\r') => {
                    (self.first_line, self.row_bytes) = (self.line, 0);
                    State::BeforeCell
                }
                (_, byte) if byte == self.separator => {
                    // The parser keeps eight bytes for each cell.
                    self.row_bytes += 7;
                    State::BeforeCell
                }
                (State::AfterQuote, _) => return stray(self.first_line),
                _ => State::Bare,
            };
        }
        match () {
            () if len == 0 && !bytes.is_empty() && self.state == State::Quoted => stray(self.first_line),
            () if self.row_bytes > MAX_ROW_BYTES => Err(io::Error::other(invalid(format_args!(
                "line {} is longer than the limit of {}",
                self.first_line,
                Size(MAX_ROW_BYTES)
            )))),
            () => Ok(len),
        }
    }
}
