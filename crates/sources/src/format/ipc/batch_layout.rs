//! Finds the bytes of each column within the body of a record batch.
//!
//! A batch's header has flat lists for all its columns together: a node for each array, and an
//! offset and a length for each buffer. Only the schema tells which entries belong to which column.

use std::ops::Range;

use arrow_ipc::{Buffer, MetadataVersion};
use arrow_schema::{DataType, UnionMode};
use slicewire_core::dataset::size::min_row_bytes;
use slicewire_core::ipc::BatchHeader;
use slicewire_core::tensor::nesting::children;

/// The compression ratio that is assumed where only the body could tell the real one.
const ASSUMED_COMPRESSION_RATIO: usize = 2;
/// An estimate of what the allocator takes for the lists of one header.
const HEADER_ALLOCATION_BYTES: usize = 64;

/// Arrays that lie together in a file: one column of a batch, or the values of a dictionary.
///
/// With the bytes of `body`, they can be decoded as if they were a message of their own.
#[derive(Clone)]
pub struct StoredArrays {
    /// Describes the arrays. Its buffer offsets count from the start of `body`.
    pub header: BatchHeader,
    /// The range of the file that holds the arrays' buffers.
    pub body: Range<u64>,
    /// The version of the IPC format that the message was written in.
    pub version: MetadataVersion,
}

impl StoredArrays {
    /// Narrows the body of a message, which starts at `body_start` in the file, to the buffers that
    /// `header` lists.
    pub fn new(mut header: BatchHeader, body_start: u64, version: MetadataVersion) -> Self {
        // An empty buffer may have any offset.
        let filled = header.buffers.iter().filter(|buffer| buffer.length() != 0);
        let starts = filled.clone().map(Buffer::offset);
        let ends = filled.map(|buffer| buffer.offset() + buffer.length());
        let start = starts.min().unwrap_or(0);
        let end = ends.max().unwrap_or(0);
        for buffer in header.buffers.iter_mut() {
            buffer.set_offset(buffer.offset().saturating_sub(start).max(0));
        }
        Self {
            header,
            body: body_start + start as u64..body_start + end as u64,
            version,
        }
    }

    /// The number of bytes that the arrays take in the file.
    pub fn body_len(&self) -> usize {
        (self.body.end - self.body.start) as usize
    }

    /// An estimate of the memory that the arrays take once they are decompressed.
    pub fn estimated_decoded_bytes(&self) -> usize {
        match self.header.compression {
            Some(_) => self.body_len().saturating_mul(ASSUMED_COMPRESSION_RATIO),
            None => self.body_len(),
        }
    }

    /// An estimate of the memory that this description takes.
    pub fn metadata_bytes(&self) -> usize {
        size_of::<Self>()
            + HEADER_ALLOCATION_BYTES
            + size_of_val(&self.header.nodes[..])
            + size_of_val(&self.header.buffers[..])
    }
}

/// The part of a batch's header that describes one column.
pub struct ColumnHeader {
    /// The column's nodes and buffers, with offsets that still count from the batch's body.
    pub header: BatchHeader,
    /// An estimate of the memory that the column takes once it is decoded. It is never 0.
    pub decoded_bytes: usize,
}

/// Splits the header of a batch into one header for each column, in the order of the schema.
pub struct HeaderSplitter<'a> {
    header: &'a BatchHeader,
    version: MetadataVersion,
    next_node: usize,
    next_buffer: usize,
    /// The next index into `data_buffer_counts`, which has an entry for each array of views.
    next_view_array: usize,
}

/// How an array of some type is stored, without its children.
struct ArrayLayout {
    buffer_count: usize,
    /// The bytes that each element takes in the buffers whose size follows from the length.
    element_bytes: usize,
}

impl<'a> HeaderSplitter<'a> {
    /// Starts at the first column of `header`.
    pub fn new(header: &'a BatchHeader, version: MetadataVersion) -> Self {
        Self {
            header,
            version,
            next_node: 0,
            next_buffer: 0,
            next_view_array: 0,
        }
    }

    /// Takes the next column, which has `data_type`. Returns `None` if the header ends too early.
    pub fn next_column(&mut self, data_type: &DataType) -> Option<ColumnHeader> {
        let first_node = self.next_node;
        let first_buffer = self.next_buffer;
        let first_view_array = self.next_view_array;
        let decoded_bytes = self.skip_array(data_type)?;

        let whole = self.header;
        let data_buffer_counts = &whole.data_buffer_counts[first_view_array..self.next_view_array];
        let header = BatchHeader {
            nodes: whole.nodes[first_node..self.next_node].into(),
            buffers: whole.buffers[first_buffer..self.next_buffer].into(),
            data_buffer_counts: data_buffer_counts.into(),
            ..*whole
        };
        Some(ColumnHeader {
            header,
            decoded_bytes: decoded_bytes.max(1),
        })
    }

    /// Moves past one array and its children, and returns an estimate of their decoded size.
    fn skip_array(&mut self, data_type: &DataType) -> Option<usize> {
        let layout = self.layout_of(data_type)?;
        let element_count = self.header.nodes.get(self.next_node)?.length().max(0) as usize;
        let later_buffers = self.header.buffers.get(self.next_buffer..)?;
        let buffers = later_buffers.get(..layout.buffer_count)?;

        let mut decoded_bytes = if self.header.compression.is_some() {
            // Any buffers after the validity bitmap and the offsets hold strings. Only the body
            // says how long those are when decompressed.
            let string_buffers = buffers.get(2..).unwrap_or_default();
            let string_bytes = total_len(string_buffers).saturating_mul(ASSUMED_COMPRESSION_RATIO);
            let fixed_bytes = element_count.saturating_mul(layout.element_bytes);
            fixed_bytes.saturating_add(string_bytes)
        } else {
            total_len(buffers)
        };

        self.next_node += 1;
        self.next_buffer += layout.buffer_count;
        if matches!(data_type, DataType::Utf8View | DataType::BinaryView) {
            self.next_view_array += 1;
        }

        // The values of a dictionary are in a message of their own.
        if !matches!(data_type, DataType::Dictionary(..)) {
            for child in children(data_type) {
                let child_bytes = self.skip_array(child.data_type())?;
                decoded_bytes = decoded_bytes.saturating_add(child_bytes);
            }
        }
        Some(decoded_bytes)
    }

    /// The layout of the next array, as Arrow's columnar format defines it for `data_type`.
    fn layout_of(&self, data_type: &DataType) -> Option<ArrayLayout> {
        use DataType::*;
        let (buffer_count, element_bytes) = match data_type {
            Null | RunEndEncoded(..) => (0, 0),
            Struct(_) | FixedSizeList(..) => (1, 0),
            Union(_, mode) => {
                let has_offsets = *mode == UnionMode::Dense;
                let has_validity = self.version < MetadataVersion::V5;
                (1 + usize::from(has_offsets) + usize::from(has_validity), 5)
            }
            List(_) | Map(..) => (2, 4),
            LargeList(_) => (2, 8),
            Utf8 | Binary => (3, 4),
            LargeUtf8 | LargeBinary | ListView(_) => (3, 8),
            LargeListView(_) => (3, 16),
            Utf8View | BinaryView => {
                let data_buffers = *self.header.data_buffer_counts.get(self.next_view_array)?;
                (usize::try_from(data_buffers).ok()?.checked_add(2)?, 16)
            }
            Dictionary(key_type, _) => (2, min_row_bytes(key_type)),
            fixed_width => (2, min_row_bytes(fixed_width)),
        };
        Some(ArrayLayout {
            buffer_count,
            element_bytes,
        })
    }
}

fn total_len(buffers: &[Buffer]) -> usize {
    buffers
        .iter()
        .map(|buffer| buffer.length() as usize)
        .fold(0, usize::saturating_add)
}
