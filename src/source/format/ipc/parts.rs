//! Reads one column of one record batch at a time, with the dictionaries that it needs.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use arrow_ipc::{Message, MetadataVersion};
use arrow_schema::{DataType, Field, SchemaRef, UnionMode};
use bytes::Bytes;

use crate::blocks::IpcDecoder;
use crate::dataset::Table;
use crate::dataset::size::{least_row_bytes, schema_bytes};
use crate::error::{Result, invalid, refuse};
use crate::ipc::BatchHeader;
use crate::segment::Arena;
use crate::source::format::Parts;
use crate::tensor::nesting::{children, dictionary_count};

/// Only its body says how long a compressed buffer of strings is, so this stands in for the ratio.
const USUAL_COMPRESSION: usize = 2;

/// Some arrays of a message. The header's offsets count from the start of `body`.
struct Arrays {
    header: BatchHeader,
    body: Range<u64>,
    version: MetadataVersion,
}

struct Dictionary {
    id: i64,
    is_delta: bool,
    values: Arrays,
}

struct Batch {
    /// The kept ones, each with an estimate of its decoded size.
    columns: Vec<(Arrays, usize)>,
    /// How many dictionary messages come before it.
    dictionaries: usize,
}

pub struct Columns {
    all: SchemaRef,
    kept: Vec<usize>,
    schema: SchemaRef,
    dictionaries: Vec<Dictionary>,
    batches: Vec<Batch>,
    ends: Vec<usize>,
}

impl Columns {
    pub fn new(all: SchemaRef, keeps: impl Fn(&str) -> bool) -> Result<Self> {
        let kept: Vec<_> = (0..all.fields().len()).filter(|&at| keeps(all.field(at).name())).collect();
        let schema = Arc::new(all.project(&kept).map_err(invalid)?);
        Ok(Self { all, kept, schema, dictionaries: Vec::new(), batches: Vec::new(), ends: Vec::new() })
    }

    /// Takes the file's next message, whose body begins at the byte `start`.
    pub fn add(&mut self, message: Message, start: u64) -> Result<()> {
        let (version, dictionary) = (message.version(), message.header_as_dictionary_batch());
        let Some(header) = message.header_as_record_batch().or_else(|| dictionary?.data()).map(BatchHeader::read)
        else {
            refuse!("an IPC {:?} message stands where a batch or a dictionary should", message.header_type());
        };
        let is_outside = |it: &arrow_ipc::Buffer| {
            it.length() != 0
                && (it.offset() < 0
                    || it.length() < 0
                    || it.offset().saturating_add(it.length()) > message.bodyLength())
        };
        if header.rows < 0 || header.buffers.iter().any(is_outside) {
            refuse!("an IPC batch is corrupt: it has a negative length, or a buffer outside its body");
        }
        if let Some(dictionary) = dictionary {
            let values = Arrays::new(header, start, version);
            self.dictionaries.push(Dictionary { id: dictionary.id(), is_delta: dictionary.isDelta(), values });
            return Ok(());
        }
        let (mut walk, mut columns) = (Walk { header: &header, version, taken: [0; 3], decoded: 0 }, Vec::new());
        for (at, field) in self.all.fields().iter().enumerate() {
            let column = walk.column(field.data_type());
            let (own, decoded) =
                column.ok_or_else(|| invalid("an IPC batch is corrupt: it lacks arrays of its schema"))?;
            columns.extend(self.kept.binary_search(&at).is_ok().then(|| (Arrays::new(own, start, version), decoded)));
        }
        self.batches.push(Batch { columns, dictionaries: self.dictionaries.len() });
        self.ends.push(self.ends.last().unwrap_or(&0).saturating_add(header.rows as usize));
        Ok(())
    }

    /// The messages that make the column's dictionaries what they are for this batch, in their order.
    fn dictionaries_of(&self, batch: usize, column: usize) -> Vec<&Dictionary> {
        let (mut open, mut needed) = (Vec::new(), Vec::new());
        let is_nested = add_dictionary_ids(self.schema.field(column), &mut open);
        for dictionary in self.dictionaries[..self.batches[batch].dictionaries].iter().rev() {
            if open.is_empty() {
                break;
            }
            needed.extend(open.contains(&dictionary.id).then_some(dictionary));
            // A dictionary within another counts as it was when that was sent, which may be long ago.
            open.retain(|&id| id != dictionary.id || dictionary.is_delta || is_nested);
        }
        needed.reverse();
        needed
    }
}

/// Returns whether any of them lies within another.
fn add_dictionary_ids(field: &Field, ids: &mut Vec<i64>) -> bool {
    #[expect(deprecated, reason = "arrow-rs's own decoder finds dictionaries by this id")]
    ids.extend(field.dict_id());
    let has_inner = matches!(field.data_type(), DataType::Dictionary(_, values) if dictionary_count(values) > 0);
    children(field.data_type())
        .into_iter()
        .fold(has_inner, |is_nested, child| add_dictionary_ids(child, ids) | is_nested)
}

impl Arrays {
    /// The body of `header` begins at the byte `start`.
    fn new(mut header: BatchHeader, start: u64, version: MetadataVersion) -> Self {
        let filled = || header.buffers.iter().filter(|buffer| buffer.length() != 0);
        let first = filled().map(|buffer| buffer.offset()).min().unwrap_or(0);
        let end = filled().map(|buffer| buffer.offset() + buffer.length()).max().unwrap_or(0);
        header.buffers.iter_mut().for_each(|buffer| buffer.set_offset(buffer.offset().saturating_sub(first).max(0)));
        Self { header, body: start + first as u64..start + end as u64, version }
    }

    fn len(&self) -> usize {
        (self.body.end - self.body.start) as usize
    }

    fn own_bytes(&self) -> usize {
        // Each of the header's lists is an allocation.
        size_of::<Self>() + 64 + size_of_val(&self.header.nodes[..]) + size_of_val(&self.header.buffers[..])
    }
}

/// Goes through a batch's header, in which each column's arrays follow those of the one before it.
struct Walk<'a> {
    header: &'a BatchHeader,
    version: MetadataVersion,
    /// Of the nodes, the buffers, and the counts of data buffers.
    taken: [usize; 3],
    decoded: usize,
}

impl Walk<'_> {
    /// The header of the next column alone, and an estimate of its decoded size.
    fn column(&mut self, data_type: &DataType) -> Option<(BatchHeader, usize)> {
        let ([nodes, buffers, counts], header) = (self.taken, self.header);
        self.array(data_type)?;
        let own = BatchHeader {
            nodes: header.nodes[nodes..self.taken[0]].into(),
            buffers: header.buffers[buffers..self.taken[1]].into(),
            data_buffer_counts: header.data_buffer_counts[counts..self.taken[2]].into(),
            ..*header
        };
        Some((own, std::mem::take(&mut self.decoded).max(1)))
    }

    fn array(&mut self, data_type: &DataType) -> Option<()> {
        use DataType::*;
        let [node, first, count] = self.taken;
        let is_view = matches!(data_type, Utf8View | BinaryView);
        let (buffers, width) = match data_type {
            Null | RunEndEncoded(..) => (0, 0),
            Struct(_) | FixedSizeList(..) => (1, 0),
            Union(_, mode) => {
                (1 + usize::from(*mode == UnionMode::Dense) + usize::from(self.version < MetadataVersion::V5), 5)
            }
            List(_) | Map(..) => (2, 4),
            LargeList(_) => (2, 8),
            Utf8 | Binary => (3, 4),
            LargeUtf8 | LargeBinary | ListView(_) => (3, 8),
            LargeListView(_) => (3, 16),
            Utf8View | BinaryView => {
                (usize::try_from(*self.header.data_buffer_counts.get(count)?).ok()?.checked_add(2)?, 16)
            }
            Dictionary(key, _) => (2, least_row_bytes(key)),
            other => (2, least_row_bytes(other)),
        };
        let (len, own) =
            (self.header.nodes.get(node)?.length().max(0) as usize, self.header.buffers.get(first..)?.get(..buffers)?);
        let stored = |buffers: &[arrow_ipc::Buffer]| {
            buffers.iter().map(|it| it.length() as usize).fold(0, usize::saturating_add)
        };
        let of_strings = stored(own.get(2..).unwrap_or_default()).saturating_mul(USUAL_COMPRESSION);
        let decoded =
            self.header.compression.map_or(stored(own), |_| len.saturating_mul(width).saturating_add(of_strings));
        (self.taken, self.decoded) =
            ([node + 1, first + buffers, count + usize::from(is_view)], self.decoded.saturating_add(decoded));
        let inner = if matches!(data_type, Dictionary(..)) { Vec::new() } else { children(data_type) };
        inner.into_iter().try_for_each(|child| self.array(child.data_type()))
    }
}

impl Parts for Columns {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn ends(&self) -> &[usize] {
        &self.ends
    }

    fn ranges(&self, batch: usize, column: usize) -> Vec<Range<u64>> {
        let dictionaries = self.dictionaries_of(batch, column).into_iter().map(|dictionary| &dictionary.values);
        dictionaries.chain([&self.batches[batch].columns[column].0]).map(|arrays| arrays.body.clone()).collect()
    }

    fn decoded_bytes(&self, batch: usize, column: usize) -> usize {
        let of_dictionaries = self.dictionaries_of(batch, column).into_iter().map(|dictionary| dictionary.values.len());
        of_dictionaries.fold(self.batches[batch].columns[column].1, usize::saturating_add)
    }

    fn decode(&self, batch: usize, column: usize, mut bytes: Bytes, arena: &Arena) -> Result<Table> {
        let mut decoder = IpcDecoder::new(self.schema.project(&[column]).map_err(invalid)?.into(), |_| true, arena)?;
        for Dictionary { id, is_delta, values } in self.dictionaries_of(batch, column) {
            let body = &mut Cursor::new(bytes.split_to(values.len()));
            decoder.decode_dictionary(
                *id,
                *is_delta,
                values.header.clone(),
                values.len() as i64,
                values.version,
                body,
            )?;
        }
        let own = &self.batches[batch].columns[column].0;
        decoder.decode_batch(own.header.clone(), own.len() as i64, own.version, &mut Cursor::new(bytes))?;
        decoder.finish()
    }

    fn own_bytes(&self) -> usize {
        let columns = self.batches.iter().flat_map(|batch| &batch.columns).map(|(arrays, _)| arrays);
        let arrays = columns.chain(self.dictionaries.iter().map(|dictionary| &dictionary.values));
        2 * schema_bytes(&self.all) + arrays.map(Arrays::own_bytes).sum::<usize>()
    }
}
