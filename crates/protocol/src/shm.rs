//! The shared-memory protocol, by which a client on the server's machine maps the server's memory.
//!
//! `docs/same-host.md` specifies the protocol, and this module has its constants and layouts. All
//! numbers are little-endian. A session goes like this:
//!
//! 1. The client gets an [`Invitation`] over the network, and connects to one of its Unix sockets.
//! 2. The client sends a [`Greeting`], and the server answers with the invitation's proof.
//! 3. The client sends a ticket, perhaps after a [`BufferRequest`], or [`UPLOAD_MARKER`].
//! 4. The server answers with frames, each of which begins with a [`FrameKind`] and a length.
//! 5. At any time, the client returns the buffers that it is done with, by [`RETURN_MARKER`].

use serde::{Deserialize, Serialize};

/// The only version of the protocol that the server speaks. It closes the connection of a client
/// that greets it with another, and that client reads over the network.
pub const VERSION: u8 = 2;

/// The longest W3C `traceparent` that may follow a ticket.
pub const MAX_TRACEPARENT_BYTES: usize = 512;

/// Begins an upload. It stands where a read has the length of its ticket, and no ticket is so long.
pub const UPLOAD_MARKER: u32 = u32::from_le_bytes(*b"SEND");

/// Begins a [`BufferRequest`]. It stands where a read has the length of its ticket.
pub const BUFFERS_MARKER: u32 = u32::from_le_bytes(*b"BUFS");

/// Begins the return of a buffer, whose number follows as an `i64`.
pub const RETURN_MARKER: u32 = u32::from_le_bytes(*b"BACK");

/// The most buffers that a [`BufferRequest`] may ask for.
pub const MAX_BUFFERS: u32 = 64;

/// What an uploading client sends once it has written a message's body into the server's file.
pub const BODY_WRITTEN: u32 = 0;

/// The segment number that stands for the bytes which a batch frame carries itself. The segments
/// that a client maps are numbered from 1, in the order of their Segment frames. Its buffers have
/// negative numbers.
pub const INLINE_SEGMENT: i64 = 0;

/// The inline bytes of a batch frame, and each buffer within them, begin at a multiple of this.
pub const INLINE_ALIGNMENT: usize = 16;

/// The length of a frame's kind and length, which are a `u64` each.
const FRAME_HEADER_BYTES: usize = 16;

/// The answer to the action `local`: how to reach the server's memory with the caller's rights.
#[derive(Debug, Serialize, Deserialize)]
pub struct Invitation {
    /// The Unix sockets to try. A name that begins with `@` is in Linux's abstract namespace.
    pub sockets: Vec<String>,
    /// The secret for the [`Greeting`], as 32 hexadecimal digits.
    pub pass: String,
    /// The secret with which the real server answers the greeting, as 32 hexadecimal digits.
    pub proof: String,
    /// The server's [`VERSION`].
    pub protocol: u8,
    /// Whether the sockets take uploads too.
    pub uploads: bool,
    /// Whether a read may begin with a [`BufferRequest`].
    pub buffers: bool,
}

/// Asks that the next read write its batches into buffers which the client shares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BufferRequest {
    /// The read pauses while the client has so many buffers, including those of earlier reads.
    pub max_lent: usize,
    /// Whether even rows that could be mapped where they lie are copied, so that the client may
    /// change them.
    pub is_writable: bool,
}

impl BufferRequest {
    /// Reads the two numbers that follow [`BUFFERS_MARKER`], or returns `None` if they are invalid.
    pub fn new(max_lent: u32, writable: u32) -> Option<Self> {
        if !(1..=MAX_BUFFERS).contains(&max_lent) || writable > 1 {
            return None;
        }
        Some(Self {
            max_lent: max_lent as usize,
            is_writable: writable == 1,
        })
    }
}

/// The first bytes that a client sends on the socket.
#[derive(Debug, Clone, Copy)]
pub struct Greeting {
    /// The version of the protocol that the client speaks.
    pub version: u8,
    /// The invitation's pass, as the number that its digits spell.
    pub pass: u128,
}

impl Greeting {
    /// The bytes before the version.
    pub const MAGIC: &[u8; 7] = b"slicew\x00";
    /// The length of the magic bytes, the version and the pass together.
    pub const BYTES: usize = 24;

    /// Reads a greeting, or returns `None` if the bytes are not of this protocol.
    pub fn parse(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let after_magic = bytes.strip_prefix(Self::MAGIC)?;
        let (&version, pass) = after_magic.split_first()?;
        // The pass comes in the order of its digits.
        let pass = u128::from_be_bytes(pass.try_into().ok()?);
        Some(Self { version, pass })
    }
}

/// What a frame from the server holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    /// The request has succeeded. The frame is empty after a read, and has an upload's receipt.
    End = 0,
    /// The request has failed. The frame has the tagged message.
    Error = 1,
    /// The schema of a read, as an encapsulated Arrow IPC message.
    Schema = 2,
    /// A segment's key and size. The frame comes with a descriptor of the segment's file.
    Segment = 3,
    /// A [`BatchLayout`] of one column, which replaces a dictionary.
    Dictionary = 4,
    /// A [`BatchLayout`] of rows.
    Batch = 5,
    /// The number of a segment that this read will not use again, or of a buffer whose batches have
    /// all been sent.
    Release = 6,
    /// The server is ready for an upload's next bytes. If the frame comes with a descriptor, the
    /// client writes the body of its message into that file.
    Room = 7,
    /// The number and the size of a buffer that holds the next batches, and the count of lent
    /// buffers at which the read will pause. At the buffer's first loan, the frame comes with a
    /// descriptor of its file.
    Lend = 8,
    /// The number of a buffer that will never be lent again, and that the client should unmap.
    Retire = 9,
}

impl FrameKind {
    /// Returns a whole frame of this kind.
    pub fn frame(self, payload: &[u8]) -> Vec<u8> {
        let mut frame = self.header_with_capacity(payload.len(), payload.len());
        frame.extend_from_slice(payload);
        frame
    }

    /// Returns the start of a frame, for a sender that writes the payload from where it lies.
    pub fn header(self, payload_len: usize) -> Vec<u8> {
        self.header_with_capacity(payload_len, 0)
    }

    fn header_with_capacity(self, payload_len: usize, spare_capacity: usize) -> Vec<u8> {
        let mut header = Vec::with_capacity(FRAME_HEADER_BYTES + spare_capacity);
        header.extend((self as u64).to_le_bytes());
        header.extend((payload_len as u64).to_le_bytes());
        header
    }
}

/// Returns a Segment frame. Two frames with the same `key` are about the same memory.
pub fn segment_frame(key: &[u8; 16], segment_len: usize) -> Vec<u8> {
    let segment_len = (segment_len as u64).to_le_bytes();
    FrameKind::Segment.frame(&[&key[..], &segment_len].concat())
}

/// Returns a Release frame.
pub fn release_frame(number: i64) -> Vec<u8> {
    FrameKind::Release.frame(&number.to_le_bytes())
}

/// Returns a Lend frame.
pub fn lend_frame(buffer_number: i64, buffer_len: usize, max_lent: usize) -> Vec<u8> {
    let words = [buffer_number, buffer_len as i64, max_lent as i64].map(i64::to_le_bytes);
    FrameKind::Lend.frame(words.as_flattened())
}

/// Returns a Retire frame.
pub fn retire_frame(buffer_number: i64) -> Vec<u8> {
    FrameKind::Retire.frame(&buffer_number.to_le_bytes())
}

/// The counts of one array in a batch, as in Arrow IPC's `FieldNode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ArrayNode {
    /// The number of values.
    pub len: i64,
    /// How many of the values are null.
    pub null_count: i64,
}

/// A run of an Arrow buffer's bytes, and where a client finds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Piece {
    /// The number of the segment or the buffer that holds the bytes, or [`INLINE_SEGMENT`].
    pub segment: i64,
    /// Where the bytes begin in that segment.
    pub offset: usize,
    /// The number of bytes.
    pub len: usize,
}

/// The contents of a Batch or Dictionary frame: an Arrow IPC record batch in which each buffer is
/// a list of [`Piece`]s.
#[derive(Debug)]
pub struct BatchLayout<'a, Nodes> {
    /// The dictionary that the batch replaces, or `None` for a batch of rows.
    pub dictionary_id: Option<i64>,
    /// The number of rows.
    pub rows: i64,
    /// An iterator of an [`ArrayNode`] for each array, in IPC's order.
    pub nodes: Nodes,
    /// The number of data buffers of each view array, as in IPC's `variadicBufferCounts`.
    pub variadic_buffer_counts: &'a [i64],
    /// The number of pieces of each buffer, in IPC's order.
    pub piece_counts: &'a [usize],
    /// The pieces of all buffers, one buffer after another.
    pub pieces: &'a [Piece],
    /// What Flight would send as the message's `app_metadata`.
    pub app_metadata: &'a [u8],
    /// The number of inline bytes, which end the frame.
    pub inline_len: usize,
}

impl<Nodes: ExactSizeIterator<Item = ArrayNode>> BatchLayout<'_, Nodes> {
    /// Returns the frame up to its inline bytes, which the sender must write next.
    pub fn encode(self) -> Vec<u8> {
        let kind = match self.dictionary_id {
            Some(_) => FrameKind::Dictionary,
            None => FrameKind::Batch,
        };
        let head = [
            self.dictionary_id.unwrap_or(0),
            self.rows,
            self.app_metadata.len() as i64,
            self.inline_len as i64,
            self.nodes.len() as i64,
            self.variadic_buffer_counts.len() as i64,
            self.piece_counts.len() as i64,
            self.pieces.len() as i64,
        ];
        let word_count = head.len()
            + 2 * self.nodes.len()
            + self.variadic_buffer_counts.len()
            + self.piece_counts.len()
            + 3 * self.pieces.len();
        let unpadded_len = word_count * size_of::<i64>() + self.app_metadata.len();
        let padded_len = unpadded_len.next_multiple_of(INLINE_ALIGNMENT);

        let mut frame = kind.header_with_capacity(padded_len + self.inline_len, padded_len);
        put_words(&mut frame, &head);
        for node in self.nodes {
            put_words(&mut frame, &[node.len, node.null_count]);
        }
        put_words(&mut frame, self.variadic_buffer_counts);
        for &count in self.piece_counts {
            put_words(&mut frame, &[count as i64]);
        }
        for piece in self.pieces {
            let words = [piece.segment, piece.offset as i64, piece.len as i64];
            put_words(&mut frame, &words);
        }
        frame.extend_from_slice(self.app_metadata);
        frame.resize(FRAME_HEADER_BYTES + padded_len, 0);
        frame
    }
}

#[inline]
fn put_words(frame: &mut Vec<u8>, words: &[i64]) {
    for word in words {
        frame.extend_from_slice(&word.to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_needs_the_magic_bytes() {
        let mut bytes = *b"slicew\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x02";
        let greeting = Greeting::parse(&bytes).unwrap();
        assert_eq!(greeting.version, 2);
        assert_eq!(greeting.pass, 0x0102);
        bytes[6] = b'!';
        assert!(Greeting::parse(&bytes).is_none());
    }

    #[test]
    fn a_batch_has_the_documented_layout() {
        let node = ArrayNode {
            len: 5,
            null_count: 1,
        };
        let piece = Piece {
            segment: 2,
            offset: 64,
            len: 40,
        };
        let layout = BatchLayout {
            dictionary_id: Some(9),
            rows: 5,
            nodes: [node].into_iter(),
            variadic_buffer_counts: &[7],
            piece_counts: &[0, 1],
            pieces: &[piece],
            app_metadata: b"{}",
            inline_len: 100,
        };
        let frame = layout.encode();
        let (words, _) = frame.as_chunks();
        let words: Vec<_> = words.iter().map(|&word| i64::from_le_bytes(word)).collect();
        assert_eq!(words[..2], [FrameKind::Dictionary as i64, 144 + 100]);
        assert_eq!(words[2..10], [9, 5, 2, 100, 1, 1, 2, 1]);
        assert_eq!(words[10..18], [5, 1, 7, 0, 1, 2, 64, 40]);
        assert_eq!(frame[144..], *b"{}\0\0\0\0\0\0\0\0\0\0\0\0\0\0");
    }
}
