//! Memory that is a file, so that its descriptor can go to another process. Only Linux can seal one.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

#[derive(Debug)]
pub struct MemoryFile {
    file: File,
    _count: Arc<()>,
}

impl MemoryFile {
    pub(super) fn create(len: usize, count: Arc<()>) -> io::Result<Self> {
        // Growing a file past the process's file size limit would raise SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let file = system::create()?;
        file.set_len(len as u64)?;
        Ok(Self { file, _count: count })
    }

    /// Cuts the file to `len`. After that, only the mappings that exist already can change it.
    pub(super) fn seal(&self, len: usize) -> io::Result<()> {
        self.file.set_len(len as u64)?;
        system::seal(&self.file)?;
        self.lend().map(drop)
    }

    /// Opens it anew, for reading, with a lock that lasts as long as any copy or mapping of that descriptor.
    pub fn lend(&self) -> io::Result<File> {
        let lent = File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))?;
        // This fails only during `is_lent`, which is never asked of a segment that a read may still hand out.
        let _ = lent.try_lock_shared();
        Ok(lent)
    }

    pub(super) fn inode(&self) -> Option<u64> {
        self.file.metadata().ok().map(|found| std::os::unix::fs::MetadataExt::ino(&found))
    }

    pub(super) fn is_lent(&self) -> bool {
        let locked = self.file.try_lock().map(|()| self.file.unlock());
        matches!(locked, Err(std::fs::TryLockError::WouldBlock))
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

    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

    pub fn create() -> Result<File> {
        Ok(memfd_create("slicewire", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
    }

    pub fn seal(file: &File) -> Result<()> {
        Ok(fcntl_add_seals(file, SealFlags::FUTURE_WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;
    use std::io::{ErrorKind, Result};

    pub fn create() -> Result<File> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn seal(_: &File) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
