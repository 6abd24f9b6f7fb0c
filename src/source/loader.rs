//! Reads one file, of any format.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use indicatif::ProgressBar;

use super::file::SourceFile;
use super::format::Format;
use super::members::{self, Members};
use super::objects::Downloads;
use super::storage::Storage;
use super::{Loaded, Version, ipc, npy, parquet, raw};
use crate::dataset::{Table, side_by_side};
use crate::error::{Result, listed, quoted, refuse};
use crate::ingest::ray;
use crate::segment::Arena;
use crate::settings::SourceOptions;
use crate::sync::lock;

/// How many files or row groups are read before their tiny blocks are merged.
pub const WAVE: usize = 256;

/// What all the files of one source are read with.
pub struct Loader<'a> {
    pub arena: &'a Arena,
    pub options: &'a SourceOptions,
    pub progress: &'a ProgressBar,
    pub storage: &'a Storage,
    downloads: Arc<Downloads>,
    /// The columns that `options` left out.
    unread: Mutex<BTreeSet<String>>,
}

impl<'a> Loader<'a> {
    pub fn new(arena: &'a Arena, options: &'a SourceOptions, storage: &'a Storage, progress: &'a ProgressBar) -> Self {
        Self { arena, options, progress, storage, downloads: Downloads::new(arena.budget()), unread: Mutex::default() }
    }

    /// Whether a reader needs to read this column.
    pub fn keeps(&self, column: &str) -> bool {
        let kept = self.options.columns.as_ref().is_none_or(|kept| kept.iter().any(|name| name == column));
        if !kept {
            lock(&self.unread).insert(column.to_owned());
        }
        kept
    }

    pub fn unread_columns(&self) -> String {
        listed(lock(&self.unread).iter())
    }

    pub fn maps(&self) -> bool {
        self.options.mmap == Some(true)
    }

    /// Names the files that will be read, in order, for the progress bar and for reading ahead.
    pub fn expect<'p>(&self, paths: impl IntoIterator<Item = &'p Path>) {
        for path in paths {
            self.storage.objects.get(path).map(|object| self.downloads.expect(object));
            if !self.progress.is_hidden() {
                self.progress.inc_length(self.storage.len_of(path).unwrap_or(0));
            }
        }
    }

    /// Only a file on a disk can be mapped.
    pub fn open(&self, path: &Path, is_mapped: bool) -> Result<SourceFile> {
        match self.storage.objects.get(path) {
            Some(object) => Ok(SourceFile::of_object(self.downloads.open(object), object.len(), self.progress)),
            None => SourceFile::open(path, self.progress, is_mapped.then(|| self.arena.budget())),
        }
    }

    /// One dataset, or one for each member if those differ in length. `column` names a lone array.
    pub fn read_path(&self, path: &Path, column: &str) -> Result<Vec<Loaded>> {
        let file = self.open(path, self.maps());
        file.and_then(|file| self.read(&file, path, column)).map_err(|error| error.context(format_args!("{path:?}")))
    }

    pub fn read(&self, file: &SourceFile, path: &Path, column: &str) -> Result<Vec<Loaded>> {
        let format = Format::of_file(path, file, self.options.dtype.is_some())?;
        let whole = |table: Result<Table>| Ok(vec![(None, ray::name_old_types(table?, self.arena)?)]);
        let read = || match format {
            Format::IpcFile => whole(ipc::read_file(file, self)),
            Format::IpcStream => whole(ipc::read_stream(file, path, self)),
            Format::Parquet => whole(parquet::read(file, self)),
            Format::Npy => whole(npy::read(file, column, self.arena)),
            Format::Raw => whole(raw::read(file, column, self)),
            Format::Npz => self.join_if_equally_long(members::read_npz(file, self)?),
            Format::Safetensors => self.join_if_equally_long(members::read_safetensors(file, self)?),
        };
        let (tables, hash) = file.read_and_hash(read, self.options.version.is_none())?;
        let mut version = Version::default();
        version.add(&hash.to_le_bytes());
        if format == Format::Raw {
            version.add_json(&(self.options.dtype, self.options.header_bytes.unwrap_or(0)));
        }
        Ok(tables.into_iter().map(|(part, table)| Loaded { part, table, version: version.clone() }).collect())
    }

    fn join_if_equally_long(&self, members: Members) -> Result<Vec<(Option<String>, Table)>> {
        let Some((_, first)) = members.first() else {
            refuse!("it has no array to read; those left out by `columns` are {}", self.unread_columns());
        };
        if members.iter().any(|(_, table)| table.rows() != first.rows()) {
            return Ok(members.into_iter().map(|(name, table)| (Some(name), table)).collect());
        }
        let members: Vec<_> = members.into_iter().map(|(name, table)| (quoted(&name), table)).collect();
        Ok(vec![(None, side_by_side(&members)?)])
    }
}
