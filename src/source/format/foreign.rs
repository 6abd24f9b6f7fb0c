//! Formats that are not read. Each gets a message that says what to do instead.

use std::path::Path;

use super::{extension, has_known_extension};
use crate::error::{Result, refuse};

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
pub(super) const PYTORCH: Foreign = foreign(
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
    foreign("HDF4", &[], &[b"\x0e\x03\x13\x01"], "convert it to HDF5 with h4toh5"),
    foreign("GRIB", &[], &[b"GRIB"], "convert it to NetCDF or Zarr with xarray"),
    foreign("MATLAB data", &["mat"], &[], TO_NPY),
    foreign("Feather version 1", &[], &[b"FEA1"], "write it again with pyarrow.feather.write_feather"),
    foreign("the index of a Megatron token file", &[], &[b"MMIDIDX"], "give the .bin file beside it"),
    foreign("encrypted Parquet", &[], &[b"PARE"], "write it again without encryption"),
    foreign("TFRecord, ORC, Avro or Lance data", &["tfrecord", "tfrecords", "orc", "avro", "lance"], &[], TO_PARQUET),
    Foreign {
        is_often_aside: true,
        ..foreign("an archive", &["gz", "zst", "bz2", "xz", "tgz", "zip"], &[], "unpack it")
    },
];

impl Foreign {
    pub fn of_name(path: &Path) -> Option<&'static Self> {
        let extension = Some(extension(path)).filter(|_| !has_known_extension(path))?;
        FOREIGN.iter().find(|foreign| foreign.extensions.contains(&extension.as_str()))
    }

    pub(super) fn of_magic(start: &[u8]) -> Option<&'static Self> {
        FOREIGN.iter().find(|foreign| foreign.magic.iter().any(|magic| start.starts_with(magic)))
    }

    pub fn refuse<T>(&self) -> Result<T> {
        refuse!("it is {}, and that format is not supported; {}", self.name, self.way_out)
    }
}

/// Refuses the small text file that Git leaves in place of data that it has not fetched.
pub fn refuse_lfs_pointer(start: &[u8]) -> Result<()> {
    if start.starts_with(b"version https://git-lfs") {
        refuse!("it is a Git LFS pointer, not the data; run `git lfs pull`");
    }
    Ok(())
}
