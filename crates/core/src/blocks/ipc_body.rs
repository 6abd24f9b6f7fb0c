//! Reads the body of an IPC message into a segment, and decompresses it on the way.
//!
//! The declared lengths are added up and reserved before anything is allocated.

use std::io::{self, Read, Seek, SeekFrom};

use arrow_buffer::Buffer;
use arrow_ipc::{CompressionType, Message};
use slicewire_protocol::error::{Result, Size, invalid, io_error, refuse};

use crate::ipc::BatchHeader;
use crate::segment::{ALIGNMENT, DirtyExtent};

/// In a compressed batch, each buffer begins with its uncompressed length.
const LENGTH_PREFIX_BYTES: u64 = 8;
/// This value in place of that length says that the buffer follows as it is.
const NOT_COMPRESSED: i64 = -1;

/// Where one buffer lies in a message's body.
struct StoredBuffer {
    /// The position in the input, after any length prefix.
    start: u64,
    stored_len: u64,
    uncompressed_len: usize,
    codec: Option<CompressionType>,
}

/// Returns the batch in a message: its rows, or the entries of its dictionary.
pub(super) fn batch_of(message: Message<'_>) -> Option<arrow_ipc::RecordBatch<'_>> {
    match message.header_as_dictionary_batch() {
        Some(dictionary) => dictionary.data(),
        None => message.header_as_record_batch(),
    }
}

/// Reads a batch's buffers from the body that is next in `input`, each to an aligned offset of one
/// allocation. Returns that allocation, and the header that describes it.
pub(super) fn read_body(
    mut header: BatchHeader,
    body_len: i64,
    input: &mut (impl Read + Seek),
    allocate: impl FnOnce(usize) -> Result<DirtyExtent>,
) -> Result<(BatchHeader, Buffer)> {
    let body_start = input.stream_position().map_err(io_error)?;
    let codec = header.compression.take();
    let mut stored_buffers = Vec::with_capacity(header.buffers.len());
    let mut total_len = 0_usize;
    for buffer in &mut header.buffers {
        check_within_body(buffer, body_len)?;
        let stored = locate(input, body_start, buffer, codec)?;
        *buffer = arrow_ipc::Buffer::new(total_len as i64, stored.uncompressed_len as i64);
        total_len = total_len.saturating_add(stored.uncompressed_len.next_multiple_of(ALIGNMENT));
        stored_buffers.push(stored);
    }

    let extent = allocate(total_len)
        .map_err(|error| error.context(format_args!("a batch holds {}", Size(total_len))))?;
    let extent = extent.overwrite(|bytes| read_buffers(&stored_buffers, input, bytes))?;
    Ok((header, extent.seal()))
}

/// Fills `out` with the buffers, each of which is padded with zeros to an aligned length.
fn read_buffers(
    buffers: &[StoredBuffer],
    input: &mut (impl Read + Seek),
    mut out: &mut [u8],
) -> Result<()> {
    for stored in buffers.iter().filter(|stored| stored.uncompressed_len > 0) {
        let (padded, rest) = out.split_at_mut(stored.uncompressed_len.next_multiple_of(ALIGNMENT));
        let (buffer, padding) = padded.split_at_mut(stored.uncompressed_len);
        let start = SeekFrom::Start(stored.start);
        input.seek(start).map_err(io_error)?;
        read_buffer(input.take(stored.stored_len), stored.codec, buffer)?;
        padding.fill(0);
        out = rest;
    }
    Ok(())
}

/// Returns the size that a message's buffers have once they are decompressed. Its body is next in
/// `input`.
pub fn uncompressed_body_len(message: Message, input: &mut (impl Read + Seek)) -> Result<usize> {
    let header = batch_of(message).map(BatchHeader::read).unwrap_or_default();
    let body_start = input.stream_position().map_err(io_error)?;
    let mut total_len = 0_usize;
    for buffer in &header.buffers {
        let stored = locate(input, body_start, buffer, header.compression)?;
        total_len = total_len.saturating_add(stored.uncompressed_len);
    }
    Ok(total_len)
}

fn check_within_body(buffer: &arrow_ipc::Buffer, body_len: i64) -> Result<()> {
    let offset = buffer.offset();
    let len = buffer.length();
    if len != 0 && (offset < 0 || len < 0 || offset.saturating_add(len) > body_len) {
        refuse!(
            "an IPC batch is corrupt: a buffer of {len} bytes at {offset} is outside its body \
             of {body_len}"
        );
    }
    Ok(())
}

/// Finds a buffer's bytes. In a compressed batch, that takes a read of its length prefix.
fn locate(
    input: &mut (impl Read + Seek),
    body_start: u64,
    buffer: &arrow_ipc::Buffer,
    codec: Option<CompressionType>,
) -> Result<StoredBuffer> {
    let start = body_start.saturating_add(buffer.offset() as u64);
    let len = buffer.length() as u64;
    if codec.is_none() || len == 0 {
        return Ok(StoredBuffer {
            start,
            stored_len: len,
            uncompressed_len: len as usize,
            codec: None,
        });
    }
    let Some(stored_len) = len.checked_sub(LENGTH_PREFIX_BYTES) else {
        refuse!("an IPC batch is corrupt: a compressed buffer has only {len} bytes");
    };
    let mut prefix = [0; LENGTH_PREFIX_BYTES as usize];
    input.seek(SeekFrom::Start(start)).map_err(io_error)?;
    input.read_exact(&mut prefix).map_err(io_error)?;
    let (uncompressed_len, codec) = match i64::from_le_bytes(prefix) {
        NOT_COMPRESSED => (stored_len as usize, None),
        declared @ 0.. => (declared as usize, codec),
        negative => refuse!("an IPC batch is corrupt: a compressed buffer claims {negative} bytes"),
    };
    Ok(StoredBuffer {
        start: start + LENGTH_PREFIX_BYTES,
        stored_len,
        uncompressed_len,
        codec,
    })
}

fn read_buffer(
    mut stored: impl Read,
    codec: Option<CompressionType>,
    out: &mut [u8],
) -> Result<()> {
    let outcome = match codec {
        None => return stored.read_exact(out).map_err(io_error),
        Some(CompressionType::LZ4_FRAME) => {
            read_to_the_end(lz4_flex::frame::FrameDecoder::new(stored), out)
        }
        Some(CompressionType::ZSTD) => {
            zstd::Decoder::new(stored).and_then(|decoder| read_to_the_end(decoder, out))
        }
        Some(other) => refuse!("the IPC compression {other:?} is unknown"),
    };
    outcome.map_err(|cause| invalid(format_args!("a compressed IPC buffer is corrupt: {cause}")))
}

/// Fills `out`, and fails if `decoder` has more.
fn read_to_the_end(mut decoder: impl Read, out: &mut [u8]) -> io::Result<()> {
    decoder.read_exact(out)?;
    if decoder.read(&mut [0])? > 0 {
        return Err(io::Error::other("it holds more than it declares"));
    }
    Ok(())
}
