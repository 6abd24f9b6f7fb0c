//! Tells formats apart: those that are read, and those that deserve a word on why they are not.

use std::path::Path;

use super::Storage;
use super::file::SourceFile;
use crate::error::{Result, refuse};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    IpcFile,
    IpcStream,
    Parquet,
    Npy,
    Npz,
    Safetensors,
    Raw,
}

/// A format that is not read: what it is called, its extensions and first bytes, and the way out.
pub struct Foreign {
    name: &'static str,
    extensions: &'static [&'static str],
    magic: &'static [&'static [u8]],
    way_out: &'static str,
    /// Such files often lie beside shards, as notes or labels.
    pub is_often_aside: bool,
}

const fn foreign(
    name: &'static str,
    extensions: &'static [&'static str],
    magic: &'static [&'static [u8]],
    way_out: &'static str,
) -> Foreign {
    Foreign { name, extensions, magic, way_out, is_often_aside: false }
}

const TO_NPY: &str = "save its arrays with numpy.save";
const TO_PARQUET: &str = "convert it to Parquet";
const PYTORCH: Foreign = foreign(
    "a PyTorch file, whose pickle is never run",
    &["pt", "pth", "ckpt"],
    &[],
    "save its tensors with safetensors.torch.save_file",
);
const FOREIGN: &[Foreign] = &[
    PYTORCH,
    foreign(
        "a pickle, which is never run",
        &["pkl", "pickle", "joblib"],
        &[b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"],
        TO_NPY,
    ),
    foreign("NetCDF", &["nc", "nc4", "cdf"], &[b"CDF\x01", b"CDF\x02", b"CDF\x05"], TO_NPY),
    foreign("HDF5", &["h5", "hdf5", "hdf", "h5ad"], &[b"\x89HDF"], TO_NPY),
    foreign("MATLAB data", &["mat"], &[], TO_NPY),
    foreign("Zarr", &["zarr"], &[], TO_NPY),
    foreign("Feather version 1", &[], &[b"FEA1"], "write it again with pyarrow.feather.write_feather"),
    foreign("encrypted Parquet", &[], &[b"PARE"], "write it again without encryption"),
    foreign("TFRecord, ORC, Avro or Lance data", &["tfrecord", "tfrecords", "orc", "avro", "lance"], &[], TO_PARQUET),
    Foreign { is_often_aside: true, ..foreign("text", &["csv", "tsv", "json", "jsonl"], &[], TO_PARQUET) },
    Foreign {
        is_often_aside: true,
        ..foreign("an archive", &["gz", "zst", "bz2", "xz", "tar", "tgz", "zip"], &[], "unpack it")
    },
];

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Foreign {
    pub fn of_name(path: &Path) -> Option<&'static Self> {
        FOREIGN.iter().find(|foreign| foreign.extensions.contains(&extension(path).as_str()))
    }

    pub fn refuse<T>(&self) -> Result<T> {
        refuse!("it is {}, and that format is not supported; {}", self.name, self.way_out)
    }
}

/// Refuses a folder whose files are not simply shards.
pub fn foreign_folder(folder: &Path, storage: &Storage) -> Result<()> {
    let holds = |names: &[&str]| names.iter().any(|name| storage.exists(&folder.join(name)));
    if holds(&[".zarray", ".zgroup", "zarr.json"]) {
        refuse!("{folder:?} is Zarr, and that format is not supported; {TO_NPY}");
    }
    if holds(&["_delta_log", ".hoodie", "metadata/version-hint.text"]) {
        refuse!(
            "{folder:?} is a Delta, Hudi or Iceberg table, whose files also hold deleted rows; export it to Parquet"
        );
    }
    Ok(())
}

/// Refuses the small text file that Git leaves in place of data that it has not fetched.
pub fn refuse_lfs_pointer(start: &[u8]) -> Result<()> {
    if start.starts_with(b"version https://git-lfs") {
        refuse!("it is a Git LFS pointer, not the data; run `git lfs pull`");
    }
    Ok(())
}

impl Format {
    /// The format that a file's extension announces.
    pub fn of_name(path: &Path) -> Option<Self> {
        match extension(path).as_str() {
            "arrow" | "arrows" | "ipc" | "feather" => Some(Self::IpcStream),
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            "safetensors" => Some(Self::Safetensors),
            "bin" => Some(Self::Raw),
            _ => None,
        }
    }

    /// The format that a file's first bytes prove.
    pub fn of_magic(start: &[u8]) -> Option<Self> {
        let magics = [(&b"ARROW1"[..], Self::IpcFile), (b"PAR1", Self::Parquet), (b"\x93NUMPY", Self::Npy)];
        magics.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, format)| format)
    }

    /// The contents decide where they can, since extensions mislead: Hugging Face's `.arrow` files are streams.
    pub fn of_file(path: &Path, file: &SourceFile, has_dtype: bool) -> Result<Self> {
        let start = file.peek(0, 256)?;
        refuse_lfs_pointer(&start)?;
        let starts = |magic: &[u8]| start.starts_with(magic);
        let is_zip = starts(b"PK\x03\x04") || starts(b"PK\x05\x06");
        let by_name = Self::of_name(path);
        let by_magic = FOREIGN.iter().find(|foreign| foreign.magic.iter().any(|magic| starts(magic)));
        Ok(match (by_name, Self::of_magic(&start)) {
            _ if start.is_empty() => refuse!("the file is empty"),
            _ if is_zip && start.windows(9).any(|bytes| bytes == b"/data.pkl") => return PYTORCH.refuse(),
            // Raw values may begin with anything, but these six bytes are no accident.
            (Some(Self::Raw), Some(Self::Npy)) => Self::Npy,
            (Some(Self::Raw), _) if has_dtype => Self::Raw,
            (_, Some(format)) => format,
            (Some(Self::Raw), _) => {
                refuse!("a .bin file does not say what its values are; give --dtype, such as uint16")
            }
            (Some(Self::Safetensors), _) => Self::Safetensors,
            (Some(_), _) if is_zip => Self::Npz,
            (None, _) if let Some(foreign) = Foreign::of_name(path) => return foreign.refuse(),
            (None, _) if has_dtype => Self::Raw,
            _ if starts(b"\xff\xff\xff\xff") => Self::IpcStream,
            // An old stream begins with a length, which may look like a pickle's first bytes.
            (Some(Self::IpcStream), _) if !starts(b"FEA1") => Self::IpcStream,
            _ if let Some(foreign) = by_magic => return foreign.refuse(),
            (Some(_), _) => refuse!("it does not begin as a .{} file does; it is corrupt or misnamed", extension(path)),
            (None, _) => refuse!(
                "its format is unknown; the known ones are Arrow IPC, Feather, Parquet, .npy, .npz, .safetensors, \
                 and raw values with --dtype"
            ),
        })
    }
}
