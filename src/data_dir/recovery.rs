//! Reads one dataset's folder, and trusts none of it until its checksum agrees.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use twox_hash::XxHash3_128;

use super::records::{Commit, MANIFEST_FILE, Manifest, folder_name};
use crate::blocks::Joiner;
use crate::dataset::{Id, Table};
use crate::error::{Error, Result, Tag, invalid};
use crate::progress::SharedProgress;
use crate::segment::{Arena, ArenaScope, Budget};
use crate::source;

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Tag::Internal
        .error(format_args!("the file {path:?} is damaged: {cause}; restore it, or replace or drop the dataset"))
}

pub fn read_log(folder: &Path) -> Result<(Manifest, Vec<Commit>)> {
    let manifest_path = folder.join(MANIFEST_FILE);
    let manifest = fs::read(&manifest_path).map_err(|cause| damaged(&manifest_path, cause))?;
    let manifest: Manifest = serde_json::from_slice(&manifest).map_err(|cause| damaged(&manifest_path, cause))?;
    if !folder.ends_with(folder_name(&manifest.dataset)) {
        return Err(damaged(&manifest_path, "its dataset does not belong in this folder"));
    }
    let log_path = folder.join(manifest.log_name());
    let disagree =
        |cause: &dyn std::fmt::Display| damaged(&log_path, format_args!("{cause} (or {manifest_path:?} is)"));
    let mut log = fs::read(&log_path).map_err(|cause| disagree(&cause))?;
    // What follows was never committed.
    log.truncate(manifest.log_bytes as usize);
    let lines = || log.split_inclusive(|&byte| byte == b'\n');
    let replayed = lines().fold(Manifest::empty(&manifest.dataset, manifest.lineage), Manifest::after);
    if (replayed.log_bytes, replayed.checksum) != (manifest.log_bytes, manifest.checksum) || log.is_empty() {
        return Err(disagree(&"its checksum is wrong"));
    }
    let commits = lines().map(|line| serde_json::from_slice(line).map_err(|cause| disagree(&cause)));
    Ok((manifest, commits.collect::<Result<_>>()?))
}

pub fn read_rows(
    folder: &Path,
    commits: &[Commit],
    budget: &Arc<Budget>,
    progress: &SharedProgress,
) -> Result<(Table, ArenaScope)> {
    let bytes = commits.iter().map(|commit| commit.bytes).sum();
    progress.expect(bytes);
    let arena = Arena::new(budget);
    let mut joiner: Option<Joiner> = None;
    for commit in commits {
        let path = folder.join(commit.file_name());
        verify(&path, commit).map_err(|cause| damaged(&path, cause))?;
        let table = source::read_stored(&path, &arena, progress)
            .map_err(|error| error.with_need("it needs", bytes as usize))?;
        joiner = Some(match joiner {
            None => Joiner::new(table, &arena, true)?,
            Some(joiner) => joiner.push_committed(table)?,
        });
    }
    let table = joiner.ok_or_else(|| damaged(folder, "it has no commit"))?.finish()?;
    Ok((table, arena.close()))
}

fn verify(path: &Path, commit: &Commit) -> Result<()> {
    let file = File::open(path).map_err(invalid)?;
    let bytes = file.metadata().map_err(invalid)?.len();
    if bytes != commit.bytes {
        return Err(invalid(format_args!("it has {bytes} bytes, not {}", commit.bytes)));
    }
    let (mut reader, mut hasher) =
        (BufReader::with_capacity(bytes.clamp(1, 256 << 10) as usize, file), XxHash3_128::new());
    while let chunk @ [_, ..] = reader.fill_buf().map_err(invalid)? {
        hasher.write(chunk);
        let len = chunk.len();
        reader.consume(len);
    }
    if Id(hasher.finish_128()) == commit.checksum { Ok(()) } else { Err(invalid("its checksum is wrong")) }
}
