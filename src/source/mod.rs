//! Files, read into datasets.

pub mod demo;
mod dense;
mod file;
mod format;
mod ipc;
mod npy;
mod parquet;
mod version;

use std::path::Path;

use indicatif::ProgressBar;

use crate::dataset::{Dataset, check_name};
use crate::error::Result;
use crate::segment::Arena;
use file::SourceFile;
use format::Format;
use version::Version;

/// Loads `PATH` or `NAME=PATH`.
pub fn load(argument: &str, arena: &Arena, progress: &ProgressBar) -> Result<Dataset> {
    let (name, path) = match argument.split_once('=').filter(|_| !Path::new(argument).exists()) {
        Some((name, path)) => (Some(name), Path::new(path)),
        None => (None, Path::new(argument)),
    };
    load_file(name, path, arena, progress).map_err(|error| error.context(format_args!("cannot load {path:?}")))
}

fn load_file(name: Option<&str>, path: &Path, arena: &Arena, progress: &ProgressBar) -> Result<Dataset> {
    let file = SourceFile::open(path, progress)?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = name.unwrap_or(&stem);
    check_name(name)?;
    progress.inc_length(file.len());
    let format = Format::of_file(path, &file)?;
    let read = || match format {
        Format::IpcFile => ipc::read_file(&file, arena),
        Format::IpcStream => ipc::read_stream(&file, arena),
        Format::Parquet => parquet::read(&file, arena),
        Format::Npy => npy::read(&file, &stem, arena),
    };
    let (table, hash) = rayon::join(read, || file.hash());
    let (table, mut version) = (table?, Version::default());
    version.add(&hash?.to_le_bytes());
    file.check_unchanged()?;
    Ok(Dataset { name: name.to_owned(), version: version.finish(table.schema()), table })
}
