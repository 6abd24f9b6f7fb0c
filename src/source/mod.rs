//! Files, folders and globs, read into datasets.
//!
//! Each module imports only from those before it: `storage` gives bytes and listings, `format` turns a file
//! into Arrow, `layout` says which files make which dataset, and `assemble` reads and joins them.

mod storage;

mod format;

mod layout;

mod assemble;

pub mod demo;
#[cfg(fuzzing)]
pub mod fuzzing;
mod load;
mod spec;
mod survey;

use std::path::Path;

use indicatif::ProgressBar;

pub use layout::Skipped;
pub use load::load;
pub use spec::Spec;
pub use survey::{DatasetSurvey, Survey, explain_shortage, survey};

use crate::dataset::{Table, check_name};
use crate::error::Result;
use crate::segment::Arena;
use crate::settings::{Source, SourceOptions};
use assemble::{Assembler, Loaded};
use format::Reading;
use storage::Storage;

/// Finds what a source refers to, without reading it. This blocks.
pub fn resolve(source: &Source, shared: &SourceOptions) -> Result<Spec> {
    let spec = Spec::new(source, shared).and_then(|spec| check_name(&spec.name).map(|()| spec));
    spec.map_err(|error| error.context(format_args!("cannot load {source}")))
}

/// The rows of a file in the data directory.
pub fn read_stored(path: &Path, arena: &Arena, progress: &ProgressBar) -> Result<Table> {
    let (options, storage) = (SourceOptions::unhashed(), Storage::default());
    let assembler = Assembler { reading: Reading::new(arena, &options, &storage, progress), is_dry_run: false };
    Ok(Loaded::only(assembler.read_path(path, "")?, path)?.table)
}
