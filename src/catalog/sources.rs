//! Puts the datasets of sources into the catalog, at the start and after each reload.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use slicewire_core::dataset::size::wide_table_overhead;
use slicewire_core::dataset::{Chunk, Chunks, Contents, Dataset, Id};
use slicewire_core::sync::lock;
use slicewire_protocol::error::{Error, Result, quoted, refuse};
use slicewire_protocol::responses::{Provenance, SourceChanges};
use slicewire_sources::SourceDataset;

use super::Catalog;
use super::entries::Entries;
use super::entry::{Entry, ServedDataset};

/// A dataset that is about to be served.
struct IncomingDataset {
    source: SourceDataset,
    /// Whether the dataset may lack rows that its name serves now, whatever its version says. An
    /// on-demand version cannot tell a file from another of the same size and time.
    has_replaced_files: bool,
}

/// Returns the size of the chunks that do not lie in mapped files.
fn resident_bytes(chunks: &Chunks) -> usize {
    let bytes = chunks.parts().iter().map(|chunk| match chunk {
        Chunk::Resident(block) => block.bytes(),
        Chunk::Mapped(_) => 0,
    });
    bytes.sum()
}

impl Catalog {
    /// Returns the memory that the datasets of sources take for as long as they are served. Servers
    /// with the same sources agree on it, whatever their clients do.
    pub fn source_bytes(&self) -> usize {
        let entries = lock(&self.entries);
        let sources = entries
            .names()
            .filter_map(|name| entries.get(name))
            .filter(|entry| entry.origin == Provenance::Source);
        let kept_bytes = |served: &ServedDataset| match &served.current.contents {
            Contents::Loaded(chunks) if chunks.has_mapped() => resident_bytes(chunks),
            Contents::Loaded(chunks) => chunks.bytes(),
            Contents::OnDemand(stored) => stored.kept_bytes,
        };
        sources.filter_map(Entry::served).map(kept_bytes).sum()
    }

    /// Serves `datasets` in place of the `previous_names` of their source, all at once or not at
    /// all, and adds the names to `changes`. Returns the replaced datasets, so that they are freed
    /// outside the locks.
    pub fn replace_source(
        &self,
        previous_names: &[String],
        datasets: Vec<SourceDataset>,
        changes: &mut SourceChanges,
    ) -> Result<Vec<Arc<Dataset>>> {
        let previous_names: BTreeSet<_> = previous_names.iter().collect();
        let mut names = BTreeSet::new();
        let mut repeated_name = None;
        for SourceDataset { dataset, .. } in &datasets {
            if !names.insert(dataset.name.clone()) {
                repeated_name = Some(dataset.name.clone());
                break;
            }
        }

        let datasets: Vec<_> = datasets
            .into_iter()
            .map(|source| self.with_bookkeeping(source))
            .collect();
        // Without these locks, an upload that has found its name free could still take the name.
        let _name_guards: Vec<_> = names
            .iter()
            .map(|name| self.write_locks.lock(name))
            .collect();
        let incoming: Vec<_> = datasets
            .into_iter()
            .map(|source| IncomingDataset {
                has_replaced_files: self.has_replaced_files(&source.dataset),
                source,
            })
            .collect();

        let mut entries = lock(&self.entries);
        for name in &names {
            if !previous_names.contains(name) {
                check_name_is_free(&entries, name)?;
            }
        }
        if let Some(name) = repeated_name {
            return refuse_repeated_name(&name);
        }

        let mut replaced = Vec::new();
        for dataset in incoming {
            replaced.extend(self.serve(&mut entries, dataset, changes));
        }
        for name in previous_names {
            if !names.contains(name) {
                replaced.extend(self.swap_entry(&mut entries, name, None));
                changes.removed.push(name.clone());
            }
        }
        Ok(replaced)
    }

    /// Records the sources that the last reload could not load, by their names.
    pub fn set_failed_sources(&self, failed: impl IntoIterator<Item = (String, Error)>) {
        lock(&self.entries).set_failed_sources(failed.into_iter().collect());
    }

    /// Takes over the overhead of a wide table, which the load has counted until now. If a read has
    /// taken that room since, the rows are served all the same.
    fn with_bookkeeping(&self, mut source: SourceDataset) -> SourceDataset {
        if let Contents::Loaded(chunks) = &source.dataset.contents {
            let bytes = wide_table_overhead(chunks.schema(), chunks.parts().len());
            let bookkeeping = self.budget.reserve_bookkeeping(bytes).ok();
            source.dataset._bookkeeping = bookkeeping.map(Arc::new);
        }
        source
    }

    /// Compares the chunks outside the lock on the entries, since it may look at every one.
    fn has_replaced_files(&self, dataset: &Dataset) -> bool {
        let served_rows = lock(&self.entries)
            .served(&dataset.name)
            .and_then(|served| served.current.stored_rows().cloned());
        match (dataset.stored_rows(), served_rows) {
            (Some(new_rows), Some(served_rows)) => !new_rows.begins_with(&served_rows),
            _ => false,
        }
    }

    /// Gives one dataset its entry, with whatever is still valid of the entry that its name has.
    fn serve(
        &self,
        entries: &mut Entries,
        incoming: IncomingDataset,
        changes: &mut SourceChanges,
    ) -> Vec<Arc<Dataset>> {
        let mut dataset = incoming.source.dataset;
        let name = dataset.name.clone();
        let mut row_counts: HashMap<_, _> = incoming.source.prefix_versions.into_iter().collect();

        if let Some(old) = entries.served(&name) {
            let is_same_version = old.current.version == dataset.version;
            let old_version = Id::parse(&old.current.version);
            let has_only_grown = old_version.is_some_and(|old| row_counts.contains_key(&old));
            dataset.last_read = old.current.last_read.clone();
            if is_same_version || has_only_grown {
                row_counts.extend(&old.row_counts);
                if !incoming.has_replaced_files {
                    dataset.indexes = old.current.indexes.clone();
                }
            }
            if !is_same_version || incoming.has_replaced_files {
                changes.changed.push(name.clone());
            }
        } else {
            changes.added.push(name.clone());
        }

        tracing::info!(
            dataset = name,
            version = dataset.version.as_str(),
            rows = dataset.rows,
            bytes = dataset.bytes(),
            "loaded"
        );
        let served = ServedDataset::new(Arc::new(dataset), row_counts);
        self.swap_entry(entries, &name, Some(served))
    }

    /// Lets `name` serve a source's dataset or nothing. Returns what the old entry and the holds
    /// let go of.
    fn swap_entry(
        &self,
        entries: &mut Entries,
        name: &str,
        new: Option<ServedDataset>,
    ) -> Vec<Arc<Dataset>> {
        let old_entry = entries.remove(name);
        let old = old_entry.as_ref().and_then(Entry::served);
        let mut released = self.holds.follow_change(name, old, new.as_ref());
        released.extend(old.map(|old| old.current.clone()));
        if let Some(new) = new {
            entries.insert(name.to_owned(), Entry::new(Provenance::Source, new));
        }
        released
    }
}

fn check_name_is_free(entries: &Entries, name: &str) -> Result<()> {
    match entries.get(name).map(|entry| entry.origin) {
        None => Ok(()),
        Some(Provenance::Source) => refuse_repeated_name(name),
        Some(Provenance::Upload | Provenance::View) => refuse!(
            "a client has made a dataset {}; drop it, or give the source another name",
            quoted(name)
        ),
    }
}

fn refuse_repeated_name<T>(name: &str) -> Result<T> {
    refuse!(
        "two datasets are named {}; give one another name with NAME=PATH",
        quoted(name)
    )
}
