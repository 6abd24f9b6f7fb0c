//! Copies of the boxes that a crop keeps, which take far less room than the tiles that they are in.

use slicewire_core::cut::Run;

/// Identifies a box by the number of its stored row, and by a number for its corner in that row.
pub type BoxKey = (usize, usize);

/// The boxes that one crop keeps of many rows. They are filled tile by tile, as those arrive.
pub trait BoxCopies: Send + Sync {
    /// Returns the id of the crop.
    fn crop_id(&self) -> u64;

    /// Returns the memory that the copies take.
    fn bytes(&self) -> usize;

    /// Returns whether the column with this id is a tile of the crop's column.
    fn is_from(&self, column_id: u64) -> bool;

    /// Copies whatever the boxes keep of `run`, which has the dataset's rows from `first_row` on,
    /// in the tile with this id.
    fn fill_from(&self, column_id: u64, first_row: usize, run: Run<'_>);

    /// Copies one box to `target`.
    ///
    /// # Panics
    /// If the box was not wanted.
    fn read(&self, key: BoxKey, target: &mut [u8]);
}
