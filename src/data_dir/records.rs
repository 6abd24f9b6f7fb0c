//! The names and records of format 1, which `docs/data-directory.md` describes. Later releases must read them.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::dataset::Id;

pub const FORMAT: u32 = 1;
pub const FORMAT_FILE: &str = "format.json";
pub const LOCK_FILE: &str = "lock";
pub const DATASETS: &str = "datasets";
pub const UNFINISHED: &str = "unfinished";
pub const MANIFEST_FILE: &str = "manifest.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Format {
    pub slicewire_format: u32,
}

/// One line of a dataset's log.
#[derive(Debug, Serialize, Deserialize)]
pub struct Commit {
    pub version: Id,
    /// Of this commit's file alone, as are `bytes` and `checksum`.
    pub rows: usize,
    pub bytes: u64,
    pub checksum: Id,
}

/// Says how much of which log is committed. Replacing it is the commit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub dataset: String,
    /// The version of the first commit, for which the log is named.
    pub lineage: Id,
    pub log_bytes: u64,
    /// Chained over the name and then each line of the log.
    pub checksum: Id,
}

impl Commit {
    pub fn file_name(&self) -> String {
        format!("{}.arrows", self.version)
    }

    pub fn to_line(&self) -> Vec<u8> {
        to_line(self)
    }
}

impl Manifest {
    pub fn empty(dataset: &str, lineage: Id) -> Self {
        Self { dataset: dataset.to_owned(), lineage, log_bytes: 0, checksum: checksum(dataset.as_bytes()) }
    }

    pub fn after(mut self, line: &[u8]) -> Self {
        self.log_bytes += line.len() as u64;
        self.checksum = checksum(&[self.checksum.to_string().as_bytes(), line].concat());
        self
    }

    pub fn log_name(&self) -> String {
        format!("{}.log", self.lineage)
    }
}

pub fn to_line(record: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(record).expect("a record is plain data");
    line.push(b'\n');
    line
}

fn checksum(bytes: &[u8]) -> Id {
    Id(XxHash3_128::oneshot(bytes))
}

/// A name is never a path. Its folder has the harmless part of it, for people, and its hash.
pub fn folder_name(dataset: &str) -> String {
    let harmless: String = dataset.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    format!("{harmless}-{}", checksum(dataset.as_bytes()))
}
