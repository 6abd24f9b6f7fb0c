//! Copies a data directory as it is at one moment, while its server keeps running.
//!
//! A backup pauses the server's changes only while it opens every file. No committed byte of a file
//! ever changes, so the open files can be copied afterwards, even if the server removes them.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};
use slicewire_core::private_folder::create_private_folder;
use slicewire_protocol::error::{Error, Result, invalid, io_error, refuse};
use walkdir::WalkDir;

use super::change_lock::ChangeLock;
use super::disk::{Disk, draft_name};
use super::log::{Log, verify_data_file};
use super::records::{DATASETS_FOLDER, FORMAT_FILE, KEPT_FOLDER, MANIFEST_FILE};

/// The file descriptors that are left for everything but the files that wait to be copied.
const SPARE_DESCRIPTORS: usize = 64;

/// What a backup has copied.
#[derive(Debug, Default)]
pub struct BackupReport {
    /// The number of datasets.
    pub datasets: usize,
    /// The size of all the files.
    pub bytes: u64,
    /// An error for each folder that is damaged. Such a folder is copied as it is.
    pub damage: Vec<Error>,
}

/// Copies the data directory at `root` to `destination`, which must be new or empty. This blocks.
///
/// The format file is written last, so no server opens a copy that is incomplete.
pub fn back_up(root: &Path, destination: &Path) -> Result<BackupReport> {
    if !root.join(FORMAT_FILE).exists() {
        refuse!(
            "{root:?} is no data directory, since it has no {FORMAT_FILE}; give what the server \
             has as --data-dir"
        );
    }
    create_destination(destination)?;
    let mut report = BackupReport::default();

    let change_lock = ChangeLock::for_backup(root)?;
    let format = fs::read(root.join(FORMAT_FILE)).map_err(error_at(root))?;
    let mut listing = Listing::of(root)?;
    for folder in &listing.folders {
        fs::create_dir_all(destination.join(folder)).map_err(error_at(destination))?;
    }
    // A file that cannot be kept open is copied while the server waits, so the largest stay open.
    listing.files.sort_by_key(|file| Reverse(file.bytes));
    let open_count = listing.files.len().min(max_open_files());
    let (large_files, small_files) = listing.files.split_at(open_count);
    for file in small_files {
        report.bytes += file.copy(file.open(root)?, destination)?;
    }
    let mut opened_files = Vec::with_capacity(open_count);
    for file in large_files {
        opened_files.push(file.open(root)?);
    }
    drop(change_lock);

    for (file, opened) in large_files.iter().zip(opened_files) {
        report.bytes += file.copy(opened, destination)?;
    }
    sync_and_verify(destination, &listing.folders, &mut report)?;
    Disk::default().replace_file(destination, FORMAT_FILE, &format)?;
    Ok(report)
}

fn create_destination(destination: &Path) -> Result<()> {
    if let Ok(entries) = fs::read_dir(destination) {
        // The root of a new file system has this one entry.
        let mut names = entries.flatten().map(|entry| entry.file_name());
        if names.any(|name| name != "lost+found") {
            refuse!("{destination:?} is not empty; give a new folder for each backup");
        }
    }
    create_private_folder(destination).map_err(error_at(destination))?;
    fs::create_dir_all(destination.join(DATASETS_FOLDER)).map_err(error_at(destination))
}

fn max_open_files() -> usize {
    match getrlimit(Resource::Nofile).current {
        Some(limit) => (limit as usize).saturating_sub(SPARE_DESCRIPTORS),
        None => usize::MAX,
    }
}

/// Makes the copied folders durable, checks their checksums, and adds the results to `report`.
fn sync_and_verify(
    destination: &Path,
    folders: &[PathBuf],
    report: &mut BackupReport,
) -> Result<()> {
    for relative_path in folders {
        let folder = destination.join(relative_path);
        sync_folder(&folder)?;
        let is_top_level = folder.parent() == Some(destination);
        if is_top_level {
            continue;
        }
        if let Err(error) = verify_folder(&folder) {
            report.damage.push(error);
        }
        if relative_path.starts_with(DATASETS_FOLDER) {
            report.datasets += 1;
        }
    }
    sync_folder(destination)
}

fn verify_folder(folder: &Path) -> Result<()> {
    for file in &Log::read(folder)?.contents.files {
        verify_data_file(folder, file)?;
    }
    Ok(())
}

fn sync_folder(folder: &Path) -> Result<()> {
    let opened = File::open(folder).map_err(error_at(folder))?;
    opened.sync_all().map_err(error_at(folder))
}

/// Converts an I/O error, and names the path that it is about.
fn error_at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| io_error(cause).context(format_args!("{path:?}"))
}

/// Everything that a backup copies, by paths that are relative to the data directory.
#[derive(Default)]
struct Listing {
    /// `datasets/`, `kept/`, and the folders directly in them.
    folders: Vec<PathBuf>,
    files: Vec<ListedFile>,
}

impl Listing {
    fn of(root: &Path) -> Result<Self> {
        let mut listing = Self::default();
        for name in [DATASETS_FOLDER, KEPT_FOLDER] {
            let top_folder = root.join(name);
            if top_folder.exists() {
                listing.add_tree(root, &top_folder)?;
            }
        }
        Ok(listing)
    }

    fn add_tree(&mut self, root: &Path, top_folder: &Path) -> Result<()> {
        // The draft of a manifest is left out, because it is the one file that is overwritten.
        let manifest_draft = draft_name(MANIFEST_FILE);
        for entry in WalkDir::new(top_folder).max_depth(2) {
            let entry = entry.map_err(invalid)?;
            let path = entry.path().strip_prefix(root).map_err(invalid)?.to_owned();
            if entry.file_type().is_dir() {
                if entry.depth() < 2 {
                    self.folders.push(path);
                }
            } else if !path.ends_with(&manifest_draft) {
                let bytes = entry.metadata().map_err(invalid)?.len();
                self.files.push(ListedFile { path, bytes });
            }
        }
        Ok(())
    }
}

struct ListedFile {
    /// The file's path relative to the data directory.
    path: PathBuf,
    bytes: u64,
}

impl ListedFile {
    fn open(&self, root: &Path) -> Result<File> {
        File::open(root.join(&self.path)).map_err(error_at(&self.path))
    }

    /// Copies the `opened` file durably to its place in `destination`, and returns its size.
    fn copy(&self, opened: File, destination: &Path) -> Result<u64> {
        copy_durably(opened, &destination.join(&self.path)).map_err(error_at(&self.path))
    }
}

fn copy_durably(mut original: File, path: &Path) -> io::Result<u64> {
    let mut copy = File::create_new(path)?;
    let bytes = io::copy(&mut original, &mut copy)?;
    copy.sync_all()?;
    Ok(bytes)
}
