//! What is where, on a disk or among a source's objects.

use std::path::{Path, PathBuf};

use super::objects::{Objects, is_url};
use crate::error::{Result, invalid};

#[derive(Debug, Default)]
pub struct Storage {
    pub objects: Objects,
}

impl Storage {
    pub fn exists(&self, path: &Path) -> bool {
        match is_url(path) {
            true => self.objects.get(path).is_some() || self.objects.below(path).next().is_some(),
            false => path.exists(),
        }
    }

    pub fn len_of(&self, path: &Path) -> Result<u64> {
        match self.objects.get(path) {
            Some(object) => Ok(object.len()),
            None => Ok(path.metadata().map_err(|cause| invalid(cause).context(format_args!("{path:?}")))?.len()),
        }
    }

    /// What lies directly in `folder`, as far as that can be seen.
    pub fn contents(&self, folder: &Path) -> Vec<PathBuf> {
        match is_url(folder) {
            true => self
                .objects
                .below(folder)
                .map(|(path, _)| path)
                .filter(|path| path.parent() == Some(folder))
                .cloned()
                .collect(),
            false => folder.read_dir().into_iter().flatten().flatten().map(|found| found.path()).collect(),
        }
    }
}
