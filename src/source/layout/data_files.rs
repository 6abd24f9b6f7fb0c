//! Tells a folder's data files from its other files, and a folder of data from one of images.

use std::collections::HashSet;
use std::path::Path;

use super::{Folder, images};
use crate::error::{Result, refuse};
use crate::settings::Layout;
use crate::source::format::foreign::Foreign;
use crate::source::format::{Precedence, extension, has_known_extension, has_known_magic, named_by};
use crate::source::storage::{Entry, Listing};

/// With more images than this for each data file, the images are not just a README's figures.
const IMAGES_PER_STRAY_FILE: usize = 50;

pub enum Kind<'a> {
    Images,
    Data(Vec<&'a Entry>),
}

/// Refuses a folder whose files are not simply shards.
pub fn refuse_foreign_folders(listing: &Listing) -> Result<()> {
    for entry in listing.hidden.iter().chain(&listing.folders).chain(&listing.files) {
        match (entry.name.as_str(), entry.folders.last().map(String::as_str)) {
            ("_delta_log" | ".hoodie", _) | ("version-hint.text", Some("metadata")) => refuse!(
                "{:?} shows a Delta, Hudi or Iceberg table, whose files also hold deleted rows; export it to Parquet",
                entry.path
            ),
            _ => {}
        }
    }
    Ok(())
}

/// Writers keep their unfinished work under such names. A Hive key may begin so too, and is data.
fn is_scratch(file: &Entry) -> bool {
    file.name.starts_with('_') || file.folders.iter().any(|name| name.starts_with('_') && !name.contains('='))
}

fn has_groups(file: &Entry) -> bool {
    named_by(&file.path).is_some_and(|format| format.has_groups())
}

fn precedence(file: &Entry) -> Precedence {
    match named_by(&file.path) {
        Some(_) if has_groups(file) && file.stem() == "meta" => Precedence::Text,
        format => format.map_or(Precedence::Data, |format| format.precedence(&file.path)),
    }
}

fn is_often_aside(file: &Entry) -> bool {
    precedence(file) > Precedence::Data
}

pub fn sort_out<'a>(files: &[&'a Entry], folder: &Folder) -> Result<Kind<'a>> {
    if matches!(folder.layout, Layout::Classes | Layout::SplitClasses | Layout::Images) {
        return Ok(Kind::Images);
    }
    let may_be_images = folder.layout == Layout::Auto && files.iter().any(|file| images::is_image(file));
    let (mut data, mut others) = (Vec::new(), Vec::new());
    for &file in files {
        let is_data =
            !is_scratch(file) && is_data(file, folder)? && !(may_be_images && images::describes_images(file, folder)?);
        if is_data { data.push(file) } else { others.push(file) }
    }
    let first = data.iter().map(|file| precedence(file)).min();
    others.extend(data.extract_if(.., |file| Some(precedence(file)) > first));
    // The archive that images were unpacked from is no part of the data, and nor is a table of notes on them.
    let image_count = others.iter().filter(|file| images::is_image(file)).count();
    if may_be_images && image_count >= data.len() && data.iter().all(|file| is_often_aside(file) || has_groups(file)) {
        return Ok(Kind::Images);
    }
    let class_folders: Vec<_> =
        others.iter().filter(|file| images::is_image(file)).filter_map(|file| file.folders.first()).collect();
    let are_loose_arrays = data.iter().all(|file| file.folders.is_empty() && extension(&file.path) == "npy");
    let has_classes = class_folders.iter().any(|folder| *folder != class_folders[0]);
    let has_metadata =
        others.iter().any(|file| !is_scratch(file) && has_known_extension(&file.path) && !is_often_aside(file));
    if may_be_images
        && (class_folders.len() > IMAGES_PER_STRAY_FILE * data.len()
            || (are_loose_arrays && has_classes)
            || has_metadata)
    {
        refuse!(
            "it holds both images and data files; choose with a glob, such as \"*.parquet\" or \"*/*.jpg\", \
             or with `layout`: classes or shards"
        );
    }
    let names = ShardNames::of(&data);
    for file in others {
        match is_scratch(file) {
            true => folder.skip(file, "a name in its path starts with an underscore"),
            false => skip_unless_missed(file, &names, folder)?,
        }
    }
    Ok(Kind::Data(data))
}

/// Hive and Athena write shards without an extension.
fn is_data(file: &Entry, folder: &Folder) -> Result<bool> {
    if has_known_extension(&file.path) {
        return Ok(true);
    }
    let is_plausible =
        ["", "gzip", "gz", "snappy", "zstd", "zst", "brotli", "lz4"].contains(&extension(&file.path).as_str());
    // A look at an object is a request, which is too dear for the notes beside a million images.
    let is_worth_a_look = is_plausible || folder.contents.is_near(file);
    if images::is_image(file) || !is_worth_a_look {
        return Ok(false);
    }
    let start = folder.contents.start(file, 8);
    let start = start.map_err(|error| error.context(format_args!("{:?}", file.path)))?;
    if has_known_magic(&start) && !is_plausible {
        refuse!(
            "{:?} holds data under an unknown extension, as a backup or a partial download does; rename it, move it, or choose with a glob",
            file.path
        );
    }
    Ok(has_known_magic(&start))
}

/// The names of the data files, up to their first dot.
struct ShardNames {
    exact: HashSet<String>,
    without_numbers: HashSet<String>,
}

impl ShardNames {
    fn of(data: &[&Entry]) -> Self {
        let (exact, without_numbers) = data.iter().copied().map(Self::forms).unzip();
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
fn skip_unless_missed(file: &Entry, shards: &ShardNames, folder: &Folder) -> Result<()> {
    // Token folders keep their vocabulary in `meta.pkl`.
    let is_aside = |foreign: &Foreign| (foreign.is_often_aside || file.stem() == "meta") && !shards.lack(file);
    match Foreign::of_name(&file.path) {
        Some(foreign) if !is_aside(foreign) => {
            foreign.refuse().map_err(|error| error.context(format_args!("{:?}", file.path)))
        }
        None if shards.lack(file) && !is_often_aside(file) && has_known_extension(Path::new(file.stem())) => {
            refuse!("{:?} is named like a shard that was not written to its end; finish it, or move it", file.path)
        }
        None if shards.lack(file) && is_often_aside(file) => {
            refuse!("{:?} is named like a shard, but has another format than the others; choose with a glob", file.path)
        }
        // It is read with the tokens of the same name.
        None if extension(&file.path) == "idx" && shards.exact.contains(&ShardNames::forms(file).0) => Ok(()),
        _ => {
            let why = if is_often_aside(file) {
                "the folder's data is in another format"
            } else {
                "it is not in a format that is read"
            };
            folder.skip(file, why);
            Ok(())
        }
    }
}
