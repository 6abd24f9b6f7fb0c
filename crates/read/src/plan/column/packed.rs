//! The columns that `pack` makes.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Decimal128Array, Float64Array, UInt32Array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, Schema};
use serde_json::Value;
use slicewire_core::dataset::{Dataset, Table};
use slicewire_core::scalars::{to_floats, to_scaled_integers};
use slicewire_core::tensor::{Crop, CropRequest, RowLayout, fixed_shape_field};
use slicewire_protocol::error::{Result, invalid, quoted, refuse, shortened};

use super::chosen::ChosenColumns;
use super::{Column, PackPadding, RowMapping, ServedColumn, ValueLayout, ValueSource};
use crate::index::{Index, Packing, document_columns};
use crate::ticket::{ColumnOptions, Pack};

const POSITION_IDS: &str = "position_ids";
const SEGMENT_IDS: &str = "segment_ids";
/// Hugging Face's name for the column of targets.
const LABELS: &str = "labels";
/// The target that PyTorch's cross entropy ignores.
const IGNORED_LABEL: i8 = -100;
/// The length of a column's array of fill. Longer fill is made of several runs of that array.
const MAX_FILL_ITEMS: usize = 1 << 10;

/// Plans the chosen columns of a pack. There are `pack.columns`, `position_ids` and `segment_ids`
/// to choose from, and none of the dataset's other columns.
pub(super) fn plan_columns(
    dataset: &Dataset,
    pack: &Pack,
    names: Option<&[String]>,
    options: &ColumnOptions,
) -> Result<Vec<ServedColumn>> {
    let is_added = |name: &&String| *name == POSITION_IDS || *name == SEGMENT_IDS;
    if let Some(name) = pack.columns.iter().find(is_added) {
        let name = quoted(name);
        refuse!(
            "`pack` adds a column {name}, but that name is taken; leave it out of `pack.columns`"
        );
    }

    let mut fields = Vec::new();
    let mut sources = Vec::new();
    let stored_columns = document_columns(dataset, &pack.columns)?;
    for (name, column) in pack.columns.iter().zip(stored_columns) {
        let element = RowLayout::of(dataset.schema().field(column)).element;
        let padding = Box::new(padding_for(pack, name, element)?);
        sources.push(Some(ValueSource::Documents { column, padding }));
        fields.push(fixed_shape_field(name, element.clone(), &[pack.size])?);
    }
    for (name, source) in [
        (POSITION_IDS, ValueSource::PositionIds),
        (SEGMENT_IDS, ValueSource::SegmentIds),
    ] {
        sources.push(Some(source));
        fields.push(fixed_shape_field(name, DataType::Int32, &[pack.size])?);
    }

    // An empty table looks names up, and words its errors, just as a dataset does.
    let packed = Table::new(Arc::new(Schema::new(fields)), [])?;
    let find = |names: &[String]| {
        let positions = packed.find_columns(names);
        positions.map_err(|error| error.context("after `pack`"))
    };
    let chosen = ChosenColumns::new(packed.schema(), find, names, options)?;
    chosen.plan_each(|position, cropping| {
        let source = sources[position].take().expect("no column is chosen twice");
        plan_one(packed.schema().field(position), source, cropping)
    })
}

/// Plans the column that `pack.documents` adds.
pub(super) fn plan_document_rows(name: &str, packing: &Index<Packing>) -> ServedColumn {
    let field = Field::new(name, DataType::new_list(DataType::Int64, true), true);
    ServedColumn::computed(field, ValueSource::DocumentRows(packing.clone()))
}

fn plan_one(
    field: &Field,
    source: ValueSource,
    cropping: Option<CropRequest>,
) -> Result<ServedColumn> {
    let row_layout = RowLayout::of(field);
    let crop = Crop::new(&row_layout, cropping.unwrap_or_default())?;
    let items = crop.axes[0].clone();
    let column = Column {
        source,
        layout: ValueLayout::tensor(row_layout.element.clone(), items.served_len()),
        row_mapping: RowMapping::Packed(items),
    };
    Ok(ServedColumn {
        column,
        field: Arc::new(crop.apply(field)),
    })
}

/// Returns the separator and the fill of the column `name`, whose items have the type `element`.
fn padding_for(pack: &Pack, name: &str, element: &DataType) -> Result<PackPadding> {
    // `false` converts to the zero of every type of item.
    let zero = Value::Bool(false);
    // A fill of 0 in the labels would teach a model to predict the token 0.
    let can_be_negative = element.is_signed_integer() || element.is_floating();
    let default_fill = if name == LABELS && can_be_negative {
        Value::from(IGNORED_LABEL)
    } else {
        zero.clone()
    };
    let separator = pack.separators.get(name).unwrap_or(&zero);
    let fill = pack.fills.get(name).unwrap_or(&default_fill);

    let separator = checked_item("pack.separator", name, separator, element)?;
    let fill = checked_item("pack.fill", name, fill, element)?;
    Ok(PackPadding {
        separator: repeat(&separator, 1)?,
        fill: repeat(&fill, MAX_FILL_ITEMS.min(pack.size))?,
    })
}

/// Converts the `value` that the ticket's `field` gives to `column` into an array of one item.
fn checked_item(field: &str, column: &str, value: &Value, element: &DataType) -> Result<ArrayRef> {
    let Some(item) = convert_item(value, element) else {
        let column = quoted(column);
        let value = shortened(&value.to_string(), 100);
        refuse!(
            "`{field}` is {value} for {column}, whose items are {element} and cannot hold that"
        );
    };
    Ok(item)
}

/// Returns `None` if the type cannot hold `value`. A float may be rounded, but not to infinity. Any
/// other value must stay exactly what it is.
fn convert_item(value: &Value, element: &DataType) -> Option<ArrayRef> {
    let float = match value {
        Value::Bool(boolean) => f64::from(*boolean),
        _ => value.as_f64()?,
    };
    let as_float = Float64Array::from(vec![float]);
    if element.is_floating() {
        let item = arrow_cast::cast(&as_float, element).ok()?;
        return if to_floats(&item)[0].is_finite() {
            Some(item)
        } else {
            None
        };
    }

    // A large integer is taken from the JSON itself, because the float may have rounded it.
    let integer = match value.as_number().and_then(|number| number.as_i128()) {
        Some(integer) => integer,
        None if float.fract() == 0.0 => float as i128,
        None => return None,
    };
    let item = if *element == DataType::Boolean {
        arrow_cast::cast(&as_float, element).ok()?
    } else {
        // A decimal is the only Arrow type that holds all signed and unsigned integers.
        let decimal = Decimal128Array::from(vec![integer]);
        arrow_cast::cast(&decimal.with_precision_and_scale(38, 0).ok()?, element).ok()?
    };
    let is_unchanged = item.is_valid(0) && to_scaled_integers(&item)[0] == integer;
    if is_unchanged { Some(item) } else { None }
}

fn repeat(item: &ArrayRef, count: usize) -> Result<ArrayData> {
    let indices = UInt32Array::from(vec![0; count]);
    let repeated = arrow_select::take::take(item, &indices, None).map_err(invalid)?;
    Ok(repeated.to_data())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_item_is_converted_only_if_its_type_holds_it() {
        let cases = [
            (json!(u64::MAX), DataType::UInt64, true),
            (json!(255), DataType::UInt8, true),
            (json!(256), DataType::UInt8, false),
            (json!(-1), DataType::UInt32, false),
            (json!(2.0), DataType::Int32, true),
            (json!(2.5), DataType::Int32, false),
            (json!(0.1), DataType::Float32, true),
            (json!(1e300), DataType::Float32, false),
            (json!(1), DataType::Boolean, true),
            (json!(2), DataType::Boolean, false),
            (json!("1"), DataType::Int32, false),
        ];
        for (value, element, fits) in cases {
            assert_eq!(
                convert_item(&value, &element).is_some(),
                fits,
                "{value} as {element}"
            );
        }
    }
}
