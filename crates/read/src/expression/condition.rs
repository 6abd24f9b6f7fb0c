//! The expression of `where`, which says whether to keep each row.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;
use arrow_schema::Schema;
use slicewire_core::dataset::stored::Bounds;
use slicewire_protocol::error::Result;

use super::parsed::Expression;
use super::pruning::Pruner;

/// Gives a bit for each row, which is set if the expression is true, not false or null.
pub type Condition = Expression<BooleanBuffer>;

impl Condition {
    /// Parses `text`, and reports every error that does not depend on the values of rows.
    pub fn parse(text: &str, schema: &Schema) -> Result<Self> {
        Self::new("where", text, schema, |evaluator, root| {
            Ok(evaluator.truth(root)?.is_true)
        })
    }

    /// Returns false only if statistics prove that the expression is true for none of `rows`.
    ///
    /// `bounds_of` gives the statistics of the column at a position. They may cover more rows.
    pub fn may_keep(
        &self,
        rows: &Range<usize>,
        bounds_of: impl Fn(usize) -> Option<Bounds>,
    ) -> bool {
        let pruner = Pruner { rows, bounds_of };
        pruner.outcomes(&self.root).can_be_true
    }
}
