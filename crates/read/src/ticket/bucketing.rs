//! A ticket's `bucket`.

use std::sync::Arc;

use slicewire_protocol::error::{Result, Size, refuse};
use slicewire_protocol::ticket::Ticket;

use super::checks::{check_count, check_fits_json};
use super::row_order::EpochSeed;
use crate::expression::MAX_EXPRESSION_BYTES;

const DEFAULT_SPAN: usize = 64;
/// This allows the default span for steps of 65,536 rows.
const MAX_RUN_ROWS: usize = 1 << 22;

/// Sorts each run of an order, cuts it into groups, and permutes those.
#[derive(Debug, Clone)]
pub(crate) struct Bucketing {
    /// The text of the expression to sort by. Parsing it needs a dataset's schema.
    pub sort_key: Arc<str>,
    /// The number of rows in a group. This is at least 1.
    pub group_rows: usize,
    /// The number of rows in a run. This is a multiple of `group_rows`, and at least that.
    pub run_rows: usize,
    pub seed: EpochSeed,
}

impl Bucketing {
    /// Returns `None` if the ticket has no `bucket`.
    pub(super) fn from_ticket(ticket: &Ticket) -> Result<Option<Self>> {
        let Some(bucket) = &ticket.bucket else {
            return Ok(None);
        };
        check_count("bucket.rows", Some(bucket.rows))?;
        check_count("bucket.span", bucket.span)?;
        check_fits_json("bucket.seed", bucket.seed)?;
        check_fits_json("bucket.epoch", bucket.epoch)?;
        if bucket.by.len() > MAX_EXPRESSION_BYTES {
            let size = Size(bucket.by.len());
            let limit = Size(MAX_EXPRESSION_BYTES);
            refuse!("`bucket.by` has {size}; the limit is {limit}");
        }
        let span = bucket.span.unwrap_or(DEFAULT_SPAN);
        let run_rows = bucket.rows.saturating_mul(span);
        if run_rows > MAX_RUN_ROWS {
            refuse!(
                "`bucket` would sort {span} groups of {} rows together; the limit is \
                 {MAX_RUN_ROWS} rows, so lower `bucket.span`",
                bucket.rows
            );
        }

        let mut seed = EpochSeed::default();
        if let Some(shuffle) = &ticket.shuffle {
            seed.seed = shuffle.seed;
            seed.epoch = shuffle.epoch.unwrap_or(0);
        }
        Ok(Some(Self {
            sort_key: bucket.by.as_str().into(),
            group_rows: bucket.rows,
            run_rows,
            seed: EpochSeed {
                seed: bucket.seed.unwrap_or(seed.seed),
                epoch: bucket.epoch.unwrap_or(seed.epoch),
            },
        }))
    }
}
