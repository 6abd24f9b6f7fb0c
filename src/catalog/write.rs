//! Commits and drops.

use std::sync::Arc;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::{Catalog, Entry, Lineage, not_found};
use crate::access::Caller;
use crate::dataset::{Dataset, Id, Table, check_name};
use crate::error::{Result, Tag, quoted};
use crate::ingest::appended;
use crate::segment::{Audience, Owner, Reservation, release_free_heap};
use crate::store::Staged;
use crate::sync::lock;

const MAX_DATASETS: usize = 100_000;
/// About what a column of a block, and a version, take to keep track of.
const BLOCK_COLUMN_BYTES: usize = 256;
const VERSION_BYTES: usize = 48;
/// Bookkeeping up to this size is not charged, so that an ordinary view costs nothing.
const FREE_BOOKKEEPING_BYTES: usize = 1 << 20;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Refuse a name that exists
    #[default]
    Create,
    /// Add rows to the end
    Append,
    /// Take the place of any dataset of this name
    Replace,
}

/// Where new rows are to go.
#[derive(Debug)]
pub struct Write {
    pub caller: Caller,
    pub dataset: String,
    pub mode: Mode,
    pub if_version: Option<String>,
}

/// What a write brings.
pub struct NewRows {
    pub table: Table,
    /// That of the arena which was filled for them.
    pub owner: Owner,
    /// See [`Dataset::inherited`].
    pub inherited: Vec<Audience>,
    pub is_mapped: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub dataset: String,
    pub version: String,
    /// The new total.
    pub rows: usize,
    pub first_row: usize,
    pub durable: bool,
}

impl Catalog {
    /// The dataset that `write` would change, if it could commit now.
    pub fn check_write(&self, write: &Write) -> Result<Option<Arc<Dataset>>> {
        let (name, entries) = (write.dataset.as_str(), lock(&self.entries));
        check_name(name)?;
        write.caller.check_write(name)?;
        let (entry, unreadable) = (entries.get(name), self.unreadable(name));
        let is_source = entry.is_some_and(|entry| entry.lineage.is_none());
        if is_source && write.mode != Mode::Create {
            let message =
                format_args!("{} is served from a source, which cannot be changed; use another name", quoted(name));
            return Err(Tag::ReadOnly.error(message));
        }
        let current = entry.map(|entry| entry.current.version.as_str());
        if let Some(expected) = write.if_version.as_deref().filter(|&expected| !is_source && Some(expected) != current)
        {
            let found =
                current.map_or("it does not exist".to_owned(), |current| format!("it is at {}", quoted(current)));
            let message =
                format_args!("`if_version` is {}, but {found}, so {} was not changed", quoted(expected), quoted(name));
            return Err(Tag::StaleVersion.error(message));
        }
        match (write.mode, entry) {
            (Mode::Create, _) if entry.is_some() || unreadable.is_some() => {
                let way_out =
                    if is_source { "use another name" } else { "use the mode `append` or `replace`, or drop it" };
                Err(Tag::AlreadyExists.error(format_args!("there is a dataset {} already; {way_out}", quoted(name))))
            }
            (Mode::Append, None) => Err(unreadable.unwrap_or_else(|| not_found(&write.caller, name, &entries))),
            _ => Ok(entry.map(|entry| entry.current.clone())),
        }
    }

    /// Makes the rows visible, all at once. With a data directory, `staged` must hold them.
    pub fn commit(&self, write: &Write, new: NewRows, staged: Option<Staged>) -> Result<Receipt> {
        let NewRows { table, owner, inherited, is_mapped } = new;
        let name = write.dataset.as_str();
        let _turn = self.writing.lock(name);
        let before = self.check_write(write)?;
        if before.is_none() && self.len() >= MAX_DATASETS {
            return Err(Tag::TooLarge.error(format_args!("a server holds at most {MAX_DATASETS} datasets; drop some")));
        }
        let base = before.as_ref().filter(|_| write.mode == Mode::Append);
        let table = match base {
            Some(base) => appended(&base.table, table, &self.budget)?,
            None => table,
        };
        let (version, rows) = (Id::random()?, table.rows());
        let bookkeeping = self.reserve_bookkeeping(name, &table)?;
        let durable = staged.is_some();
        if let Some((store, staged)) = self.store().zip(staged) {
            store.commit(name, staged, version, base.is_some())?;
        }

        let is_mapped = is_mapped || base.is_some_and(|base| base.is_mapped);
        let audience = base.map_or_else(|| name.into(), |base| base.audience.clone());
        owner.is(&audience);
        let earlier = base.map(|base| base.inherited.clone()).unwrap_or_default();
        let inherited = if inherited.is_empty() { earlier } else { earlier.iter().cloned().chain(inherited).collect() };
        let current = Arc::new(Dataset {
            is_mapped,
            audience,
            inherited,
            ..Dataset::new(name.to_owned(), version.to_string(), table)
        });
        let mut entries = lock(&self.entries);
        let mut replaced = entries.remove(name);
        let earlier = replaced.as_mut().filter(|_| base.is_some()).and_then(|entry| entry.lineage.take());
        let mut rows_at = earlier.map(|lineage| lineage.rows_at).unwrap_or_default();
        rows_at.insert(version, rows);
        entries.insert(
            name.to_owned(),
            Entry { current, lineage: Some(Lineage { rows_at, _bookkeeping: Some(bookkeeping) }) },
        );
        drop(entries);

        let first_row = base.map_or(0, |base| base.rows);
        if write.mode == Mode::Replace {
            drop((replaced, before));
            release_free_heap();
        }
        tracing::info!(dataset = name, %version, mode = ?write.mode, rows, first_row, "committed");
        Ok(Receipt { dataset: name.to_owned(), version: version.to_string(), rows, first_row, durable })
    }

    /// Its memory is freed as soon as no reader or view holds it.
    pub fn drop_dataset(&self, caller: &Caller, name: String, if_version: Option<String>) -> Result<()> {
        let write = Write { caller: caller.clone(), dataset: name, mode: Mode::Replace, if_version };
        let name = write.dataset.as_str();
        let _turn = self.writing.lock(name);
        if self.check_write(&write)?.is_none() && self.unreadable(name).is_none() {
            return Err(not_found(caller, name, &lock(&self.entries)));
        }
        self.store().map(|store| store.remove(name)).transpose()?;
        // Freed outside the lock that readers take.
        let dropped = lock(&self.entries).remove(name);
        drop(dropped);
        release_free_heap();
        tracing::info!(dataset = name, "dropped");
        Ok(())
    }

    fn reserve_bookkeeping(&self, name: &str, table: &Table) -> Result<Reservation> {
        let lineage_len = |entry: &Entry| entry.lineage.as_ref().map_or(0, |lineage| lineage.rows_at.len());
        let versions = lock(&self.entries).get(name).map_or(0, lineage_len);
        let schema = table.schema();
        let metadata: usize = schema.metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        let bytes = schema.fields().size() + metadata + block_list_bytes(table) + versions * VERSION_BYTES;
        self.budget.reserve(bytes.saturating_sub(FREE_BOOKKEEPING_BYTES))
    }
}

pub(super) fn block_list_bytes(table: &Table) -> usize {
    table.blocks().len() * table.schema().fields().len().max(1) * BLOCK_COLUMN_BYTES
}
