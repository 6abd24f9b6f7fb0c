//! Reads images into the columns `image`, `label` and `path`.

use std::sync::Arc;

use arrow_array::{Array, BinaryArray, Int64Array, StringArray};
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use rayon::prelude::*;
use twox_hash::XxHash3_128;

use super::{Assembler, Depth, Estimate, Loaded, Version, image_files, image_metadata};
use crate::blocks::Packer;
use crate::dataset::{Block, Table};
use crate::error::{Result, Size, refuse};
use crate::source::format::Reading;
use crate::source::format::foreign::refuse_lfs_pointer;
use crate::source::layout::Images;
use crate::source::storage::Entry;

/// Versions depend on it.
const BLOCK_BYTES: u64 = 2 << 20;

struct Image<'a> {
    file: &'a Entry,
    len: u64,
    label: Option<i64>,
}

pub fn read(all: &Images, assembler: &Assembler) -> Result<Loaded> {
    let class_names = [("classes", serde_json::json!(all.classes).to_string())];
    let fields = vec![
        Field::new("image", DataType::Binary, true),
        Field::new("label", DataType::Int64, true).with_metadata(class_names.clone()),
        Field::new("path", DataType::Utf8, true),
    ];
    let (schema, mut version) = (Arc::new(Schema::new_with_metadata(fields, class_names)), Version::default());
    version.add_json(&all.classes);
    let loaded = match assembler.depth {
        Depth::Chunks => image_files::on_demand(all, schema, version, &assembler.reading),
        depth => load(all, schema, version, &assembler.reading, depth == Depth::Outline),
    };
    image_metadata::add_columns(loaded?, all, assembler)
}

fn load(all: &Images, schema: SchemaRef, mut version: Version, reading: &Reading, is_dry_run: bool) -> Result<Loaded> {
    let images = all.images.par_iter().map(|image| {
        Ok(Image { file: &image.file, len: reading.storage.len_of(&image.file.path)?, label: image.label })
    });
    let images = images.collect::<Result<Vec<_>>>()?;
    let mut filled = 0;
    let groups: Vec<_> = images
        .chunk_by(|image, next| {
            filled += image.len + 64;
            let fits = filled + next.len <= BLOCK_BYTES;
            filled *= u64::from(fits);
            fits
        })
        .collect();

    let estimate = is_dry_run.then(|| {
        let bytes = images.iter().map(|image| image.len as usize + image.file.relative_path().len() + 16);
        Estimate { rows: images.len(), bytes: bytes.sum() }
    });
    let groups = groups.par_iter().filter(|_| !is_dry_run).map(|group| read_group(group, &schema, reading));
    let groups = groups.collect::<Result<Vec<_>>>()?;
    groups.iter().for_each(|(_, hashed)| version.add_nested(hashed));
    let table = Table::new(schema, groups.into_iter().flat_map(|(table, _)| table.into_blocks()))?;
    Ok(Loaded::new(table, version, estimate))
}

fn read_group(images: &[Image], schema: &SchemaRef, reading: &Reading) -> Result<(Table, Version)> {
    let total = images.iter().map(|image| image.len as usize).sum();
    if i32::try_from(total).is_err() {
        refuse!("{:?} has {}, but an image may have 2 GiB at most", images[0].file.path, Size(total));
    }
    let _scratch = reading.arena.budget().reserve(total)?;
    let (mut bytes, mut version) = (vec![0; total], Version::default());
    let mut rest = &mut bytes[..];
    for image in images {
        let place = rest.split_off_mut(..image.len as usize).unwrap_or_default();
        read_image(image, place, reading).map_err(|error| error.context(format_args!("{:?}", image.file.path)))?;
        version.add_json(&(image.file.relative_path(), image.label));
        version.add(&XxHash3_128::oneshot(place).to_le_bytes());
    }
    let offsets = OffsetBuffer::from_lengths(images.iter().map(|image| image.len as usize));
    let columns = [
        BinaryArray::new(offsets, Buffer::from_vec(bytes), None).into_data(),
        Int64Array::from_iter(images.iter().map(|image| image.label)).into_data(),
        StringArray::from_iter_values(images.iter().map(|image| image.file.relative_path())).into_data(),
    ];
    let mut packer = Packer::new(schema.clone(), reading.arena);
    packer.copy(&Block::new(images.len(), columns))?;
    Ok((packer.finish()?, version))
}

fn read_image(image: &Image, place: &mut [u8], reading: &Reading) -> Result<()> {
    let file = reading.open(&image.file.path, false)?;
    if file.len() == 0 || file.len() != image.len {
        refuse!("the file is empty, or is still being written");
    }
    file.read_exact_at(0, place)?;
    refuse_lfs_pointer(place)
}
