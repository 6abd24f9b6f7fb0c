//! Reads the data files of one dataset, and joins them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use rayon::prelude::*;

use super::{Assembler, Depth, Estimate, Loaded, Version, WAVE, arrays, partitions};
use crate::blocks::{Joiner, ray};
use crate::dataset::stored::Files;
use crate::dataset::{Block, Table, common_schema, pair_columns};
use crate::error::{Result, invalid, quoted, refuse};
use crate::segment::Arena;
use crate::source::format::{Format, named_by};
use crate::source::layout::{ColumnFiles, Shards, hive};
use crate::source::storage::Entry;

pub fn read(shards: &Shards, assembler: &Assembler) -> Result<Vec<Loaded>> {
    if let [ColumnFiles { name, files }] = &shards.columns[..]
        && let [only] = &files[..]
        && hive::partition(only)?.is_empty()
    {
        return assembler.read_path(&only.path, name);
    }
    if let [only] = &shards.columns[..]
        && only.files.iter().all(|file| named_by(&file.path).is_some_and(|format| format.has_groups()))
    {
        return arrays::read_series(only, assembler);
    }
    let (mut parts, mut first) = (Vec::new(), None);
    for column in &shards.columns {
        let (joined, rows) = join(column, assembler)?;
        let partitions = column.files.iter().map(hive::partition).collect::<Result<Vec<_>>>()?;
        let runs = partitions::runs(partitions.into_iter().zip(rows.iter().copied()));
        parts.push((format!("the {} files", quoted(&column.name)), joined));
        let (first_rows, first_runs) = first.get_or_insert_with(|| (rows.clone(), runs.clone()));
        if shards.are_paired && rows.len() == first_rows.len() {
            check_pairs((&shards.columns[0], first_rows), (column, &rows))?;
        }
        if runs != *first_runs && runs.iter().any(|(partition, _)| !partition.is_empty()) {
            refuse!("its columns have different numbers of rows in the same Hive folder");
        }
    }
    let (_, runs) = first.ok_or_else(|| invalid("it has no shards"))?;
    Ok(vec![partitions::add_columns(assembler.side_by_side(parts)?, &runs, assembler)?])
}

/// Each is a column's files, with the rows of each file.
fn check_pairs(
    (ours, our_rows): (&ColumnFiles, &[usize]),
    (theirs, their_rows): (&ColumnFiles, &[usize]),
) -> Result<()> {
    match (0..our_rows.len()).find(|&at| our_rows[at] != their_rows[at]) {
        None => Ok(()),
        Some(at) => refuse!(
            "{:?} has {} rows and {:?} has {}; as columns of the same rows, their lengths must agree",
            theirs.files[at].path,
            their_rows[at],
            ours.files[at].path,
            our_rows[at]
        ),
    }
}

/// Also gives the rows of each file.
fn join(ColumnFiles { name, files }: &ColumnFiles, assembler: &Assembler) -> Result<(Loaded, Vec<usize>)> {
    let (mut joining, format) = (Joining::new(assembler), common_format(files));
    let may_lack_columns = format.is_some_and(|format| format.may_lack_columns());
    if let Some(format) = format {
        format.survey(&Vec::from_iter(files.iter().map(|file| file.path.as_path())), &assembler.reading)?;
    }
    for wave in files.chunks(if may_lack_columns { usize::MAX } else { WAVE }) {
        let read = wave.par_iter().map(|file| Loaded::only(assembler.read_path(&file.path, name)?, &file.path));
        let read = read.collect::<Result<Vec<_>>>()?;
        let read = if may_lack_columns { with_all_columns(read, assembler)? } else { read };
        for (shard, file) in read.into_iter().zip(wave) {
            let pushed = joining.push(shard, file);
            pushed.map_err(|it| it.context(format_args!("{:?} cannot be joined to {:?}", file.path, files[0].path)))?;
        }
    }
    joining.finish()
}

/// The one that all their names have.
fn common_format(files: &[Entry]) -> Option<&'static dyn Format> {
    let first = named_by(&files.first()?.path)?;
    files
        .iter()
        .all(|file| named_by(&file.path).is_some_and(|it| it.extensions() == first.extensions()))
        .then_some(first)
}

/// The shards of one table so far.
pub struct Joining<'a> {
    assembler: &'a Assembler<'a>,
    joiner: Option<Joiner<'a>>,
    version: Version,
    /// Of each shard.
    rows: Vec<usize>,
    bytes: usize,
    stored: Option<StoredShards>,
}

impl<'a> Joining<'a> {
    pub fn new(assembler: &'a Assembler<'a>) -> Self {
        Self { assembler, joiner: None, version: Version::default(), rows: Vec::new(), bytes: 0, stored: None }
    }

    pub fn push(&mut self, mut shard: Loaded, file: &Entry) -> Result<()> {
        self.version.add_nested(&shard.version);
        self.rows.push(shard.rows());
        self.bytes = self.bytes.saturating_add(shard.estimate.unwrap_or_default().bytes);
        let (schema, columns, arena) =
            (shard.table.schema().clone(), shard.stored.take(), self.assembler.reading.arena);
        self.joiner = Some(match self.joiner.take() {
            None => Joiner::new(shard.table, arena, true)?,
            Some(joiner) => push(joiner, shard.table, arena)?,
        });
        if let Some(columns) = columns {
            self.version.add_json(&file.relative_path());
            self.stored.get_or_insert_default().push(schema, columns)?;
        }
        Ok(())
    }

    /// Also gives the rows of each shard.
    pub fn finish(self) -> Result<(Loaded, Vec<usize>)> {
        let mut table = self.joiner.ok_or_else(|| invalid("it has no shards"))?.finish()?;
        if let Some(stored) = &self.stored {
            table = Table::new(stored.allowing_nulls(table.schema()), [])?;
        }
        let rows = self.rows.iter().copied().fold(0, usize::saturating_add);
        let estimate = (self.assembler.depth != Depth::Rows).then_some(Estimate { rows, bytes: self.bytes });
        Ok((
            Loaded { stored: self.stored.map(|it| it.columns), ..Loaded::new(table, self.version, estimate) },
            self.rows,
        ))
    }
}

/// Gives each shard nulls for the columns that only others have.
fn with_all_columns(shards: Vec<Loaded>, assembler: &Assembler) -> Result<Vec<Loaded>> {
    let (mut seen, fields) = (HashSet::new(), shards.iter().flat_map(|shard| shard.table.schema().fields()));
    let names = Vec::from_iter(fields.map(|field| field.name().clone()).filter(|name| seen.insert(name.clone())));
    let filled = |shard: Loaded| {
        let lacking = names.iter().filter(|name| shard.table.schema().column_with_name(name).is_none());
        let schema = Arc::new(Schema::new(Vec::from_iter(lacking.map(|name| Field::new(name, DataType::Null, true)))));
        let (rows, count) = (shard.rows(), schema.fields().len());
        let nulls = (rows > 0).then(|| Block::new(rows, vec![ArrayData::new_null(&DataType::Null, rows); count]));
        let nulls = match assembler.depth {
            _ if count == 0 => return Ok(shard),
            Depth::Outline => {
                Loaded::new(Table::new(schema, [])?, Version::default(), Some(Estimate { rows, bytes: 0 }))
            }
            Depth::Chunks => Loaded::of_resident(Table::new(schema, nulls)?)?,
            Depth::Rows => Loaded::new(Table::new(schema, nulls)?, Version::default(), None),
        };
        assembler.side_by_side(vec![("a shard".to_owned(), shard), ("its nulls".to_owned(), nulls)])
    };
    shards.into_iter().map(filled).collect()
}

/// Where the rows of on-demand shards are.
#[derive(Default)]
struct StoredShards {
    /// In the order of the first shard's.
    columns: Vec<Files>,
    /// Of the first shard, and of each that differs from the one before it.
    schemas: Vec<SchemaRef>,
}

impl StoredShards {
    fn push(&mut self, schema: SchemaRef, mut columns: Vec<Files>) -> Result<()> {
        let pairs = pair_columns(self.schemas.first().unwrap_or(&schema), &schema)?;
        self.columns.resize(pairs.len(), Files::new());
        self.columns.iter_mut().zip(pairs).for_each(|(files, theirs)| files.append(&mut columns[theirs]));
        self.schemas.extend((self.schemas.last() != Some(&schema)).then_some(schema));
        Ok(())
    }

    /// Only the rows could tell whether a shard that allows nulls has any.
    fn allowing_nulls(&self, joined: &Schema) -> SchemaRef {
        let widen = |joined: Schema, shard: &SchemaRef| common_schema(&joined, shard, |_| true).unwrap_or(joined);
        self.schemas.iter().fold(joined.clone(), widen).into()
    }
}

/// Ray tensors that differ in shape between shards become one variable-shaped column.
fn push<'a>(mut joiner: Joiner<'a>, mut shard: Table, arena: &'a Arena) -> Result<Joiner<'a>> {
    for (ours, theirs) in pair_columns(joiner.schema(), shard.schema())?.into_iter().enumerate() {
        let differ = |joiner: &Joiner, shard: &Table| {
            ray::differ_in_shape_alone(joiner.schema().field(ours), shard.schema().field(theirs))
        };
        if differ(&joiner, &shard) {
            shard = ray::with_variable_shape(shard, theirs, arena)?;
        }
        if differ(&joiner, &shard) {
            let joined = ray::with_variable_shape(joiner.finish()?, ours, arena)?;
            joiner = Joiner::new(joined, arena, true)?;
        }
    }
    joiner.push(shard)
}
