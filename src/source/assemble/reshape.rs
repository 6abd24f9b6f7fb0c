//! Gives a plain list column the shape of a tensor.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait, make_array};
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_schema::{DataType, Schema};

use crate::dataset::size::bytes_of_rows;
use crate::dataset::{Block, Table};
use crate::error::{Result, invalid, refuse};
use crate::ingest::Copier;
use crate::segment::Arena;
use crate::tensor::{Encoding, RowLayout, element_count, fixed_shape_field};

/// The column's lists must be flat and hold all of `shape`, or be nested with one level for each axis.
/// Its values stay where they are, unless null rows need room made for them.
pub fn with_shape(table: Table, at: usize, shape: &[usize], arena: &Arena) -> Result<Table> {
    let field = table.schema().field(at).clone();
    let layout = RowLayout::of(&field);
    let tensor = fixed_shape_field(field.name(), layout.element.clone(), shape)?;
    let lengths = match (layout.encoding, layout.shape.len()) {
        (Encoding::Plain, 1) if !shape.is_empty() => Vec::from_iter(element_count(shape)),
        (Encoding::Plain, depth @ 2..) if depth == shape.len() => shape.to_vec(),
        _ => refuse!("it is {}, not a plain list that is flat or has a level for each axis", field.data_type()),
    };
    let mut first_row = 0;
    table.with_column(at, tensor.clone(), |column| {
        let mut scratch = arena.budget().reserve(0)?;
        let (mut values, mut per_row) = (make_array(column.clone()), 1);
        for &len in &lengths {
            if values.null_count() > 0 {
                let null_rows = values.null_count().saturating_mul(len).saturating_mul(16);
                scratch.grow(null_rows.saturating_add(bytes_of_rows(&values.to_data())))?;
            }
            values = items(&values, len).map_err(|(list, found)| {
                invalid(format_args!("row {} has a list of {found} where {len} are needed", first_row + list / per_row))
            })?;
            per_row *= len.max(1);
        }
        first_row += column.len();
        let rows = ArrayData::builder(tensor.data_type().clone()).len(column.len()).nulls(column.nulls().cloned());
        let rows = rows.add_child_data(values.to_data()).build().map_err(invalid)?;
        if scratch.bytes() == 0 {
            return Ok(rows);
        }
        let stored =
            Copier::for_merging(arena).join(&Schema::new(vec![tensor.clone()]), &[Block::new(rows.len(), [rows])]);
        Ok(stored.map_err(|overflow| overflow.explain("a block", "leave its shape out"))?.columns()[0].clone())
    })
}

/// `len` items for each list. The error is a list's position, and its other length.
fn items(lists: &ArrayRef, len: usize) -> Result<ArrayRef, (usize, usize)> {
    fn ranges<O: OffsetSizeTrait>(starts: &[O], len_of: impl Fn(usize) -> O, count: usize) -> Vec<(usize, usize)> {
        (0..count).map(|at| (starts[at].as_usize(), len_of(at).as_usize())).collect()
    }
    macro_rules! of {
        ($lists:expr, $len_of:ident) => {
            ($lists.values(), ranges($lists.value_offsets(), |at| $lists.$len_of(at), lists.len()))
        };
    }
    let (values, ranges) = match lists.data_type() {
        DataType::List(_) => of!(lists.as_list::<i32>(), value_length),
        DataType::LargeList(_) => of!(lists.as_list::<i64>(), value_length),
        DataType::ListView(_) => of!(lists.as_list_view::<i32>(), value_size),
        DataType::LargeListView(_) => of!(lists.as_list_view::<i64>(), value_size),
        _ => {
            let fixed = lists.as_fixed_size_list();
            let found = fixed.value_length() as usize;
            return if found == len { Ok(fixed.values().clone()) } else { Err((0, found)) };
        }
    };
    if let Some(at) = (0..lists.len()).find(|&at| lists.is_valid(at) && ranges[at].1 != len) {
        return Err((at, ranges[at].1));
    }
    let first = ranges.first().map_or(0, |(start, _)| *start);
    if ranges.iter().zip(0..).all(|(&range, at)| range == (first + at * len, len)) {
        return Ok(values.slice(first, lists.len() * len));
    }
    let values = values.to_data();
    let mut padded = MutableArrayData::new(vec![&values], true, lists.len() * len);
    for (at, &(start, found)) in ranges.iter().enumerate() {
        let added =
            if lists.is_valid(at) { padded.try_extend(0, start, start + len) } else { padded.try_extend_nulls(len) };
        added.map_err(|_| (at, found))?;
    }
    Ok(make_array(padded.freeze()))
}
