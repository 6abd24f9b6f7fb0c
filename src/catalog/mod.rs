//! Names, the state that each now stands for, and the writes that change it.
//!
//! Every way to a dataset leads through here, so this is where a caller's rights are checked.

mod derive;
mod describe;
mod name_locks;
mod write;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;
use indicatif::ProgressBar;

pub use derive::Derive;
pub use describe::Description;
pub use write::{Mode, NewRows, Receipt, Write};

use crate::access::Caller;
use crate::dataset::{Dataset, Id, check_name};
use crate::error::{Error, Result, Tag, listed, quoted, refuse};
use crate::segment::Budget;
use crate::slice::{Plan, Ticket};
use crate::store::{Recovered, Store};
use crate::sync::lock;
use name_locks::NameLocks;

#[derive(Debug)]
pub struct Catalog {
    entries: Mutex<BTreeMap<String, Entry>>,
    writing: NameLocks,
    store: OnceLock<Store>,
    budget: Arc<Budget>,
}

#[derive(Debug)]
struct Entry {
    current: Arc<Dataset>,
    /// A source has none, and cannot be written.
    lineage: Option<Lineage>,
}

/// The versions since a dataset was created or replaced. Each is a prefix of the current rows.
#[derive(Debug)]
struct Lineage {
    rows_at: HashMap<Id, usize>,
    /// See [`Growing::loose_blocks`](crate::ingest::Growing::loose_blocks).
    loose_blocks: usize,
}

impl Catalog {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self {
            entries: Mutex::default(),
            writing: NameLocks::default(),
            store: OnceLock::new(),
            budget: budget.clone(),
        }
    }

    pub fn add_source(&self, dataset: Dataset) -> Result<()> {
        let mut entries = lock(&self.entries);
        if entries.contains_key(&dataset.name) {
            refuse!("two datasets are named {}; give one another name with NAME=PATH", quoted(&dataset.name));
        }
        entries.insert(dataset.name.clone(), Entry { current: Arc::new(dataset), lineage: None });
        Ok(())
    }

    /// Adds the stored datasets to the sources, and stores every later write.
    pub fn recover(&self, store: Store, progress: &ProgressBar) -> Result<()> {
        if let Some(name) = lock(&self.entries).keys().find(|name| store.holds(name)) {
            refuse!(
                "{} is both a source and in the data directory; give the source another name with NAME=PATH",
                quoted(name)
            );
        }
        for Recovered { name, table, owner, versions } in
            self.budget.with_more_room(|| store.recover(&self.budget, progress))?
        {
            let version = versions.last().map(|(version, _)| version.to_string()).unwrap_or_default();
            tracing::info!(dataset = name, version, rows = table.rows(), bytes = table.bytes(), "recovered");
            // Rows that fitted once are served, even if their bookkeeping no longer does.
            let bookkeeping = self.reserve_bookkeeping(&table, versions.len()).ok().map(Arc::new);
            let mut rows = 0;
            let rows_at = versions.into_iter().map(|(version, added)| {
                rows += added;
                (version, rows)
            });
            let lineage = Some(Lineage { rows_at: rows_at.collect(), loose_blocks: 0 });
            let current = Arc::new(Dataset { _bookkeeping: bookkeeping, ..Dataset::new(name.clone(), version, table) });
            owner.is(&current.audience);
            lock(&self.entries).insert(name, Entry { current, lineage });
        }
        self.store.set(store).map_err(|_| Tag::Internal.error("the data directory was opened twice"))
    }

    pub fn store(&self) -> Option<&Store> {
        self.store.get()
    }

    pub fn len(&self) -> usize {
        lock(&self.entries).len()
    }

    /// The datasets that `caller` may read and whose names begin with `prefix`, in order of name.
    pub fn list(&self, caller: &Caller, prefix: &[u8]) -> Vec<Arc<Dataset>> {
        let entries = lock(&self.entries);
        let shown = entries.iter().filter(|(name, _)| name.as_bytes().starts_with(prefix) && caller.may_read(name));
        shown.map(|(_, entry)| entry.current.clone()).collect()
    }

    /// The given version of a dataset, or its current one.
    pub fn get(&self, caller: &Caller, name: &str, version: Option<&str>) -> Result<Arc<Dataset>> {
        check_name(name)?;
        caller.check_read(name)?;
        let entries = lock(&self.entries);
        let Some(Entry { current, lineage }) = entries.get(name) else {
            let missing = self.unreadable(name).unwrap_or_else(|| not_found(caller, name, &entries));
            return Err(match version {
                Some(version) => stale(name, version, format_args!("the dataset is gone ({missing})")),
                None => missing,
            });
        };
        let Some(version) = version.filter(|&version| version != current.version) else {
            return Ok(current.clone());
        };
        let as_before = (current.former_version.as_deref() == Some(version)).then_some(&current.rows);
        match as_before.or_else(|| lineage.as_ref()?.rows_at.get(&Id::parse(version)?)) {
            Some(&rows) => Ok(Arc::new(Dataset { version: version.to_owned(), rows, ..Dataset::clone(current) })),
            None => Err(stale(
                name,
                version,
                format_args!("the current one is {}: start again on that", quoted(&current.version)),
            )),
        }
    }

    pub fn plan(&self, caller: &Caller, ticket: Ticket) -> Result<Plan> {
        ticket.check()?;
        Plan::new(self.get(caller, &ticket.dataset, ticket.version.as_deref())?, ticket)
    }

    fn unreadable(&self, name: &str) -> Option<Error> {
        self.store()?.unreadable(name)
    }
}

fn not_found(caller: &Caller, name: &str, entries: &BTreeMap<String, Entry>) -> Error {
    Tag::NotFound.error(format_args!(
        "there is no dataset {}; the datasets are {}",
        quoted(name),
        listed(entries.keys().filter(|name| caller.may_read(name)))
    ))
}

fn stale(name: &str, version: &str, why: impl std::fmt::Display) -> Error {
    Tag::StaleVersion.error(format_args!("version {} of {} cannot be served; {why}", quoted(version), quoted(name)))
}
