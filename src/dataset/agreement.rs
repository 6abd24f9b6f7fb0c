//! When two schemas mean the same, and how rows of one become rows of the other.

use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, Schema};
use serde_json::Value;

use super::Block;
use crate::error::{Error, Result, Tag, listed, quoted, shortened};
use crate::tensor::nesting::{children, map_children};
use crate::tensor::parameters;

fn mismatch(field: &Field, what: impl std::fmt::Display) -> Error {
    Tag::SchemaMismatch.error(format_args!("the column {} {what}", quoted(field.name())))
}

/// For each column of `wanted`, the position in `given` of the one with its name. Columns of one
/// name pair up in order.
pub fn pair_columns(wanted: &Schema, given: &Schema) -> Result<Vec<usize>> {
    let by_name = |schema: &Schema| {
        let mut order: Vec<usize> = (0..schema.fields().len()).collect();
        order.sort_by_key(|&at| schema.field(at).name());
        order
    };
    let (ours, theirs) = (by_name(wanted), by_name(given));
    if !ours.iter().map(|&at| wanted.field(at).name()).eq(theirs.iter().map(|&at| given.field(at).name())) {
        let names = |schema: &Schema| shortened(&listed(schema.fields().iter().map(|field| field.name())), 700);
        return Err(Tag::SchemaMismatch.error(format_args!("the columns are {}, not {}", names(given), names(wanted))));
    }
    let mut pairs = vec![0; ours.len()];
    ours.into_iter().zip(theirs).for_each(|(ours, theirs)| pairs[ours] = theirs);
    Ok(pairs)
}

/// Makes blocks of one schema fit another that means the same.
#[derive(Debug)]
pub struct Agreement<'a> {
    wanted: &'a Schema,
    pairs: Vec<usize>,
}

impl<'a> Agreement<'a> {
    pub fn new(wanted: &'a Schema, given: &Schema) -> Result<Self> {
        let pairs = pair_columns(wanted, given)?;
        for (ours, theirs) in wanted.fields().iter().zip(pairs.iter().map(|&at| given.field(at))) {
            if !means_the_same(ours, theirs) {
                return Err(mismatch(ours, format_args!("is {}, not {}", spelled(theirs), spelled(ours))));
            }
        }
        Ok(Self { wanted, pairs })
    }

    /// `block` in the wanted schema, in the same memory. `earlier` is a block that it will follow.
    pub fn conform(&self, block: &Block, earlier: Option<&Block>) -> Result<Block> {
        let columns = self.wanted.fields().iter().zip(&self.pairs).enumerate().map(|(at, (field, &from))| {
            let column = &block.columns()[from];
            let has_forbidden_nulls = || mismatch(field, "has nulls where the first schema allows none");
            if !field.is_nullable() && column.null_count() > 0 {
                return Err(has_forbidden_nulls());
            }
            let column = retyped(column, field.data_type()).ok_or_else(has_forbidden_nulls)?;
            if earlier.is_some_and(|earlier| !same_ordered_dictionaries(field, &earlier.columns()[at], &column)) {
                return Err(mismatch(field, "has an ordered dictionary that differs from the first one"));
            }
            Ok(column)
        });
        Ok(Block::new(block.rows(), columns.collect::<Result<Vec<_>>>()?))
    }
}

fn spelled(field: &Field) -> String {
    let ordered = if field.dict_is_ordered() == Some(true) { "ordered " } else { "" };
    let extension = field.extension_type_name().map(|name| {
        format!(
            "{} {} on ",
            name.escape_debug(),
            field.extension_type_metadata().unwrap_or_default().replace(char::is_control, " ")
        )
    });
    shortened(&format!("{}{ordered}{}", extension.unwrap_or_default(), field.data_type()), 600)
}

fn means_the_same(ours: &Field, theirs: &Field) -> bool {
    let (our_type, their_type) = (ours.data_type(), theirs.data_type());
    ours.dict_is_ordered() == theirs.dict_is_ordered()
        && ours.extension_type_name() == theirs.extension_type_name()
        && (ours.extension_type_name().is_none() || extension_parameters(ours) == extension_parameters(theirs))
        && outline(our_type) == outline(their_type)
        && inner_fields(our_type)
            .into_iter()
            .zip(inner_fields(their_type))
            .all(|(ours, theirs)| means_the_same(ours, theirs))
}

/// A map's entries are a struct whose names, like a list item's, mean nothing.
fn inner_fields(data_type: &DataType) -> Vec<&arrow_schema::FieldRef> {
    match data_type {
        DataType::Map(entries, _) => children(entries.data_type()),
        other => children(other),
    }
}

/// A type without what is inside it, but for the names of a struct's or a union's members.
fn outline(data_type: &DataType) -> DataType {
    let named = match data_type {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    let named = matches!(named, DataType::Struct(_) | DataType::Union(..));
    map_children(data_type, &mut |child| {
        Field::new(if named { child.name().as_str() } else { "" }, DataType::Null, true)
    })
}

fn extension_parameters(field: &Field) -> Value {
    let mut found = parameters(field).unwrap_or_else(|| field.extension_type_metadata().unwrap_or_default().into());
    if let Value::Object(found) = &mut found {
        let is_identity =
            |value: &Value| value.as_array().is_some_and(|axes| axes.iter().zip(0..).all(|(axis, at)| *axis == at));
        found.retain(|key, value| !(value.is_null() || (key == "permutation" && is_identity(value))));
    }
    found
}

/// `data` under an agreeing type, unless it has nulls that this type forbids.
fn retyped(data: &ArrayData, data_type: &DataType) -> Option<ArrayData> {
    if data.data_type() == data_type {
        return Some(data.clone());
    }
    let child_types = match data_type {
        DataType::Dictionary(_, values) => vec![&**values],
        other => children(other).into_iter().map(|child| child.data_type()).collect(),
    };
    let child_data = data.child_data().iter().zip(child_types).map(|(child, child_type)| retyped(child, child_type));
    data.clone().into_builder().data_type(data_type.clone()).child_data(child_data.collect::<Option<_>>()?).build().ok()
}

fn same_ordered_dictionaries(field: &Field, ours: &ArrayData, theirs: &ArrayData) -> bool {
    let (ours, theirs) = match field.dict_is_ordered() {
        Some(_) => (&ours.child_data()[0], &theirs.child_data()[0]),
        None => (ours, theirs),
    };
    if field.dict_is_ordered() == Some(true) {
        return ours == theirs;
    }
    let inner = children(field.data_type()).into_iter().zip(ours.child_data().iter().zip(theirs.child_data()));
    inner.into_iter().all(|(field, (ours, theirs))| same_ordered_dictionaries(field, ours, theirs))
}
