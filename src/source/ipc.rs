//! Arrow IPC files and streams, and Feather.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::Loader;
use super::file::{Reader, SourceFile};
use crate::dataset::Table;
use crate::error::{Result, Size, invalid, refuse};
use crate::ingest::{IpcDecoder, MAX_HEADER_BYTES, ipc_schema, parse_message, unreadable};

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: u32 = u32::MAX;

pub fn read_stream(file: &SourceFile, path: &Path, loader: &Loader) -> Result<Table> {
    let mut messages = Messages { file, reader: file.reader(0) };
    let Some(mut header) = messages.header()? else {
        refuse!("it is not an Arrow IPC stream: it has no schema");
    };
    let schema = Arc::new(ipc_schema::from_message(&mut header)?);
    let mut decoder = IpcDecoder::new(schema, |column| loader.keeps(column), loader.arena)?;
    loop {
        if messages.left()? == 0 {
            tracing::warn!(?path, "an Arrow stream has no end marker; if its writer was interrupted, rows are missing");
            break;
        }
        match messages.header()? {
            Some(header) => messages.decode(&header, &mut decoder)?,
            None => break,
        }
    }
    match messages.left()? {
        0 => decoder.finish(),
        left => refuse!("{} follow the end of its Arrow stream; store each stream in a file of its own", Size(left)),
    }
}

/// Goes by the footer, since Polars writes no readable schema at the start.
pub fn read_file(file: &SourceFile, loader: &Loader) -> Result<Table> {
    let mut footer = read_footer(file)?;
    let (schema, footer) = ipc_schema::from_footer(&mut footer)?;
    let mut decoder = IpcDecoder::new(Arc::new(schema), |column| loader.keeps(column), loader.arena)?;
    let mut messages = Messages { file, reader: file.reader(0) };
    for block in [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten() {
        messages.reader.seek(SeekFrom::Start(block.offset() as u64)).map_err(unreadable)?;
        let header = messages.header()?.ok_or_else(|| invalid("its footer is corrupt: it points at no message"))?;
        messages.decode(&header, &mut decoder)?;
    }
    decoder.finish()
}

fn read_footer(file: &SourceFile) -> Result<Vec<u8>> {
    let trailer_start = file.len().saturating_sub(4 + MAGIC.len() as u64);
    let trailer = file.peek(trailer_start, 4 + MAGIC.len())?;
    let Some((len, MAGIC)) = trailer.split_first_chunk() else {
        refuse!("it is truncated: an Arrow file ends with a footer, and this has none");
    };
    let len = u32::from_le_bytes(*len) as usize;
    match trailer_start.checked_sub(len as u64).filter(|_| len <= MAX_HEADER_BYTES) {
        Some(start) => file.peek(start, len),
        None => refuse!("its footer is corrupt: it claims {}", Size(len)),
    }
}

struct Messages<'a> {
    file: &'a SourceFile,
    reader: Reader,
}

impl Messages<'_> {
    fn left(&mut self) -> Result<usize> {
        Ok(self.file.len().saturating_sub(self.reader.stream_position().map_err(unreadable)?) as usize)
    }

    fn word(&mut self) -> Result<u32> {
        let mut word = [0; 4];
        self.reader.read_exact(&mut word).map_err(unreadable)?;
        Ok(u32::from_le_bytes(word))
    }

    /// The next message's header, or `None` at the end marker.
    fn header(&mut self) -> Result<Option<Vec<u8>>> {
        // Writers before Arrow 0.15 put no marker before the length.
        let len = match self.word()? {
            CONTINUATION => self.word()?,
            len => len,
        } as usize;
        if len > self.left()?.min(MAX_HEADER_BYTES) {
            refuse!("it is truncated, corrupt or not Arrow data: a message header claims {}", Size(len));
        }
        let mut header = vec![0; len];
        self.reader.read_exact(&mut header).map_err(unreadable)?;
        Ok((len > 0).then_some(header))
    }

    fn decode(&mut self, header: &[u8], decoder: &mut IpcDecoder) -> Result<()> {
        let message = parse_message(header)?;
        let (len, left) = (message.bodyLength() as usize, self.left()?);
        if len > left {
            refuse!("it is truncated or corrupt: a message claims {}, but {} remain", Size(len), Size(left));
        }
        let mapped = self.file.mapped(self.file.len() - left as u64, len);
        if !mapped.map_or(Ok(false), |body| decoder.view_in_place(message, &body))? {
            decoder.decode(message, &mut self.reader)?;
        }
        self.reader.seek(SeekFrom::Start(self.file.len() - (left - len) as u64)).map_err(unreadable)?;
        Ok(())
    }
}
