//! Folders of class folders of images.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{Array, BinaryArray, Int64Array, StringArray};
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use rayon::prelude::*;
use twox_hash::XxHash3_128;

use super::splits::is_split_word;
use crate::dataset::{Block, Table};
use crate::error::{Result, Size, refuse};
use crate::ingest::Packer;
use crate::source::format::{extension, refuse_lfs_pointer};
use crate::source::listing::{Entry, Listing};
use crate::source::{Loaded, Loader, Version};

const EXTENSIONS: &[&str] =
    &["jpg", "jpeg", "png", "ppm", "pgm", "bmp", "tif", "tiff", "webp", "gif", "avif", "heic", "jxl"];
const BLOCK_BYTES: u64 = 2 << 20;

/// Cameras begin names with one underscore. Two, as in `__MACOSX`, are a tool's.
fn is_litter(entry: &Entry) -> bool {
    entry.parts().any(|part| part.starts_with("__"))
}

pub fn is_image(file: &Entry) -> bool {
    EXTENSIONS.contains(&extension(&file.path).as_str()) && !is_litter(file)
}

struct Image<'a> {
    file: &'a Entry,
    len: u64,
    label: Option<i64>,
}

pub fn read(listing: &Listing, loader: &Loader) -> Result<Vec<Loaded>> {
    let (mut images, others): (Vec<_>, Vec<_>) = listing.files.iter().partition(|file| is_image(file));
    others.iter().for_each(|file| file.log_skipped("it is not an image"));
    // torchvision's order: by folder, then by name, as text.
    images.sort_by_cached_key(|file| (file.folders.first().cloned(), file.folders.join("/"), file.name.clone()));
    let tops: BTreeSet<&String> = images.iter().filter_map(|file| file.folders.first()).collect();
    // One class may well be called "train".
    let named_splits = tops.iter().filter(|top| is_split_word(top)).count();
    let depth = usize::from(
        named_splits > 1 || (named_splits == tops.len() && images.iter().any(|file| file.folders.len() > 1)),
    );

    // Empty class folders count, as in torchvision. Splits share one numbering.
    let empty_too = listing.folders.iter().filter(|folder| !is_litter(folder));
    let classes: BTreeSet<&String> = empty_too
        .chain(images.iter().copied())
        .filter_map(|entry| {
            let is_folder = !is_image(entry);
            entry.folders.get(depth).or((is_folder && entry.folders.len() == depth).then_some(&entry.name))
        })
        .collect();
    let classes: Vec<_> = classes.into_iter().collect();
    let has_class = |file: &&Entry| file.folders.len() > depth;

    let mut loaded = Vec::new();
    for split in images.chunk_by(|one, next| depth == 0 || one.folders.first() == next.folders.first()) {
        let is_labelled = split.iter().any(has_class);
        let (kept, loose): (Vec<&Entry>, Vec<_>) =
            split.iter().partition(|file| has_class(file) || (!is_labelled && file.folders.len() == depth));
        loose.iter().for_each(|file| file.log_skipped("it is in no class folder"));
        if let Some(first) = kept.first() {
            let part = first.folders.first().filter(|_| depth == 1);
            loaded.push(read_split(&kept, depth, &classes, loader)?.within(part.map(String::as_str)));
        }
    }
    Ok(loaded)
}

fn read_split(files: &[&Entry], depth: usize, classes: &[&String], loader: &Loader) -> Result<Loaded> {
    let images = files.par_iter().map(|&file| {
        let len = loader.storage.len_of(&file.path)?;
        let label = file.folders.get(depth).and_then(|class| classes.binary_search(&class).ok());
        Ok(Image { file, len, label: label.map(|label| label as i64) })
    });
    let images = images.collect::<Result<Vec<_>>>()?;
    loader.expect(files.iter().map(|file| file.path.as_path()));
    let mut filled = 0;
    let groups: Vec<_> = images
        .chunk_by(|image, next| {
            filled += image.len + 64;
            let fits = filled + next.len <= BLOCK_BYTES;
            filled *= u64::from(fits);
            fits
        })
        .collect();

    let class_names = [("classes", serde_json::json!(classes).to_string())];
    let fields = vec![
        Field::new("image", DataType::Binary, true),
        Field::new("label", DataType::Int64, true).with_metadata(class_names.clone()),
        Field::new("path", DataType::Utf8, true),
    ];
    let schema = Arc::new(Schema::new_with_metadata(fields, class_names));
    let groups = groups.par_iter().map(|group| read_group(group, &schema, loader)).collect::<Result<Vec<_>>>()?;
    let mut version = Version::default();
    version.add_json(&classes);
    groups.iter().for_each(|(_, hashed)| version.add_nested(hashed));
    let table = Table::new(schema, groups.into_iter().flat_map(|(table, _)| table.into_blocks()))?;
    Ok(Loaded { part: None, table, version })
}

fn read_group(images: &[Image], schema: &SchemaRef, loader: &Loader) -> Result<(Table, Version)> {
    let total = images.iter().map(|image| image.len as usize).sum();
    if i32::try_from(total).is_err() {
        refuse!("{:?} has {}, but an image may have 2 GiB at most", images[0].file.path, Size(total));
    }
    let _reading = loader.arena.budget().reserve(total)?;
    let (mut bytes, mut version) = (vec![0; total], Version::default());
    let mut rest = &mut bytes[..];
    for image in images {
        let place = rest.split_off_mut(..image.len as usize).unwrap_or_default();
        read_image(image, place, loader).map_err(|error| error.context(format_args!("{:?}", image.file.path)))?;
        version.add_json(&(image.file.relative_path(), image.label));
        version.add(&XxHash3_128::oneshot(place).to_le_bytes());
    }
    let offsets = OffsetBuffer::from_lengths(images.iter().map(|image| image.len as usize));
    let columns = [
        BinaryArray::new(offsets, Buffer::from_vec(bytes), None).into_data(),
        Int64Array::from_iter(images.iter().map(|image| image.label)).into_data(),
        StringArray::from_iter_values(images.iter().map(|image| image.file.relative_path())).into_data(),
    ];
    let mut packer = Packer::new(schema.clone(), loader.arena);
    packer.copy(&Block::new(images.len(), columns))?;
    Ok((packer.finish()?, version))
}

fn read_image(image: &Image, place: &mut [u8], loader: &Loader) -> Result<()> {
    let file = loader.open(&image.file.path, false)?;
    if file.len() == 0 || file.len() != image.len {
        refuse!("the file is empty, or is still being written");
    }
    file.read_exact_at(0, place)?;
    refuse_lfs_pointer(place)
}
