//! Turns the IPC messages of a read into frames, which say where each buffer's bytes lie.

use std::fs::File;
use std::sync::Arc;

use bytes::Buf;
use slicewire_core::cut::Delivery;
use slicewire_core::ipc::{self, BatchHeader, Message, parse_message};
use slicewire_core::segment::{Budget, BufferLoan, Rope};
use slicewire_protocol::error::{Error, Result, Tag};
use slicewire_protocol::shm::{
    ArrayNode, BatchLayout, BufferRequest, FrameKind, INLINE_ALIGNMENT, INLINE_SEGMENT, Piece,
    release_frame, segment_frame,
};
use slicewire_read::plan::Plan;
use slicewire_read::stream::MessageStream;

use super::buffer_writer::{BufferWriter, Copying, wire_number};
use super::segment_table::SegmentTable;
use crate::access::Caller;
use crate::service::Framing;

/// A smaller read is sent through the socket. That is cheaper than mapping, and the client's arrays
/// then keep no shared memory alive.
const MIN_SHARED_BYTES: f64 = (256 << 10) as f64;
/// So many inline bytes of a group are copied out of their chunks, and need no reservation.
const MAX_DETACHED_BYTES: usize = 128 << 10;
/// Scattered rows are mapped only if they are at least this share of their datasets, since mapping
/// has a cost for each segment.
const MIN_MAPPED_SHARE: f64 = 1.0 / 512.0;

/// Returns the frame that ends a failed read or upload.
pub fn error_frame(error: &Error) -> Vec<u8> {
    FrameKind::Error.frame(error.client_message().as_bytes())
}

/// Makes the frames of one read.
///
/// A client that shares buffers gets each Arrow buffer as one piece, in the first of these ways
/// that is open: as a view of a segment, in a client buffer, or through the socket. Any other
/// client joins the pieces itself.
pub struct Framer {
    budget: Arc<Budget>,
    /// The segments that the read has used. This is `None` if the read maps none.
    segments: Option<SegmentTable>,
    /// This is `None` if the read uses no client buffers.
    writer: Option<BufferWriter>,
    /// Whether the client wants to change its batches, which rules out views of segments.
    is_writable: bool,
    /// The bytes that the current group sends through the socket.
    inline_len: usize,
    attachments: GroupAttachments,
}

/// What must be done, or sent, before the frames of a group.
#[derive(Default)]
pub struct GroupAttachments {
    /// This is false if no group has been framed since the attachments were last taken.
    pub begins_group: bool,
    /// The segments that the group is the first to use, in the order of their numbers.
    pub segments: Vec<Handover>,
    pub loans: Vec<BufferLoan>,
    pub copying: Option<Copying>,
}

/// A frame that goes out together with a descriptor.
pub struct Handover {
    pub frame: Vec<u8>,
    pub descriptor: File,
}

impl Framing for Framer {
    const MIN_WRITE_BYTES: usize = 2 << 20;

    fn begin(&mut self, caller: &Caller, plan: &mut Plan) -> Delivery {
        // Compressed bytes could not be mapped, and the socket is faster than any codec.
        plan.output.compression = None;
        let read_bytes = plan.rows() as f64 * plan.row_bytes();
        if read_bytes < MIN_SHARED_BYTES {
            self.writer = None;
        } else if !self.is_writable && is_worth_mapping(plan, read_bytes) {
            self.segments = Some(SegmentTable::new(self.budget.clone(), caller.clone()));
        }
        if self.segments.is_some() || self.writer.is_some() {
            Delivery::Mapped
        } else {
            Delivery::Sent
        }
    }

    fn prepare(&self, stream: &mut MessageStream) {
        if let Some(writer) = &self.writer {
            // SAFETY: `begin` has turned compression off. A placeholder is the only piece of its
            // Arrow buffer, and `locate_buffer` looks for one before it does anything else with
            // those.
            unsafe { stream.write_into(writer.buffers.clone()) };
        }
    }

    fn frame(&mut self, message: Message, chunk: &mut Rope) -> Result<()> {
        let parsed = parse_message(&message.header)?;
        let dictionary = parsed.header_as_dictionary_batch();
        let dictionary_id = dictionary.map(|dictionary| dictionary.id());
        let batch = match dictionary {
            Some(dictionary) => dictionary.data(),
            None => parsed.header_as_record_batch(),
        };
        let Some(header) = batch.map(BatchHeader::read) else {
            frame_schema(message, chunk);
            return Ok(());
        };
        self.frame_batch(dictionary_id, &header, message, chunk);
        // A batch's dictionaries come before it, so only the record batch completes its segments.
        if dictionary_id.is_none()
            && let Some(segments) = &mut self.segments
        {
            segments.finish_batch(chunk);
        }
        Ok(())
    }

    fn finish_group(&mut self, chunk: &mut Rope) -> Result<()> {
        // This may fail, so it comes before any buffer is lent, which only the client could undo.
        self.attachments.segments = self.open_new_segments()?;
        self.attachments.begins_group = true;
        let inline_len = std::mem::take(&mut self.inline_len);
        let Some(writer) = &mut self.writer else {
            return Ok(());
        };
        self.attachments.loans = writer.buffers.lend_group();
        for loan in &self.attachments.loans {
            chunk.append(release_frame(wire_number(loan.number)).into());
        }
        // The reservations cover both the bytes to be copied and the inline ones. If the latter are
        // few, the copies take them over. The outbox would otherwise count the tiny frames as
        // large.
        let mut reservations = Rope::default();
        if !self.attachments.loans.is_empty() && inline_len <= MAX_DETACHED_BYTES {
            reservations = chunk.take_reservations();
            // Frames that wait for a paused client must not keep chunks alive without a
            // reservation.
            let pieces: Vec<&[u8]> = chunk.pieces().collect();
            *chunk = Rope::from(pieces.concat());
        }
        self.attachments.copying = writer.start_copying(reservations);
        Ok(())
    }

    fn bytes_buffered(&self) -> usize {
        self.writer.as_ref().map_or(0, |writer| writer.total_bytes)
    }
}

impl Framer {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self {
            budget,
            segments: None,
            writer: None,
            is_writable: false,
            inline_len: 0,
            attachments: GroupAttachments::default(),
        }
    }

    /// Lets the read use the client's buffers.
    pub fn with_buffers(self, writer: BufferWriter, request: BufferRequest) -> Self {
        Self {
            writer: Some(writer),
            is_writable: request.is_writable,
            ..self
        }
    }

    /// Returns what belongs to the group that was framed last. A second call returns nothing.
    pub fn take_attachments(&mut self) -> GroupAttachments {
        std::mem::take(&mut self.attachments)
    }

    /// Opens the segments that the client has not been given yet.
    fn open_new_segments(&mut self) -> Result<Vec<Handover>> {
        let Some(segments) = &mut self.segments else {
            return Ok(Vec::new());
        };
        let mut handovers = Vec::new();
        for unsent in segments.take_unsent() {
            let segment = &unsent.segment;
            let descriptor = segment.file.open_for_client().map_err(|cause| {
                Tag::Unavailable.error(format_args!("cannot open a segment: {cause}; retry"))
            })?;
            let frame = segment_frame(&segment.key, segment.addresses.len());
            handovers.push(Handover { frame, descriptor });
        }
        Ok(handovers)
    }

    fn frame_batch(
        &mut self,
        dictionary_id: Option<i64>,
        header: &BatchHeader,
        message: Message,
        chunk: &mut Rope,
    ) {
        let contents = match dictionary_id {
            Some(_) => Contents::Dictionary,
            None => Contents::Rows,
        };
        let located = self.locate_buffers(&header.buffers, message.body, contents);
        let nodes = header.nodes.iter().map(|node| ArrayNode {
            len: node.length(),
            null_count: node.null_count(),
        });
        let layout = BatchLayout {
            dictionary_id,
            rows: header.rows,
            nodes,
            variadic_buffer_counts: &header.data_buffer_counts,
            piece_counts: &located.piece_counts,
            pieces: &located.pieces,
            app_metadata: &message.app_metadata,
            inline_len: located.inline_bytes.len(),
        };
        self.inline_len += located.inline_bytes.len();
        chunk.append(layout.encode().into());
        chunk.append(located.inline_bytes);
    }

    /// Decides where the client gets the bytes of each of the `buffers`, which lie in `body`.
    fn locate_buffers(
        &mut self,
        buffers: &[arrow_ipc::Buffer],
        mut body: Rope,
        contents: Contents,
    ) -> LocatedBuffers {
        let mut located = LocatedBuffers {
            piece_counts: Vec::with_capacity(buffers.len()),
            pieces: Vec::with_capacity(buffers.len()),
            inline_bytes: body.take_reservations(),
        };
        let body_len = body.len();
        for buffer in buffers {
            let first_piece = located.pieces.len();
            if buffer.length() > 0 {
                let padding_len = buffer.offset() as usize - (body_len - body.len());
                body.advance(padding_len);
                let bytes = body.split_off_front(buffer.length() as usize);
                self.locate_buffer(bytes, contents, &mut located);
            }
            located
                .piece_counts
                .push(located.pieces.len() - first_piece);
        }
        located
    }

    /// Adds the pieces of one Arrow buffer to `located`.
    fn locate_buffer(&mut self, mut bytes: Rope, contents: Contents, located: &mut LocatedBuffers) {
        if let Some(writer) = &mut self.writer
            && let Some(piece) = bytes.only_piece().and_then(|only| writer.locate(only))
        {
            located.pieces.push(piece);
            return;
        }
        let may_be_views = self.writer.is_none() || bytes.only_piece().is_some();
        if may_be_views
            && let Some(segments) = &mut self.segments
            && located.push_views(&bytes, segments)
        {
            return;
        }
        // A dictionary serves many batches, and would keep a client buffer from being reused.
        if contents == Contents::Rows
            && let Some(writer) = &mut self.writer
            && let Some(piece) = writer.copy_later(&mut bytes)
        {
            located.pieces.push(piece);
            return;
        }
        located.push_inline(bytes);
    }
}

/// What a batch frame holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    Rows,
    Dictionary,
}

fn is_worth_mapping(plan: &Plan, read_bytes: f64) -> bool {
    if !plan.is_scattered() {
        return true;
    }
    // A client would map whole fetched chunks for single rows, and keep them from being evicted.
    if plan.is_on_demand() {
        return false;
    }
    let dataset_bytes: f64 = plan.datasets().map(|dataset| dataset.bytes() as f64).sum();
    read_bytes >= dataset_bytes * MIN_MAPPED_SHARE
}

fn frame_schema(message: Message, chunk: &mut Rope) {
    let mut schema = Rope::default();
    ipc::stream::frame(message, &mut schema);
    chunk.append(FrameKind::Schema.header(schema.len()).into());
    chunk.append(schema);
}

/// The buffers of one batch, as the lists that its frame holds.
struct LocatedBuffers {
    /// How many pieces each buffer has.
    piece_counts: Vec<usize>,
    pieces: Vec<Piece>,
    /// The bytes that are not in shared memory, and that are sent at the end of the frame.
    inline_bytes: Rope,
}

impl LocatedBuffers {
    /// Adds a piece for each piece of `bytes`, of which those outside any segment are sent inline.
    /// If that is all of them, this adds nothing and returns false.
    fn push_views(&mut self, bytes: &Rope, segments: &mut SegmentTable) -> bool {
        let views: Vec<_> = bytes
            .buffers()
            .map(|piece| segments.locate(piece))
            .collect();
        if views.iter().all(Option::is_none) {
            return false;
        }
        for (view, piece_bytes) in views.into_iter().zip(bytes.buffers()) {
            match view {
                Some(piece) => self.pieces.push(piece),
                None => self.push_inline(piece_bytes.clone().into()),
            }
        }
        true
    }

    /// Adds `bytes` as one piece, which the client can use without a copy.
    fn push_inline(&mut self, bytes: Rope) {
        self.inline_bytes.pad_to(INLINE_ALIGNMENT);
        self.pieces.push(Piece {
            segment: INLINE_SEGMENT,
            offset: self.inline_bytes.len(),
            len: bytes.len(),
        });
        self.inline_bytes.append(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inline_buffers_are_joined_and_aligned_and_lose_their_padding() {
        let buffers = [(0, 5), (64, 0), (64, 2)];
        let buffers = buffers.map(|(offset, len)| arrow_ipc::Buffer::new(offset, len));
        let mut body = Rope::default();
        for piece in [&b"abc"[..], b"de", &[0xff; 59], b"fg"] {
            body.push(piece.into());
        }
        let located = Framer::new(Budget::new(0)).locate_buffers(&buffers, body, Contents::Rows);

        let inline = |offset, len| Piece {
            segment: INLINE_SEGMENT,
            offset,
            len,
        };
        assert_eq!(located.piece_counts, [1, 0, 1]);
        assert_eq!(located.pieces, [inline(0, 5), inline(16, 2)]);
        let sent: Vec<_> = located.inline_bytes.pieces().collect();
        assert_eq!(sent.concat(), b"abcde\0\0\0\0\0\0\0\0\0\0\0fg");
    }
}
