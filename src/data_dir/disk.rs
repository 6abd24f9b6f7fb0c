//! The file operations that change the data directory.
//!
//! They all go through [`Disk`], so that the tests can record each step and make it fail.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Buf;
use slicewire_core::private_folder::create_private_folder;
use slicewire_core::segment::Rope;
use slicewire_protocol::error::{Error, Result, Tag};

/// Performs file operations, and logs and tags their failures.
#[derive(Debug, Default)]
pub struct Disk {
    /// Decides which steps fail.
    #[cfg(test)]
    pub faults: std::sync::Mutex<faults::FaultInjector>,
}

impl Disk {
    /// Runs one operation. `verb` and `path` describe it, as in "cannot write PATH".
    fn step<T>(
        &self,
        verb: &'static str,
        path: &Path,
        operation: impl FnOnce() -> io::Result<T>,
    ) -> Result<T> {
        #[cfg(test)]
        slicewire_core::sync::lock(&self.faults)
            .before_step(verb, path)
            .map_err(|cause| report_failure(verb, path, &cause))?;
        operation().map_err(|cause| report_failure(verb, path, &cause))
    }

    /// Creates a folder and any missing parents.
    pub fn create_folder(&self, path: &Path) -> Result<()> {
        self.step("make", path, || fs::create_dir_all(path))
    }

    /// Runs [`create_private_folder`] as a step.
    pub fn create_private_folder(&self, path: &Path) -> Result<()> {
        self.step("make", path, || create_private_folder(path))
    }

    /// Opens a file for writing. A missing file is created, and an existing one keeps its contents.
    pub fn open_for_writing(&self, path: &Path) -> Result<File> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(false);
        self.step("open", path, || options.open(path))
    }

    /// Writes `bytes` at the current position of `file`, whose path is `path`.
    pub fn append(&self, mut file: &File, path: &Path, mut bytes: Rope) -> Result<()> {
        self.step("write", path, || {
            while !bytes.is_empty() {
                let written = file.write_vectored(&bytes.io_slices())?;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                bytes.advance(written);
            }
            Ok(())
        })
    }

    /// Replaces everything in a file from `offset` on with `bytes`, and syncs the file.
    pub fn write_tail(&self, path: &Path, offset: u64, bytes: &[u8]) -> Result<()> {
        let file = self.open_for_writing(path)?;
        self.step("write", path, || {
            file.set_len(offset)?;
            file.write_all_at(bytes, offset)
        })?;
        self.sync_file(&file, path)
    }

    /// Makes the contents of `file`, whose path is `path`, durable.
    pub fn sync_file(&self, file: &File, path: &Path) -> Result<()> {
        self.step("sync", path, || file.sync_all())
    }

    /// Makes the names in a folder durable.
    pub fn sync_folder(&self, path: &Path) -> Result<()> {
        self.step("sync", path, || File::open(path)?.sync_all())
    }

    /// Renames a file or a folder. The new name is durable only once its folder has been synced.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.step("rename to", to, || fs::rename(from, to))
    }

    /// Gives a file a second name. On a file system without hard links, the file is copied.
    pub fn link(&self, from: &Path, to: &Path) -> Result<()> {
        self.step("link", to, || {
            if fs::hard_link(from, to).is_ok() {
                return Ok(());
            }
            fs::copy(from, to)?;
            File::open(to)?.sync_all()
        })
    }

    /// Creates or replaces a small file, atomically and durably.
    pub fn replace_file(&self, folder: &Path, name: &str, contents: &[u8]) -> Result<()> {
        let draft = folder.join(draft_name(name));
        self.write_tail(&draft, 0, contents)?;
        self.rename(&draft, &folder.join(name))?;
        self.sync_folder(folder)
    }

    /// Removes a file or a folder that nothing refers to. If that fails, the next start does it.
    pub fn discard(&self, path: &Path) {
        let outcome = self.step("remove", path, || match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
            Ok(_) => fs::remove_file(path),
            Err(_) => Ok(()),
        });
        if let Err(error) = outcome {
            tracing::warn!(%error, "disk space stays in use until the next start");
        }
    }

    /// Discards everything in a folder whose name `is_needed` does not accept.
    pub fn discard_unneeded(&self, folder: &Path, is_needed: impl Fn(&str) -> bool) {
        let Ok(entries) = fs::read_dir(folder) else {
            return;
        };
        for entry in entries.flatten() {
            if !is_needed(&entry.file_name().to_string_lossy()) {
                self.discard(&entry.path());
            }
        }
    }
}

/// The name under which [`Disk::replace_file`] writes a file before it renames it.
pub fn draft_name(name: &str) -> String {
    format!("{name}.new")
}

/// Logs a failed operation, and returns the error that a client gets for it.
pub fn report_failure(verb: &str, path: &Path, cause: &io::Error) -> Error {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    tracing::error!(?path, %cause, "the data directory failed: cannot {verb} it");
    match cause.kind() {
        StorageFull | QuotaExceeded | FileTooLarge => Tag::TooLarge.error(format_args!(
            "the data directory has no room: {cause}; free some of its disk, or drop a dataset"
        )),
        _ => Tag::Internal.error(format_args!("cannot {verb} {path:?}: {cause}")),
    }
}

/// Asks the kernel to start writing a file to the disk, so that a later sync has little left to do.
#[cfg(target_os = "linux")]
pub fn start_writeback(file: &File) {
    use std::os::fd::AsRawFd;
    // SAFETY: the descriptor is open, and the call touches no memory of this process.
    unsafe {
        libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
    }
}

/// Does nothing, because only Linux can start a writeback without waiting for it.
#[cfg(not(target_os = "linux"))]
pub fn start_writeback(_file: &File) {}

#[cfg(test)]
pub mod faults {
    use std::io;
    use std::ops::Range;
    use std::path::{Path, PathBuf};

    /// One operation of a [`super::Disk`].
    #[derive(Debug)]
    pub struct Step {
        pub verb: &'static str,
        pub path: PathBuf,
    }

    /// Records the steps that are taken, and makes some of them fail.
    #[derive(Debug, Default)]
    pub struct FaultInjector {
        pub steps: Vec<Step>,
        /// The indices of the steps that fail.
        failing_steps: Range<usize>,
    }

    impl FaultInjector {
        pub fn failing(failing_steps: Range<usize>) -> Self {
            Self {
                steps: Vec::new(),
                failing_steps,
            }
        }

        pub(super) fn before_step(&mut self, verb: &'static str, path: &Path) -> io::Result<()> {
            let index = self.steps.len();
            let path = path.to_owned();
            self.steps.push(Step { verb, path });
            if self.failing_steps.contains(&index) {
                return Err(io::Error::other("injected"));
            }
            Ok(())
        }
    }
}
