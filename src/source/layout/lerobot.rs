//! LeRobot's datasets, which keep their frames in one folder, and tables and videos in others.

use serde_json::Value;

use super::Folder;
use crate::error::Result;
use crate::source::storage::Entry;

/// Below each `meta/info.json` of LeRobot's, just the files of the frames.
pub fn keep_frames<'a>(mut files: Vec<&'a Entry>, folder: &Folder) -> Result<Vec<&'a Entry>> {
    let is_info = |file: &&Entry| file.name == "info.json" && file.folders.last().is_some_and(|name| name == "meta");
    for info in folder.listing.files.iter().filter(is_info) {
        // Any other program may have a file of this name.
        let Ok(stated) = folder.json::<Value>(info) else { continue };
        let frames = stated["data_path"].as_str().and_then(|path| Some(path.split_once('/')?.0));
        let Some(frames) = frames.filter(|_| stated.get("codebase_version").is_some()) else { continue };
        let root = &info.folders[..info.folders.len() - 1];
        let is_other = |file: &mut &Entry| {
            file.folders.strip_prefix(root).is_some_and(|below| below.first().is_none_or(|name| name != frames))
        };
        for file in files.extract_if(.., is_other) {
            folder.skip(file, "it is not among LeRobot's frames; serve its tables as sources of their own");
        }
    }
    Ok(files)
}
