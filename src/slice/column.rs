//! What a ticket makes of one stored column.

use std::ops::Range;

use arrow_schema::Field;

use super::ticket::Window;
use crate::cut::{Cut, Cutter, Overflow, Run};
use crate::error::{Result, refuse};
use crate::tensor::{AxisCrop, Crop, RowLayout, windowed};

#[derive(Debug)]
pub struct Column {
    /// Its position in the dataset.
    pub stored: usize,
    /// Which of a window's rows it keeps.
    pub of_window: Option<Range<usize>>,
    /// Of a stored row.
    crop: Option<Crop>,
}

impl Column {
    pub fn whole(stored: usize) -> Self {
        Self { stored, of_window: None, crop: None }
    }

    /// Also gives the field as it is served. A crop's axes are those of the window, if there is one.
    pub fn reshaped(
        stored: usize,
        field: &Field,
        window: Option<Window>,
        axes: Option<&[AxisCrop]>,
    ) -> Result<(Self, Field)> {
        let uncropped = window.map_or(Ok(field.clone()), |window| windowed(field, window.size))?;
        let layout = RowLayout::of(&uncropped);
        if layout.shape.is_empty() {
            refuse!("it is a scalar, which has no axis to crop");
        }
        let mut crop = Crop::new(&layout, axes.unwrap_or_default())?;
        let served = crop.apply(&uncropped);
        let of_window = window.map(|_| {
            crop.encoding = RowLayout::of(field).encoding;
            crop.axes.remove(0).kept
        });
        Ok((Self { stored, of_window, crop: Some(crop) }, served))
    }

    pub fn is_reshaped(&self) -> bool {
        self.crop.is_some()
    }

    /// A served row's size, in stored rows.
    pub fn scale(&self) -> f64 {
        self.of_window.as_ref().map_or(1, Range::len) as f64 * self.crop.as_ref().map_or(1.0, Crop::fraction)
    }

    /// `rows` served rows, from `runs` of the stored `field`.
    pub fn cut(&self, cutter: &mut Cutter, field: &Field, rows: usize, runs: &[Run]) -> Result<Cut, Overflow> {
        let Some(crop) = &self.crop else { return cutter.column(field, runs) };
        let mut cut = cutter.cropped(field, crop, runs)?;
        if self.of_window.is_none() {
            return Ok(cut);
        }
        // Windows are one flat list of the elements, however many levels those were stored in.
        for _ in 0..RowLayout::of(field).list_levels() {
            cut = cut.children.remove(0);
        }
        Ok(Cut { len: rows, validity: Some(Default::default()), children: vec![cut], ..Cut::default() })
    }
}
