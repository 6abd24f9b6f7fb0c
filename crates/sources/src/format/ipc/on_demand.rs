//! Serves an IPC file on demand. Each record batch is a chunk, whose columns are read one by one.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use arrow_data::ArrayData;
use arrow_ipc::{Message, MetadataVersion};
use arrow_schema::{Schema, SchemaRef};
use bytes::Bytes;
use slicewire_core::blocks::IpcDecoder;
use slicewire_core::dataset::Table;
use slicewire_core::dataset::size::schema_bytes;
use slicewire_core::dataset::stored::{SectionEstimate, SharedDictionaries, SharedDictionary};
use slicewire_core::ipc::BatchHeader;
use slicewire_core::segment::{Arena, Budget};
use slicewire_protocol::error::{Result, invalid, refuse};

use super::batch_layout::{HeaderSplitter, StoredArrays};
use super::dictionaries::{DictionaryTracker, StoredDictionaryMessage};
use super::sections::{BufferWalk, section_count};
use crate::format::dense::min_section_bytes;
use crate::format::{OnDemandReader, SectionSearch};

/// One column of one batch.
struct ColumnChunk {
    arrays: StoredArrays,
    /// An estimate of the memory that the column takes once it is decoded.
    decoded_bytes: usize,
    /// The dictionaries that the column's keys refer to, by their index in the tracker.
    dictionary_indices: Box<[usize]>,
}

impl ColumnChunk {
    fn metadata_bytes(&self) -> usize {
        let other_fields = size_of::<usize>() + size_of::<Box<[usize]>>();
        self.arrays.metadata_bytes() + other_fields + size_of_val(&*self.dictionary_indices)
    }
}

/// Where each column of each batch lies in an IPC file, as the headers of its messages say.
///
/// Dictionaries are fetched and cached as if they were further columns: the dictionary with index
/// `n` has the column number `n` after the last served column.
pub struct OnDemandIpc {
    /// All the columns of the file.
    file_schema: SchemaRef,
    /// The columns that are served.
    schema: SchemaRef,
    /// For each served column, its index in `file_schema`.
    kept_columns: Vec<usize>,
    /// For each served column, the ids of its outermost dictionaries.
    dictionary_ids: Vec<Vec<i64>>,
    dictionaries: DictionaryTracker,
    /// For each batch, its served columns.
    batches: Vec<Vec<ColumnChunk>>,
    /// For each batch, the number of rows up to its end.
    batch_ends: Vec<usize>,
    section_bytes: usize,
}

impl OnDemandIpc {
    /// Creates a reader without batches, for the columns whose names `keeps_column` accepts.
    pub fn new(
        file_schema: SchemaRef,
        keeps_column: impl Fn(&str) -> bool,
        budget: &Budget,
    ) -> Result<Self> {
        let kept_columns: Vec<_> = (0..file_schema.fields().len())
            .filter(|&column| keeps_column(file_schema.field(column).name()))
            .collect();
        let schema = Arc::new(file_schema.project(&kept_columns).map_err(invalid)?);
        let mut dictionaries = DictionaryTracker::default();
        let mut dictionary_ids = Vec::new();
        for field in schema.fields() {
            dictionary_ids.push(dictionaries.register_field(field));
        }
        Ok(Self {
            file_schema,
            schema,
            kept_columns,
            dictionary_ids,
            dictionaries,
            batches: Vec::new(),
            batch_ends: Vec::new(),
            section_bytes: min_section_bytes(budget),
        })
    }

    /// Adds the file's next message, whose body starts at the offset `body_start`.
    pub fn add_message(&mut self, message: Message, body_start: u64) -> Result<()> {
        let header = checked_batch_header(message)?;
        let Some(dictionary) = message.header_as_dictionary_batch() else {
            return self.add_batch(&header, body_start, message.version());
        };
        self.dictionaries.add_message(StoredDictionaryMessage {
            id: dictionary.id(),
            is_delta: dictionary.isDelta(),
            values: StoredArrays::new(header, body_start, message.version()),
        });
        Ok(())
    }

    fn add_batch(
        &mut self,
        header: &BatchHeader,
        body_start: u64,
        version: MetadataVersion,
    ) -> Result<()> {
        let mut splitter = HeaderSplitter::new(header, version);
        let mut chunks = Vec::new();
        for (file_column, field) in self.file_schema.fields().iter().enumerate() {
            let Some(column_header) = splitter.next_column(field.data_type()) else {
                refuse!("an IPC batch is corrupt: it lacks arrays of its schema");
            };
            let Ok(column) = self.kept_columns.binary_search(&file_column) else {
                continue;
            };
            let dictionary_ids = &self.dictionary_ids[column];
            chunks.push(ColumnChunk {
                arrays: StoredArrays::new(column_header.header, body_start, version),
                decoded_bytes: column_header.decoded_bytes,
                dictionary_indices: self.dictionaries.current_indices(dictionary_ids),
            });
        }
        self.batches.push(chunks);
        let rows_before = self.batch_ends.last().copied().unwrap_or(0);
        let batch_end = rows_before.saturating_add(header.rows as usize);
        self.batch_ends.push(batch_end);
        Ok(())
    }

    /// The index of the dictionary that `column` stands for. Returns `None` for a real column.
    fn dictionary_index(&self, column: usize) -> Option<usize> {
        column.checked_sub(self.kept_columns.len())
    }

    fn schema_of_column(&self, column: usize) -> SchemaRef {
        Arc::new(Schema::new([self.schema.fields()[column].clone()]))
    }
}

/// Reads the header of a batch or a dictionary, and checks that its buffers lie within its body.
fn checked_batch_header(message: Message) -> Result<BatchHeader> {
    let batch = match message.header_as_dictionary_batch() {
        Some(dictionary) => dictionary.data(),
        None => message.header_as_record_batch(),
    };
    let Some(batch) = batch else {
        refuse!(
            "an IPC {:?} message stands where a batch or a dictionary should",
            message.header_type()
        );
    };
    let header = BatchHeader::read(batch);
    let body_len = message.bodyLength();
    let mut buffers = header.buffers.iter();
    if header.rows < 0 || !buffers.all(|buffer| lies_within_body(buffer, body_len)) {
        refuse!("an IPC batch is corrupt: it has a negative length, or a buffer outside its body");
    }
    Ok(header)
}

fn lies_within_body(buffer: &arrow_ipc::Buffer, body_len: i64) -> bool {
    if buffer.length() == 0 {
        return true;
    }
    let end = buffer.offset().saturating_add(buffer.length());
    buffer.offset() >= 0 && buffer.length() > 0 && end <= body_len
}

impl OnDemandReader for OnDemandIpc {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn chunk_ends(&self) -> &[usize] {
        &self.batch_ends
    }

    fn byte_ranges(&self, batch: usize, column: usize) -> Vec<Range<u64>> {
        match self.dictionary_index(column) {
            Some(index) => self.dictionaries.byte_ranges(index),
            None => vec![self.batches[batch][column].arrays.body.clone()],
        }
    }

    fn decoded_bytes(&self, batch: usize, column: usize) -> usize {
        match self.dictionary_index(column) {
            Some(index) => self.dictionaries.get(index).decoded_bytes,
            None => self.batches[batch][column].decoded_bytes,
        }
    }

    fn decode(&self, batch: usize, column: usize, bytes: Bytes, arena: &Arena) -> Result<Table> {
        self.decode_with(batch, column, bytes, Vec::new(), arena)
    }

    fn shared_dictionaries(&self) -> Option<&dyn SharedDictionaries> {
        Some(self)
    }

    fn estimate_sections(&self, batch: usize, column: usize) -> SectionEstimate {
        let data_type = self.schema.field(column).data_type();
        let arrays = &self.batches[batch][column].arrays;
        SectionEstimate {
            count: section_count(data_type, arrays, self.section_bytes),
            shared_bytes: 0,
        }
    }

    fn section_search(&self, batch: usize, column: usize) -> Option<Box<dyn SectionSearch>> {
        let count = self.estimate_sections(batch, column).count;
        if count == 1 {
            return None;
        }
        let arrays = self.batches[batch][column].arrays.clone();
        let schema = self.schema_of_column(column);
        Some(Box::new(BufferWalk::new(schema, arrays, count)))
    }

    fn metadata_bytes(&self) -> usize {
        let chunks = self.batches.iter().flatten();
        let chunk_bytes: usize = chunks.map(ColumnChunk::metadata_bytes).sum();
        2 * schema_bytes(&self.file_schema) + chunk_bytes + self.dictionaries.metadata_bytes()
    }
}

impl SharedDictionaries for OnDemandIpc {
    fn needed_by(&self, batch: usize, column: usize) -> Vec<SharedDictionary> {
        let indices = self.batches[batch][column].dictionary_indices.iter();
        indices
            .map(|&index| SharedDictionary {
                key: self.dictionaries.get(index).cache_key,
                as_column: self.kept_columns.len() + index,
            })
            .collect()
    }

    fn decode_dictionary(
        &self,
        dictionary: SharedDictionary,
        column: usize,
        bytes: Bytes,
        arena: &Arena,
    ) -> Result<ArrayData> {
        let index = dictionary.as_column - self.kept_columns.len();
        let schema = self.schema_of_column(column);
        self.dictionaries.decode(index, schema, bytes, arena)
    }

    fn decode_with(
        &self,
        batch: usize,
        column: usize,
        bytes: Bytes,
        dictionaries: Vec<ArrayData>,
        arena: &Arena,
    ) -> Result<Table> {
        let chunk = &self.batches[batch][column];
        let mut decoder = IpcDecoder::new(self.schema_of_column(column), |_| true, arena)?;
        for (&index, entries) in chunk.dictionary_indices.iter().zip(dictionaries) {
            decoder.share_dictionary(self.dictionaries.get(index).id, entries);
        }
        decoder.decode_batch(
            chunk.arrays.header.clone(),
            chunk.arrays.body_len() as i64,
            chunk.arrays.version,
            &mut Cursor::new(bytes),
        )?;
        decoder.finish()
    }
}
