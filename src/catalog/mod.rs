//! Names, the state that each now stands for, and the writes that change it.
//!
//! Every way to a dataset leads through here, so this is where a caller's rights are checked.

mod entry;
mod name_locks;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

pub use entry::Origin;
pub use write::{Mode, NewRows, Receipt, Write};

use crate::access::Caller;
use crate::data_dir::{DataDir, Recovered, Stored, folder_name};
use crate::dataset::{Dataset, check_name};
use crate::error::{Error, Result, Tag, listed, quoted, refuse};
use crate::progress::SharedProgress;
use crate::segment::Budget;
use crate::sync::lock;
use entry::{Entry, Ready, State};
use name_locks::NameLocks;

#[derive(Debug)]
pub struct Catalog {
    entries: Mutex<Entries>,
    writing: NameLocks,
    data_dir: OnceLock<DataDir>,
    budget: Arc<Budget>,
}

#[derive(Debug, Default)]
struct Entries {
    by_name: BTreeMap<String, Entry>,
    /// Stored datasets too damaged to tell their names. They are kept by folder, which can be computed from a name that
    /// is asked for.
    nameless: HashMap<String, Entry>,
}

impl Entries {
    fn get(&self, name: &str) -> Option<&Entry> {
        self.by_name.get(name).or_else(|| (!self.nameless.is_empty()).then(|| self.nameless.get(&folder_name(name)))?)
    }

    fn remove(&mut self, name: &str) -> Option<Entry> {
        self.by_name
            .remove(name)
            .or_else(|| (!self.nameless.is_empty()).then(|| self.nameless.remove(&folder_name(name)))?)
    }

    /// The datasets that can be read, in order of name.
    fn ready(&self) -> impl Iterator<Item = &Arc<Dataset>> {
        self.by_name.values().filter_map(|entry| Some(&entry.ready()?.current))
    }

    fn not_found(&self, caller: &Caller, name: &str) -> Error {
        let names = listed(self.ready().map(|dataset| &dataset.name).filter(|name| caller.may_read(name)));
        Tag::NotFound.error(format_args!("there is no dataset {}; the datasets are {names}", quoted(name)))
    }
}

impl Catalog {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self {
            entries: Mutex::default(),
            writing: NameLocks::default(),
            data_dir: OnceLock::new(),
            budget: budget.clone(),
        }
    }

    /// Adds the datasets that `load` gives for the source called `name`. Meanwhile that name is loading.
    pub fn add_source(&self, name: &str, load: impl FnOnce() -> Result<Vec<Dataset>>) -> Result<()> {
        let loading = Entry { origin: Origin::Source, state: State::Loading };
        // Two sources may share a name if one of them has splits, and so takes only the names below it.
        lock(&self.entries).by_name.entry(name.to_owned()).or_insert(loading);
        let datasets = load();
        let entries = &mut lock(&self.entries).by_name;
        if matches!(entries[name].state, State::Loading) {
            entries.remove(name);
        }
        for dataset in datasets? {
            let (name, version, chunks) = (dataset.name.clone(), dataset.version.as_str(), &dataset.chunks);
            if entries.contains_key(&name) {
                refuse!("two datasets are named {}; give one another name with NAME=PATH", quoted(&name));
            }
            tracing::info!(dataset = name, version, rows = chunks.rows(), bytes = chunks.bytes(), "loaded");
            entries.insert(name, Entry { origin: Origin::Source, state: State::Ready(Ready::new(dataset)) });
        }
        Ok(())
    }

    /// Adds the stored datasets to the sources, and stores every later write.
    pub fn recover(&self, data_dir: DataDir, progress: &SharedProgress) -> Result<()> {
        if let Some(name) = lock(&self.entries).by_name.keys().find(|name| data_dir.holds(name)) {
            refuse!(
                "{} is both a source and in the data directory; give the source another name with NAME=PATH",
                quoted(name)
            );
        }
        for Stored { folder, name, outcome } in
            self.budget.with_more_room(|| data_dir.recover(&self.budget, progress))?
        {
            let state = outcome.map_or_else(State::Failed, |recovered| State::Ready(self.ready_again(recovered)));
            let (entry, entries) = (Entry { origin: Origin::Upload, state }, &mut *lock(&self.entries));
            match name {
                Some(name) => entries.by_name.insert(name, entry),
                None => entries.nameless.insert(folder, entry),
            };
        }
        self.data_dir.set(data_dir).map_err(|_| Tag::Internal.error("the data directory was opened twice"))
    }

    fn ready_again(&self, Recovered { name, table, scope, versions }: Recovered) -> Ready {
        let version = versions.last().map(|(version, _)| version.to_string()).unwrap_or_default();
        tracing::info!(dataset = name, version, rows = table.rows(), bytes = table.bytes(), "recovered");
        let chunks = table.into_chunks(&self.budget);
        // A stored dataset whose rows fit is served, even if there is no room to reserve its bookkeeping.
        let bookkeeping = self.reserve_bookkeeping(&chunks, versions.len()).ok().map(Arc::new);
        let dataset = Dataset { _bookkeeping: bookkeeping, ..Dataset::new(name, version, chunks) };
        scope.set(&dataset.share_scope);
        let rows_at = versions.into_iter().scan(0, |rows, (version, added)| {
            *rows += added;
            Some((version, *rows))
        });
        Ready { rows_at: rows_at.collect(), ..Ready::new(dataset) }
    }

    pub fn data_dir(&self) -> Option<&DataDir> {
        self.data_dir.get()
    }

    /// How many datasets can be read.
    pub fn len(&self) -> usize {
        lock(&self.entries).ready().count()
    }

    /// The datasets that `caller` may read and whose names begin with `prefix`, in order of name.
    pub fn list(&self, caller: &Caller, prefix: &[u8]) -> Vec<Arc<Dataset>> {
        let is_shown =
            |dataset: &&Arc<Dataset>| dataset.name.as_bytes().starts_with(prefix) && caller.may_read(&dataset.name);
        lock(&self.entries).ready().filter(is_shown).cloned().collect()
    }

    /// Like [`Self::get`], but it gives one state of each dataset however often it is asked, whatever is committed
    /// meanwhile.
    pub fn snapshot(&self, caller: &Caller) -> impl FnMut(&str, Option<&str>) -> Result<Arc<Dataset>> {
        let mut states = HashMap::new();
        move |name, version| {
            let key = (name.to_owned(), version.map(str::to_owned));
            states.entry(key).or_insert_with(|| self.get(caller, name, version)).clone()
        }
    }

    /// The given version of a dataset, or its current one.
    pub fn get(&self, caller: &Caller, name: &str, version: Option<&str>) -> Result<Arc<Dataset>> {
        check_name(name)?;
        caller.check_read(name)?;
        let entries = lock(&self.entries);
        let found =
            entries.get(name).map_or_else(|| Err(entries.not_found(caller, name)), |entry| entry.readable(name));
        match (found, version) {
            (Ok(ready), None) => Ok(ready.current.clone()),
            (Ok(ready), Some(version)) => ready.at(version).ok_or_else(|| {
                stale(
                    name,
                    version,
                    format_args!("the current one is {}: start again on that", quoted(&ready.current.version)),
                )
            }),
            (Err(missing), Some(version)) if missing.kind() != Tag::Unavailable => {
                Err(stale(name, version, format_args!("the dataset is gone ({missing})")))
            }
            (Err(missing), _) => Err(missing),
        }
    }
}

fn stale(name: &str, version: &str, why: impl std::fmt::Display) -> Error {
    Tag::StaleVersion.error(format_args!("version {} of {} cannot be served; {why}", quoted(version), quoted(name)))
}
