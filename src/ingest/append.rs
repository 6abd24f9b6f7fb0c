//! Adds rows to the end of a table.

use std::sync::Arc;

use super::Copier;
use crate::dataset::{Agreement, Table};
use crate::error::Result;
use crate::segment::{Arena, Budget};

/// Blocks below this size at a table's end are merged, once there are enough of them.
const SMALL_BYTES: usize = 512 << 10;
const MERGED_BYTES: usize = 2 * SMALL_BYTES;
const MAX_SMALL_BLOCKS: usize = 32;

/// `table` with `more` after it. The two share all but a few small blocks at the end.
pub fn appended(table: &Table, more: Table, budget: &Arc<Budget>) -> Result<Table> {
    let agreement = Agreement::new(table.schema(), more.schema())?;
    let mut longer = table.clone();
    for block in more.blocks() {
        longer.push(agreement.conform(block, table.blocks().first())?)?;
    }
    merge_small_tail(&mut longer, budget)?;
    Ok(longer)
}

/// Many small appends must not mean many tiny blocks.
fn merge_small_tail(table: &mut Table, budget: &Arc<Budget>) -> Result<()> {
    let sizes = table.blocks().iter().rev().take(MAX_SMALL_BLOCKS).map(|block| block.bytes());
    let small: Vec<usize> = sizes.take_while(|&bytes| bytes < SMALL_BYTES).collect();
    if small.len() < MAX_SMALL_BLOCKS && small.iter().sum::<usize>() < MERGED_BYTES {
        return Ok(());
    }
    let kept = table.blocks().len() - small.len();
    // Without the room, or keys enough for one block, the rows are just as right where they are.
    let Ok(merged) = Copier::for_merging(&Arena::new(budget)).join(table.schema(), &table.blocks()[kept..]) else {
        return Ok(());
    };
    table.truncate(kept);
    table.push(merged)
}
