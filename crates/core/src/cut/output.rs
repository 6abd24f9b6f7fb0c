//! The result of cutting one column, and ways to copy it out of its blocks.

use arrow_buffer::{Buffer, MutableBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use slicewire_protocol::error::{Result, Tag, invalid};

use crate::segment::Rope;
use crate::tensor::nesting::children;

/// One column of a batch: an Arrow array whose buffers are ropes.
///
/// The buffers start at the first row and are in the order of Arrow's IPC format, so that they can
/// be sent as they are.
#[derive(Debug, Default)]
pub struct Cut {
    /// The number of rows.
    pub len: usize,
    /// The number of null rows.
    pub null_count: usize,
    /// The bitmap of valid rows. It is empty if there are no nulls, and `None` for the types that
    /// have no such buffer.
    pub validity: Option<Rope>,
    /// The buffers that follow the validity bitmap, such as offsets and values.
    pub buffers: Vec<Rope>,
    /// For string and binary views, how many of `buffers` hold the viewed bytes.
    pub data_buffers: Option<usize>,
    /// If the buffers have been compressed, the bytes that they would have taken in a message.
    pub plain_len: Option<usize>,
    /// The items of a list, or the members of a struct or a union.
    pub children: Vec<Cut>,
    /// For a dictionary array, the entries that the keys in `buffers` refer to.
    pub dictionary: Option<Box<DictionaryCut>>,
}

/// The dictionary of a cut. IPC sends it in a message of its own, before the batch.
#[derive(Debug)]
pub struct DictionaryCut {
    /// Counts the schema's dictionaries from zero, inner ones first, as Arrow's IPC schema does.
    pub id: usize,
    /// The entries.
    pub values: DictionaryValues,
}

/// Which entries of a dictionary go with a batch.
#[derive(Debug)]
pub enum DictionaryValues {
    /// None do, because the receiver has this dictionary from an earlier batch.
    AlreadySent,
    /// All entries do, so the keys stay as they are stored, and later batches can use the entries.
    Whole {
        /// The stored entries, by which a later batch recognises the dictionary.
        source: ArrayData,
        /// The entries to send.
        values: Cut,
    },
    /// The batch has a dictionary of its own, and new keys into it.
    Pruned(Cut),
}

impl Cut {
    /// Makes so many `rows` of fixed-size lists without nulls, which hold `elements`.
    pub fn of_tensors(rows: usize, elements: Self) -> Self {
        Self {
            len: rows,
            validity: Some(Rope::default()),
            children: vec![elements],
            ..Self::default()
        }
    }

    /// Makes an array of `len` numbers without nulls.
    pub(super) fn of_numbers(len: usize, bytes: Rope) -> Self {
        Self {
            len,
            validity: Some(Rope::default()),
            buffers: vec![bytes],
            ..Self::default()
        }
    }

    /// Returns the entries that are sent with this array, if it is a dictionary array.
    fn dictionary_entries(&self) -> Option<&Self> {
        match &self.dictionary.as_ref()?.values {
            DictionaryValues::AlreadySent => None,
            DictionaryValues::Whole { values, .. } | DictionaryValues::Pruned(values) => {
                Some(values)
            }
        }
    }

    fn dictionary_entries_mut(&mut self) -> Option<&mut Self> {
        match &mut self.dictionary.as_mut()?.values {
            DictionaryValues::AlreadySent => None,
            DictionaryValues::Whole { values, .. } | DictionaryValues::Pruned(values) => {
                Some(values)
            }
        }
    }

    /// Visits the cut's own buffers, and then those of its dictionary and its children.
    pub fn for_each_buffer(&self, visit: &mut impl FnMut(&Rope)) {
        for buffer in self.validity.iter().chain(&self.buffers) {
            visit(buffer);
        }
        if let Some(entries) = self.dictionary_entries() {
            entries.for_each_buffer(visit);
        }
        for child in &self.children {
            child.for_each_buffer(visit);
        }
    }

    /// Replaces each buffer with a copy on the heap, so that the cut keeps no block alive.
    pub fn detach(&mut self) {
        for buffer in self.validity.iter_mut().chain(&mut self.buffers) {
            *buffer = copy_to_heap(buffer).into();
        }
        if let Some(entries) = self.dictionary_entries_mut() {
            entries.detach();
        }
        for child in &mut self.children {
            child.detach();
        }
    }

    /// Copies the cut into an Arrow array on the heap. Only a whole dictionary is shared. The cut
    /// must not rely on a dictionary that was sent with an earlier batch.
    pub fn to_array(&self, data_type: &DataType) -> Result<ArrayData> {
        let child_data = match &self.dictionary {
            Some(dictionary) => vec![dictionary.to_entries(data_type)?],
            None => {
                let pairs = children(data_type).into_iter().zip(&self.children);
                pairs
                    .map(|(field, child)| child.to_array(field.data_type()))
                    .collect::<Result<_>>()?
            }
        };
        let validity = match &self.validity {
            Some(bitmap) if !bitmap.is_empty() => Some(copy_to_heap(bitmap)),
            _ => None,
        };
        ArrayData::builder(data_type.clone())
            .len(self.len)
            .null_bit_buffer(validity)
            .buffers(self.buffers.iter().map(copy_to_heap).collect())
            .child_data(child_data)
            .build()
            .map_err(invalid)
    }
}

impl DictionaryCut {
    fn to_entries(&self, dictionary_type: &DataType) -> Result<ArrayData> {
        match (&self.values, dictionary_type) {
            (DictionaryValues::Whole { source, .. }, _) => Ok(source.clone()),
            (DictionaryValues::Pruned(entries), DataType::Dictionary(_, entry_type)) => {
                entries.to_array(entry_type)
            }
            _ => Err(Tag::Internal.error("a cut lacks its dictionary")),
        }
    }
}

/// The copy has only the allocator's own alignment, which is enough for every Arrow type. glibc
/// cannot give a freed block to a stricter request of the same size, so those fragment its heap.
fn copy_to_heap(rope: &Rope) -> Buffer {
    let words = Vec::<i128>::with_capacity(rope.len().div_ceil(size_of::<i128>()));
    let mut bytes = MutableBuffer::from(words);
    for piece in rope.pieces() {
        bytes.extend_from_slice(piece);
    }
    bytes.into()
}
