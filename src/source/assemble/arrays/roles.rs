//! Which arrays of a group are its columns, and which are datasets of their own.

use std::collections::BTreeSet;

use super::Place;
use crate::error::{Result, Tag, listed, quoted, refuse};
use crate::source::format::Reading;
use crate::source::format::arrays::{Array, Dimension, Group};
use crate::tensor::element_count;

const TIME: &str = "time";

pub struct Roles<'a> {
    /// The columns, each with the axis that is its rows.
    pub along: Vec<(&'a Array<'a>, usize)>,
    pub off: Vec<&'a Array<'a>>,
    /// The array that says where each row is on its dimension, even if it is not served.
    pub coordinate: Option<&'a Array<'a>>,
}

pub fn check_dimension(groups: &[Group], chosen: Option<&str>) -> Result<()> {
    let all: BTreeSet<_> = groups.iter().flat_map(|group| &group.arrays).flat_map(Array::dimension_names).collect();
    match chosen.filter(|chosen| !all.contains(chosen)) {
        Some(chosen) => {
            Err(Tag::NotFound.error(format_args!("it has no dimension {}; it has {}", quoted(chosen), listed(all))))
        }
        None => Ok(()),
    }
}

/// The dimension that the rows run along.
fn row_dimension<'a>(group: &'a Group, chosen: Option<&str>) -> Option<&'a str> {
    let mut by_size: Vec<_> = group.arrays.iter().collect();
    by_size.sort_by_key(|array| std::cmp::Reverse(element_count(&array.shape).unwrap_or(usize::MAX)));
    let rules: [&dyn Fn(&Dimension) -> bool; 5] = [
        &|it| Some(it.name.as_str()) == chosen,
        &|it| it.is_unlimited && it.name == TIME,
        &|it| it.is_unlimited,
        &|it| it.name == TIME,
        &|_| true,
    ];
    let all = by_size.into_iter().flat_map(|array| array.dimensions.iter().flatten());
    rules.into_iter().find_map(|rule| all.clone().find(|it| rule(it))).map(|found| found.name.as_str())
}

impl<'a> Roles<'a> {
    pub fn of(group: &'a Group, reading: &Reading, place: Place) -> Result<Self> {
        let mut kept: Vec<&Array> = group.arrays.iter().filter(|array| reading.keeps(&array.name)).collect();
        if let Some(columns) = &reading.options.columns {
            kept.sort_by_key(|array| columns.iter().position(|name| *name == array.name));
        }
        let dimension = row_dimension(group, reading.options.dimension.as_deref());
        let lengths: BTreeSet<_> = kept.iter().filter_map(|array| array.shape.first()).collect();
        if dimension.is_none() && lengths.len() > 1 && place != Place::Alone {
            refuse!(
                "its arrays {} differ in length and have no named dimensions, so it cannot be joined to others; \
                 choose equally long ones with `columns`",
                listed(kept.iter().map(|array| &array.name))
            );
        }
        let axis = |array: &Array| match dimension {
            Some(dimension) => array.axis_of(dimension),
            None => (lengths.len() == 1 && !array.shape.is_empty()).then_some(0),
        };
        let is_coordinate =
            |array: &&Array| array.shape.len() == 1 && Some(array.name.as_str()) == dimension && axis(array).is_some();
        Ok(Self {
            along: kept.iter().filter_map(|&array| Some((array, axis(array)?))).collect(),
            off: kept.iter().filter(|array| axis(array).is_none()).copied().collect(),
            coordinate: group.arrays.iter().find(is_coordinate),
        })
    }
}
