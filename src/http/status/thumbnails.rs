//! Small pictures of the first rows of a column that looks like images.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::dataset::Dataset;
use crate::error::{Result, invalid};
use crate::image::{Header, Recipe, encoded_at, holds_encoded};
use crate::segment::Budget;
use crate::tensor::lists::all_items;
use crate::tensor::{RowLayout, element_count};

const ROWS: usize = 10;
const MAX_SIDE: usize = 64;
const MIN_SIDE: usize = 5;
const MAX_ELEMENTS: usize = 1 << 24;

/// Height, width and channels, with the step of each in a row's elements.
struct Picture {
    size: [usize; 3],
    strides: [usize; 3],
    elements: usize,
}

impl Picture {
    /// Grey, or with one, three or four channels, last or first.
    fn of(field: &Field) -> Option<Self> {
        let layout = RowLayout::of(field);
        let shape =
            layout.fixed_shape().filter(|_| layout.element.is_numeric() || *layout.element == DataType::Boolean)?;
        let elements = element_count(&shape).filter(|&count| count <= MAX_ELEMENTS)?;
        let (size, strides) = match shape[..] {
            [height, width] => ([height, width, 1], [width, 1, 0]),
            [height, width, channels @ (1 | 3 | 4)] => ([height, width, channels], [width * channels, channels, 1]),
            [channels @ (1 | 3 | 4), height, width] => ([height, width, channels], [width, 1, height * width]),
            _ => return None,
        };
        (size[0].min(size[1]) >= MIN_SIDE).then_some(Self { size, strides, elements })
    }

    /// Values are stretched to the full range, since nothing says what range they have.
    fn draw(&self, values: &[f32]) -> Value {
        let ([height, width, channels], [down, across, deep]) = (self.size, self.strides);
        let step = height.max(width).div_ceil(MAX_SIDE);
        let corners =
            (0..height).step_by(step).flat_map(|y| (0..width).step_by(step).map(move |x| y * down + x * across));
        let colours: Vec<_> =
            corners.flat_map(|at| [0, 1, 2].map(|colour| values[at + colour.min(channels - 1) * deep])).collect();
        let finite = colours.iter().copied().filter(|value| value.is_finite());
        let (low, high) = finite.fold((f32::MAX, f32::MIN), |(low, high), value| (low.min(value), high.max(value)));
        let bytes: Vec<_> = colours.iter().map(|value| ((value - low) / (high - low) * 255.0) as u8).collect();
        json!({"width": width.div_ceil(step), "height": height.div_ceil(step), "rgb": BASE64_STANDARD.encode(bytes)})
    }
}

pub fn of(dataset: &Dataset, budget: &Arc<Budget>) -> Result<Value> {
    let fields = dataset.chunks.schema().fields();
    let found = fields.iter().enumerate().find_map(|(at, field)| Some((at, Picture::of(field)?)));
    // A look at the page must not fetch anything.
    if dataset.stored.is_some() {
        return Ok(json!([]));
    }
    let Some((column, picture)) = found else {
        let encoded = (0..fields.len()).filter(|&at| holds_encoded(fields[at].data_type())).take(ROWS);
        return Ok(encoded
            .map(|at| of_encoded(dataset, at, budget))
            .find(|it| !it.is_empty())
            .unwrap_or_default()
            .into());
    };
    let mut scratch = budget.read_scratch();
    scratch.grow(picture.elements * size_of::<f32>())?;
    let mut pictures = Vec::new();
    for row in (0..dataset.rows.min(ROWS)).flat_map(|row| dataset.chunks.blocks_of(row..row + 1)) {
        let row = &row.columns()[column];
        let elements = elements_of(row);
        if row.is_valid(0) && elements.len() == picture.elements {
            let values = arrow_cast::cast(&elements, &DataType::Float32).map_err(invalid)?;
            pictures.push(picture.draw(values.as_primitive::<Float32Type>().values()));
        }
    }
    Ok(pictures.into())
}

/// What is no image, or is too large for a quick look, is left out.
fn of_encoded(dataset: &Dataset, column: usize, budget: &Arc<Budget>) -> Vec<Value> {
    let draw = |bytes: &[u8]| {
        let header = Header::read(bytes).ok().filter(|header| header.shape.pixels() <= MAX_ELEMENTS)?;
        let mut colours = vec![0; 3 * MAX_SIDE * MAX_SIDE];
        Recipe::thumbnail(MAX_SIDE).decode(bytes, |_| 0.0, &mut colours, budget).ok()?;
        Some(
            json!({"width": MAX_SIDE, "height": MAX_SIDE, "rgb": BASE64_STANDARD.encode(colours), "title": header.to_string()}),
        )
    };
    let rows = (0..dataset.rows.min(ROWS)).flat_map(|row| dataset.chunks.blocks_of(row..row + 1));
    rows.filter_map(|row| draw(&encoded_at(&row.columns()[column], 0)?)).collect()
}

/// What lists hold, through all their levels.
fn elements_of(lists: &ArrayData) -> ArrayRef {
    match lists.data_type() {
        DataType::FixedSizeList(..) | DataType::List(_) | DataType::LargeList(_) => elements_of(&all_items(lists)),
        _ => make_array(lists.clone()),
    }
}
