//! Memory that is also a file, so that its descriptor can go to another process.
//!
//! Such a file must be sealed against changes before it is shared. Only Linux can do that, so on
//! other systems creating one fails, and segments stay private.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, getrlimit};

use crate::sync::lock;

/// The `memfd` behind a segment that clients on this machine can map.
#[derive(Debug)]
pub struct MemoryFile {
    file: File,
    /// The file is sealed when its pages first leave this process, and cannot be reused after that.
    is_sealed: Mutex<bool>,
    /// The number of clones of this is the number of open memory files.
    _open_files: Arc<()>,
}

impl MemoryFile {
    pub(super) fn create(name: &str, len: usize, open_files: Arc<()>) -> io::Result<Self> {
        let file = Self {
            file: system::create(name)?,
            is_sealed: Mutex::new(false),
            _open_files: open_files,
        };
        file.set_len(len)?;
        Ok(file)
    }

    /// Truncates the file, or extends it with zeros. A sealed file accepts only its own length.
    pub(super) fn set_len(&self, len: usize) -> io::Result<()> {
        // Growing a file past the process's limit on file sizes would raise SIGXFSZ.
        let size_limit = getrlimit(Resource::Fsize).current;
        if size_limit.is_some_and(|limit| limit < len as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.set_len(len as u64)
    }

    /// Fixes the file's size, and lets only the mappings that exist already change it.
    pub(super) fn seal(&self) -> io::Result<()> {
        let mut is_sealed = lock(&self.is_sealed);
        if !*is_sealed {
            system::seal_against_new_writers(&self.file)?;
            *is_sealed = true;
        }
        Ok(())
    }

    pub(super) fn is_sealed(&self) -> bool {
        *lock(&self.is_sealed)
    }

    /// Opening this path gives a descriptor with an access mode and locks of its own.
    fn reopening_path(&self) -> String {
        format!("/proc/self/fd/{}", self.file.as_raw_fd())
    }

    /// Allocates all pages of the file, fixes its size, and reopens it for another process to
    /// write.
    pub(super) fn open_for_filling(&self) -> io::Result<File> {
        system::allocate_and_seal_size(&self.file)?;
        File::options().write(true).open(self.reopening_path())
    }

    /// Forbids all further writes, and reopens the file for reading. This fails while any process
    /// has a mapping that could write. It may block for some seconds.
    pub(super) fn end_filling(&self) -> io::Result<File> {
        system::seal_contents(&self.file)?;
        *lock(&self.is_sealed) = true;
        File::open(self.reopening_path())
    }

    /// Seals the file, and reopens it for a client to read. The descriptor holds a shared lock that
    /// lasts as long as any copy or mapping of it, which is how the server learns that the client
    /// is done.
    pub fn open_for_client(&self) -> io::Result<File> {
        self.seal()?;
        let reopened = File::open(self.reopening_path())?;
        // Locking fails only during `is_open_in_client`, which is never asked of a segment that a
        // read may still hand out.
        _ = reopened.try_lock_shared();
        Ok(reopened)
    }

    /// Fixes the file's size and its seals, and reopens it for a client to map for writing. The
    /// descriptor holds a lock, as that of [`Self::open_for_client`] does.
    pub(super) fn open_for_writing_client(&self) -> io::Result<File> {
        system::seal_size_and_seals(&self.file)?;
        let mut options = File::options();
        let reopened = options.read(true).write(true).open(self.reopening_path())?;
        reopened.try_lock_shared()?;
        Ok(reopened)
    }

    /// Makes the page at `offset` present, without changing its bytes. This is only a hint.
    pub(super) fn allocate_page(&self, offset: usize) {
        _ = system::allocate_page(&self.file, offset as u64);
    }

    /// Frees the pages of the first `len` bytes, which then read as zeros in every mapping.
    pub(super) fn discard_pages(&self, len: usize) {
        _ = system::punch_hole(&self.file, len as u64);
    }

    /// Returns whether any client still has a descriptor or a mapping of the file.
    pub(super) fn is_open_in_client(&self) -> bool {
        match self.file.try_lock() {
            Ok(()) => {
                _ = self.file.unlock();
                false
            }
            Err(TryLockError::WouldBlock) => true,
            Err(TryLockError::Error(_)) => false,
        }
    }

    pub(super) fn inode(&self) -> Option<u64> {
        let metadata = self.file.metadata().ok()?;
        Some(metadata.ino())
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io::Result;
    use std::time::Duration;

    use backon::{BlockingRetryable, ConstantBuilder};
    use rustix::fs::{
        FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create,
    };
    use rustix::io::Errno;

    const SEAL_RETRY_PAUSE: Duration = Duration::from_millis(50);
    const MAX_SEAL_RETRIES: usize = 30;

    pub fn create(name: &str) -> Result<File> {
        let descriptor = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        Ok(descriptor.into())
    }

    pub fn seal_against_new_writers(file: &File) -> Result<()> {
        let seals = SealFlags::FUTURE_WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        Ok(fcntl_add_seals(file, seals)?)
    }

    pub fn allocate_and_seal_size(file: &File) -> Result<()> {
        fallocate(file, FallocateFlags::empty(), 0, file.metadata()?.len())?;
        Ok(fcntl_add_seals(file, SealFlags::SHRINK | SealFlags::GROW)?)
    }

    pub fn seal_size_and_seals(file: &File) -> Result<()> {
        let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        Ok(fcntl_add_seals(file, seals)?)
    }

    pub fn allocate_page(file: &File, offset: u64) -> Result<()> {
        Ok(fallocate(file, FallocateFlags::empty(), offset, 1)?)
    }

    pub fn punch_hole(file: &File, len: u64) -> Result<()> {
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(fallocate(file, mode, 0, len)?)
    }

    /// The kernel also refuses the seal while it is itself using one of the pages, as when it moves
    /// them. It waits for that only about 150 ms, which on a busy machine is too little.
    pub fn seal_contents(file: &File) -> Result<()> {
        let pauses = ConstantBuilder::new()
            .with_delay(SEAL_RETRY_PAUSE)
            .with_max_times(MAX_SEAL_RETRIES);
        let seal = || fcntl_add_seals(file, SealFlags::WRITE | SealFlags::SEAL);
        seal.retry(pauses)
            .sleep(std::thread::sleep)
            .when(|&error| error == Errno::BUSY)
            .call()?;
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;
    use std::io::{ErrorKind, Result};

    pub fn create(_: &str) -> Result<File> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn seal_against_new_writers(_: &File) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub use seal_against_new_writers as allocate_and_seal_size;
    pub use seal_against_new_writers as seal_contents;
    pub use seal_against_new_writers as seal_size_and_seals;

    pub fn punch_hole(_: &File, _: u64) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub use punch_hole as allocate_page;
}
