//! Files, folders and globs, read into datasets.

pub mod demo;
mod dense;
mod file;
mod folder;
mod format;
#[cfg(fuzzing)]
pub mod fuzzing;
mod ipc;
mod listing;
mod loader;
mod members;
mod npy;
mod objects;
mod parquet;
mod raw;
mod reshape;
mod spec;
mod storage;
mod version;

use std::path::Path;
use std::sync::Arc;

use indicatif::ProgressBar;

use crate::dataset::{Dataset, Table, check_name, find_columns, pair_columns, side_by_side};
use crate::error::{Result, Tag, quoted, refuse};
use crate::segment::{Arena, Audience, Budget, Owner};
use crate::settings::{Source, SourceOptions};
use loader::Loader;
use spec::Place;
pub use spec::Spec;
use storage::Storage;
use version::Version;

/// Rows that have been read, before they are named.
struct Loaded {
    /// The split or member, where one place makes several datasets.
    part: Option<String>,
    table: Table,
    version: Version,
}

impl Loaded {
    fn within(self, outer: Option<&str>) -> Self {
        let parts: Vec<_> = outer.into_iter().chain(self.part.as_deref()).collect();
        Self { part: (!parts.is_empty()).then(|| parts.join("/")), ..self }
    }

    /// For a place that is joined to others, and so must be one table.
    fn only(mut loaded: Vec<Self>, path: &Path) -> Result<Self> {
        if loaded.len() != 1 {
            let sizes = loaded.iter().take(10).map(|one| {
                format!("{} has {} rows", quoted(one.part.as_deref().unwrap_or_default()), one.table.rows())
            });
            let sizes = sizes.collect::<Vec<_>>().join(", ");
            refuse!("{path:?} is several datasets ({sizes}), and cannot be joined to others; serve it alone");
        }
        Ok(loaded.remove(0))
    }
}

/// Finds what a source refers to, without reading it. This blocks.
pub fn resolve(source: &Source, shared: &SourceOptions) -> Result<Spec> {
    let spec = Spec::new(source, shared).and_then(|spec| check_name(&spec.name).map(|()| spec));
    spec.map_err(|error| error.context(format_args!("cannot load {source}")))
}

/// The source's dataset, or one for each of its splits or members.
pub fn load(spec: &Spec, budget: &Arc<Budget>, progress: &ProgressBar) -> Result<Vec<Dataset>> {
    let arena = Arena::new(budget);
    let loader = Loader::new(&arena, &spec.options, &spec.storage, progress);
    let datasets = read_places(&spec.places, &loader).and_then(|loaded| {
        let is_by_member =
            loaded.windows(2).any(|pair| pair_columns(pair[0].table.schema(), pair[1].table.schema()).is_err())
                && loaded.iter().all(|one| one.table.schema().fields().len() == 1);
        let is_read = |column: &&String| loaded.iter().any(|one| one.table.schema().column_with_name(column).is_some());
        if let Some(column) = spec.options.columns.iter().flatten().find(|column| !is_read(column)) {
            let message =
                format_args!("there is no column {}; those left out are {}", quoted(column), loader.unread_columns());
            return Err(Tag::NotFound.error(message));
        }
        let count_columns = |table: &Table| table.schema().fields().len();
        let read_columns: usize = loaded.iter().map(|one| count_columns(&one.table)).sum();
        let datasets = loaded.into_iter().map(|loaded| finish(spec, loaded, is_by_member, &loader));
        let datasets = datasets.collect::<Result<Vec<_>>>()?;
        let serves_all = read_columns == datasets.iter().map(|dataset| count_columns(&dataset.table)).sum::<usize>();
        Ok((datasets, serves_all))
    });
    let (mut datasets, serves_all) =
        datasets.map_err(|error| error.context(format_args!("cannot load {}", quoted(&spec.name))))?;
    // A column that was read and then left out may lie among the others.
    if serves_all {
        share_segments(&spec.name, &mut datasets, &arena.close());
    }
    Ok(datasets)
}

/// The splits or members of a source lie in the same segments, so those are for whoever may read them all.
fn share_segments(name: &str, datasets: &mut [Dataset], owner: &Owner) {
    let audience: Audience = match &*datasets {
        [only] => only.name.as_str().into(),
        parts if parts.iter().any(|part| part.name == name) => name.into(),
        _ => format!("{name}/").into(),
    };
    owner.is(&audience);
    datasets.iter_mut().for_each(|dataset| dataset.audience = audience.clone());
}

/// The rows of a file in the data directory.
pub fn read_stored(path: &Path, arena: &Arena, progress: &ProgressBar) -> Result<Table> {
    let unhashed = SourceOptions::unhashed();
    Ok(Loaded::only(Loader::new(arena, &unhashed, &Storage::default(), progress).read_path(path, "")?, path)?.table)
}

fn read_places(places: &[Place], loader: &Loader) -> Result<Vec<Loaded>> {
    let read = |place: &Place| match place {
        Place::File(path) => {
            loader.expect([path.as_path()]);
            loader.read_path(path, &path.file_stem().unwrap_or_default().to_string_lossy())
        }
        Place::Folder(root, pattern) => folder::read(root, pattern.as_deref(), loader).map_err(|error| {
            error.context(format_args!("{:?}", pattern.as_ref().map_or(root.clone(), |pattern| root.join(pattern))))
        }),
    };
    if let [only] = places {
        return read(only);
    }
    let (mut version, mut tables) = (Version::default(), Vec::new());
    for place in places {
        let loaded = Loaded::only(read(place)?, place.path())?;
        version.add_nested(&loaded.version);
        tables.push((format!("{:?}", place.path()), loaded.table));
    }
    Ok(vec![Loaded { part: None, table: side_by_side(&tables)?, version }])
}

/// Applies the source's options, and gives the dataset its name and version. If the source
/// `is_by_member`, each dataset has just one of the columns that the options name.
fn finish(spec: &Spec, loaded: Loaded, is_by_member: bool, loader: &Loader) -> Result<Dataset> {
    let Loaded { part, mut table, mut version } = loaded;
    let name = part.map_or_else(|| spec.name.clone(), |part| format!("{}/{part}", spec.name));
    check_name(&name)?;
    let options = &spec.options;
    if let Some(columns) = options.columns.as_ref().filter(|_| !is_by_member) {
        table = table.select(&find_columns(table.schema(), columns)?)?;
    }
    for (column, shape) in &options.shapes {
        let at = find_columns(table.schema(), std::slice::from_ref(column))?[0];
        table = reshape::with_shape(table, at, shape, loader.arena).map_err(|error| {
            error.context(format_args!("the column {} cannot have the shape {shape:?}", quoted(column)))
        })?;
    }
    version.add_json(&options.shapes);
    let version = options.version.clone().unwrap_or_else(|| version.finish(table.schema()));
    Ok(Dataset { is_mapped: loader.maps(), ..Dataset::new(name, version, table) })
}
