//! The data directory: durable commits, and recovery from them.
//!
//! Callers must not change one name from two threads at once.

mod disk;
mod records;
mod recovery;
mod staging;
mod tampering;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use arrow_schema::SchemaRef;

use crate::dataset::{Id, Table};
use crate::error::{Result, Tag, invalid, refuse};
use crate::progress::SharedProgress;
use crate::segment::{ArenaScope, Budget};
use crate::sync::lock;
use disk::Disk;
pub use records::folder_name;
use records::{DATASETS, FORMAT, FORMAT_FILE, Format, LOCK_FILE, MANIFEST_FILE, Manifest, UNFINISHED, to_line};
pub use staging::{Staged, Staging};
use tampering::{Stamp, stamp};

#[derive(Debug)]
pub struct DataDir {
    root: PathBuf,
    disk: Disk,
    /// The datasets that were loaded or committed, by the names of their folders.
    folders: Mutex<HashMap<String, Folder>>,
    lock_file: File,
}

#[derive(Debug, Clone)]
enum Folder {
    Committed(Manifest, Stamp),
    /// A failed commit could not be undone, so the disk may hold a later manifest than this.
    Unsettled(Manifest),
}

/// What recovery found in one dataset's folder.
#[derive(Debug)]
pub struct Stored {
    pub folder: String,
    /// `None` if the folder is too damaged to tell the name.
    pub name: Option<String>,
    pub outcome: Result<Recovered>,
}

/// A dataset as it was last committed.
#[derive(Debug)]
pub struct Recovered {
    pub name: String,
    pub table: Table,
    pub scope: ArenaScope,
    /// Oldest first, each with the rows that it added.
    pub versions: Vec<(Id, usize)>,
}

impl DataDir {
    /// Takes the directory for this process alone, and makes it if need be.
    pub fn open(root: &Path) -> Result<Self> {
        let opened = Self::lock(root).and_then(|store| store.check_format().map(|()| store));
        opened.map_err(|error| error.context(format_args!("cannot use the data directory {root:?}")))
    }

    fn lock(root: &Path) -> Result<Self> {
        let disk = Disk::default();
        let made = root.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()).count();
        disk.make_folder(root)?;
        let root = root.canonicalize().map_err(invalid)?;
        root.ancestors().skip(1).take(made).try_for_each(|parent| disk.sync_folder(parent))?;
        let held = disk.open(&root.join(LOCK_FILE))?;
        match held.try_lock() {
            Ok(()) => Ok(Self { root, disk, folders: Mutex::default(), lock_file: held }),
            Err(TryLockError::WouldBlock) => {
                Err(Tag::Unavailable.error("it is locked by another server that is using it; stop that one first"))
            }
            Err(TryLockError::Error(cause)) => refuse!("it cannot be locked: {cause}"),
        }
    }

    fn check_format(&self) -> Result<()> {
        let (path, own_folders) =
            (self.root.join(FORMAT_FILE), [DATASETS, UNFINISHED].map(|name| self.root.join(name)));
        if !path.exists() {
            if let Some(folder) = own_folders.iter().find(|folder| folder.exists()) {
                refuse!(
                    "it has {folder:?} but no {FORMAT_FILE}, so it is damaged or not slicewire's; use an empty one"
                );
            }
            self.disk.publish(&self.root, FORMAT_FILE, &to_line(&Format { slicewire_format: FORMAT }))?;
        }
        let format = fs::read(&path).map_err(invalid).and_then(|bytes| serde_json::from_slice(&bytes).map_err(invalid));
        let Format { slicewire_format } = format.map_err(|error| error.context(format_args!("{path:?} is damaged")))?;
        if slicewire_format != FORMAT {
            refuse!("it has format {slicewire_format}, and this release reads format {FORMAT}; use a later release");
        }
        own_folders.iter().try_for_each(|folder| self.disk.make_folder(folder))?;
        self.disk.sync_folder(&self.root)
    }

    /// Discards unfinished work, and loads the datasets. One that cannot be loaded is logged, and left as it is.
    pub fn recover(&self, budget: &Arc<Budget>, progress: &SharedProgress) -> Result<Vec<Stored>> {
        let datasets = self.root.join(DATASETS);
        // After a crash, the last renames may be visible and yet not on the disk.
        self.disk.sync_folder(&datasets)?;
        self.disk.sweep(&self.root.join(UNFINISHED), |_| false);
        let paths = fs::read_dir(&datasets).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = paths.map_err(|cause| disk::failed("list", &datasets, &cause))?;
        paths.sort();
        let recover = |path: &PathBuf| {
            let (folder, log) =
                (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), recovery::read_log(path));
            let name = log.as_ref().ok().map(|(manifest, _)| manifest.dataset.clone());
            let outcome = log.and_then(|log| self.recover_one(path, log, budget, progress));
            let outcome = outcome.inspect_err(|error| tracing::error!(%error, "a stored dataset is not served"));
            Stored { folder, name, outcome }
        };
        Ok(paths.iter().filter(|path| path.is_dir()).map(recover).collect())
    }

    fn recover_one(
        &self,
        path: &Path,
        (manifest, commits): (Manifest, Vec<records::Commit>),
        budget: &Arc<Budget>,
        progress: &SharedProgress,
    ) -> Result<Recovered> {
        let (table, scope) = recovery::read_rows(path, &commits, budget, progress)?;
        let own = commits.iter().map(records::Commit::file_name).chain([manifest.log_name(), MANIFEST_FILE.to_owned()]);
        let own: HashSet<_> = own.collect();
        self.disk.sync_folder(path)?;
        self.disk.sweep(path, |name| own.contains(name));
        let versions = commits.iter().map(|commit| (commit.version, commit.rows)).collect();
        let name = manifest.dataset.clone();
        lock(&self.folders).insert(folder_name(&name), Folder::Committed(manifest, stamp(path)));
        Ok(Recovered { name, table, scope, versions })
    }

    pub fn holds(&self, name: &str) -> bool {
        self.home_of(name).1.exists()
    }

    pub fn stage(&self, schema: SchemaRef, budget: &Arc<Budget>) -> Result<Staging<'_>> {
        Staging::new(&self.disk, self.unfinished_path()?, schema, budget)
    }

    /// Makes the staged rows all of the dataset, or the last of them. Once this returns, they are on the disk.
    pub fn commit(&self, name: &str, mut staged: Staged, version: Id, appends: bool) -> Result<()> {
        staged.commit.version = version;
        let (key, home) = self.home_of(name);
        self.check_directory()?;
        let before = self.settle(name, &key, &home, appends)?;
        let line = staged.commit.to_line();
        let base = before.clone().filter(|_| appends).unwrap_or_else(|| Manifest::empty(name, version));
        let (log_end, after) = (base.log_bytes, base.after(&line));
        let own = [staged.commit.file_name(), after.log_name()];
        let write_into = |folder: &Path| {
            self.disk.rename(&staged.path, &folder.join(&own[0]))?;
            self.disk.write_from(&folder.join(&own[1]), log_end, &line)?;
            self.disk.sync_folder(folder)?;
            self.disk.publish(folder, MANIFEST_FILE, &to_line(&after))
        };

        if !home.exists() {
            // A folder arrives whole, so one without a manifest is damaged and not just unfinished.
            let draft = self.unfinished_path()?;
            let made = self.disk.make_folder(&draft).and_then(|()| write_into(&draft));
            made.and_then(|()| self.move_folder(&draft, &home)).inspect_err(|_| self.disk.discard(&draft))?;
        } else if let Err(error) = write_into(&home) {
            self.undo(key, &home, before, &own[..if appends { 1 } else { 2 }]);
            return Err(error);
        } else if !appends {
            self.disk.sweep(&home, |name| name == MANIFEST_FILE || own.iter().any(|own| own == name));
        }
        self.check_directory()?;
        lock(&self.folders).insert(key, Folder::Committed(after, stamp(&home)));
        Ok(())
    }

    /// It needs no free space, so that it works on a full disk.
    pub fn remove(&self, name: &str) -> Result<()> {
        let ((key, home), grave) = (self.home_of(name), self.unfinished_path()?);
        if home.exists() {
            self.move_folder(&home, &grave)?;
        }
        lock(&self.folders).remove(&key);
        self.disk.discard(&grave);
        Ok(())
    }

    fn home_of(&self, name: &str) -> (String, PathBuf) {
        let key = folder_name(name);
        let home = self.root.join(DATASETS).join(&key);
        (key, home)
    }

    fn check_directory(&self) -> Result<()> {
        tampering::check_directory(&self.root, &self.lock_file)
    }

    /// Every change begins here, so this is where we check that the directory has not been replaced.
    fn unfinished_path(&self) -> Result<PathBuf> {
        self.check_directory()?;
        Ok(self.root.join(UNFINISHED).join(Id::random()?.to_string()))
    }

    /// The dataset's manifest, once the disk is known to hold that one.
    fn settle(&self, name: &str, key: &str, home: &Path, appends: bool) -> Result<Option<Manifest>> {
        let folder = lock(&self.folders).get(key).cloned();
        let (manifest, left_at) = match folder {
            None => return Ok(None),
            Some(Folder::Committed(manifest, left_at)) => (manifest, left_at),
            Some(Folder::Unsettled(manifest)) => {
                self.disk.publish(home, MANIFEST_FILE, &to_line(&manifest))?;
                (manifest, None)
            }
        };
        if manifest.dataset != name {
            return Err(Tag::AlreadyExists.error("another dataset's name has the same hash; choose a different name"));
        }
        if appends {
            tampering::check_dataset(home, &manifest, left_at)?;
        }
        Ok(Some(manifest))
    }

    /// Takes back a commit that failed at any step. Its files stay while any manifest may list them.
    fn undo(&self, key: String, home: &Path, before: Option<Manifest>, files: &[String]) {
        let Some(before) = before else { return };
        let (path, manifest) = (home.join(MANIFEST_FILE), to_line(&before));
        let is_untouched = fs::read(path).is_ok_and(|on_disk| on_disk == manifest);
        if is_untouched || self.disk.publish(home, MANIFEST_FILE, &manifest).is_ok() {
            files.iter().for_each(|file| self.disk.discard(&home.join(file)));
        } else {
            lock(&self.folders).insert(key, Folder::Unsettled(before));
        }
    }

    /// Moves a folder into or out of the datasets, and back if that cannot be made durable.
    fn move_folder(&self, from: &Path, to: &Path) -> Result<()> {
        self.disk.rename(from, to)?;
        let sync =
            || [DATASETS, UNFINISHED].iter().try_for_each(|folder| self.disk.sync_folder(&self.root.join(folder)));
        sync().inspect_err(|_| _ = self.disk.rename(to, from).and_then(|()| sync()))
    }
}
