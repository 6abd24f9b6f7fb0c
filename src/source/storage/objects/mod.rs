//! Sources in S3, or in any store that speaks its protocol.
//!
//! An object is known by its URL, held as a path, so that all that reads files and folders reads objects too.

mod bucket;
mod download;
mod odd_keys;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bucket::Bucket;
pub use bucket::Object;
pub use download::{Download, Downloads};

use super::Location;
use crate::error::{Result, Tag, invalid, refuse};

const SCHEME: &str = "s3://";
const GLOB_MARKS: [char; 3] = ['*', '?', '['];

pub fn is_url(path: impl AsRef<Path>) -> bool {
    path.as_ref().as_os_str().as_encoded_bytes().starts_with(SCHEME.as_bytes())
}

/// As on a disk, several slashes in a row are one.
fn path_of(bucket: &str, key: &str) -> PathBuf {
    key.split('/')
        .filter(|part| !part.is_empty())
        .fold(format!("{SCHEME}{bucket}"), |path, part| path + "/" + part)
        .into()
}

/// The objects of one source, as they were when it was resolved. Just those states are read.
#[derive(Debug, Default)]
pub struct Objects(BTreeMap<PathBuf, Arc<Object>>);

impl Objects {
    /// Asks the store what `url` means. As on a disk, what exists is never a glob.
    pub fn find(&mut self, url: &str) -> Result<Location> {
        let (name, key) = url[SCHEME.len()..].split_once('/').unwrap_or((&url[SCHEME.len()..], ""));
        let bucket = Bucket::connect(name)?;
        let folder = key.trim_end_matches('/');
        // A user may have the right to just one of the three requests below. So a refusal counts only if none finds anything.
        let mut refusal = None;
        let mut found = |objects: Result<Vec<Object>>| match objects {
            Err(error) if error.kind() == Tag::Forbidden => {
                refusal = Some(error);
                Ok(false)
            }
            objects => self.add(name, objects?),
        };
        if folder == key && !key.is_empty() && found(bucket.head(key).map(Vec::from_iter))? {
            // The index of a Megatron token file lies beside it.
            if let Some(stem) = key.strip_suffix(".bin") {
                found(bucket.head(&format!("{stem}.idx")).map(Vec::from_iter))?;
            }
            return Ok(Location::File(path_of(name, key)));
        }
        if found(bucket.list(&if folder.is_empty() { String::new() } else { format!("{folder}/") }))? {
            return Ok(Location::Folder(path_of(name, folder), None));
        }
        let Some(mark) = key.find(GLOB_MARKS) else {
            return Err(refusal.unwrap_or_else(|| invalid("there is no such object, and none below it")));
        };
        let (folder, pattern) = key.split_at(key[..mark].rfind('/').map_or(0, |slash| slash + 1));
        // Shards that differ only in a number are listed too, to tell those left out from those missing.
        let certain = pattern.find(|c: char| c.is_ascii_digit() || GLOB_MARKS.contains(&c)).unwrap_or(0);
        // So are a writer's logs, whose names begin with an underscore.
        if certain > 0 && !pattern.starts_with('_') {
            found(bucket.list(&format!("{folder}_")))?;
        }
        self.add(name, bucket.list(&key[..folder.len() + certain])?)?;
        Ok(Location::Folder(path_of(name, folder), Some(pattern.to_owned())))
    }

    /// Returns whether there were any.
    fn add(&mut self, bucket: &str, objects: Vec<Object>) -> Result<bool> {
        let is_any = !objects.is_empty();
        for object in objects {
            let path = path_of(bucket, &object.key());
            match self.0.get(&path).filter(|other| other.key() != object.key() && other.len() > 0) {
                Some(other) if object.len() > 0 => refuse!(
                    "the keys {:?} and {:?} differ only in their slashes; remove or rename one",
                    other.key(),
                    object.key()
                ),
                Some(_) => {}
                None => _ = self.0.insert(path, Arc::new(object)),
            }
        }
        Ok(is_any)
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
