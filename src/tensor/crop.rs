//! The types of cropped and stacked columns.

use std::ops::Range;

use arrow_schema::{DataType, Field};
use serde_json::{Value, json};

use super::nesting::map_children;
use super::{ARROW_FIXED, Encoding, RowLayout, fixed_shape_field, parameters, with_extension};
use crate::error::{Result, Tag, refuse};

/// `[start, stop]`, where a null `stop` is the end; or null for a whole axis.
pub type AxisCrop = Option<(Option<usize>, Option<usize>)>;

/// What to keep of one stored axis.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Axis {
    /// Past a ragged axis's end, if all is kept.
    pub kept: Range<usize>,
    /// The length that the type gives it in every row.
    pub declared: Option<usize>,
}

impl Axis {
    /// What is kept in a row where the axis has this length.
    pub fn clamped(&self, len: usize) -> Range<usize> {
        self.kept.start.min(len)..self.kept.end.min(len)
    }
}

/// A crop, checked against its column's type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Crop {
    pub encoding: Encoding,
    /// One for each stored axis.
    pub axes: Vec<Axis>,
}

impl Crop {
    pub fn new(layout: &RowLayout, asked: &[AxisCrop]) -> Result<Self> {
        if asked.len() > layout.shape.len() {
            refuse!("it has {} axes, and the crop has {}", layout.shape.len(), asked.len());
        }
        let axis = |(at, &declared): (usize, &Option<usize>)| {
            let (start, stop) = asked.get(at).copied().flatten().unwrap_or_default();
            let (start, len) = (start.unwrap_or(0), declared.unwrap_or(usize::MAX));
            match stop.unwrap_or(len) {
                stop if start.max(stop) > len => Err(Tag::OutOfRange.error(format_args!(
                    "{} is past the end of axis {at}, which has the length {len}",
                    start.max(stop)
                ))),
                stop => Ok(Axis { kept: start..stop, declared }),
            }
        };
        Ok(Self { encoding: layout.encoding, axes: layout.shape.iter().enumerate().map(axis).collect::<Result<_>>()? })
    }

    pub fn keeps_all(&self) -> bool {
        self.axes.iter().all(|axis| axis.kept == (0..axis.declared.unwrap_or(usize::MAX)))
    }

    /// The share of a row that is kept, as far as the type tells.
    pub fn fraction(&self) -> f64 {
        self.axes.iter().filter_map(|axis| Some(axis.kept.len() as f64 / axis.declared?.max(1) as f64)).product()
    }

    /// `field`, with the shape that is left.
    pub fn apply(&self, field: &Field) -> Field {
        let shape: Vec<_> = self.axes.iter().map(|axis| axis.declared.map(|_| axis.kept.len())).collect();
        let mut found = parameters::<Value>(field).unwrap_or_default();
        let data_type = match self.encoding {
            Encoding::Plain | Encoding::HuggingFace => with_lengths(field.data_type(), &shape),
            Encoding::ArrowFixed | Encoding::RayFixed => {
                with_lengths(field.data_type(), &[shape.iter().copied().product()])
            }
            Encoding::ArrowVariable | Encoding::RayVariable => field.data_type().clone(),
        };
        let field = field.clone().with_data_type(data_type);
        let stated_shape = match self.encoding {
            Encoding::ArrowFixed => found.get_mut("shape"),
            Encoding::ArrowVariable => found.get_mut("uniform_shape").filter(|uniform| !uniform.is_null()),
            Encoding::RayFixed => Some(&mut found),
            Encoding::HuggingFace => found.get_mut(0),
            Encoding::Plain | Encoding::RayVariable => None,
        };
        let Some(stated_shape) = stated_shape else { return field };
        *stated_shape = json!(shape);
        let name = field.extension_type_name().unwrap_or_default().to_owned();
        with_extension(field, &name, &found)
    }
}

/// Nested lists, with new lengths for the fixed-size ones.
fn with_lengths(data_type: &DataType, lengths: &[Option<usize>]) -> DataType {
    let Some((len, inner)) = lengths.split_first() else { return data_type.clone() };
    match (map_children(data_type, &mut |item| item.clone().with_data_type(with_lengths(item.data_type(), inner))), len)
    {
        (DataType::FixedSizeList(item, _), Some(len)) => DataType::FixedSizeList(item, *len as i32),
        (other, _) => other,
    }
}

/// The fixed-shape tensor that `size` rows of `field` make, if each has `shape`. `axis` names the new first axis.
pub fn stacked(field: &Field, shape: &[usize], size: usize, axis: &str) -> Result<Field> {
    let layout = RowLayout::of(field);
    let tensor = fixed_shape_field(field.name(), layout.element.clone(), &[&[size], shape].concat())?;
    let mut stated = parameters::<Value>(&tensor).unwrap_or_default();
    if layout.encoding == Encoding::ArrowFixed {
        let inner = parameters::<Value>(field).unwrap_or_default();
        if let Some(names) = inner["dim_names"].as_array() {
            stated["dim_names"] = std::iter::once(json!(axis)).chain(names.iter().cloned()).collect();
        }
        if let Some(order) = inner["permutation"].as_array() {
            let later = order.iter().filter_map(|axis| axis.as_u64()?.checked_add(1));
            stated["permutation"] = std::iter::once(0).chain(later).collect();
        }
    }
    Ok(with_extension(tensor.with_metadata(field.metadata().clone()), ARROW_FIXED, &stated))
}
