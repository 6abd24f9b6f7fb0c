//! The catalog: the names of datasets, the version that each stands for, and the writes that change
//! it.
//!
//! Every way to a dataset leads through the catalog, so this is where a caller's rights are
//! checked.
//!
//! There are three kinds of lock, which are always taken in this order:
//!
//! 1. A name's write lock, which a commit holds for as long as it takes, including its disk writes.
//! 2. The lock on all entries. Readers take it too, so it is held only to look up or swap entries.
//! 3. The lock on the holds.

mod commit;
mod entries;
mod entry;
mod holds;
mod name_locks;
mod recovery;
mod sources;
#[cfg(test)]
mod tests;
mod write;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub use commit::NewRows;
use entries::Entries;
pub use holds::{EndedHolds, HoldStrength};
use holds::{HoldKey, Holds};
use name_locks::NameLocks;
use slicewire_core::dataset::{Dataset, check_name};
use slicewire_core::segment::Budget;
use slicewire_core::sync::lock;
use slicewire_protocol::error::{Error, Result, Tag, quoted};
use slicewire_protocol::responses::{LoadFailure, Provenance};
pub use write::WriteRequest;

use crate::access::Caller;
use crate::data_dir::DataDir;

/// All datasets that the server has, by name.
#[derive(Debug)]
pub struct Catalog {
    entries: Mutex<Entries>,
    write_locks: NameLocks,
    /// The versions that clients have asked to keep readable.
    pub holds: Arc<Holds>,
    /// Set once the stored datasets have been recovered. From then on, every write is stored.
    data_dir: OnceLock<DataDir>,
    budget: Arc<Budget>,
}

/// A version of a dataset, by what keeps it readable.
enum FoundVersion {
    /// The name's entry serves it, as its current version or as a prefix of that.
    Served(Arc<Dataset>),
    /// It has been replaced or dropped, and only a hold keeps it.
    Retired(Arc<Dataset>),
}

impl Catalog {
    /// Makes an empty catalog, whose weak holds give way when `budget` runs short.
    pub fn new(budget: &Arc<Budget>) -> Self {
        let holds = Arc::new(Holds::default());
        budget.register_held_versions(Arc::<Holds>::downgrade(&holds));
        Self {
            entries: Mutex::default(),
            write_locks: NameLocks::default(),
            holds,
            data_dir: OnceLock::new(),
            budget: budget.clone(),
        }
    }

    /// Returns the directory in which writes are stored, if the server has one.
    pub fn data_dir(&self) -> Option<&DataDir> {
        self.data_dir.get()
    }

    /// Returns the number of datasets that `caller` can read.
    pub fn count(&self, caller: &Caller) -> usize {
        lock(&self.entries).readable_count(caller)
    }

    /// Returns the datasets that `caller` can read and whose names begin with `prefix`, in order of
    /// name.
    pub fn list(&self, caller: &Caller, prefix: &str) -> Vec<(Arc<Dataset>, Provenance)> {
        lock(&self.entries)
            .readable(caller, prefix)
            .map(|(dataset, origin)| (dataset.clone(), origin))
            .collect()
    }

    /// Returns what could not be loaded, as far as `caller` may know of it. A source that failed to
    /// reload is among those, although its earlier datasets are still served.
    pub fn failures(&self, caller: &Caller) -> Vec<LoadFailure> {
        lock(&self.entries).failures(caller)
    }

    /// Returns the given version of a dataset, or else its current one.
    pub fn get(&self, caller: &Caller, name: &str, version: Option<&str>) -> Result<Arc<Dataset>> {
        check_name(name)?;
        caller.check_read(name)?;
        match self.find(&lock(&self.entries), caller, name, version)? {
            FoundVersion::Served(dataset) | FoundVersion::Retired(dataset) => Ok(dataset),
        }
    }

    /// Returns a function like [`Self::get`] that always gives the same answer to the same
    /// question, whatever is committed meanwhile. A request that names a dataset twice needs that.
    pub fn snapshot(
        &self,
        caller: &Caller,
    ) -> impl FnMut(&str, Option<&str>) -> Result<Arc<Dataset>> {
        let mut answers = HashMap::new();
        move |name, version| {
            let key = (name.to_owned(), version.map(str::to_owned));
            let answer = answers
                .entry(key)
                .or_insert_with(|| self.get(caller, name, version));
            answer.clone()
        }
    }

    /// Keeps the given version, or else the current one, readable for at least `duration`. Returns
    /// the version that is held.
    pub fn hold(
        &self,
        caller: &Caller,
        name: &str,
        version: Option<&str>,
        duration: Duration,
        strength: HoldStrength,
    ) -> Result<String> {
        check_name(name)?;
        caller.check_read(name)?;
        // The entries stay locked, so that no commit comes between finding the version and holding
        // it.
        let entries = lock(&self.entries);
        let (version, retired) = match self.find(&entries, caller, name, version)? {
            FoundVersion::Served(dataset) => (dataset.version.clone(), None),
            FoundVersion::Retired(dataset) => (dataset.version.clone(), Some(dataset)),
        };
        let key = HoldKey::new(name, &version);
        let holder = caller.sender();
        self.holds.add(key, retired, duration, strength, holder)?;
        Ok(version)
    }

    fn find(
        &self,
        entries: &Entries,
        caller: &Caller,
        name: &str,
        version: Option<&str>,
    ) -> Result<FoundVersion> {
        let Some(version) = version else {
            let served = entries.served_or_error(caller, name)?;
            return Ok(FoundVersion::Served(served.current.clone()));
        };
        if let Some(served) = entries.served(name)
            && let Some(dataset) = served.at_version(version)
        {
            return Ok(FoundVersion::Served(dataset));
        }
        match self.holds.get_retired(name, version) {
            Some(dataset) => Ok(FoundVersion::Retired(dataset)),
            None => Err(stale_version(entries, caller, name, version)),
        }
    }
}

/// Explains why a version cannot be served.
fn stale_version(entries: &Entries, caller: &Caller, name: &str, version: &str) -> Error {
    let reason = match entries.served_or_error(caller, name) {
        Ok(served) => {
            let current = quoted(&served.current.version);
            format!("the current one is {current}: start again on that")
        }
        Err(error) => format!("the dataset is gone ({error})"),
    };
    Tag::StaleVersion.error(format_args!(
        "version {} of {} cannot be served; {reason}",
        quoted(version),
        quoted(name)
    ))
}
