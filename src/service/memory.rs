//! Says what the memory is used for, and by whom.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use arrow_data::ArrayData;
use bytesize::ByteSize;
use foldhash::HashMap;
use slicewire_core::dataset::{Contents, Dataset, Part};
use slicewire_core::segment::Budget;
use slicewire_protocol::error::{Error, Tag, quoted};
use slicewire_protocol::responses::{
    DatasetMemory, DroppedData, HeldVersion, MemoryReport, MemoryTotals,
};
use slicewire_read::ReadEngine;

use crate::access::Caller;
use crate::catalog::Catalog;

/// An error names no more versions, dropped datasets or holders than this.
const MAX_NAMED: usize = 3;

/// The size of each segment that one dataset keeps alive, by the segment's address.
type Segments = HashMap<usize, usize>;

/// How many datasets and held versions use each segment, by the segment's address.
#[derive(Default)]
struct SegmentUsers(HashMap<usize, usize>);

impl SegmentUsers {
    /// Counts one more user of `segments`. Returns the size of those that had none before.
    fn add(&mut self, segments: &Segments) -> usize {
        let mut new_bytes = 0;
        for (&address, &bytes) in segments {
            let users = self.0.entry(address).or_default();
            if *users == 0 {
                new_bytes += bytes;
            }
            *users += 1;
        }
        new_bytes
    }

    /// Returns the size of those `segments` that have one user, and of those that have several.
    fn own_and_shared_bytes(&self, segments: &Segments) -> (usize, usize) {
        let mut own_bytes = 0;
        let mut shared_bytes = 0;
        for (address, bytes) in segments {
            if self.0[address] == 1 {
                own_bytes += bytes;
            } else {
                shared_bytes += bytes;
            }
        }
        (own_bytes, shared_bytes)
    }
}

/// Reports the whole server's totals, and lists what `caller` may read. This visits every block.
pub(super) fn memory_report(
    catalog: &Catalog,
    engine: &ReadEngine,
    caller: &Caller,
) -> MemoryReport {
    let budget = &engine.budget;
    let served = catalog.list(&Caller::server(), "");
    let retired = catalog.holds.retired_versions();
    let served_segments: Vec<_> = served
        .iter()
        .map(|(dataset, _)| segments_of(dataset, budget))
        .collect();
    let held_segments: Vec<_> = retired
        .iter()
        .map(|hold| segments_of(&hold.dataset, budget))
        .collect();

    // The served datasets are counted first, so a hold is charged only for what it alone keeps.
    let mut users = SegmentUsers::default();
    let dataset_bytes = served_segments.iter().map(|used| users.add(used)).sum();
    let held_bytes = held_segments.iter().map(|used| users.add(used)).sum();

    let mut datasets = Vec::new();
    for ((dataset, origin), segments) in served.iter().zip(&served_segments) {
        if !caller.may_read(&dataset.name) {
            continue;
        }
        let (own_bytes, shared_bytes) = users.own_and_shared_bytes(segments);
        let last_read = match dataset.last_read.load(Relaxed) {
            0 => None,
            seconds => Some(seconds),
        };
        datasets.push(DatasetMemory {
            dataset: dataset.name.clone(),
            origin: *origin,
            own_bytes,
            shared_bytes,
            chunk_bytes: dataset
                .stored_rows()
                .map_or(0, |stored| stored.resident_bytes()),
            index_bytes: dataset.indexes.bytes(),
            last_read,
        });
    }

    let mut held = Vec::new();
    for (hold, segments) in retired.iter().zip(&held_segments) {
        if !caller.may_read(&hold.dataset.name) {
            continue;
        }
        let (own_bytes, shared_bytes) = users.own_and_shared_bytes(segments);
        held.push(HeldVersion {
            dataset: hold.dataset.name.clone(),
            version: hold.dataset.version.clone(),
            own_bytes,
            shared_bytes,
            seconds_left: hold.time_left.as_secs_f64().ceil() as u64,
            weak: hold.is_weak,
            holders: hold.holders.iter().map(ToString::to_string).collect(),
        });
    }

    let mut dropped = Vec::new();
    let mut dropped_bytes = 0;
    for (dataset, (bytes, mapped_by)) in budget.registry.shared.orphans_by_scope() {
        dropped_bytes += bytes;
        if caller.may_read(&dataset) {
            dropped.push(DroppedData {
                dataset,
                bytes,
                mapped_by,
            });
        }
    }

    let chunk_bytes = engine.fetcher.chunk_bytes();
    let index_bytes = budget.caches.index_bytes();
    let explained_bytes = dataset_bytes + held_bytes + chunk_bytes + index_bytes + dropped_bytes;
    MemoryReport {
        totals: MemoryTotals {
            dataset_bytes,
            held_bytes,
            chunk_bytes,
            index_bytes,
            dropped_bytes,
            other_bytes: budget.used().saturating_sub(explained_bytes),
        },
        datasets,
        held,
        dropped,
        failed: catalog.failures(caller),
    }
}

fn segments_of(dataset: &Dataset, budget: &Budget) -> Segments {
    let mut segments = Segments::default();
    if let Contents::Loaded(chunks) = &dataset.contents {
        for chunk in chunks.parts() {
            for column in chunk.block().columns() {
                add_segments_of_array(column, budget, &mut segments);
            }
        }
    }
    segments
}

fn add_segments_of_array(array: &ArrayData, budget: &Budget, segments: &mut Segments) {
    let validity = array.nulls().map(|nulls| nulls.buffer());
    for buffer in array.buffers().iter().chain(validity) {
        segments.extend(budget.registry.segment_of(buffer));
    }
    for child in array.child_data() {
        add_segments_of_array(child, budget, segments);
    }
}

/// To an error about memory, adds who keeps data that is no longer served. This reads `/proc`.
pub(super) fn name_holders(
    mut error: Error,
    catalog: &Catalog,
    budget: &Budget,
    caller: &Caller,
) -> Error {
    if error.kind() != Tag::MemoryLimit {
        return error;
    }
    let mut retired = catalog.holds.retired_versions();
    retired.sort_by_key(|hold| Reverse(hold.dataset.bytes()));
    let (visible, hidden): (Vec<_>, Vec<_>) = retired
        .iter()
        .partition(|hold| caller.may_read(&hold.dataset.name));
    for hold in visible.into_iter().take(MAX_NAMED) {
        error = error.with_advice(format_args!(
            "version {} of {} ({}) is held for {} s more by {}",
            quoted(&hold.dataset.version),
            quoted(&hold.dataset.name),
            ByteSize(hold.dataset.bytes() as u64),
            hold.time_left.as_secs_f64().ceil(),
            first_few(&hold.holders),
        ));
    }

    let dropped = budget.registry.shared.orphans_by_scope();
    let visible_dropped = dropped.iter().filter(|(name, _)| caller.may_read(name));
    for (name, (bytes, processes)) in visible_dropped.take(MAX_NAMED) {
        let mapped_by = if processes.is_empty() {
            "a forked process".to_owned()
        } else {
            first_few(processes)
        };
        error = error.with_advice(format_args!(
            "{} that {} had is mapped by {mapped_by}",
            ByteSize(*bytes as u64),
            quoted(name),
        ));
    }

    if !hidden.is_empty() {
        error = error.with_advice(format_args!(
            "{} versions that this token may not read are held",
            hidden.len()
        ));
    }
    error
}

fn first_few(holders: impl IntoIterator<Item = impl ToString>) -> String {
    let named = holders.into_iter().take(MAX_NAMED);
    let names: Vec<_> = named.map(|holder| holder.to_string()).collect();
    names.join(", ")
}
