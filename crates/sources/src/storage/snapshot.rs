//! Asynchronous reads of a file or an object that is served on demand.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use slicewire_core::executor::run_blocking;
use slicewire_core::sync::lock;
use slicewire_protocol::error::{Error, Result, Tag, io_error, refuse};
use tokio::sync::Semaphore;
use twox_hash::XxHash3_128;

use super::file_state::FileState;
use super::remote::Object;

/// How many ranges of one call are read at once.
const CONCURRENT_RANGES: usize = 8;
/// One connection to a store is slow, so a larger range is split into several requests.
const MAX_REQUEST_BYTES: u64 = 8 << 20;
const CONCURRENT_REQUESTS_PER_RANGE: usize = 4;
/// Each read of a disk takes a thread and a file descriptor. The limit applies to each device
/// separately, so that a mounted store that hangs does not stop the reads of other devices.
const CONCURRENT_READS_PER_DEVICE: usize = 32;

static READ_PERMITS_BY_DEVICE: Mutex<BTreeMap<u64, Arc<Semaphore>>> = Mutex::new(BTreeMap::new());

/// A file or an object, in the state that it had when the server read its header.
///
/// A snapshot holds no copy and no open file. Each read checks that the state is still the same,
/// and fails with `stale_version` otherwise, so a dataset never mixes rows of two states.
#[derive(Debug)]
pub struct Snapshot {
    /// The absolute path, or the URL.
    pub path: PathBuf,
    /// The size in bytes.
    pub len: u64,
    backend: Backend,
}

#[derive(Debug)]
enum Backend {
    Disk { state: FileState, device: u64 },
    Object(Arc<Object>),
}

impl Snapshot {
    pub(super) fn of_file(path: &Path) -> Result<Self> {
        let metadata = path.metadata().map_err(io_error)?;
        Ok(Self {
            path: std::path::absolute(path).map_err(io_error)?,
            len: metadata.len(),
            backend: Backend::Disk {
                state: FileState::of(&metadata),
                device: metadata.dev(),
            },
        })
    }

    pub(super) fn of_object(path: &Path, object: &Arc<Object>) -> Result<Self> {
        if object.change_tag().is_none() {
            refuse!(
                "its server gives neither ETag nor Last-Modified, so a change would go unnoticed; \
                 load it whole"
            );
        }
        Ok(Self {
            path: path.to_owned(),
            len: object.len(),
            backend: Backend::Object(object.clone()),
        })
    }

    /// Returns whether the bytes come over the network.
    pub fn is_remote(&self) -> bool {
        matches!(self.backend, Backend::Object(_))
    }

    /// The size, with the time of modification or the entity tag.
    ///
    /// The versions of on-demand datasets are made from this text, so its form must never change. A
    /// faithful copy of a file has the same text, which makes it too weak for a cache key.
    pub fn version_tag(&self) -> String {
        match &self.backend {
            Backend::Disk { state, .. } => {
                let (seconds, nanos) = state.modified;
                let modified = i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
                format!("{} {modified}", self.len)
            }
            Backend::Object(object) => {
                format!("{} {}", self.len, object.change_tag().unwrap_or_default())
            }
        }
    }

    /// A cache key for the bytes in `ranges`. No other file has the same key, and no other state of
    /// this file. The disk cache stores these keys, so they stay the same across restarts.
    pub fn cache_key(&self, ranges: &[Range<u64>]) -> u128 {
        let full_state = match &self.backend {
            Backend::Disk { state, .. } => {
                format!(
                    "{} {:?} {}",
                    self.version_tag(),
                    state.inode_changed,
                    state.inode
                )
            }
            Backend::Object(_) => self.version_tag(),
        };
        let key = format!("{:?} {full_state:?} {ranges:?}", self.path);
        XxHash3_128::oneshot(key.as_bytes())
    }

    /// Reads several lists of ranges, and returns for each list the bytes of its ranges end to end.
    ///
    /// Ranges that are at most `max_gap` bytes apart are fetched by one read, even if they belong
    /// to different lists.
    pub async fn read(&self, range_lists: &[Vec<Range<u64>>], max_gap: u64) -> Result<Vec<Bytes>> {
        let ranges = coalesce(range_lists, max_gap);
        let reads: Vec<_> = ranges
            .iter()
            .map(|range| self.read_range(range.clone()))
            .collect();
        let contents = stream::iter(reads)
            .buffered(CONCURRENT_RANGES)
            .try_collect()
            .await?;
        let fetched = FetchedRanges { ranges, contents };
        Ok(range_lists.iter().map(|list| fetched.join(list)).collect())
    }

    async fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        match &self.backend {
            Backend::Object(object) => read_object(object, range).await,
            &Backend::Disk { state, device } => {
                let path = self.path.clone();
                let permit = read_permits(device).acquire_owned().await;
                run_blocking(move || {
                    // The thread holds the permit, since it stays blocked if the read is cancelled.
                    let _permit = permit;
                    read_file(&path, &state, range)
                })
                .await
            }
        }
    }
}

/// Sorted, disjoint ranges that cover all of `range_lists`, with gaps of up to `max_gap` closed.
fn coalesce(range_lists: &[Vec<Range<u64>>], max_gap: u64) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = range_lists
        .iter()
        .flatten()
        .filter(|range| !range.is_empty())
        .cloned()
        .collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, previous| {
        let is_close = next.start <= previous.end.saturating_add(max_gap);
        if is_close {
            previous.end = previous.end.max(next.end);
        }
        is_close
    });
    ranges
}

/// The ranges from [`coalesce`], each with its bytes.
struct FetchedRanges {
    ranges: Vec<Range<u64>>,
    contents: Vec<Bytes>,
}

impl FetchedRanges {
    /// The bytes of the ranges in `list`, end to end. A single range is not copied.
    fn join(&self, list: &[Range<u64>]) -> Bytes {
        let mut pieces: Vec<_> = list
            .iter()
            .filter(|range| !range.is_empty())
            .map(|range| self.slice(range))
            .collect();
        if pieces.len() == 1 {
            return pieces.remove(0);
        }
        pieces.concat().into()
    }

    fn slice(&self, wanted: &Range<u64>) -> Bytes {
        let index = self.ranges.partition_point(|range| range.end < wanted.end);
        let base = self.ranges[index].start;
        self.contents[index].slice((wanted.start - base) as usize..(wanted.end - base) as usize)
    }
}

async fn read_object(object: &Object, range: Range<u64>) -> Result<Bytes> {
    let len = range.end - range.start;
    if len <= MAX_REQUEST_BYTES {
        return object.read(range).await;
    }
    let requests: Vec<_> = range
        .clone()
        .step_by(MAX_REQUEST_BYTES as usize)
        .map(|start| object.read(start..range.end.min(start + MAX_REQUEST_BYTES)))
        .collect();
    let mut responses = stream::iter(requests).buffered(CONCURRENT_REQUESTS_PER_RANGE);
    let mut bytes = BytesMut::with_capacity(len as usize);
    while let Some(piece) = responses.try_next().await? {
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes.freeze())
}

fn read_permits(device: u64) -> Arc<Semaphore> {
    lock(&READ_PERMITS_BY_DEVICE)
        .entry(device)
        .or_insert_with(|| Arc::new(Semaphore::new(CONCURRENT_READS_PER_DEVICE)))
        .clone()
}

/// Reads a range of the file at `path`, which must be in the `expected` state before and after.
fn read_file(path: &Path, expected: &FileState, range: Range<u64>) -> Result<Bytes> {
    // The path is checked before it is opened, because opening a pipe would wait for a writer.
    let has_changed = match path.metadata() {
        Ok(metadata) => !FileState::of(&metadata).is_untouched_since(expected),
        // Opening the file reports any other failure.
        Err(cause) => cause.kind() == ErrorKind::NotFound,
    };
    if has_changed {
        return Err(file_changed());
    }

    let mut file = File::open(path).map_err(io_error)?;
    let len = range.end - range.start;
    // Unlike `read_exact`, `read_to_end` does not need the memory to be zeroed first.
    let mut bytes = Vec::with_capacity(len as usize);
    let outcome = file
        .seek(SeekFrom::Start(range.start))
        .and_then(|_| (&file).take(len).read_to_end(&mut bytes));

    // A change explains a failed or short read, so it is reported first.
    let state = FileState::of(&file.metadata().map_err(io_error)?);
    if !state.is_untouched_since(expected) {
        return Err(file_changed());
    }
    if outcome.map_err(io_error)? as u64 != len {
        return Err(io_error(ErrorKind::UnexpectedEof.into()));
    }
    Ok(bytes.into())
}

fn file_changed() -> Error {
    Tag::StaleVersion.error("it was changed or removed after the server read its header")
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// The bytes of a file in which each byte equals its offset.
    fn bytes_in(range: &Range<u64>) -> Vec<u8> {
        range.clone().map(|offset| offset as u8).collect()
    }

    fn any_range() -> impl Strategy<Value = Range<u64>> {
        (0..200_u64, 0..20_u64).prop_map(|(start, len)| start..start + len)
    }

    proptest! {
        #![proptest_config(slicewire_testing::seeded(200))]

        #[test]
        fn coalesced_reads_give_each_list_its_own_bytes(
            lists in vec(vec(any_range(), 0..5), 0..4),
            max_gap in 0..30_u64,
        ) {
            let ranges = coalesce(&lists, max_gap);
            for [previous, next] in ranges.array_windows() {
                prop_assert!(next.start > previous.end + max_gap);
            }
            let contents = ranges.iter().map(|range| bytes_in(range).into()).collect();
            let fetched = FetchedRanges { ranges, contents };
            for list in &lists {
                let expected: Vec<u8> = list.iter().flat_map(bytes_in).collect();
                prop_assert_eq!(fetched.join(list), expected);
            }
        }
    }
}
