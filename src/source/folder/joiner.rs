//! Joins the rows of shards under the first one's schema.

use arrow_schema::SchemaRef;

use crate::dataset::{Agreement, Block, Table, pair_columns};
use crate::error::Result;
use crate::ingest::{Packer, ray};
use crate::source::Loader;

pub struct Joiner<'a> {
    loader: &'a Loader<'a>,
    schema: SchemaRef,
    packer: Packer<'a>,
    first_block: Option<Block>,
}

impl<'a> Joiner<'a> {
    pub fn new(first: Table, loader: &'a Loader<'a>) -> Result<Self> {
        let schema = first.schema().clone();
        let mut joiner = Self { loader, packer: Packer::new(schema.clone(), loader.arena), schema, first_block: None };
        first.into_blocks().into_iter().try_for_each(|block| joiner.add(block))?;
        Ok(joiner)
    }

    pub fn push(mut self, mut shard: Table) -> Result<Self> {
        for (ours, theirs) in pair_columns(&self.schema, shard.schema())?.into_iter().enumerate() {
            if ray::differ_in_shape_alone(self.schema.field(ours), shard.schema().field(theirs)) {
                let loader = self.loader;
                shard = ray::with_variable_shape(shard, theirs, loader.arena)?;
                if ray::differ_in_shape_alone(self.schema.field(ours), shard.schema().field(theirs)) {
                    self = Self::new(ray::with_variable_shape(self.finish()?, ours, loader.arena)?, loader)?;
                }
            }
        }
        let schema = self.schema.clone();
        let (agreement, earlier) = (Agreement::new(&schema, shard.schema())?, self.first_block.clone());
        for block in shard.into_blocks() {
            self.add(agreement.conform(&block, earlier.as_ref())?)?;
        }
        Ok(self)
    }

    pub fn finish(self) -> Result<Table> {
        self.packer.finish()
    }

    fn add(&mut self, block: Block) -> Result<()> {
        self.first_block.get_or_insert_with(|| block.clone());
        if self.loader.maps() { self.packer.keep(block) } else { self.packer.adopt(block) }
    }
}
