//! New datasets from slices of others.

use std::collections::HashMap;

use serde::Deserialize;

use super::write::block_list_bytes;
use super::{Catalog, Mode, NewRows, Receipt, Write};
use crate::access::Caller;
use crate::dataset::{Agreement, Dataset, Table, side_by_side};
use crate::error::{Result, Tag, refuse};
use crate::ingest::{Copier, Joiner, Packer};
use crate::segment::{Arena, Audience};
use crate::slice::cut::Dictionaries;
use crate::slice::{Plan, Slicer, Ticket};

const MAX_TICKETS: usize = 100_000;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Derive {
    dataset: String,
    from: Vec<Ticket>,
    join: Option<Join>,
    copy: Option<bool>,
    mode: Option<Mode>,
    if_version: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Join {
    Rows,
    Columns,
}

impl Catalog {
    pub fn derive(&self, caller: &Caller, request: Derive) -> Result<Receipt> {
        let Derive { dataset, from, join, copy, mode, if_version } = request;
        let (write, copies) =
            (Write { caller: caller.clone(), dataset, mode: mode.unwrap_or_default(), if_version }, copy == Some(true));
        let by_rows = join != Some(Join::Columns);
        let plans = self.plan_all(caller, from)?;
        self.check_write(&write)?;
        if by_rows {
            // Before anything is copied.
            for (at, plan) in plans.iter().enumerate() {
                Agreement::new(&plans[0].schema, &plan.schema).map_err(|error| error.context(ticket_name(at)))?;
            }
        }

        let is_mapped = !copies && plans.iter().any(|plan| plan.dataset.is_mapped);
        let inherited = plans.iter().filter(|_| !copies).flat_map(audiences_of_whole);
        // A view may be joined to itself again and again.
        let inherited: HashMap<_, _> = inherited.map(|audience| (audience.as_ptr(), audience)).collect();
        let inherited = inherited.into_values().collect();
        let (arena, mut bookkeeping) = (Arena::new(&self.budget), self.budget.read_scratch());
        let parts = plans.into_iter().enumerate().map(|(at, plan)| {
            let part = if copies {
                copy_of(plan, &arena)?
            } else {
                plan.view().map_err(|error| error.context(ticket_name(at)))?
            };
            bookkeeping.grow(block_list_bytes(&part))?;
            Ok((ticket_name(at), part))
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let table = if by_rows { join_rows(parts, &arena, copies)? } else { side_by_side(&parts)? };
        let owner = arena.close();
        drop(bookkeeping);

        let staged = self.store().map(|store| {
            let mut staging = store.stage(table.schema().clone(), &self.budget)?;
            table.blocks().iter().try_for_each(|block| staging.write(block))?;
            staging.finish()
        });
        self.commit(&write, NewRows { table, owner, inherited, is_mapped }, staged.transpose()?)
    }

    fn plan_all(&self, caller: &Caller, tickets: Vec<Ticket>) -> Result<Vec<Plan>> {
        if tickets.is_empty() {
            refuse!("`from` is empty; give at least one ticket");
        }
        if tickets.len() > MAX_TICKETS {
            return Err(
                Tag::TooLarge.error(format_args!("`from` has {} tickets; the limit is {MAX_TICKETS}", tickets.len()))
            );
        }
        // Tickets for one dataset see one state of it, whatever is committed meanwhile.
        let mut states = HashMap::new();
        let plan = |ticket: Ticket| {
            if ticket.partitions.is_some() {
                refuse!("`partitions` belongs in GetFlightInfo");
            }
            ticket.check()?;
            let key = (ticket.dataset.clone(), ticket.version.clone());
            let dataset =
                states.entry(key).or_insert_with(|| self.get(caller, &ticket.dataset, ticket.version.as_deref()));
            Plan::new(dataset.clone()?, ticket)
        };
        let plans = tickets.into_iter().map(plan).enumerate();
        plans.map(|(at, plan)| plan.map_err(|error| error.context(ticket_name(at)))).collect()
    }
}

/// None if the plan leaves anything out: that must not be mapped once its dataset is gone.
fn audiences_of_whole(plan: &Plan) -> impl Iterator<Item = Audience> {
    let Dataset { table, audience, inherited, .. } = &*plan.dataset;
    let is_whole = plan.rows() == table.rows() && plan.schema.fields().len() == table.schema().fields().len();
    inherited.iter().chain([audience]).filter(move |_| is_whole).cloned()
}

fn ticket_name(at: usize) -> String {
    format!("ticket {at} of `from`")
}

fn join_rows(parts: Vec<(String, Table)>, arena: &Arena, merges: bool) -> Result<Table> {
    let mut parts = parts.into_iter();
    let (_, first) = parts.next().expect("`from` is not empty");
    let mut joiner = Joiner::new(first, arena, merges)?;
    parts.try_for_each(|(name, part)| joiner.push(part).map_err(|error| error.context(name)))?;
    joiner.finish()
}

/// The plan's rows in memory of their own.
fn copy_of(plan: Plan, arena: &Arena) -> Result<Table> {
    let schema = plan.schema.clone();
    let mut slicer = Slicer::for_copying(plan, arena.budget());
    let (mut copier, mut packer) =
        (Copier::new(arena, Dictionaries::always_whole()), Packer::new(schema.clone(), arena));
    while !slicer.is_done() {
        let batch = slicer.propose()?;
        packer.adopt(copier.store(&schema, batch.rows, &batch.columns)?)?;
        slicer.accept(&batch, batch.tally.of_rows());
    }
    packer.finish()
}
