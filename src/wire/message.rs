//! Arrow IPC messages whose bodies are ropes.

use arrow_ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions};
use arrow_ipc::{FieldNode, MessageHeader};
use arrow_schema::{Metadata, Schema};
use flatbuffers::FlatBufferBuilder;

use super::compress::Compressor;
use crate::error::Result;
use crate::ingest::BatchHeader;
use crate::segment::Rope;
use crate::slice::cut::{Cut, DictionaryValues};

/// Enough for any element, so that clients can use the buffers where they lie.
const BUFFER_ALIGNMENT: usize = 16;

#[derive(Debug, Default)]
pub struct Message {
    pub header: Vec<u8>,
    pub app_metadata: Vec<u8>,
    pub body: Rope,
    /// The length of the body before compression.
    pub plain_body_len: usize,
    /// Whether it holds a dictionary that is sent whole, whose size the batch's rows do not change.
    pub is_whole_dictionary: bool,
}

impl Message {
    pub fn schema(schema: &Schema) -> Self {
        let (mut ids, options) = (DictionaryTracker::new(false), IpcWriteOptions::default());
        let encoded = IpcDataGenerator::default().schema_to_bytes_with_dictionary_tracker(schema, &mut ids, &options);
        Self { header: encoded.ipc_message, ..Self::default() }
    }

    /// The dictionaries that the receiver lacks, as replacements, and then the record batch.
    pub fn of_batch(rows: usize, columns: &[Cut], compressor: Option<&mut Compressor>) -> Result<Vec<Self>> {
        let mut writer = Writer { messages: Vec::new(), compressor };
        writer.write(rows, columns, None)?;
        Ok(writer.messages)
    }
}

/// The header of a record batch, or of the dictionary with this id.
pub(super) fn encode_header(
    header: &BatchHeader,
    dictionary_id: Option<usize>,
    body_len: usize,
    metadata: Option<&Metadata>,
) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::with_capacity(512);
    let data = header.build(&mut builder);
    let (header_type, content) = match dictionary_id {
        None => (MessageHeader::RecordBatch, data.as_union_value()),
        Some(id) => {
            let args = arrow_ipc::DictionaryBatchArgs { id: id as i64, data: Some(data), isDelta: false };
            let batch = arrow_ipc::DictionaryBatch::create(&mut builder, &args);
            (MessageHeader::DictionaryBatch, batch.as_union_value())
        }
    };
    let args = arrow_ipc::MessageArgs {
        version: arrow_ipc::MetadataVersion::V5,
        header_type,
        header: Some(content),
        bodyLength: body_len as i64,
        custom_metadata: metadata.map(|metadata| arrow_ipc::convert::metadata_to_fb(&mut builder, metadata)),
    };
    let root = arrow_ipc::Message::create(&mut builder, &args);
    builder.finish(root, None);
    builder.finished_data().to_vec()
}

struct Writer<'a> {
    messages: Vec<Message>,
    compressor: Option<&'a mut Compressor>,
}

impl Writer<'_> {
    fn write(&mut self, rows: usize, columns: &[Cut], dictionary_id: Option<usize>) -> Result<()> {
        let compression = self.compressor.as_ref().map(|compressor| compressor.codec());
        let mut header = BatchHeader { rows: rows as i64, compression, ..BatchHeader::default() };
        let mut message = Message::default();
        columns.iter().try_for_each(|column| self.add(column, &mut header, &mut message))?;

        message.header = encode_header(&header, dictionary_id, message.body.len(), None);
        self.messages.push(message);
        Ok(())
    }

    fn add(&mut self, cut: &Cut, header: &mut BatchHeader, message: &mut Message) -> Result<()> {
        header.nodes.push(FieldNode::new(cut.len as i64, cut.null_count as i64));
        header.data_buffer_counts.extend(cut.data_buffers.map(|count| count as i64));
        for buffer in cut.validity.iter().chain(&cut.buffers) {
            let start = message.body.len();
            match &mut self.compressor {
                Some(compressor) => message.body.append(compressor.compress(buffer)?),
                None => message.body.share(buffer),
            }
            header.buffers.push(arrow_ipc::Buffer::new(start as i64, (message.body.len() - start) as i64));
            message.body.pad_to(BUFFER_ALIGNMENT);
            message.plain_body_len += buffer.len().next_multiple_of(BUFFER_ALIGNMENT);
        }
        if let Some(dictionary) = &cut.dictionary
            && let DictionaryValues::Whole { values, .. } | DictionaryValues::Pruned(values) = &dictionary.values
        {
            self.write(values.len, std::slice::from_ref(values), Some(dictionary.id))?;
            if let Some(written) = self.messages.last_mut() {
                written.is_whole_dictionary = matches!(dictionary.values, DictionaryValues::Whole { .. });
            }
        }
        cut.children.iter().try_for_each(|child| self.add(child, header, message))
    }
}
