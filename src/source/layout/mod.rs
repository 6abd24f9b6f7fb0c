//! Decides which datasets a folder's files make.
//!
//! Every layout is a function of the listing, and of a few small looks into files through [`Contents`].
//! So they are tested without files. One that is not sure refuses, and names the `layout` that settles it.

mod columns;
mod data_files;
pub mod hive;
mod hub;
mod images;
mod lerobot;
mod names;
mod numbering;
mod save_to_disk;
mod spark;
mod splits;
mod stores;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::path::PathBuf;

use serde::de::DeserializeOwned;

pub use columns::{ColumnFiles, Shards};
pub use images::Images;

use super::format::Outline;
use super::format::foreign::refuse_lfs_pointer;
use super::storage::{Entry, Listing};
use crate::error::{Result, invalid, listed, refuse};
use crate::settings::Layout;

/// Room for a list of a million shards. What is cut off there no longer parses.
const MAX_TEXT_BYTES: usize = 256 << 20;

/// The looks into files that names alone cannot replace.
pub trait Contents {
    /// Up to `len` bytes from the start of a file.
    fn start(&self, file: &Entry, len: usize) -> Result<Vec<u8>>;

    /// Whether a look at this file costs next to nothing. One at an object is a request.
    fn is_near(&self, file: &Entry) -> bool;

    /// The columns and rows of a data file. `column` names a lone array.
    fn outline(&self, file: &Entry, column: &str) -> Result<Outline>;

    /// The column `file_name` of a table beside images, if it has one.
    fn file_names(&self, file: &Entry) -> Result<Option<Vec<Option<String>>>>;
}

/// One dataset of a folder.
#[derive(Debug, Hash)]
pub struct Part {
    /// What follows the source's name, such as `train` or `main/train`.
    pub name: Option<String>,
    pub files: Files,
}

#[derive(Debug, Hash)]
pub enum Files {
    Shards(Shards),
    Images(Images),
}

/// A file or folder that is not served.
#[derive(Debug, Clone)]
pub struct Skipped {
    pub path: PathBuf,
    pub why: &'static str,
    /// Whether a user may well have expected its contents among the rows.
    pub is_surprising: bool,
}

/// Files that belong together, with their name if the folder has several such groups.
type Groups<'a> = Vec<(Option<String>, Vec<&'a Entry>)>;

/// What every layout works with.
struct Folder<'a> {
    listing: &'a Listing,
    contents: &'a dyn Contents,
    layout: Layout,
    skipped: RefCell<Vec<Skipped>>,
}

pub fn datasets(listing: &Listing, contents: &dyn Contents, layout: Layout) -> Result<(Vec<Part>, Vec<Skipped>)> {
    let with_stores = stores::as_files(listing)?;
    let listing = with_stores.as_ref().unwrap_or(listing);
    let folder = Folder { listing, contents, layout, skipped: RefCell::default() };
    data_files::refuse_foreign_folders(listing)?;
    listing.hidden.iter().for_each(|entry| folder.skip(entry, "its name starts with a dot"));
    let files = lerobot::keep_frames(listing.files.iter().collect(), &folder)?;
    let parts = match data_files::sort_out(&files, &folder)? {
        data_files::Kind::Images => images::parts(&files, &folder)?,
        data_files::Kind::Data(data) if data.is_empty() => {
            let names = listed(listing.files.iter().chain(&listing.hidden).map(Entry::relative_path));
            refuse!("it holds no data files, only {names}; convert the data to Parquet, Arrow or .npy")
        }
        data_files::Kind::Data(data) => data_parts(data, &folder)?,
    };
    Ok((parts, folder.skipped.into_inner()))
}

fn data_parts(data: Vec<&Entry>, folder: &Folder) -> Result<Vec<Part>> {
    let data = save_to_disk::keep_listed_shards(spark::keep_committed(data, folder)?, folder)?;
    let groups = match folder.layout {
        Layout::Shards | Layout::Columns => vec![(None, data)],
        Layout::Folders => splits::by_top_names(data),
        Layout::Splits => splits::by_names(data, folder.layout)?,
        _ => match save_to_disk::declared_splits(&data, folder)? {
            Some(declared) => declared,
            None => hub::groups(data, folder)?,
        },
    };
    numbering::check(groups.iter().flat_map(|(_, files)| files.iter().copied()), folder.listing)?;
    let part =
        |(name, files): (_, Vec<&Entry>)| Ok(Part { name, files: Files::Shards(columns::shards(&files, folder)?) });
    groups.into_iter().map(part).collect()
}

impl<'a> Folder<'a> {
    fn skip(&self, entry: &Entry, why: &'static str) {
        self.skipped.borrow_mut().push(Skipped { path: entry.path.clone(), why, is_surprising: false });
    }

    fn warn(&self, entry: &Entry, why: &'static str) {
        self.skipped.borrow_mut().push(Skipped { path: entry.path.clone(), why, is_surprising: true });
    }

    /// The listed files, and those that a glob left out.
    fn all_files(&self) -> impl Iterator<Item = &'a Entry> {
        self.listing.files.iter().chain(&self.listing.unpicked)
    }

    fn text(&self, file: &Entry) -> Result<String> {
        let read = || {
            let text = String::from_utf8(self.contents.start(file, MAX_TEXT_BYTES)?).map_err(invalid)?;
            refuse_lfs_pointer(text.as_bytes())?;
            Ok(text.trim_start_matches('\u{feff}').to_owned())
        };
        read().map_err(|error: crate::error::Error| error.context(format_args!("{:?}", file.path)))
    }

    fn json<T: DeserializeOwned>(&self, file: &Entry) -> Result<T> {
        serde_json::from_str(&self.text(file)?).map_err(|cause| invalid(cause).context(format_args!("{:?}", file.path)))
    }
}

/// How many folders all the files have in common, from the top.
fn shared_depth(files: &[&Entry]) -> usize {
    let in_common =
        |file: &&Entry| file.folders.iter().zip(&files[0].folders).take_while(|(ours, theirs)| ours == theirs).count();
    files.iter().map(in_common).min().unwrap_or(0)
}
