//! The interface between a stream and its column maps.

use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use futures::future::BoxFuture;
use slicewire_core::executor::CpuExecutor;
use slicewire_core::segment::{Budget, ClientExtent};
use slicewire_protocol::error::Result;

use crate::plan::SeededRow;

/// Computes one or more of a plan's columns from the stored bytes of each row.
///
/// The work has two parts, so that a batch that would be too large is found before anything is
/// allocated or computed for it.
pub(crate) trait ColumnMap: Send + Sync {
    /// Returns the position in the plan's schema of the column that the map computes. The map's
    /// input is what the dataset stores for that column.
    fn column_position(&self) -> usize;

    /// Finds the size of the output for some rows. This must cost far less than computing it.
    fn measure(&self, input: MapInput) -> Box<dyn MapTask>;
}

/// A column map's work for the rows of one batch, before it begins.
pub(crate) trait MapTask {
    /// Returns the size that the computed column will have.
    fn output_bytes(&self) -> usize;

    /// Reserves and allocates the output, and returns the work that fills it.
    fn allocate(self: Box<Self>) -> Result<MapWork>;

    /// Returns the work that writes the output into `extent`, which has [`Self::output_bytes`].
    ///
    /// # Safety
    /// The values of the computed column are then a [`ClientExtent::placeholder`], which nothing
    /// may read.
    unsafe fn write_into(self: Box<Self>, extent: ClientExtent) -> MapWork;
}

/// Computes a map's output when it is awaited. Dropping it stops the work.
pub(crate) type MapWork = BoxFuture<'static, Result<MapOutput>>;

/// The rows that a column map works on.
pub(crate) struct MapInput<'a> {
    /// Each row's stored bytes, or `None` for a null.
    pub values: Vec<Option<Buffer>>,
    /// Each row's number in its dataset, and its seeds.
    pub row_seeds: &'a [SeededRow],
}

/// What a column map has computed.
pub(crate) struct MapOutput {
    /// Each column's position in the plan's schema, and its rows.
    pub columns: Vec<(usize, ArrayData)>,
    /// The number of rows that could not be computed, and were made null as the ticket asked.
    pub null_results: usize,
}

/// What a column map may use.
#[derive(Clone, Copy)]
pub(crate) struct MapContext<'a> {
    pub budget: &'a Arc<Budget>,
    pub cpu: &'a CpuExecutor,
}
