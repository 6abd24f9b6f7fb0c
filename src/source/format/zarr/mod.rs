//! Zarr 2 and 3. A store is a folder, with a file of metadata for each group and array, and one for each chunk or shard.

mod chunks;
mod codecs;
mod metadata;
mod values;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::Value;

use super::arrays::{Array, Attribute, Attributes, Dimension, Group, MAX_MEMBERS};
use super::foreign::refuse_lfs_pointer;
use super::{Format, Input, Opened, Reading};
use crate::error::{Result, Size, invalid, refuse};
use crate::source::storage::{Entry, Storage, list};
use metadata::Metadata;

/// A folder that has one of these is a group or an array.
pub const MARKS: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];
const ATTRIBUTES: &str = ".zattrs";
const MAX_METADATA_BYTES: usize = 64 << 20;

/// Stands for stores among the formats of a folder's files. A store is read by [`open`].
pub struct Zarr;

impl Format for Zarr {
    fn extensions(&self) -> &'static [&'static str] {
        &["zarr"]
    }

    fn has_groups(&self) -> bool {
        true
    }

    fn open<'a>(&self, _: &'a Input) -> Result<Opened<'a>> {
        refuse!("a Zarr store is a folder, and this is a file")
    }
}

pub fn is_store(folder: &Path, storage: &Storage) -> bool {
    MARKS.iter().any(|mark| storage.exists(&folder.join(mark)))
}

/// What a folder of the store holds.
#[derive(Default)]
struct Node {
    /// By their file's name.
    documents: BTreeMap<String, Value>,
    /// For an array, all the files below it.
    files: Vec<Entry>,
}

/// `name` is for a store that is just one array.
pub fn open<'a>(root: &Path, name: &str, reading: &'a Reading) -> Result<Opened<'a>> {
    let listing = list(root, None, reading.storage)?;
    let is_document = |file: &Entry| MARKS.contains(&file.name.as_str()) || file.name == ATTRIBUTES;
    let (documents, files): (Vec<_>, Vec<_>) = listing.files.into_iter().chain(listing.hidden).partition(is_document);
    if documents.len() > 2 * MAX_MEMBERS {
        refuse!("it has more than {MAX_MEMBERS} groups and arrays");
    }
    let read = |file: &Entry| read_json(file, reading).map_err(|error| error.context(format_args!("{:?}", file.path)));
    let values = documents.par_iter().map(read).collect::<Result<Vec<_>>>()?;
    let mut nodes = BTreeMap::<Vec<String>, Node>::new();
    for (file, value) in documents.into_iter().zip(values) {
        nodes.entry(file.folders).or_default().documents.insert(file.name, value);
    }
    let parameters = serde_json::to_vec(&Vec::from_iter(nodes.iter().map(|(path, node)| (path, &node.documents))));
    for mut file in files {
        let depth =
            (0..=file.folders.len()).find(|&depth| nodes.get(&file.folders[..depth]).is_some_and(Node::is_array));
        if let Some((depth, node)) = depth.and_then(|depth| Some((depth, nodes.get_mut(&file.folders[..depth])?))) {
            file.folders.drain(..depth);
            node.files.push(file);
        }
    }

    let mut groups = BTreeMap::<Vec<String>, (Attributes, Vec<Array>)>::new();
    for (mut path, node) in nodes {
        if !node.is_array() {
            groups.entry(path).or_default().0 = node.attributes();
            continue;
        }
        let whole_path = if path.is_empty() { name.to_owned() } else { path.join("/") };
        let array = array(path.pop().unwrap_or_else(|| name.to_owned()), node, reading);
        groups.entry(path).or_default().1.push(array.map_err(|error| error.context(format_args!("{whole_path:?}")))?);
    }
    let group = |(path, (attributes, arrays)): (Vec<String>, _)| Group {
        path: (!path.is_empty()).then(|| path.join("/")),
        attributes,
        arrays,
    };
    Ok(Opened {
        parameters: Some(parameters.map_err(invalid)?),
        ..Opened::of_groups(groups.into_iter().map(group).collect())
    })
}

fn read_json(file: &Entry, reading: &Reading) -> Result<Value> {
    let bytes = reading.glimpse(&file.path)?.peek(0, MAX_METADATA_BYTES + 1)?;
    refuse_lfs_pointer(&bytes)?;
    if bytes.len() > MAX_METADATA_BYTES {
        refuse!("it is larger than the limit of {}", Size(MAX_METADATA_BYTES));
    }
    serde_json::from_slice(&values::with_quoted_constants(&bytes))
        .map_err(|cause| invalid(cause).context("it is not JSON"))
}

impl Node {
    fn is_array(&self) -> bool {
        let of_version_3 = self.documents.get(MARKS[0]).map(|document| document["node_type"] == "array");
        of_version_3.unwrap_or_else(|| self.documents.contains_key(MARKS[1]))
    }

    fn attributes(&self) -> Attributes {
        let all =
            self.documents.get(MARKS[0]).map(|document| &document["attributes"]).or(self.documents.get(ATTRIBUTES));
        let all = all.and_then(Value::as_object).into_iter().flatten();
        all.map(|(key, value)| (key.clone(), Attribute::of_json(value.clone()))).collect()
    }
}

fn array<'a>(name: String, node: Node, reading: &'a Reading) -> Result<Array<'a>> {
    let mut attributes = node.attributes();
    let metadata = match node.documents.get(MARKS[0]) {
        Some(document) => Metadata::of_version_3(document, &mut attributes)?,
        None => Metadata::of_version_2(&node.documents[MARKS[1]], &mut attributes)?,
    };
    let (shape, names) = (metadata.shape.clone(), metadata.dimension_names.clone());
    let names = names.or(shape.is_empty().then(Vec::new)).filter(|names| names.len() == shape.len());
    let dimensions = names.map(|names| names.into_iter().map(|name| Dimension { name, is_unlimited: false }).collect());
    let open = Arc::new(move || chunks::grid(&metadata, &node.files, reading));
    Ok(Array { name, shape, dimensions, attributes, open })
}
