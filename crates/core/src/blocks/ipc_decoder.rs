//! Decodes Arrow IPC messages straight into segments.
//!
//! arrow-rs would read a body onto the heap and decompress it there, outside the budget. Here each
//! buffer is read or decompressed once, into its final place, and arrow-rs validates it there.

use std::collections::HashMap;
use std::io::{Cursor, Read, Seek};
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_ipc::reader::RecordBatchDecoder;
use arrow_ipc::{FieldNode, Message, MetadataVersion};
use arrow_schema::{DataType, Field, Schema, SchemaRef, UnionMode};
use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use slicewire_protocol::error::{Result, Tag, catch_parser_panic, invalid, quoted, refuse};

use super::collector::BlockCollector;
use super::copier::Copier;
use super::ipc_body::{batch_of, read_body};
use crate::dataset::{Block, Table};
use crate::ipc::BatchHeader;
use crate::segment::{Arena, DirtyExtent, TINY_BYTES};
use crate::tensor::nesting::children;

/// The largest batch that is copied only so that clients can map it. A larger one is not worth
/// holding twice.
const MAX_CLEANED_BYTES: usize = 128 << 20;

/// A dictionary's message, with all of its body.
pub struct DictionaryMessage {
    /// The id by which the schema's fields refer to the dictionary.
    pub id: i64,
    /// Whether the entries are appended to the dictionary. Otherwise they replace it.
    pub is_delta: bool,
    /// The layout of the entries in the body.
    pub header: BatchHeader,
    /// The version of the IPC format.
    pub version: MetadataVersion,
    /// The message's body.
    pub body: Cursor<Bytes>,
}

/// Takes the messages that follow a schema, and collects their rows into a table.
pub struct IpcDecoder<'a> {
    schema: SchemaRef,
    /// The positions of the columns that the table gets.
    kept_columns: Vec<usize>,
    arena: &'a Arena,
    dictionaries: HashMap<i64, ArrayRef>,
    /// Whether a dictionary has grown by a delta between batches. Each batch would then hold on to
    /// a longer copy of it, so batches are copied with only the entries that they use.
    has_deltas: bool,
    /// See [`Self::may_carry_unused_bytes`].
    may_carry_unused_bytes: bool,
    refuses_new_order: bool,
    /// Whether other decoders use these dictionaries too. Copying a batch would then copy those.
    shares_dictionaries: bool,
    collector: BlockCollector<'a>,
}

impl<'a> IpcDecoder<'a> {
    /// Makes a decoder that keeps the columns whose names `keeps` accepts, in `arena`.
    pub fn new(schema: SchemaRef, keeps: impl Fn(&str) -> bool, arena: &'a Arena) -> Result<Self> {
        let kept_columns: Vec<_> = (0..schema.fields().len())
            .filter(|&position| keeps(schema.field(position).name()))
            .collect();
        let kept_schema = schema.project(&kept_columns).map_err(invalid)?;
        let may_carry_unused_bytes = schema
            .fields()
            .iter()
            .any(|field| points_into_shared_data(field.data_type()));
        Ok(Self {
            schema,
            kept_columns,
            arena,
            dictionaries: HashMap::new(),
            has_deltas: false,
            may_carry_unused_bytes,
            refuses_new_order: false,
            shares_dictionaries: false,
            collector: BlockCollector::new(kept_schema.into(), arena),
        })
    }

    /// Makes the decoder refuse an ordered dictionary that changes between batches. An upload needs
    /// that, since later appends are compared with its one order.
    pub fn with_fixed_dictionary_order(self) -> Self {
        Self {
            refuses_new_order: true,
            ..self
        }
    }

    /// Returns the arena that the rows go into.
    pub fn arena(&self) -> &'a Arena {
        self.arena
    }

    /// Returns whether the schema has types, such as string views, of which Arrow's writers send a
    /// slice with all the data of the array that it was sliced from.
    pub fn may_carry_unused_bytes(&self) -> bool {
        self.may_carry_unused_bytes
    }

    /// Adds a batch where it lies, as in a mapped file. Returns false, having done nothing, for any
    /// message that cannot be used so: a dictionary, or a batch that is compressed, unaligned or
    /// corrupt.
    pub fn view_in_place(&mut self, message: Message, body: &Buffer) -> Result<bool> {
        let Some(header) = message.header_as_record_batch().map(BatchHeader::read) else {
            return Ok(false);
        };
        if header.compression.is_some() || self.has_deltas {
            return Ok(false);
        }
        let Ok(batch) = self.validate(&header, body, &self.schema, message.version()) else {
            return Ok(false);
        };
        let block = Block::from(&batch).select(&self.kept_columns);
        self.collector.push_in_place(block)?;
        Ok(true)
    }

    /// Returns whether [`Self::decode`] would never seek backwards in this message's body.
    pub fn reads_in_order(message: Message) -> bool {
        let Some(batch) = batch_of(message) else {
            return true;
        };
        // The length prefixes of all compressed buffers are read before the first buffer is.
        if batch.compression().is_some() {
            return false;
        }
        let buffers = batch.buffers().into_iter().flatten();
        let starts_and_ends = buffers
            .filter(|buffer| buffer.length() != 0)
            .flat_map(|buffer| {
                let start = buffer.offset();
                [start, start.saturating_add(buffer.length())]
            });
        starts_and_ends.is_sorted()
    }

    /// Returns the first blocks of the table that [`Self::finish`] will give.
    pub fn settled_blocks(&self) -> &[Block] {
        self.collector.settled()
    }

    /// Decodes a message whose body is next in `input`, and leaves `input` somewhere in that body.
    pub fn decode(&mut self, message: Message, input: &mut (impl Read + Seek)) -> Result<()> {
        let Some(batch) = batch_of(message) else {
            refuse!(
                "an IPC {:?} message stands where a batch or a dictionary should",
                message.header_type()
            );
        };
        let header = BatchHeader::read(batch);
        let body_len = message.bodyLength();
        let version = message.version();
        let Some(dictionary) = message.header_as_dictionary_batch() else {
            return self.decode_batch(header, body_len, version, input);
        };
        let entries = self.read_entries(dictionary.id(), header, body_len, version, input)?;
        self.update_dictionary(dictionary.id(), entries, dictionary.isDelta())
    }

    /// Decodes a record batch whose header has been parsed, and whose body is next in `input`.
    pub fn decode_batch(
        &mut self,
        header: BatchHeader,
        body_len: i64,
        version: MetadataVersion,
        input: &mut (impl Read + Seek),
    ) -> Result<()> {
        let must_copy = self.has_deltas || self.kept_columns.len() < self.schema.fields().len();
        let allocate = |len| {
            // A body that may be copied and dropped must not share a segment with rows that stay.
            if must_copy || self.may_carry_unused_bytes {
                DirtyExtent::standalone(self.arena.budget(), len)
            } else {
                self.arena.allocate_dirty(len)
            }
        };
        let (header, body) = read_body(header, body_len, input, allocate)?;
        let block = Block::from(&self.validate(&header, &body, &self.schema, version)?);
        if must_copy || self.is_worth_cleaning(&block, body.len()) {
            self.collector.push_copy(&block.select(&self.kept_columns))
        } else {
            self.collector.push(block)
        }
    }

    /// Makes the batches use a dictionary that was decoded elsewhere.
    pub fn share_dictionary(&mut self, id: i64, entries: ArrayData) {
        self.shares_dictionaries = true;
        self.dictionaries.insert(id, make_array(entries));
    }

    /// Returns the entries of the dictionary `id`, with all its deltas. `messages` has its own
    /// messages, and those of any dictionaries within it.
    pub fn into_dictionary(
        mut self,
        id: i64,
        messages: impl Iterator<Item = DictionaryMessage>,
    ) -> Result<ArrayData> {
        let mut pieces = Vec::new();
        for mut message in messages {
            let body_len = message.body.get_ref().len() as i64;
            let entries = self.read_entries(
                message.id,
                message.header,
                body_len,
                message.version,
                &mut message.body,
            )?;
            if message.id == id {
                pieces.push(entries);
            } else {
                self.update_dictionary(message.id, entries, message.is_delta)?;
            }
        }
        match &pieces[..] {
            [only] => Ok(only.to_data()),
            several => Ok(self.join_entries(id, several)?.to_data()),
        }
    }

    /// Returns the table of all the batches.
    pub fn finish(self) -> Result<Table> {
        self.collector.finish()
    }

    /// Returns whether to copy a batch in order to drop the bytes that no row uses. Clients must
    /// not be able to map those, so a batch that is not copied stays in private memory.
    fn is_worth_cleaning(&self, block: &Block, body_len: usize) -> bool {
        if !self.may_carry_unused_bytes || self.shares_dictionaries {
            return false;
        }
        let saves_memory = block.bytes() < body_len / 4 * 3;
        let has_fitting_size = (TINY_BYTES..=MAX_CLEANED_BYTES).contains(&body_len);
        saves_memory || (has_fitting_size && self.arena.budget().reserve(4 * body_len).is_ok())
    }

    fn update_dictionary(&mut self, id: i64, mut entries: ArrayRef, is_delta: bool) -> Result<()> {
        match self.dictionaries.get(&id) {
            Some(earlier) if is_delta => {
                entries = self.join_entries(id, &[earlier.clone(), entries])?;
                // A file has all its deltas before its first batch, so all its batches share them.
                if self.collector.has_rows() {
                    self.has_deltas = true;
                    self.collector.prune_dictionaries();
                }
            }
            // Many writers repeat a dictionary with every batch.
            Some(earlier) if catch_parser_panic(|| Ok(earlier.to_data() == entries.to_data()))? => {
                return Ok(());
            }
            _ => {}
        }
        let field = self.dictionary_field(id)?.field;
        let is_ordered = field.dict_is_ordered() == Some(true);
        if self.refuses_new_order && is_ordered && self.collector.has_rows() {
            return Err(Tag::SchemaMismatch.error(format_args!(
                "the ordered dictionary of {} changes between batches; unify it first",
                quoted(field.name())
            )));
        }
        self.dictionaries.insert(id, entries);
        Ok(())
    }

    /// Reads the entries in one message of the dictionary `id`, whose body is next in `input`.
    fn read_entries(
        &self,
        id: i64,
        header: BatchHeader,
        body_len: i64,
        version: MetadataVersion,
        input: &mut (impl Read + Seek),
    ) -> Result<ArrayRef> {
        let schema = self.dictionary_field(id)?.schema_of_entries();
        let allocate = |len| DirtyExtent::standalone(self.arena.budget(), len);
        let (header, body) = read_body(header, body_len, input, allocate)?;
        let batch = self.validate(&header, &body, &schema, version)?;
        Ok(batch.column(0).clone())
    }

    fn join_entries(&self, id: i64, pieces: &[ArrayRef]) -> Result<ArrayRef> {
        let schema = self.dictionary_field(id)?.schema_of_entries();
        let blocks: Vec<_> = pieces
            .iter()
            .map(|entries| Block::new(entries.len(), [entries.to_data()]))
            .collect();
        let arena = Arena::new(self.arena.budget());
        let joined = Copier::for_merging(&arena).join(&schema, &blocks);
        let joined = joined
            .map_err(|error| error.explain("a dictionary with its deltas", "replace it instead"))?;
        Ok(make_array(joined.columns()[0].clone()))
    }

    fn dictionary_field(&self, id: i64) -> Result<DictionaryField<'_>> {
        let mut fields = self.schema.fields().iter();
        match fields.find_map(|field| DictionaryField::find(field, id)) {
            Some(found) => Ok(found),
            None => refuse!("an IPC dictionary has the id {id}, which no column uses"),
        }
    }

    /// Validates the buffers in `body`, and returns arrays that point into it.
    fn validate(
        &self,
        header: &BatchHeader,
        body: &Buffer,
        schema: &SchemaRef,
        version: MetadataVersion,
    ) -> Result<RecordBatch> {
        let is_negative = |node: &FieldNode| node.length() < 0 || node.null_count() < 0;
        if header.rows < 0 || header.nodes.iter().any(is_negative) {
            refuse!("an IPC batch is corrupt: it has a negative length");
        }
        // arrow-rs takes the header only as a flatbuffer.
        let mut builder = FlatBufferBuilder::new();
        let root = header.build(&mut builder);
        builder.finish_minimal(root);
        let batch = flatbuffers::root::<arrow_ipc::RecordBatch>(builder.finished_data())
            .map_err(invalid)?;
        catch_parser_panic(|| {
            RecordBatchDecoder::try_new(body, batch, schema.clone(), &self.dictionaries, &version)
                .and_then(|decoder| decoder.with_require_alignment(true).read_record_batch())
                .map_err(|cause| invalid(format_args!("an IPC batch is corrupt: {cause}")))
        })
    }
}

/// A field of a dictionary type.
struct DictionaryField<'f> {
    field: &'f Field,
    entry_type: &'f DataType,
}

impl<'f> DictionaryField<'f> {
    /// Finds the dictionary with this id, in `field` or at any depth below it.
    #[expect(
        deprecated,
        reason = "arrow-rs's own decoder finds dictionaries by this id"
    )]
    fn find(field: &'f Field, id: i64) -> Option<Self> {
        if let DataType::Dictionary(_, entry_type) = field.data_type()
            && field.dict_id() == Some(id)
        {
            return Some(Self { field, entry_type });
        }
        let mut nested = children(field.data_type()).into_iter();
        nested.find_map(|child| Self::find(child, id))
    }

    /// Returns the schema of the dictionary's own messages.
    fn schema_of_entries(&self) -> SchemaRef {
        let entries = Field::new("", self.entry_type.clone(), true);
        Arc::new(Schema::new(vec![entries]))
    }
}

fn points_into_shared_data(data_type: &DataType) -> bool {
    use DataType::{BinaryView, LargeListView, ListView, Union, Utf8View};
    match data_type {
        Utf8View | BinaryView | ListView(_) | LargeListView(_) | Union(_, UnionMode::Dense) => true,
        other => children(other)
            .iter()
            .any(|child| points_into_shared_data(child.data_type())),
    }
}
