//! Arrow IPC files and streams. Feather version 2 is another name for an IPC file.
//!
//! Both hold a schema and then messages, each of which is a record batch or a dictionary. A file
//! also has a footer that lists where the messages are.

mod batch_layout;
mod dictionaries;
mod messages;
mod on_demand;
mod sections;

use std::sync::Arc;

use arrow_ipc::Message;
use arrow_schema::{Fields, Schema, SchemaRef};
use messages::{CONTINUATION_MARKER, MessageReader};
use on_demand::OnDemandIpc;
use slicewire_core::blocks::{IpcDecoder, uncompressed_body_len};
use slicewire_core::dataset::Table;
use slicewire_core::ipc::{self, MAX_HEADER_BYTES};
use slicewire_protocol::error::{Result, Size, refuse};

use super::{Format, InputFile, MemberReader, OnDemandReader, OpenedFile, Outline};
use crate::storage::SourceFile;

/// An IPC file starts and ends with these bytes.
const MAGIC: &[u8] = b"ARROW1";
const FEATHER_1_MAGIC: &[u8] = b"FEA1";
const EXTENSIONS: &[&str] = &["arrow", "arrows", "ipc", "feather"];

/// The IPC file format, which has a footer.
pub struct IpcFile;

impl Format for IpcFile {
    fn extensions(&self) -> &'static [&'static str] {
        EXTENSIONS
    }

    fn magic(&self) -> Option<&'static [u8]> {
        Some(MAGIC)
    }

    /// The schema is taken from the footer, because Polars writes no readable one at the start.
    fn open<'a>(&self, file: &'a InputFile) -> Result<OpenedFile<'a>> {
        let mut footer_bytes = read_footer(file.contents)?;
        let (schema, footer) = ipc::schema::from_footer(&mut footer_bytes)?;
        let dictionaries = footer.dictionaries().into_iter().flatten();
        let batches = footer.recordBatches().into_iter().flatten();
        let offsets = dictionaries
            .chain(batches)
            .map(|block| block.offset() as u64);
        Ok(OpenedFile::of_member(IpcTable {
            file,
            schema: Arc::new(schema),
            locations: MessageLocations::Listed(offsets.collect()),
        }))
    }
}

/// Reads the footer of an IPC file. The footer is followed by its length and by the magic bytes.
fn read_footer(file: &SourceFile) -> Result<Vec<u8>> {
    let trailer_len = size_of::<u32>() + MAGIC.len();
    let trailer_start = file.len().saturating_sub(trailer_len as u64);
    let trailer = file.peek(trailer_start, trailer_len)?;
    let Some((footer_len, MAGIC)) = trailer.split_first_chunk() else {
        refuse!("it is truncated: an Arrow file ends with a footer, and this has none");
    };
    let footer_len = u32::from_le_bytes(*footer_len) as usize;
    if footer_len > MAX_HEADER_BYTES || footer_len as u64 > trailer_start {
        refuse!("its footer is corrupt: it claims {}", Size(footer_len));
    }
    file.peek(trailer_start - footer_len as u64, footer_len)
}

/// The IPC streaming format, which has no footer. The `.arrow` files of Hugging Face are streams.
pub struct IpcStream;

impl Format for IpcStream {
    fn extensions(&self) -> &'static [&'static str] {
        EXTENSIONS
    }

    fn recognises(&self, file: &InputFile) -> bool {
        // A stream from before Arrow 0.15 starts with a bare length, so only its name shows it.
        if EXTENSIONS.contains(&file.extension.as_str()) {
            return !file.first_bytes.starts_with(FEATHER_1_MAGIC);
        }
        // Raw values may happen to start with the same four bytes.
        file.extension != "bin"
            && file
                .first_bytes
                .starts_with(&CONTINUATION_MARKER.to_le_bytes())
    }

    fn open<'a>(&self, file: &'a InputFile) -> Result<OpenedFile<'a>> {
        let mut reader = MessageReader::new(file.contents);
        let Some(mut header) = reader.read_header()? else {
            refuse!("it is not an Arrow IPC stream: it has no schema");
        };
        let mut reservation = file.context.arena.budget().reserve(0)?;
        let schema = ipc::schema::from_message(&mut header, &mut reservation)?;
        Ok(OpenedFile::of_member(IpcTable {
            file,
            schema: Arc::new(schema),
            locations: MessageLocations::ConsecutiveFrom(reader.position()?),
        }))
    }
}

/// Where the messages after the schema are.
enum MessageLocations {
    /// The footer gives the offset of each message.
    Listed(Vec<u64>),
    /// The messages follow one another from this offset up to the end marker.
    ConsecutiveFrom(u64),
}

/// The table in an open IPC file or stream.
///
/// It is loaded as a single chunk, because a batch may need any dictionary that comes before it.
struct IpcTable<'a> {
    file: &'a InputFile<'a>,
    /// All the columns of the file, including those that are left out.
    schema: SchemaRef,
    locations: MessageLocations,
}

impl IpcTable<'_> {
    /// Calls `visit` for each message, with the reader at the start of that message's body.
    fn for_each_message(
        &self,
        mut visit: impl FnMut(Message, &mut MessageReader) -> Result<()>,
    ) -> Result<()> {
        match &self.locations {
            MessageLocations::Listed(offsets) => self.visit_listed(offsets, &mut visit),
            MessageLocations::ConsecutiveFrom(offset) => {
                self.visit_consecutive(*offset, &mut visit)
            }
        }
    }

    fn visit_listed(
        &self,
        offsets: &[u64],
        visit: &mut impl FnMut(Message, &mut MessageReader) -> Result<()>,
    ) -> Result<()> {
        let mut reader = MessageReader::new(self.file.contents);
        for &offset in offsets {
            reader.seek_to(offset)?;
            let Some(header) = reader.read_header()? else {
                refuse!("its footer is corrupt: it points at no message");
            };
            reader.visit_body(&header, visit)?;
        }
        Ok(())
    }

    fn visit_consecutive(
        &self,
        first_offset: u64,
        visit: &mut impl FnMut(Message, &mut MessageReader) -> Result<()>,
    ) -> Result<()> {
        let mut reader = MessageReader::new(self.file.contents);
        reader.seek_to(first_offset)?;
        while reader.remaining_bytes()? > 0 {
            let Some(header) = reader.read_header()? else {
                return reader.expect_end_of_file();
            };
            reader.visit_body(&header, visit)?;
        }
        tracing::warn!(
            path = ?self.file.path,
            "an Arrow stream has no end marker; if its writer was interrupted, rows are missing"
        );
        Ok(())
    }
}

impl MemberReader for IpcTable<'_> {
    fn read_chunk(&self, _chunk: usize) -> Result<Table> {
        let context = self.file.context;
        let mut decoder = IpcDecoder::new(
            self.schema.clone(),
            |name| context.keeps_column(name),
            context.arena,
        )?;
        self.for_each_message(|message, reader| {
            if let Some(body) = reader.mapped_body(message)?
                && decoder.view_in_place(message, &body)?
            {
                return Ok(());
            }
            decoder.decode(message, reader.body())
        })?;
        decoder.finish()
    }

    fn outline(&self) -> Result<Outline> {
        let mut rows = 0_usize;
        let mut bytes = 0_usize;
        self.for_each_message(|message, reader| {
            if let Some(batch) = message.header_as_record_batch() {
                rows = rows.saturating_add(batch.length().max(0) as usize);
                // An uncompressed batch of a mapped file is served from where it lies.
                if batch.compression().is_none() && reader.mapped_body(message)?.is_some() {
                    return Ok(());
                }
            }
            bytes = bytes.saturating_add(uncompressed_body_len(message, reader.body())?);
            Ok(())
        })?;
        let kept_fields: Fields = self
            .schema
            .fields()
            .iter()
            .filter(|field| self.file.context.keeps_column(field.name()))
            .cloned()
            .collect();
        Ok(Outline {
            schema: Arc::new(Schema::new(kept_fields)),
            rows,
            bytes,
        })
    }

    fn on_demand_reader(&self) -> Result<Option<Box<dyn OnDemandReader>>> {
        let context = self.file.context;
        let keeps_column = |name: &str| context.keeps_column(name);
        let budget = context.arena.budget();
        let mut on_demand = OnDemandIpc::new(self.schema.clone(), keeps_column, budget)?;
        self.for_each_message(|message, reader| {
            on_demand.add_message(message, reader.position()?)
        })?;
        Ok(Some(Box::new(on_demand)))
    }
}
