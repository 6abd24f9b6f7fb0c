//! Files of named arrays: `.npz` and `.safetensors`.

use std::io::Read;

use arrow_schema::DataType;
use safetensors::tensor::{Dtype, Metadata};
use zip::ZipArchive;

use super::dense::{self, DenseArray, Element, Input, Scalar};
use super::file::SourceFile;
use super::{Loader, npy};
use crate::dataset::Table;
use crate::error::{Result, Size, invalid, quoted, refuse};
use crate::ingest::unreadable;

/// The format's own limit.
const MAX_SAFETENSORS_HEADER: u64 = 100_000_000;

/// Each member's name and rows.
pub type Members = Vec<(String, Table)>;

pub fn read_npz(file: &SourceFile, loader: &Loader) -> Result<Members> {
    let corrupt = |cause| invalid(format_args!("its archive is truncated or corrupt: {cause}"));
    let mut archive = ZipArchive::new(file.reader(0)).map_err(corrupt)?;
    let mut members = Vec::new();
    for at in 0..archive.len() {
        let mut member = archive.by_index(at).map_err(corrupt)?;
        let (path, len) = (member.name().map_err(corrupt)?.into_owned(), member.size());
        let Some(name) = path.strip_suffix(".npy") else {
            refuse!("its member {} is no .npy array", quoted(&path));
        };
        if !loader.keeps(name) {
            continue;
        }
        let mut read = || {
            let (array, _) = npy::read_header(&mut member, len)?;
            let table = dense::read(name, &array, Input::Stream(&mut member), loader.arena)?;
            // The checksum is compared when the end is reached.
            match member.read(&mut [0]).map_err(unreadable)? {
                0 => Ok(table),
                _ => refuse!("it is corrupt: it holds more than the archive says"),
            }
        };
        members
            .push((name.to_owned(), read().map_err(|error| error.context(format_args!("member {}", quoted(name))))?));
    }
    Ok(members)
}

pub fn read_safetensors(file: &SourceFile, loader: &Loader) -> Result<Members> {
    let header_len = file.peek(0, 8)?.try_into().map_or(u64::MAX, u64::from_le_bytes);
    if header_len > file.len().saturating_sub(8).min(MAX_SAFETENSORS_HEADER) {
        refuse!("it is truncated, corrupt or not safetensors: its header claims {}", Size(header_len as usize));
    }
    let header: Metadata = serde_json::from_slice(&file.peek(8, header_len as usize)?)
        .map_err(|cause| invalid(format_args!("its header is corrupt: {cause}")))?;
    let (start, held) = (8 + header_len, (file.len() - 8 - header_len) as usize);
    if header.data_len() != held {
        refuse!(
            "it is truncated or corrupt: its header claims {} of data, but it holds {}",
            Size(header.data_len()),
            Size(held)
        );
    }
    let mut tensors: Vec<_> = header.tensors().into_iter().filter(|(name, _)| loader.keeps(name)).collect();
    tensors.sort_by_key(|(name, tensor)| (tensor.data_offsets, name.clone()));
    let read = tensors.into_iter().map(|(name, tensor)| {
        let table = scalar(tensor.dtype).and_then(|scalar| {
            let array =
                DenseArray { element: Element::Scalar(scalar, false), shape: tensor.shape.clone(), fortran: false };
            dense::read(&name, &array, Input::File(file, start + tensor.data_offsets.0 as u64), loader.arena)
        });
        let table = table.map_err(|error| error.context(format_args!("member {}", quoted(&name))))?;
        Ok((name, table.with_metadata(header.metadata().iter().flatten())))
    });
    read.collect()
}

fn scalar(dtype: Dtype) -> Result<Scalar> {
    Ok(Scalar::Number(match dtype {
        Dtype::BOOL => return Ok(Scalar::Bool),
        Dtype::BF16 => return Ok(Scalar::BFloat16),
        Dtype::U8 => DataType::UInt8,
        Dtype::U16 => DataType::UInt16,
        Dtype::U32 => DataType::UInt32,
        Dtype::U64 => DataType::UInt64,
        Dtype::I8 => DataType::Int8,
        Dtype::I16 => DataType::Int16,
        Dtype::I32 => DataType::Int32,
        Dtype::I64 => DataType::Int64,
        Dtype::F16 => DataType::Float16,
        Dtype::F32 => DataType::Float32,
        Dtype::F64 => DataType::Float64,
        other => refuse!("Arrow has no type for its dtype {other:?}; convert it, or leave it out with `columns`"),
    }))
}
