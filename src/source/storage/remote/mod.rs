//! Sources in object stores. To add a kind of store, write its [`Provider`] and name it in [`PROVIDERS`].
//!
//! An object is known by its URL, held as a path, so that all that reads files and folders reads objects too.

mod azure;
mod cloud;
mod download;
mod glimpse;
mod google;
mod hub;
mod odd_keys;
mod s3;
mod store;
mod web;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use download::{Download, Downloads};
pub use glimpse::Glimpse;
pub use store::Object;
use store::{Bucket, Provider};

use super::Location;
use crate::error::{Result, Tag, invalid, refuse};

const PROVIDERS: &[Provider] = &[s3::S3, google::GOOGLE, azure::AZURE, hub::HUB, web::HTTPS, web::HTTP];
const GLOB_MARKS: [char; 3] = ['*', '?', '['];

pub fn is_url(path: impl AsRef<Path>) -> bool {
    provider_of(path.as_ref()).is_some()
}

/// For a message.
pub fn schemes() -> String {
    PROVIDERS.iter().map(|provider| provider.scheme).collect::<Vec<_>>().join(", ")
}

/// The last part of a URL's path, as a dataset's name. That of a repository on the Hub ends with its revision.
pub fn without_revision<'a>(url: &Path, name: &'a str) -> &'a str {
    let is_repository = url.starts_with("hf://datasets") && url.components().count() == 4;
    name.split_once('@').filter(|_| is_repository).map_or(name, |(name, _)| name)
}

fn provider_of(path: &Path) -> Option<&'static Provider> {
    PROVIDERS.iter().find(|provider| path.as_os_str().as_encoded_bytes().starts_with(provider.scheme.as_bytes()))
}

/// As on a disk, several slashes in a row are one.
fn path_of(bucket_url: &str, key: &str) -> PathBuf {
    key.split('/').filter(|part| !part.is_empty()).fold(bucket_url.to_owned(), |path, part| path + "/" + part).into()
}

/// The objects of one source, as they were when it was resolved. Just those states are read.
#[derive(Debug, Default)]
pub struct Objects(BTreeMap<PathBuf, Arc<Object>>);

impl Objects {
    /// Asks the store what `url` means. As on a disk, what exists is never a glob.
    pub fn find(&mut self, url: &str) -> Result<Location> {
        let provider = provider_of(Path::new(url)).ok_or_else(|| invalid("it is not the URL of an object"))?;
        let (bucket, bucket_url, key) = Bucket::connect(provider, url)?;
        let (bucket_url, key) = (bucket_url.as_str(), key.as_str());
        let folder = key.trim_end_matches('/');
        // A user may have the right to just one of the three requests below. So a refusal counts only if none finds anything.
        let mut refusal = None;
        let mut found = |objects: Result<Vec<Object>>| match objects {
            Err(error) if error.kind() == Tag::Forbidden => {
                refusal = Some(error);
                Ok(false)
            }
            // Without the right to a file, there is no telling whether it is there.
            Err(error) if error.kind() == Tag::NotFound && refusal.is_some() => Ok(false),
            objects => self.add(bucket_url, objects?),
        };
        if folder == key && !key.is_empty() && found(bucket.head(key).map(Vec::from_iter))? {
            // The index of a Megatron token file lies beside it.
            if let Some(stem) = key.strip_suffix(".bin") {
                found(bucket.head(&format!("{stem}.idx")).map(Vec::from_iter))?;
            }
            return Ok(Location::File(path_of(bucket_url, key)));
        }
        if found(bucket.list(&if folder.is_empty() { String::new() } else { format!("{folder}/") }))? {
            return Ok(Location::Folder(path_of(bucket_url, folder), None));
        }
        let Some(mark) = key.find(GLOB_MARKS) else {
            return Err(refusal.unwrap_or_else(|| Tag::NotFound.error("there is no such object, and none below it")));
        };
        let (folder, pattern) = key.split_at(key[..mark].rfind('/').map_or(0, |slash| slash + 1));
        // Shards that differ only in a number are listed too, to tell those left out from those missing.
        let certain = pattern.find(|c: char| c.is_ascii_digit() || GLOB_MARKS.contains(&c)).unwrap_or(0);
        // So are a writer's logs, whose names begin with an underscore.
        if certain > 0 && !pattern.starts_with('_') {
            found(bucket.list(&format!("{folder}_")))?;
        }
        self.add(bucket_url, bucket.list(&key[..folder.len() + certain])?)?;
        Ok(Location::Folder(path_of(bucket_url, folder), Some(pattern.to_owned())))
    }

    /// Returns whether there were any.
    fn add(&mut self, bucket_url: &str, objects: Vec<Object>) -> Result<bool> {
        let is_any = !objects.is_empty();
        for object in objects {
            let path = path_of(bucket_url, object.key());
            if self.0.get(&path).is_some_and(|other| other.key() == object.key() && other.stamp() != object.stamp()) {
                refuse!("{path:?} is named twice, and has other contents each time");
            }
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
