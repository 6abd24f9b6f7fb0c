//! Joins the rows of tables under the first one's schema.

use arrow_schema::SchemaRef;

use super::Packer;
use crate::dataset::{Agreement, Block, Table};
use crate::error::Result;
use crate::segment::Arena;

pub struct Joiner<'a> {
    schema: SchemaRef,
    packer: Packer<'a>,
    merges: bool,
    first_block: Option<Block>,
}

impl<'a> Joiner<'a> {
    /// Unless it `merges`, even tiny blocks stay where they are.
    pub fn new(first: Table, arena: &'a Arena, merges: bool) -> Result<Self> {
        let schema = first.schema().clone();
        let mut joiner = Self { packer: Packer::new(schema.clone(), arena), schema, merges, first_block: None };
        first.into_blocks().into_iter().try_for_each(|block| joiner.add(block))?;
        Ok(joiner)
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn push(&mut self, table: Table) -> Result<()> {
        self.push_after(table, self.first_block.clone())
    }

    /// For rows that were accepted once, and must not be refused now over their dictionaries.
    pub fn push_committed(&mut self, table: Table) -> Result<()> {
        self.push_after(table, None)
    }

    fn push_after(&mut self, table: Table, earlier: Option<Block>) -> Result<()> {
        let schema = self.schema.clone();
        let agreement = Agreement::new(&schema, table.schema())?;
        table.into_blocks().into_iter().try_for_each(|block| self.add(agreement.conform(&block, earlier.as_ref())?))
    }

    pub fn finish(self) -> Result<Table> {
        self.packer.finish()
    }

    fn add(&mut self, block: Block) -> Result<()> {
        self.first_block.get_or_insert_with(|| block.clone());
        if self.merges { self.packer.adopt(block) } else { self.packer.keep(block) }
    }
}
