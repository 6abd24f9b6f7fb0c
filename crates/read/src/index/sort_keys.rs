//! The index of the number by which `bucket` sorts each row.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use slicewire_core::segment::Reservation;
use slicewire_protocol::error::Result;

use super::build_context::BuildContext;
use super::handle::Index;
use super::kept::{KeptRows, KeptRowsParameters};
use super::kind::IndexKind;
use super::scan::Scan;
use crate::expression::SortKey;
use crate::order::RowKeys;

/// The value of an expression in each row of a dataset.
#[derive(Debug)]
pub(crate) struct SortKeys {
    /// A null is NaN. So is the key of a row whose whole chunk the filters leave out.
    key_of_row: Vec<f64>,
}

#[derive(Serialize)]
pub(crate) struct SortKeysParameters {
    pub filter: Option<KeptRowsParameters>,
    pub expression: Arc<str>,
}

impl RowKeys for Index<SortKeys> {
    fn keys_of(&self, rows: &[Range<usize>]) -> Vec<f64> {
        let mut keys = Vec::with_capacity(rows.iter().map(Range::len).sum());
        for range in rows {
            keys.extend(&self.key_of_row[range.clone()]);
        }
        keys
    }
}

impl IndexKind for SortKeys {
    const NAME: &str = "sort keys";
    const FORMAT_VERSION: u32 = 1;

    type Parameters = SortKeysParameters;
    type Dependencies = Option<Index<KeptRows>>;

    async fn build(
        parameters: SortKeysParameters,
        kept: Option<Index<KeptRows>>,
        build: &BuildContext,
        reservation: &mut Reservation,
    ) -> Result<Self> {
        let mut expression_memory = build.empty_reservation();
        expression_memory.grow(SortKey::bytes_for(&parameters.expression))?;
        let expression = SortKey::parse(&parameters.expression, build.dataset.schema())?;
        let _scratch = build.reserve_for_steps(1, expression.scratch_bytes_per_row())?;

        let dataset_rows = build.dataset.rows;
        reservation.grow(dataset_rows.saturating_mul(size_of::<f64>()))?;
        let mut key_of_row = vec![f64::NAN; dataset_rows];

        let is_kept = |row: usize| kept.as_ref().is_none_or(|kept| kept.bitmap.is_set(row));
        let columns = expression.columns();
        let mut scan = Scan::some_rows(build, &columns, 0..dataset_rows, |_, rows| {
            rows.clone().any(is_kept)
        })
        .await;
        scan.limit_step_rows(expression.rows_per_step());
        while let Some(step) = scan.next_step().await? {
            let keys = expression.evaluate(step)?;
            key_of_row[step.first_row_number..][..step.len].copy_from_slice(&keys);
        }
        Ok(Self { key_of_row })
    }

    fn bytes(&self) -> usize {
        size_of_val(self.key_of_row.as_slice())
    }
}
