//! From what a user typed to the places that it means.

use std::path::{Component, Path, PathBuf};

use super::objects::is_url;
use super::{Storage, listing};
use crate::error::{Result, invalid, refuse};
use crate::settings::{Source, SourceOptions};

#[derive(Debug)]
pub enum Place {
    File(PathBuf),
    /// A folder, with the pattern that what is read from it must match.
    Folder(PathBuf, Option<String>),
}

#[derive(Debug)]
pub struct Spec {
    pub name: String,
    /// More than one are columns side by side.
    pub places: Vec<Place>,
    pub options: SourceOptions,
    pub storage: Storage,
}

fn exists(path: &str) -> bool {
    Path::new(path).symlink_metadata().is_ok()
}

impl Place {
    /// A path that exists is never a glob, and nor is the part of a glob that exists.
    fn of(text: &str, storage: &mut Storage) -> Result<Self> {
        if is_url(text) {
            return storage.objects.find(text).map_err(|error| error.context(format_args!("{text:?}")));
        }
        let path = Path::new(text);
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned(), None));
        }
        if exists(text) {
            return Ok(Self::File(path.to_owned()));
        }
        let folder = path.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new(""));
        let pattern = path.strip_prefix(folder).map_err(invalid)?.to_string_lossy().into_owned();
        if text.contains("://") {
            refuse!(
                "{text:?} is a URL, and only local files and s3:// can be read; write it so, or copy the data here"
            );
        }
        if !pattern.contains(['*', '?', '[']) {
            refuse!("{text:?}: No such file or directory");
        }
        Ok(Self::Folder(if folder.as_os_str().is_empty() { ".".into() } else { folder.to_owned() }, Some(pattern)))
    }

    fn is_matching_glob(&self) -> bool {
        matches!(self, Self::Folder(folder, Some(pattern)) if listing::list(folder, Some(pattern), &Storage::default()).is_ok())
    }

    pub fn path(&self) -> &Path {
        let (Self::File(path) | Self::Folder(path, _)) = self;
        path
    }

    fn default_name(&self) -> Result<String> {
        let name = match (self, self.path().components().next_back()) {
            (Self::File(path), _) => path.file_stem().map(ToOwned::to_owned),
            (_, Some(Component::Normal(name))) => Some(name.to_owned()),
            _ => self.path().canonicalize().map_err(invalid)?.file_name().map(ToOwned::to_owned),
        };
        Ok(name.unwrap_or_default().to_string_lossy().into_owned())
    }
}

impl Spec {
    /// `shared` holds the options that apply where the source has none of its own.
    pub fn new(source: &Source, shared: &SourceOptions) -> Result<Self> {
        let mut storage = Storage::default();
        let (name, places, mut options) = match source {
            Source::Argument(argument) => {
                let (name, places) = parse_argument(argument, &mut storage)?;
                (name, places, shared.clone())
            }
            Source::Table(table) => {
                let places = table.path.iter().map(|path| Place::of(path, &mut storage)).collect::<Result<Vec<_>>>()?;
                (table.name.as_deref(), places, table.options(shared))
            }
        };
        let name = match (name, &places[..]) {
            (_, []) => refuse!("it has no path"),
            (Some(name), _) => name.to_owned(),
            (None, [only]) => only.default_name()?,
            (None, _) => refuse!("it has several paths, so it needs a name"),
        };
        if places.iter().all(|place| is_url(place.path())) {
            options.mmap = Some(false);
        }
        Ok(Self { name, places, options, storage })
    }
}

/// `PATH` or `NAME=PATH[,PATH]...`, where a path may itself hold `=` and `,`.
fn parse_argument<'a>(argument: &'a str, storage: &mut Storage) -> Result<(Option<&'a str>, Vec<Place>)> {
    if is_url(argument) {
        if argument.split(',').skip(1).any(is_url) {
            refuse!("files side by side need a name: NAME={argument}");
        }
        return Ok((None, vec![Place::of(argument, storage)?]));
    }
    let (name, mut paths) = match (Place::of(argument, storage), argument.split_once('=')) {
        (Ok(place), None) => return Ok((None, vec![place])),
        (Ok(place), _) if exists(argument) || place.is_matching_glob() => return Ok((None, vec![place])),
        (Err(_), None) if argument.split(',').all(exists) => refuse!("files side by side need a name: NAME={argument}"),
        (Err(error), None) => return Err(error),
        (_, Some(named)) => named,
    };
    let mut places = Vec::new();
    loop {
        let ends = || paths.match_indices(',').map(|(comma, _)| comma).chain([paths.len()]);
        let in_existing_folder = |end: &usize| {
            let first_comma = paths.find(',').unwrap_or(*end);
            Path::new(&paths[..*end])
                .ancestors()
                .any(|folder| folder.as_os_str().len() > first_comma && folder.is_dir())
        };
        let longest_existing = ends().rfind(|&end| exists(&paths[..end]));
        let begins_another = |rest: &str| {
            is_url(rest) || exists(rest) || rest.match_indices(',').any(|(comma, _)| exists(&rest[..comma]))
        };
        let end = match is_url(paths) {
            true => ends().find(|&end| paths.get(end + 1..).is_none_or(begins_another)),
            false => longest_existing.or_else(|| ends().find(in_existing_folder)).or(ends().next()),
        };
        let end = end.unwrap_or(0);
        places.push(Place::of(&paths[..end], storage)?);
        match paths.get(end + 1..) {
            Some(rest) => paths = rest,
            None => return Ok((Some(name), places)),
        }
    }
}
