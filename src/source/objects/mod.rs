//! Sources in S3, or in any store that speaks its protocol.
//!
//! An object is known by its URL, held as a path, so that all that reads files and folders reads objects too.

mod bucket;
mod download;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bucket::Bucket;
pub use bucket::Object;
pub use download::{Download, Downloads};

use super::spec::Place;
use crate::error::{Result, refuse};

const SCHEME: &str = "s3://";
const GLOB_MARKS: [char; 3] = ['*', '?', '['];

pub fn is_url(path: impl AsRef<Path>) -> bool {
    path.as_ref().as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

/// The objects of one source, as they were when it was resolved. Just those states are read.
#[derive(Debug, Default)]
pub struct Objects(BTreeMap<PathBuf, Arc<Object>>);

impl Objects {
    /// Asks the store what `url` means. As on a disk, what exists is never a glob.
    pub fn find(&mut self, url: &str) -> Result<Place> {
        let (name, key) = url[SCHEME.len()..].split_once('/').unwrap_or((&url[SCHEME.len()..], ""));
        let bucket = Bucket::connect(name)?;
        let path_of = |key: &str| PathBuf::from(format!("{SCHEME}{name}/{key}").trim_end_matches('/'));
        let mut add = |found: Vec<Object>| {
            let is_any = !found.is_empty();
            self.0.extend(found.into_iter().map(|object| (path_of(object.key()), Arc::new(object))));
            is_any
        };
        let folder = key.trim_end_matches('/');
        if folder == key && !key.is_empty() && add(bucket.head(key)?.into_iter().collect()) {
            return Ok(Place::File(path_of(key)));
        }
        if add(bucket.list(&if folder.is_empty() { String::new() } else { format!("{folder}/") })?) {
            return Ok(Place::Folder(path_of(folder), None));
        }
        let Some(mark) = key.find(GLOB_MARKS) else { refuse!("there is no such object, and none below it") };
        let (folder, pattern) = key.split_at(key[..mark].rfind('/').map_or(0, |slash| slash + 1));
        // Shards that differ only in a number are listed too, to tell those left out from those missing.
        let certain = pattern.find(|c: char| c.is_ascii_digit() || GLOB_MARKS.contains(&c)).unwrap_or(0);
        add(bucket.list(&key[..folder.len() + certain])?);
        Ok(Place::Folder(path_of(folder), Some(pattern.to_owned())))
    }

    pub fn get(&self, path: &Path) -> Option<&Arc<Object>> {
        self.0.get(path)
    }

    /// All that lies below `folder`, each folder's contents together.
    pub fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Arc<Object>)> {
        let after = (std::ops::Bound::Excluded(folder), std::ops::Bound::Unbounded);
        self.0.range::<Path, _>(after).take_while(move |(path, _)| path.starts_with(folder))
    }
}
