//! JSON Lines, in which each line is an object that makes one row.
//!
//! Arrow's reader parses the rows. The types are inferred here, because Arrow's own inference
//! changes values: it turns large integers into floats, and numbers beside strings into strings.

mod pieces;
mod raw_objects;
mod types;

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_json::ReaderBuilder;
use arrow_schema::{DataType, Schema, SchemaRef};
use arrow_select::concat::concat_batches;
use pieces::{VALUE_OVERHEAD_BYTES, parse_in_parallel};
use raw_objects::{has_json_text, quote_raw_objects};
use serde_json::Value;
use slicewire_core::json_column::is_text_field;
use slicewire_protocol::error::{Error, Result, invalid, refuse};
use types::JsonType;

use super::{MAX_COLUMNS, Scan, Syntax, TextFile, uncompressed_extension};
use crate::format::ReadContext;

/// What Arrow's reader takes for each key of the schema in each object, even if the key is absent.
const KEY_SLOT_BYTES: usize = 16;

const ONE_OBJECT_PER_LINE_ADVICE: &str =
    "write one object on each line, as pandas does with orient=\"records\", lines=True";

/// The syntax of JSON Lines.
pub struct JsonLines;

/// The type of the rows in one file.
#[derive(Clone)]
pub struct FileType {
    row_type: JsonType,
    /// The file's quoted path, for an error about files that disagree.
    file_name: String,
}

impl Syntax for JsonLines {
    const EXTENSIONS: &[&str] = &["jsonl", "ndjson", "json"];

    type Types = FileType;

    fn scan(file: &TextFile, context: &ReadContext) -> Result<Scan<FileType>> {
        let file_name = format!("{:?}", file.path);
        let mut row_type = JsonType::Null;
        let mut row_count = 0;
        parse_in_parallel(
            file,
            context.arena.budget(),
            VALUE_OVERHEAD_BYTES,
            |text, first_line| scan_lines(text, first_line, &file_name),
            |scanned| {
                let location = format_args!("from line {} of {file_name} on", scanned.first_line);
                row_type.merge(scanned.row_type, &location);
                row_count += scanned.row_count;
                Ok(())
            },
        )?;
        if row_count == 1 && uncompressed_extension(file.path) == "json" {
            refuse!("it is one JSON document, and not JSON Lines; {ONE_OBJECT_PER_LINE_ADVICE}");
        }
        Ok(Scan {
            types: FileType {
                row_type,
                file_name,
            },
            row_count,
            version_parameters: None,
        })
    }

    fn merge(types: &mut FileType, other: &FileType) {
        let other_type = other.row_type.clone();
        types.row_type.merge(other_type, &other.file_name);
    }

    /// Every file gets the same schema, in which a key that the file lacks is null.
    fn schemas(files: &[FileType]) -> Result<Vec<SchemaRef>> {
        let mut row_type = JsonType::Null;
        for file in files {
            let location = format_args!("its files disagree, from {} on", file.file_name);
            row_type.merge(file.row_type.clone(), &location);
        }
        let schema = Arc::new(Schema::new(row_type.to_columns()?));
        let key_count = schema.flattened_fields().len();
        if key_count == 0 {
            refuse!("it has no rows with any key");
        }
        if key_count > MAX_COLUMNS {
            refuse!("it has {key_count} different keys; the limit is {MAX_COLUMNS}");
        }
        Ok(vec![schema; files.len()])
    }

    fn read(
        file: &TextFile,
        schema: &SchemaRef,
        context: &ReadContext,
        consume: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        parse_in_parallel(
            file,
            context.arena.budget(),
            KEY_SLOT_BYTES * schema.flattened_fields().len(),
            |text, _first_line| read_lines(text, schema),
            |batches| {
                for batch in batches {
                    consume(batch)?;
                }
                Ok(())
            },
        )
    }
}

/// What the scan of some consecutive lines found.
struct ScannedLines {
    first_line: usize,
    row_type: JsonType,
    row_count: usize,
}

/// Infers the type of the rows in `text`, which starts at the line `first_line` of `file_name`.
fn scan_lines(text: &[u8], first_line: usize, file_name: &str) -> Result<ScannedLines> {
    let mut row_type = JsonType::Null;
    let mut row_count = 0;
    for (bytes, line) in text.split(|&byte| byte == b'\n').zip(first_line..) {
        let Ok(line_text) = str::from_utf8(bytes) else {
            refuse!("line {line} is not UTF-8 text; save it as UTF-8");
        };
        if line_text.trim_ascii().is_empty() {
            continue;
        }
        let row: Value =
            serde_json::from_str(line_text).map_err(|cause| not_json(&cause, line_text, line))?;
        if !row.is_object() {
            refuse!("line {line} is not an object; {ONE_OBJECT_PER_LINE_ADVICE}");
        }
        row_type
            .add_row(&row, &format_args!("line {line} of {file_name}"))
            .map_err(|error| error.context(format_args!("line {line}")))?;
        row_count += 1;
    }
    Ok(ScannedLines {
        first_line,
        row_type,
        row_count,
    })
}

fn not_json(cause: &serde_json::Error, line_text: &str, line: usize) -> Error {
    // Python's `json` module writes these two words, although JSON does not have them.
    if line_text.contains("NaN") || line_text.contains("Infinity") {
        return invalid(format_args!(
            "line {line} is not JSON at column {}; write null in place of NaN and Infinity",
            cause.column()
        ));
    }
    // The parser saw this line alone, so its own line number would mislead.
    let message = cause.to_string();
    let message = message.replace(" at line 1 column ", " at column ");
    invalid(format_args!(
        "line {line} is not JSON: {message}; {ONE_OBJECT_PER_LINE_ADVICE}"
    ))
}

/// Parses whole lines into the columns of `schema`.
fn read_lines(text: &[u8], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let mut text = Cow::Borrowed(text);
    if schema.fields().iter().any(|field| has_json_text(field)) {
        text = Cow::Owned(quote_raw_objects(&text, schema.fields()).map_err(invalid)?);
    }
    let max_rows = memchr::memchr_iter(b'\n', &text).count() + 1;
    let reader = ReaderBuilder::new(schema.clone())
        .with_batch_size(max_rows)
        .build(&text[..])
        .map_err(invalid)?;
    reader.collect::<Result<_, _>>().map_err(invalid)
}

/// Reads small tables into common types, if Arrow's own inference would change their values.
///
/// Returns `None` only if all lines have been checked, and Arrow's inference is safe. Fails if a
/// line cannot be checked, or if a key has values that no single type holds.
pub fn read_json_if_arrow_is_lossy(texts: &[&str]) -> Result<Option<Vec<RecordBatch>>> {
    let mut row_type = JsonType::Null;
    for (index, text) in texts.iter().enumerate() {
        let file_name = match texts.len() {
            1 => "the file".to_owned(),
            count => format!("file {} of the {count} that share its types", index + 1),
        };
        let scanned = scan_lines(text.as_bytes(), 1, &file_name)?;
        row_type.merge(scanned.row_type, &file_name);
    }
    let columns = row_type.to_columns().map_err(|error| {
        error.with_advice("give each key values of one type, or leave the file out with `ignore`")
    })?;
    let schema = Arc::new(Schema::new(columns));
    let is_lossy_in_arrow = schema
        .flattened_fields()
        .into_iter()
        .any(|field| is_text_field(field) || *field.data_type() == DataType::UInt64);
    if !is_lossy_in_arrow {
        return Ok(None);
    }

    let mut tables = Vec::with_capacity(texts.len());
    for text in texts {
        let batches = read_lines(text.as_bytes(), &schema)?;
        tables.push(concat_batches(&schema, &batches).map_err(invalid)?);
    }
    Ok(Some(tables))
}
