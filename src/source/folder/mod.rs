//! Folders and globs: what they hold, and which datasets that makes.

mod hive;
mod hugging_face;
mod images;
mod shards;
mod splits;

use std::collections::HashSet;
use std::path::Path;

use super::format::{Foreign, Format, extension};
use super::listing::{self, Entry};
use super::objects::is_url;
use super::{Loaded, Loader};
use crate::error::{Result, listed, refuse};

/// With more images than this for each data file, the images are not just a README's figures.
const IMAGES_PER_STRAY_FILE: usize = 50;

pub fn read(root: &Path, pattern: Option<&str>, loader: &Loader) -> Result<Vec<Loaded>> {
    let listing = listing::list(root, pattern, loader.storage)?;
    let is_scratch = |file: &Entry| file.parts().any(|part| part.starts_with('_'));
    let (mut data, mut others) = (Vec::new(), Vec::new());
    for file in &listing.files {
        if !is_scratch(file) && is_data(file, loader)? { data.push(file.clone()) } else { others.push(file) }
    }
    if data.is_empty() && others.iter().any(|file| images::is_image(file)) {
        return images::read(&listing, loader);
    }
    let class_folders: Vec<_> =
        others.iter().filter(|file| images::is_image(file)).filter_map(|file| file.folders.first()).collect();
    let are_loose_arrays =
        data.iter().all(|file| file.folders.is_empty() && Format::of_name(&file.path) == Some(Format::Npy));
    let has_classes = class_folders.iter().any(|folder| *folder != class_folders[0]);
    if class_folders.len() > IMAGES_PER_STRAY_FILE * data.len() || (are_loose_arrays && has_classes) {
        refuse!("it holds both images and data files; choose with a glob, such as \"*.parquet\" or \"*/*.jpg\"");
    }
    let names = ShardNames::of(&data);
    for file in others {
        match is_scratch(file) {
            true => file.log_skipped("a name in its path starts with an underscore"),
            false => skip_unless_missed(file, &names)?,
        }
    }
    if data.is_empty() {
        let names = listed(listing.files.iter().map(Entry::relative_path));
        refuse!("it holds no data files, only {names}; convert the data to Parquet, Arrow or .npy");
    }

    let data = hugging_face::keep_listed_shards(data, &listing, loader)?;
    loader.expect(data.iter().map(|file| file.path.as_path()));
    let splits = match hugging_face::declared_splits(&data, &listing, loader)? {
        Some(declared) => declared,
        None => splits::by_names(data),
    };
    let mut loaded = Vec::new();
    for (split, files) in splits {
        splits::check_numbering(&if pattern.is_some() {
            splits::with_unpicked_shards(&files, loader.storage)
        } else {
            files.clone()
        })?;
        loaded.extend(shards::read(&files, loader)?.into_iter().map(|dataset| dataset.within(split.as_deref())));
    }
    Ok(loaded)
}

/// Hive and Athena write shards without an extension.
fn is_data(file: &Entry, loader: &Loader) -> Result<bool> {
    if Format::of_name(&file.path).is_some() {
        return Ok(true);
    }
    let is_plausible =
        ["", "gzip", "gz", "snappy", "zstd", "zst", "brotli", "lz4"].contains(&extension(&file.path).as_str());
    // A look at an object is a request, which is too dear for the notes beside a million images.
    let is_worth_a_look = if is_url(&file.path) { is_plausible } else { file.path.is_file() };
    if images::is_image(file) || !is_worth_a_look {
        return Ok(false);
    }
    let start = loader.open(&file.path, false).and_then(|opened| opened.peek(0, 8));
    let start = start.map_err(|error| error.context(format_args!("{:?}", file.path)))?;
    if Format::of_magic(&start).is_some() && !is_plausible {
        refuse!(
            "{:?} holds data under an unknown extension, as a backup or a partial download does; rename it, move it, or choose with a glob",
            file.path
        );
    }
    Ok(Format::of_magic(&start).is_some())
}

/// The names of the data files, up to their first dot.
struct ShardNames {
    exact: HashSet<String>,
    without_numbers: HashSet<String>,
}

impl ShardNames {
    fn of(data: &[Entry]) -> Self {
        let (exact, without_numbers) = data.iter().map(Self::forms).unzip();
        Self { exact, without_numbers }
    }

    fn forms(file: &Entry) -> (String, String) {
        let name = file.name.split('.').next().unwrap_or_default();
        (name.to_owned(), name.replace(|c: char| c.is_ascii_digit(), ""))
    }

    /// Whether `file` is numbered like a shard, and is not just one's companion.
    fn lack(&self, file: &Entry) -> bool {
        let (exact, without_numbers) = Self::forms(file);
        self.without_numbers.contains(&without_numbers) && !self.exact.contains(&exact)
    }
}

/// Skips a file that is not read, unless its rows would be missed.
fn skip_unless_missed(file: &Entry, shards: &ShardNames) -> Result<()> {
    // Token folders keep their vocabulary in `meta.pkl`.
    let is_aside = |foreign: &Foreign| (foreign.is_often_aside || file.stem() == "meta") && !shards.lack(file);
    match Foreign::of_name(&file.path) {
        Some(foreign) if !is_aside(foreign) => {
            foreign.refuse().map_err(|error| error.context(format_args!("{:?}", file.path)))
        }
        None if shards.lack(file) && Format::of_name(Path::new(file.stem())).is_some() => {
            refuse!("{:?} is named like a shard that was not written to its end; finish it, or move it", file.path)
        }
        _ => {
            file.log_skipped("it is not in a format that is read");
            Ok(())
        }
    }
}
