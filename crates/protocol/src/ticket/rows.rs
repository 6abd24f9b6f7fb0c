//! The parts of a ticket that filter a dataset's rows, or make new rows of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

/// A ticket's `fraction`. Each row's key is hashed to a number from 0 to 1, and the rows whose
/// numbers lie in a range are kept. A row therefore stays in its set when the dataset grows.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fraction {
    /// The seed of the hash.
    pub seed: u64,
    /// The column that holds the keys. By default a row's key is its number.
    pub by: Option<String>,
    /// The least number that is kept. The default is 0.
    pub start: Option<f64>,
    /// The number from which on rows are left out. The default is 1.
    pub stop: Option<f64>,
}

/// A ticket's `window`, which stacks consecutive rows on a new first axis.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// How many of the dataset's rows make one window. A shorter last window is left out.
    pub size: usize,
    /// The distance between the starts of two windows. The default is `size`.
    pub stride: Option<usize>,
}

/// A ticket's `pack`. Each row of the dataset is a document: a list of items, such as tokens.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pack {
    /// The columns that hold the documents. Within a row, their lists must be equally long.
    pub columns: Vec<String>,
    /// The number of items in a packed row.
    pub size: usize,
    /// How documents are laid into rows.
    pub mode: Option<PackMode>,
    /// For the mode `fit`: what becomes of a document that is longer than a row.
    pub overflow: Option<Overflow>,
    /// For each column, an item to put after every document.
    pub separator: Option<BTreeMap<String, Value>>,
    /// For some columns, the item that fills the unused end of a row.
    pub fill: Option<BTreeMap<String, Value>>,
    /// Permutes the documents before they are packed.
    pub seed: Option<u64>,
    /// The name of a column to add, with the dataset's row number for each segment of a packed row.
    pub documents: Option<String>,
}

/// How a [`Pack`] lays documents into rows.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PackMode {
    /// The documents are joined, and cut wherever a row ends.
    #[default]
    Wrap,
    /// Only a document that is longer than a row is cut. What stays free in a row is filled.
    Fit,
}

/// What [`PackMode::Fit`] does with a document that, with its separator, is longer than a row.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overflow {
    /// The document is cut into whole rows and a rest, so nothing is lost.
    #[default]
    Split,
    /// Only as many of its first items are kept as make one row.
    Truncate,
    /// The document is left out.
    Drop,
}

/// A ticket's `context`, which stacks values from a row's neighbours on a new first axis.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Context {
    /// For each column to stack, the distances of the neighbours from the row.
    pub offsets: BTreeMap<String, Arc<[i64]>>,
    /// A column whose runs of equal values are episodes. No offset reaches outside its episode. By
    /// default the whole dataset is one episode.
    pub within: Option<String>,
    /// What becomes of a row that has an offset outside its episode.
    pub edge: Option<Edge>,
}

/// What a [`Context`] does at the edges of an episode.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Edge {
    /// The episode's nearest row stands in, and an added `_is_pad` column says where.
    #[default]
    Clamp,
    /// The row is left out.
    Drop,
}
