//! The size of the pieces in which a shuffle in lanes keeps decoded rows.

/// A smaller piece would be mostly bookkeeping.
const MIN_PIECE_BYTES: usize = 16 << 10;
const MAX_PIECE_BYTES: usize = 64 << 10;
/// Within those sizes, a piece has this many rows. So narrow columns add little to a lane.
const PREFERRED_PIECE_ROWS: usize = 2_048;

/// Returns the number of rows in each piece of `rows` rows that take `decoded_bytes` in all.
pub(super) fn rows_per_piece(rows: usize, decoded_bytes: usize) -> usize {
    if decoded_bytes == 0 {
        return rows.max(1);
    }
    let rows_in = |bytes: usize| (bytes as f64 * rows as f64 / decoded_bytes as f64) as usize;
    PREFERRED_PIECE_ROWS
        .clamp(rows_in(MIN_PIECE_BYTES), rows_in(MAX_PIECE_BYTES))
        .clamp(1, rows.max(1))
}
