//! The map from names to entries, and what a caller gets to see of it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use slicewire_core::dataset::Dataset;
use slicewire_protocol::error::{Error, Result, Tag, listed, quoted};
use slicewire_protocol::responses::{LoadFailure, Provenance};

use super::entry::{Entry, EntryState, ServedDataset};
use crate::access::Caller;
use crate::data_dir::folder_name;

/// The message for a missing dataset names no more of the others than this.
const MAX_NAMES_SHOWN: usize = 20;

/// All entries of the catalog.
#[derive(Debug, Default)]
pub(super) struct Entries {
    by_name: BTreeMap<String, Entry>,
    /// Stored datasets that are too damaged to tell their names. They are keyed by their folders in
    /// the data directory, which can be computed from any name that is asked for.
    by_folder: HashMap<String, Entry>,
    /// The number of failed entries in `by_name`, so that counting the others needs no scan.
    failed_count: usize,
    /// The sources that the last reload could not load, by their names.
    failed_sources: BTreeMap<String, Error>,
}

impl Entries {
    /// Returns the entry of `name`, whether or not it can be read.
    pub(super) fn get(&self, name: &str) -> Option<&Entry> {
        match self.by_name.get(name) {
            None if !self.by_folder.is_empty() => self.by_folder.get(&folder_name(name)),
            entry => entry,
        }
    }

    /// Returns the dataset called `name`, if it can be read.
    pub(super) fn served(&self, name: &str) -> Option<&ServedDataset> {
        self.by_name.get(name)?.served()
    }

    /// Returns the dataset called `name` for changing it, if it can be read.
    pub(super) fn served_mut(&mut self, name: &str) -> Option<&mut ServedDataset> {
        self.by_name.get_mut(name)?.served_mut()
    }

    /// Returns the dataset called `name`, or tells `caller` why it cannot be read.
    pub(super) fn served_or_error(&self, caller: &Caller, name: &str) -> Result<&ServedDataset> {
        let Some(entry) = self.get(name) else {
            return Err(self.not_found(caller, name));
        };
        match &entry.state {
            EntryState::Served(served) => Ok(served),
            EntryState::Failed(error) => {
                let context = format!("{} is stored, but was not loaded", quoted(name));
                Err(error.clone().context(context))
            }
        }
    }

    /// Returns the names of all entries that have one, in order.
    pub(super) fn names(&self) -> impl ExactSizeIterator<Item = &String> {
        self.by_name.keys()
    }

    /// Adds an entry for a name that has none.
    pub(super) fn insert(&mut self, name: String, entry: Entry) {
        if entry.served().is_none() {
            self.failed_count += 1;
        }
        self.by_name.insert(name, entry);
    }

    /// Adds the entry of a stored dataset of which only the folder is known.
    pub(super) fn insert_nameless(&mut self, folder: String, entry: Entry) {
        self.by_folder.insert(folder, entry);
    }

    /// Takes out the entry of `name`. Dropping it may free much memory, and so take time.
    pub(super) fn remove(&mut self, name: &str) -> Option<Entry> {
        match self.by_name.remove(name) {
            Some(entry) => {
                if entry.served().is_none() {
                    self.failed_count -= 1;
                }
                Some(entry)
            }
            None if self.by_folder.is_empty() => None,
            None => self.by_folder.remove(&folder_name(name)),
        }
    }

    /// Replaces the list of sources that could not be loaded.
    pub(super) fn set_failed_sources(&mut self, failed_sources: BTreeMap<String, Error>) {
        self.failed_sources = failed_sources;
    }

    /// Returns the datasets that `caller` can read and whose names begin with `prefix`, in order of
    /// name. It visits no other entries, so the time that it takes does not depend on them.
    pub(super) fn readable<'a>(
        &'a self,
        caller: &'a Caller,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a Arc<Dataset>, Provenance)> {
        caller
            .readable_prefixes(prefix)
            .into_iter()
            .flat_map(|prefix| self.with_prefix(prefix))
            .filter_map(|entry| Some((&entry.served()?.current, entry.origin)))
    }

    fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Entry> {
        self.by_name
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(move |(name, _)| name.starts_with(prefix))
            .map(|(_, entry)| entry)
    }

    /// Returns the number of datasets that `caller` can read.
    pub(super) fn readable_count(&self, caller: &Caller) -> usize {
        if caller.may_read_all() {
            self.by_name.len() - self.failed_count
        } else {
            self.readable(caller, "").count()
        }
    }

    /// Returns the sources and then the stored datasets that failed to load, as far as `caller` may
    /// read them.
    pub(super) fn failures(&self, caller: &Caller) -> Vec<LoadFailure> {
        let mut failures = Vec::new();
        let mut report = |name: &str, origin, error: &Error| {
            if caller.may_read(name) {
                failures.push(LoadFailure {
                    dataset: name.to_owned(),
                    origin,
                    error: error.client_message(),
                });
            }
        };
        for (name, error) in &self.failed_sources {
            report(name, Provenance::Source, error);
        }

        let mut candidates = Vec::new();
        if self.failed_count > 0 {
            candidates.extend(&self.by_name);
        }
        // An entry without a name might be any dataset.
        if caller.may_read_all() {
            candidates.extend(&self.by_folder);
        }
        for (name, entry) in candidates {
            if let EntryState::Failed(error) = &entry.state {
                report(name, entry.origin, error);
            }
        }
        failures
    }

    /// Returns the error for a name without an entry. It lists the names that `caller` can read.
    pub(super) fn not_found(&self, caller: &Caller, name: &str) -> Error {
        if let Some(error) = self.failed_sources.get(name) {
            let message = format!("the source {} was not loaded: {error}", quoted(name));
            return Tag::NotFound.error(message);
        }
        let shown = self.readable(caller, "").take(MAX_NAMES_SHOWN);
        let mut names = listed(shown.map(|(dataset, _)| &dataset.name));
        let unshown_count = self.readable_count(caller).saturating_sub(MAX_NAMES_SHOWN);
        if unshown_count > 0 {
            names += &format!(" and {unshown_count} more");
        }
        Tag::NotFound.error(format_args!(
            "there is no dataset {}; the datasets are {names}",
            quoted(name)
        ))
    }
}
