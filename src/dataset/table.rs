//! Blocks under one schema, with an index of where each begins.

use std::ops::Range;

use arrow_array::make_array;
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::Block;
use super::columns::ColumnIndex;
use super::size::{bytes_of_rows, new_dictionary_bytes};
use crate::error::{Result, Tag, invalid};

/// Row numbers travel as JSON, whose readers are exact up to here.
pub const MAX_ROWS: usize = (1 << 53) - 1;

#[derive(Debug, Clone)]
pub struct Table {
    schema: SchemaRef,
    blocks: Vec<Block>,
    /// The number of rows up to the end of each block.
    ends: Vec<usize>,
    column_bytes: Vec<usize>,
    blocks_with_nulls: Vec<usize>,
    dictionary_bytes: usize,
    by_name: ColumnIndex,
}

/// Rows that lie together in one block.
#[derive(Debug, Clone, Copy)]
pub struct BlockRange {
    pub block: usize,
    pub start: usize,
    pub len: usize,
}

impl Table {
    pub fn new(schema: SchemaRef, blocks: impl IntoIterator<Item = Block>) -> Result<Self> {
        let column_bytes = vec![0; schema.fields().len()];
        let mut table = Self {
            schema,
            blocks: Vec::new(),
            ends: Vec::new(),
            blocks_with_nulls: column_bytes.clone(),
            column_bytes,
            dictionary_bytes: 0,
            by_name: ColumnIndex::default(),
        };
        blocks.into_iter().try_for_each(|block| table.push(block))?;
        Ok(table)
    }

    pub fn push(&mut self, block: Block) -> Result<()> {
        if block.rows() == 0 {
            return Ok(());
        }
        let end = self.rows().saturating_add(block.rows());
        if end > MAX_ROWS {
            return Err(Tag::TooLarge.error(format_args!("a dataset holds at most {MAX_ROWS} rows")));
        }
        self.count(&block, usize::saturating_add);
        self.ends.push(end);
        self.blocks.push(block);
        Ok(())
    }

    /// Keeps the first `blocks` blocks.
    pub fn truncate(&mut self, blocks: usize) {
        self.ends.truncate(blocks);
        while self.blocks.len() > blocks
            && let Some(last) = self.blocks.pop()
        {
            self.count(&last, usize::saturating_sub);
        }
    }

    /// Changes the totals by the bytes of a block that follows the last one.
    fn count(&mut self, block: &Block, change: fn(usize, usize) -> usize) {
        for (at, column) in block.columns().iter().enumerate() {
            self.column_bytes[at] = change(self.column_bytes[at], bytes_of_rows(column));
            self.blocks_with_nulls[at] = change(self.blocks_with_nulls[at], usize::from(holds_nulls(column)));
        }
        self.dictionary_bytes = change(self.dictionary_bytes, new_dictionary_bytes(block, self.blocks.last()));
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The positions of the columns called `names`, each of which must name exactly one, once.
    pub fn find_columns(&self, names: &[String]) -> Result<Vec<usize>> {
        self.by_name.find(&self.schema, names)
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub fn into_blocks(self) -> Vec<Block> {
        self.blocks
    }

    pub fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        self.column_bytes.iter().sum::<usize>() + self.dictionary_bytes
    }

    /// The mean size of a row of one column.
    pub fn row_bytes(&self, column: usize) -> f64 {
        self.column_bytes[column] as f64 / self.rows().max(1) as f64
    }

    /// Whether a column has nulls, at any depth, in its first `rows` rows.
    pub fn has_nulls(&self, column: usize, rows: usize) -> bool {
        self.blocks_with_nulls[column] > 0 && self.blocks_of(0..rows).any(|block| holds_nulls(&block.columns()[column]))
    }

    pub fn block_ends(&self) -> impl Iterator<Item = usize> {
        self.ends.iter().copied()
    }

    /// `rows`, in the same memory.
    pub fn blocks_of(&self, rows: Range<usize>) -> impl Iterator<Item = Block> {
        self.locate(rows).map(|BlockRange { block, start, len }| self.blocks[block].slice(start, len))
    }

    /// Some of the columns, in the same memory.
    pub fn select(&self, columns: &[usize]) -> Result<Self> {
        let schema = self.schema.project(columns).map_err(invalid)?;
        Self::new(schema.into(), self.blocks.iter().map(|block| block.select(columns)))
    }

    /// Replaces the column at `at` with `field`, whose data `change` makes from the old column's, block by block.
    pub fn with_column(
        self,
        at: usize,
        field: Field,
        mut change: impl FnMut(&ArrayData) -> Result<ArrayData>,
    ) -> Result<Self> {
        let mut fields = self.schema.fields().to_vec();
        fields[at] = field.into();
        let blocks = self.blocks.into_iter().map(|block| {
            let mut columns = block.columns().to_vec();
            columns[at] = change(&columns[at])?;
            Ok(Block::new(block.rows(), columns))
        });
        let blocks = blocks.collect::<Result<Vec<_>>>()?;
        Self::new(Schema::new_with_metadata(fields, self.schema.metadata.clone()).into(), blocks)
    }

    pub fn with_metadata<K: Into<String>, V: Into<String>>(mut self, more: impl IntoIterator<Item = (K, V)>) -> Self {
        SchemaRef::make_mut(&mut self.schema).metadata.extend(more);
        self
    }

    /// Where `rows` lie, found in O(log blocks).
    pub fn locate(&self, mut rows: Range<usize>) -> impl Iterator<Item = BlockRange> {
        let first = self.ends.partition_point(|&end| end <= rows.start);
        (first..).map_while(move |block| {
            let end = *self.ends.get(block).filter(|_| !rows.is_empty())?;
            let start = rows.start - block.checked_sub(1).map_or(0, |before| self.ends[before]);
            let len = end.min(rows.end) - rows.start;
            rows.start += len;
            Some(BlockRange { block, start, len })
        })
    }
}

/// Only the items that its rows refer to count, since a view's lists share those of their parent.
fn holds_nulls(data: &ArrayData) -> bool {
    let items = |first: usize, end: usize| {
        holds_nulls(&make_array(data.child_data()[0].clone()).slice(first, end - first).to_data())
    };
    data.null_count() > 0
        || match data.data_type() {
            DataType::Null => !data.is_empty(),
            DataType::List(_) => items(data.buffer::<i32>(0)[0] as usize, data.buffer::<i32>(0)[data.len()] as usize),
            DataType::LargeList(_) => {
                items(data.buffer::<i64>(0)[0] as usize, data.buffer::<i64>(0)[data.len()] as usize)
            }
            _ => data.child_data().iter().any(holds_nulls),
        }
}
