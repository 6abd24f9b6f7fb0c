//! Groups the pages of a column into sections.

use std::ops::Range;

use super::leaf::LeafPages;

/// A page that has rows of two sections is fetched for both. So a section grows until it uses this
/// many bytes for each byte that it fetches in vain.
pub const USED_BYTES_PER_WASTED_BYTE: usize = 6;

/// Returns the number of rows up to the end of each section. Sections end where pages of the
/// `largest` of the `leaves` do, and all but the last have at least `min_rows`.
pub fn section_ends(leaves: &[LeafPages], largest: &LeafPages, min_rows: usize) -> Vec<usize> {
    let row_count = largest.edges[largest.edges.len() - 1].rows_before;
    let mut ends = Vec::new();
    let mut start = 0;
    for edge in &largest.edges {
        let rows = start..edge.rows_before;
        if rows.is_empty() {
            continue;
        }
        if rows.end == row_count || (rows.len() >= min_rows && wastes_little(leaves, &rows)) {
            ends.push(rows.end);
            start = rows.end;
        }
    }
    ends
}

fn wastes_little(leaves: &[LeafPages], rows: &Range<usize>) -> bool {
    let mut used_bytes = 0.0;
    let mut fetched_bytes = 0.0;
    for leaf in leaves {
        let pages = leaf.covering(rows);
        let Range { start, end } = pages.byte_range();
        let bytes = (end - start) as f64;
        fetched_bytes += bytes;
        used_bytes += bytes * rows.len() as f64 / pages.begun_rows() as f64;
    }
    used_bytes >= USED_BYTES_PER_WASTED_BYTE as f64 * (fetched_bytes - used_bytes)
}

#[cfg(test)]
mod tests {
    use super::super::leaf::PageEdge;
    use super::*;

    /// Makes 24 pages of 1,000 levels, for rows of `levels_per_row`.
    fn leaf(levels_per_row: usize) -> LeafPages {
        let edge = |page: usize| PageEdge {
            offset: page as u64 * 4_000,
            rows_before: (page * 1_000).div_ceil(levels_per_row),
            levels_before: page * 1_000,
            is_within_row: !(page * 1_000).is_multiple_of(levels_per_row),
            has_keys: false,
        };
        LeafPages {
            dictionary: 0..0,
            edges: (0..=24).map(edge).collect(),
        }
    }

    fn ends(levels_per_row: usize, min_rows: usize) -> Vec<usize> {
        section_ends(&[leaf(levels_per_row)], &leaf(levels_per_row), min_rows)
    }

    #[test]
    fn a_section_ends_between_rows_if_it_can_and_has_many_pages_if_it_cannot() {
        assert_eq!(ends(10, 1).len(), 24);
        assert_eq!(ends(10, 1_000), [1_000, 2_000, 2_400]);
        assert_eq!(ends(300, 1), [10, 20, 30, 40, 50, 60, 70, 80]);
        assert_eq!(ends(192, 1).len(), 4);
        assert_eq!(ends(12_000, 1), [1, 2]);
    }

    #[test]
    fn the_pages_of_a_row_are_all_covered() {
        assert_eq!(leaf(300).covering(&(3..4)).byte_range(), 0..8_000);
        assert_eq!(leaf(300).covering(&(4..6)).byte_range(), 4_000..8_000);
        assert_eq!(leaf(12_000).covering(&(1..2)).byte_range(), 48_000..96_000);
    }
}
