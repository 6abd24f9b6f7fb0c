//! JSON Lines: an object on each line.

use std::io::{BufRead, Read};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_json::ReaderBuilder;
use arrow_schema::{Schema, SchemaRef};
use rayon::prelude::*;
use serde_json::Value;

use super::json_types::Kind;
use super::{BATCH_BYTES, Lines, MAX_COLUMNS, MAX_ROW_BYTES, Syntax};
use crate::error::{Result, Size, contain, invalid, io_error, refuse};
use crate::source::format::Reading;

/// What a value takes while it is parsed, besides its text.
const VALUE_BYTES: usize = 80;
const ONE_ON_EACH_LINE: &str = "write one object on each line, as pandas does with orient=\"records\", lines=True";

pub struct JsonLines;

/// Whole lines.
#[derive(Default)]
struct Piece {
    text: Vec<u8>,
    first_line: usize,
    /// About the memory that parsing it takes.
    weight: usize,
}

/// Has all cores turn pieces of the file into something, and gives `keep` each in turn. An object takes `object_bytes`.
fn each_piece<T: Send>(
    file: &Lines,
    reading: &Reading,
    object_bytes: usize,
    parse: impl Fn(&Piece) -> Result<T> + Sync,
    mut keep: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (mut text, mut line, budget) = (file.open()?, 1, reading.arena.budget());
    let piece_weight = (4 * BATCH_BYTES).min(budget.limit() / 16 / rayon::current_num_threads().pow(2)).max(1);
    loop {
        let (mut pieces, mut charge) = (Vec::new(), budget.reserve(0)?);
        while pieces.len() < rayon::current_num_threads() && !text.fill_buf().map_err(io_error)?.is_empty() {
            let mut piece = Piece { first_line: line, ..Piece::default() };
            while piece.weight < piece_weight {
                let start = piece.text.len();
                match text.by_ref().take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut piece.text).map_err(io_error)? {
                    0 => break,
                    MAX_ROW_BYTES => {
                        refuse!("line {line} is longer than the limit of {}; {ONE_ON_EACH_LINE}", Size(MAX_ROW_BYTES))
                    }
                    len => {
                        let count = |byte: u8| memchr::memchr_iter(byte, &piece.text[start..]).count();
                        piece.weight += 4 * len + count(b',') * VALUE_BYTES + count(b'{') * object_bytes;
                    }
                }
                line += 1;
            }
            charge.grow(piece.weight)?;
            pieces.push(piece);
        }
        if pieces.is_empty() {
            return Ok(());
        }
        let parsed: Vec<_> = pieces.par_iter().map(|piece| contain(|| parse(piece))).collect();
        parsed.into_iter().try_for_each(|one| keep(one?))?;
    }
}

/// Also gives the piece's first line, and its number of rows.
fn kind_of(piece: &Piece) -> Result<(Kind, usize, usize)> {
    let (mut kind, mut rows) = (Kind::Null, 0);
    for (text, line) in piece.text.split(|&byte| byte == b'\n').zip(piece.first_line..) {
        let Ok(text) = str::from_utf8(text) else { refuse!("line {line} is not UTF-8 text; save it as UTF-8") };
        match serde_json::from_str(text) {
            _ if text.trim_ascii().is_empty() => continue,
            Ok(row @ Value::Object(_)) => {
                kind.add(&row, 0).map_err(|error| error.context(format_args!("line {line}")))?
            }
            Ok(_) => refuse!("line {line} is not an object; {ONE_ON_EACH_LINE}"),
            Err(cause) if text.contains("NaN") || text.contains("Infinity") => {
                refuse!("line {line} is not JSON at column {}; write null in place of NaN and Infinity", cause.column())
            }
            Err(cause) => {
                let what = cause.to_string().replace(" at line 1 column ", " at column ");
                refuse!("line {line} is not JSON: {what}; {ONE_ON_EACH_LINE}")
            }
        }
        rows += 1;
    }
    Ok((kind, piece.first_line, rows))
}

impl Syntax for JsonLines {
    const EXTENSIONS: &[&str] = &["jsonl", "ndjson", "json"];

    type Types = Kind;

    fn scan(file: &Lines, reading: &Reading) -> Result<(Kind, usize)> {
        let (mut all, mut rows) = (Kind::Null, 0);
        each_piece(file, reading, VALUE_BYTES, kind_of, |(kind, line, more)| {
            rows += more;
            all.join(kind).map_err(|error| error.context(format_args!("from line {line} on")))
        })?;
        if rows == 1 && file.extension == "json" {
            refuse!("it is one JSON document, and not JSON Lines; {ONE_ON_EACH_LINE}");
        }
        Ok((all, rows))
    }

    fn join(mut so_far: Kind, more: &Kind) -> Result<Kind> {
        so_far.join(more.clone()).map(|()| so_far)
    }

    fn schemas(all: Vec<Kind>) -> Result<Vec<SchemaRef>> {
        let (files, mut common) = (all.len(), Kind::Null);
        all.into_iter().try_for_each(|kind| common.join(kind)).map_err(|error| error.context("its files disagree"))?;
        let schema = Arc::new(Schema::new(common.fields()));
        match schema.flattened_fields().len() {
            0 => refuse!("it has no rows with any key"),
            keys if keys > MAX_COLUMNS => refuse!("it has {keys} different keys; the limit is {MAX_COLUMNS}"),
            _ => Ok(vec![schema; files]),
        }
    }

    fn read(
        file: &Lines,
        schema: &SchemaRef,
        reading: &Reading,
        keep: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let parse = |piece: &Piece| {
            let rows = memchr::memchr_iter(b'\n', &piece.text).count() + 1;
            let reader = ReaderBuilder::new(schema.clone()).with_batch_size(rows).build(&piece.text[..]);
            reader.and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(invalid)
        };
        // Each object gets a place for every key that it lacks.
        let object_bytes = 16 * schema.flattened_fields().len();
        each_piece(file, reading, object_bytes, parse, |batches| batches.into_iter().try_for_each(&mut *keep))
    }
}
