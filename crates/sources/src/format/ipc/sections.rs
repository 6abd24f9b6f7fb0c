//! Fetches one column of an uncompressed batch in *sections*, each of which is a run of its rows.
//!
//! A section has one range of each of the column's buffers. For values of a fixed width, the
//! batch's header gives those ranges. For lists and strings, the offsets are read first.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, SchemaRef};
use bytes::Bytes;
use slicewire_core::blocks::BlockCollector;
use slicewire_core::dataset::size::schema_bytes;
use slicewire_core::dataset::{Block, Table};
use slicewire_core::segment::{Arena, Budget};
use slicewire_core::tensor::nesting::children;
use slicewire_protocol::error::{Result, invalid};

use super::batch_layout::StoredArrays;
use crate::format::member::{MIN_SECTIONS, len_of};
use crate::format::{OnDemandReader, SectionSearch};

/// This bounds the memory of a search, which is counted only once the search has ended.
const MAX_SECTIONS: usize = 1 << 14;
/// Offsets are read this many bytes at a time.
const OFFSETS_READ_BYTES: u64 = 1 << 20;

/// What an array has besides its validity bitmap.
#[derive(Clone, Copy)]
enum Layout {
    Bits,
    Fixed {
        width: usize,
    },
    /// Offsets of this width, and the bytes that they point into.
    Strings {
        width: usize,
    },
    /// Offsets of this width into a child.
    Lists {
        width: usize,
    },
    /// Only children, which have this many elements for each of the array's own.
    Children {
        elements: usize,
    },
}

impl Layout {
    /// Returns `None` for a type whose rows do not lie in order, or that needs a dictionary.
    fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Boolean => Self::Bits,
            Utf8 | Binary => Self::Strings { width: 4 },
            LargeUtf8 | LargeBinary => Self::Strings { width: 8 },
            List(_) | Map(..) => Self::Lists { width: 4 },
            LargeList(_) => Self::Lists { width: 8 },
            Struct(_) => Self::Children { elements: 1 },
            FixedSizeList(_, size) => Self::Children {
                elements: usize::try_from(*size).ok()?,
            },
            FixedSizeBinary(size) => Self::Fixed {
                width: usize::try_from(*size).ok()?,
            },
            other => Self::Fixed {
                width: other.primitive_width()?,
            },
        })
    }
}

fn is_divisible(data_type: &DataType) -> bool {
    let mut child_fields = children(data_type).into_iter();
    Layout::of(data_type).is_some() && child_fields.all(|child| is_divisible(child.data_type()))
}

/// Returns how many sections a column has. That is 1 if it cannot be divided, or is too small.
pub fn section_count(data_type: &DataType, arrays: &StoredArrays, section_bytes: usize) -> usize {
    let row_count = arrays.header.rows as usize;
    let count = (arrays.body_len() / section_bytes).min(row_count);
    if count < MIN_SECTIONS || arrays.header.compression.is_some() || !is_divisible(data_type) {
        return 1;
    }
    count.min(MAX_SECTIONS)
}

/// One array of the column, at any depth.
struct DividedArray {
    layout: Layout,
    /// The first element of each section, and then the end of the last.
    edges: Vec<usize>,
    /// Where each buffer lies in the file. The bitmap's range is empty if there are no nulls.
    validity: Range<u64>,
    /// The values, or else the offsets.
    values: Range<u64>,
    text: Range<u64>,
    /// The offset at each of the `edges`, as far as those have been read.
    offsets: Vec<usize>,
}

impl DividedArray {
    /// Returns the width of the offsets and the position of the first that is yet to be read.
    fn unread_offset(&self) -> Option<(usize, u64)> {
        let (Layout::Strings { width } | Layout::Lists { width }) = self.layout else {
            return None;
        };
        let element = *self.edges.get(self.offsets.len())?;
        Some((width, self.values.start + (element * width) as u64))
    }

    /// Returns whether the buffers are long enough for all the sections.
    fn fits_buffers(&self) -> bool {
        let len = self.edges[self.edges.len() - 1];
        let value_bytes = match self.layout {
            Layout::Bits => len.div_ceil(8),
            Layout::Fixed { width } => len.saturating_mul(width),
            Layout::Strings { width } | Layout::Lists { width } => {
                len.saturating_add(1).saturating_mul(width)
            }
            Layout::Children { .. } => 0,
        };
        let has_all_bits = self.validity.is_empty() || len.div_ceil(8) <= len_of(&self.validity);
        has_all_bits && value_bytes <= len_of(&self.values)
    }

    /// Returns what one section has of the validity bitmap, of the values and of the text.
    fn ranges_of(&self, section: usize) -> [Range<u64>; 3] {
        let start = self.edges[section];
        let end = self.edges[section + 1];
        let bits = start / 8..end.div_ceil(8);
        let (values, text) = match self.layout {
            Layout::Bits => (bits.clone(), 0..0),
            Layout::Fixed { width } => (start * width..end * width, 0..0),
            Layout::Strings { width } => (
                start * width..(end + 1) * width,
                self.offsets[section]..self.offsets[section + 1],
            ),
            Layout::Lists { width } => (start * width..(end + 1) * width, 0..0),
            Layout::Children { .. } => (0..0, 0..0),
        };
        let validity = if self.validity.is_empty() { 0..0 } else { bits };
        [
            part_of(&self.validity, validity),
            part_of(&self.values, values),
            part_of(&self.text, text),
        ]
    }
}

fn part_of(buffer: &Range<u64>, part: Range<usize>) -> Range<u64> {
    buffer.start + part.start as u64..buffer.start + part.end as u64
}

/// The search for the sections of one column of one batch. It goes through the arrays in the order
/// of the batch's header, where each comes before its children.
pub struct BufferWalk {
    schema: SchemaRef,
    stored: StoredArrays,
    /// The arrays so far. Only the last may lack offsets.
    arrays: Vec<DividedArray>,
    /// The type and the edges of each array that is still to come, with the next one last.
    pending: Vec<(DataType, Vec<usize>)>,
    /// The type of the last array, until its children have been added to `pending`.
    open_type: Option<DataType>,
    next_buffer: usize,
    is_corrupt: bool,
}

impl BufferWalk {
    /// Divides the only column of `schema` into `count` sections of equally many rows.
    pub fn new(schema: SchemaRef, stored: StoredArrays, count: usize) -> Self {
        let row_count = stored.header.rows as u128;
        let edge = |section| (row_count * section as u128 / count as u128) as usize;
        let data_type = schema.field(0).data_type().clone();
        let mut walk = Self {
            pending: vec![(data_type, (0..=count).map(edge).collect())],
            schema,
            stored,
            arrays: Vec::new(),
            open_type: None,
            next_buffer: 0,
            is_corrupt: false,
        };
        walk.is_corrupt = walk.add_arrays().is_none();
        walk
    }

    /// Adds arrays until one needs a read of its offsets. Returns `None` if the batch is corrupt.
    fn add_arrays(&mut self) -> Option<()> {
        while self.next_range().is_none() {
            self.add_children()?;
            let Some((data_type, edges)) = self.pending.pop() else {
                break;
            };
            let array = self.locate_array(&data_type, edges)?;
            self.arrays.push(array);
            self.open_type = Some(data_type);
        }
        Some(())
    }

    /// Checks the offsets of the last array, and makes its children pending.
    fn add_children(&mut self) -> Option<()> {
        let (Some(data_type), Some(array)) = (self.open_type.take(), self.arrays.last()) else {
            return Some(());
        };
        if !array.offsets.is_sorted() {
            return None;
        }
        let child_edges = match array.layout {
            Layout::Strings { .. } if array.offsets.last() > Some(&len_of(&array.text)) => {
                return None;
            }
            Layout::Children { elements } => {
                let scaled = array.edges.iter().map(|edge| edge.checked_mul(elements));
                scaled.collect::<Option<_>>()?
            }
            _ => array.offsets.clone(),
        };
        for child in children(&data_type).into_iter().rev() {
            self.pending
                .push((child.data_type().clone(), child_edges.clone()));
        }
        Some(())
    }

    fn locate_array(&mut self, data_type: &DataType, edges: Vec<usize>) -> Option<DividedArray> {
        let layout = Layout::of(data_type)?;
        let node = *self.stored.header.nodes.get(self.arrays.len())?;
        let mut array = DividedArray {
            layout,
            edges,
            validity: self.take_buffer()?,
            values: 0..0,
            text: 0..0,
            offsets: Vec::new(),
        };
        if !matches!(layout, Layout::Children { .. }) {
            array.values = self.take_buffer()?;
        }
        if matches!(layout, Layout::Strings { .. }) {
            array.text = self.take_buffer()?;
        }
        if node.null_count() == 0 {
            array.validity = 0..0;
        } else if array.validity.is_empty() {
            return None;
        }
        let has_all_elements = *array.edges.last()? <= usize::try_from(node.length()).ok()?;
        if has_all_elements && array.fits_buffers() {
            Some(array)
        } else {
            None
        }
    }

    fn take_buffer(&mut self) -> Option<Range<u64>> {
        let buffer = self.stored.header.buffers.get(self.next_buffer)?;
        self.next_buffer += 1;
        // An empty buffer may have any offset.
        if buffer.length() == 0 {
            return Some(0..0);
        }
        let start = self.stored.body.start + buffer.offset() as u64;
        Some(start..start + buffer.length() as u64)
    }

    /// Takes the offsets at the sections' edges out of `bytes`, which begin with the first of them.
    fn add_offsets(&mut self, bytes: &[u8]) -> Option<()> {
        let array = self.arrays.last_mut()?;
        let (_, first_position) = array.unread_offset()?;
        let known_before = array.offsets.len();
        while let Some((width, position)) = array.unread_offset() {
            let start = (position - first_position) as usize;
            let Some(stored) = bytes.get(start..start + width) else {
                break;
            };
            array.offsets.push(offset_from(stored)?);
        }
        if array.offsets.len() == known_before {
            return None;
        }
        self.add_arrays()
    }
}

/// Reads an offset of four or eight bytes. Returns `None` if it is negative.
fn offset_from(stored: &[u8]) -> Option<usize> {
    let offset = match stored.try_into() {
        Ok(narrow) => i32::from_le_bytes(narrow).into(),
        Err(_) => i64::from_le_bytes(stored.try_into().ok()?),
    };
    usize::try_from(offset).ok()
}

impl SectionSearch for BufferWalk {
    fn next_range(&self) -> Option<Range<u64>> {
        if self.is_corrupt {
            return None;
        }
        let array = self.arrays.last()?;
        let (_, start) = array.unread_offset()?;
        Some(start..array.values.end.min(start + OFFSETS_READ_BYTES))
    }

    fn advance(&mut self, bytes: Bytes, _budget: &Arc<Budget>) -> Result<()> {
        self.is_corrupt = self.add_offsets(&bytes).is_none();
        Ok(())
    }

    fn finish(self: Box<Self>) -> Option<Box<dyn OnDemandReader>> {
        if self.is_corrupt {
            return None;
        }
        Some(Box::new(IpcSections {
            schema: self.schema,
            arrays: self.arrays,
        }))
    }
}

/// A table of one column, whose chunks are the sections of one batch.
struct IpcSections {
    schema: SchemaRef,
    /// The first is the column itself, and each comes before its children.
    arrays: Vec<DividedArray>,
}

impl OnDemandReader for IpcSections {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn chunk_ends(&self) -> &[usize] {
        &self.arrays[0].edges[1..]
    }

    fn byte_ranges(&self, section: usize, _column: usize) -> Vec<Range<u64>> {
        let ranges = self
            .arrays
            .iter()
            .flat_map(|array| array.ranges_of(section));
        ranges.filter(|range| !range.is_empty()).collect()
    }

    fn decoded_bytes(&self, section: usize, column: usize) -> usize {
        self.byte_ranges(section, column).iter().map(len_of).sum()
    }

    fn decode(&self, section: usize, _column: usize, bytes: Bytes, arena: &Arena) -> Result<Table> {
        // Buffers are copied if they must be aligned, or their offsets must start at 0.
        let _scratch = arena.budget().reserve(bytes.len())?;
        let mut decoder = SectionDecoder {
            section,
            arrays: self.arrays.iter(),
            bytes,
        };
        let column = decoder.next_array(self.schema.field(0).data_type())?;
        let mut collector = BlockCollector::new(self.schema(), arena);
        collector.push_copy(&Block::new(column.len(), [column]))?;
        collector.finish()
    }

    fn metadata_bytes(&self) -> usize {
        let edge_bytes = 2 * size_of_val(&self.arrays[0].edges[..]);
        schema_bytes(&self.schema) + self.arrays.len() * (size_of::<DividedArray>() + edge_bytes)
    }
}

/// Builds and validates the arrays of one section.
struct SectionDecoder<'a> {
    section: usize,
    arrays: std::slice::Iter<'a, DividedArray>,
    /// What is left of the section's ranges.
    bytes: Bytes,
}

impl SectionDecoder<'_> {
    fn next_array(&mut self, data_type: &DataType) -> Result<ArrayData> {
        let array = self.arrays.next().expect("the walk has found every array");
        let start = array.edges[self.section];
        let len = array.edges[self.section + 1] - start;
        let [validity, values, text] = array
            .ranges_of(self.section)
            .map(|range| Buffer::from(self.bytes.split_to(len_of(&range))));
        let bits = |bitmap| BooleanBuffer::new(bitmap, start % 8, len).sliced();

        let buffers = match array.layout {
            Layout::Bits => vec![bits(values)],
            Layout::Fixed { .. } => vec![values],
            Layout::Strings { width } => vec![offsets_from_zero(&values, width)?, text],
            Layout::Lists { width } => vec![offsets_from_zero(&values, width)?],
            Layout::Children { .. } => Vec::new(),
        };
        let mut nulls = None;
        if !array.validity.is_empty() {
            nulls = Some(NullBuffer::new(BooleanBuffer::new(bits(validity), 0, len)));
        }
        let child_data = children(data_type)
            .into_iter()
            .map(|child| self.next_array(child.data_type()))
            .collect::<Result<_>>()?;
        ArrayData::builder(data_type.clone())
            .len(len)
            .nulls(nulls)
            .buffers(buffers)
            .child_data(child_data)
            .align_buffers(true)
            .build()
            .map_err(invalid)
    }
}

/// Subtracts the first of the `stored` offsets from each.
fn offsets_from_zero(stored: &[u8], width: usize) -> Result<Buffer> {
    let shifted = match width {
        4 => shift_offsets::<i32>(stored),
        _ => shift_offsets::<i64>(stored),
    };
    shifted.ok_or_else(|| invalid("an IPC batch is corrupt: its offsets are out of order"))
}

fn shift_offsets<Offset: ArrowNativeType>(stored: &[u8]) -> Option<Buffer> {
    let width = size_of::<Offset>();
    let first = offset_from(stored.get(..width)?)?;
    let mut shifted = Vec::with_capacity(stored.len() / width);
    for bytes in stored.chunks_exact(width) {
        shifted.push(Offset::from_usize(offset_from(bytes)?.checked_sub(first)?)?);
    }
    Some(Buffer::from_vec(shifted))
}
