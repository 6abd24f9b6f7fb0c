//! Creates the folders that hold rows, such as the data directory and the disk cache.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// The permissions of a folder that only its owner may enter.
pub const PRIVATE_FOLDER_MODE: u32 = 0o700;

/// Creates a folder that only this user may enter. A folder that exists keeps its permissions, and
/// missing parents get the usual ones.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    DirBuilder::new()
        .recursive(true)
        .mode(PRIVATE_FOLDER_MODE)
        .create(path)
}
