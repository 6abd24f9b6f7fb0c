//! The two files in which `save_to_disk` lists what it wrote.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::splits::Splits;
use crate::error::{Result, invalid, quoted, refuse};
use crate::source::Loader;
use crate::source::format::refuse_lfs_pointer;
use crate::source::listing::{Entry, Listing};

/// Room for a million shards. What is cut off there is no longer JSON.
const MAX_LIST_BYTES: usize = 100 << 20;

#[derive(Deserialize)]
struct State {
    #[serde(rename = "_data_files")]
    data_files: Option<Vec<DataFile>>,
    #[serde(rename = "_indices_data_files")]
    indices: Option<Vec<DataFile>>,
}

#[derive(Deserialize)]
struct DataFile {
    filename: String,
}

#[derive(Deserialize)]
struct DatasetDict {
    splits: Vec<String>,
}

fn read_json<T: DeserializeOwned>(file: &Entry, loader: &Loader) -> Result<T> {
    let read = || {
        let opened = loader.open(&file.path, false)?;
        let text = String::from_utf8(opened.peek(0, MAX_LIST_BYTES)?).map_err(invalid)?;
        refuse_lfs_pointer(text.as_bytes())?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(invalid)
    };
    read().map_err(|error| error.context(format_args!("{:?}", file.path)))
}

/// Where a `state.json` lists shards, just those, in its order. `map` leaves cache files beside them.
pub fn keep_listed_shards(mut data: Vec<Entry>, listing: &Listing, loader: &Loader) -> Result<Vec<Entry>> {
    let has_info = |state: &&Entry| loader.storage.exists(&state.path.with_file_name("dataset_info.json"));
    for state in listing.files.iter().filter(|file| file.name == "state.json").filter(has_info) {
        let State { data_files: Some(listed), indices } = read_json(state, loader)? else { continue };
        if indices.is_some_and(|indices| !indices.is_empty()) {
            refuse!("{:?} selects rows by an index file; save the dataset again after flatten_indices", state.path);
        }
        let place = data.iter().position(|file| file.folders.starts_with(&state.folders)).unwrap_or(data.len());
        let beside = data.extract_if(.., |file| file.folders.starts_with(&state.folders));
        let mut beside: std::collections::HashMap<_, _> = beside.map(|file| (file.path.clone(), file)).collect();
        let shards =
            listed.iter().map(|DataFile { filename }| match beside.remove(&state.path.with_file_name(filename)) {
                Some(shard) => Ok(shard),
                None => refuse!("the shard {} is missing, though {:?} lists it", quoted(filename), state.path),
            });
        data.splice(place..place, shards.collect::<Result<Vec<_>>>()?);
        beside.values().for_each(|file| file.log_skipped("state.json does not list it"));
    }
    Ok(data)
}

/// The splits that a `dataset_dict.json` at the top lists.
pub fn declared_splits(data: &[Entry], listing: &Listing, loader: &Loader) -> Result<Option<Splits>> {
    let Some(dict) = listing.files.iter().find(|file| file.folders.is_empty() && file.name == "dataset_dict.json")
    else {
        return Ok(None);
    };
    let DatasetDict { splits } = read_json(dict, loader)?;
    let is_in = |file: &Entry, split: &String| file.folders.first() == Some(split);
    let unlisted = data.iter().filter(|file| !splits.iter().any(|split| is_in(file, split)));
    unlisted.for_each(|file| file.log_skipped("dataset_dict.json does not list its split"));
    let with_files = |split: &String| match data.iter().filter(|file| is_in(file, split)).cloned().collect::<Vec<_>>() {
        files if files.is_empty() => refuse!("the split {} is missing, though {:?} lists it", quoted(split), dict.path),
        files => Ok((Some(split.clone()), files)),
    };
    splits.iter().map(with_files).collect::<Result<_>>().map(Some)
}
