//! Commits and drops.

use std::sync::Arc;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::{Catalog, Entry, Lineage, not_found};
use crate::access::Caller;
use crate::dataset::size::{block_overhead, schema_bytes};
use crate::dataset::{Dataset, Id, Table, check_name};
use crate::error::{Result, Tag, quoted};
use crate::ingest::{Growing, conform};
use crate::segment::{Arena, Audience, Bookkeeping, release_free_heap};
use crate::store::Staged;
use crate::sync::{Cancellation, lock};

const MAX_DATASETS: usize = 100_000;
/// About what a dataset's entry, and each of its versions, take to keep track of.
const ENTRY_BYTES: usize = 2 << 10;
const VERSION_BYTES: usize = 64;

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
    /// The one that was filled for them.
    pub arena: Arena,
    /// See [`Dataset::inherited`].
    pub inherited: Vec<Audience>,
    /// See [`Dataset::is_view`].
    pub is_view: bool,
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

    /// The dataset that `write` would add its rows to, if it is an append.
    pub fn append_target(&self, write: &Write) -> Result<Option<Arc<Dataset>>> {
        Ok(self.check_write(write)?.filter(|_| write.mode == Mode::Append))
    }

    /// Commits rows that are not on the disk yet. An append stores them in its dataset's types.
    pub fn stage_and_commit(&self, write: &Write, mut new: NewRows, cancelled: &Cancellation) -> Result<Receipt> {
        if let Some(target) = self.append_target(write)? {
            new.table = conform(new.table, target.table.schema(), target.table.blocks().last(), &new.arena)?;
        }
        let staged = self.store().map(|store| {
            let mut staging = store.stage(new.table.schema().clone(), &self.budget)?;
            new.table.blocks().iter().try_for_each(|block| cancelled.check().and_then(|()| staging.write(block)))?;
            staging.finish()
        });
        let staged = staged.transpose()?;
        cancelled.check()?;
        self.commit(write, new, staged)
    }

    /// Makes the rows visible, all at once. With a data directory, `staged` must hold them.
    pub fn commit(&self, write: &Write, new: NewRows, staged: Option<Staged>) -> Result<Receipt> {
        let NewRows { table, arena, inherited, is_view } = new;
        let name = write.dataset.as_str();
        let _turn = self.writing.lock(name);
        let before = self.check_write(write)?;
        if before.is_none() && self.len() >= MAX_DATASETS {
            return Err(Tag::TooLarge.error(format_args!("a server holds at most {MAX_DATASETS} datasets; drop some")));
        }
        let base = before.as_ref().filter(|_| write.mode == Mode::Append);
        let is_mapped = table.blocks().iter().any(|block| block.is_mapped(&self.budget));
        let lineage_size = |entry: &Entry| entry.lineage.as_ref().map(|it| (it.rows_at.len(), it.loose_blocks));
        let (versions, loose_blocks) =
            base.and_then(|_| lineage_size(lock(&self.entries).get(name)?)).unwrap_or_default();
        // Merged blocks get an arena of their own, which the write's other blocks do not keep alive.
        let merged = Arena::new(&self.budget);
        let Growing { table, loose_blocks } = match base {
            Some(base) => {
                let mut growing = Growing { table: Table::clone(&base.table), loose_blocks };
                let more = conform(table, base.table.schema(), base.table.blocks().last(), &arena)?;
                growing.append(more, &merged).map(|()| growing)?
            }
            None => Growing::new(table),
        };
        let (version, rows) = (Id::random()?, table.rows());
        let bookkeeping = self.reserve_bookkeeping(&table, versions + 1)?;
        let durable = staged.is_some();
        if let Some((store, staged)) = self.store().zip(staged) {
            store.commit(name, staged, version, base.is_some())?;
        }

        let is_mapped = is_mapped || base.is_some_and(|base| base.is_mapped);
        let audience = base.map_or_else(|| name.into(), |base| base.audience.clone());
        [arena, merged].into_iter().for_each(|arena| arena.close().is(&audience));
        let earlier = base.map(|base| base.inherited.clone()).unwrap_or_default();
        let inherited = if inherited.is_empty() { earlier } else { earlier.iter().cloned().chain(inherited).collect() };
        let current = Arc::new(Dataset {
            is_mapped,
            is_view: is_view || base.is_some_and(|base| base.is_view),
            _bookkeeping: Some(Arc::new(bookkeeping)),
            audience,
            inherited,
            ..Dataset::new(name.to_owned(), version.to_string(), table)
        });
        let mut entries = lock(&self.entries);
        let mut replaced = entries.remove(name);
        let earlier = replaced.as_mut().filter(|_| base.is_some()).and_then(|entry| entry.lineage.take());
        let mut rows_at = earlier.map(|lineage| lineage.rows_at).unwrap_or_default();
        rows_at.insert(version, rows);
        entries.insert(name.to_owned(), Entry { current, lineage: Some(Lineage { rows_at, loose_blocks }) });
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

    pub(super) fn reserve_bookkeeping(&self, table: &Table, versions: usize) -> Result<Bookkeeping> {
        let blocks = (table.blocks().len() + 1).saturating_mul(block_overhead(table.schema()));
        self.budget.reserve_bookkeeping(ENTRY_BYTES + schema_bytes(table.schema()) + blocks + versions * VERSION_BYTES)
    }
}
