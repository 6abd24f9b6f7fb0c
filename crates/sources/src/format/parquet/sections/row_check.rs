//! Checks that the pages of a section hold the rows that their headers or the offset index gave.
//!
//! The library stops once it has the rows that it was asked for. So a damaged page with more rows
//! would pass unnoticed, although a read of the whole chunk refuses it.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::errors::{ParquetError, Result};

use super::leaf::PageEdge;
use crate::format::parquet::lists::{RowStarts, count_row_starts};

/// Counts the rows that begin in a data page. Returns `None` if its repetition levels are corrupt,
/// or have the deprecated encoding.
pub fn row_starts_in(page: &Page, max_level: i16) -> Option<RowStarts> {
    let encoded_levels = match page {
        Page::DataPage {
            buf,
            rep_level_encoding: Encoding::RLE,
            ..
        } => {
            let (len, after_len) = buf.split_first_chunk()?;
            after_len.get(..u32::from_le_bytes(*len) as usize)?
        }
        Page::DataPageV2 {
            buf,
            rep_levels_byte_len,
            ..
        } => buf.get(..*rep_levels_byte_len as usize)?,
        _ => return None,
    };
    count_row_starts(encoded_levels, max_level, page.num_values() as usize)
}

/// Follows the pages of one leaf of lists, as the library reads them.
pub struct RowCheck {
    edges: Vec<PageEdge>,
    max_level: i16,
    levels_before: usize,
    rows_before: usize,
}

impl RowCheck {
    /// `edges` are those of the section's pages. Returns `None` for a leaf outside any list, each
    /// of whose levels is a row.
    pub fn new(edges: &[PageEdge], max_level: i16) -> Option<Self> {
        if max_level == 0 {
            return None;
        }
        Some(Self {
            edges: edges.to_vec(),
            max_level,
            levels_before: edges[0].levels_before,
            rows_before: edges[0].rows_before,
        })
    }

    /// Takes in the next page. Returns false if its levels have the deprecated encoding, which ends
    /// the check.
    pub fn add_page(&mut self, page: &Page) -> Result<bool> {
        if page.is_dictionary_page() {
            return Ok(true);
        }
        if let Page::DataPage {
            rep_level_encoding, ..
        } = page
            && *rep_level_encoding != Encoding::RLE
        {
            return Ok(false);
        }
        let Some(starts) = row_starts_in(page, self.max_level) else {
            let text = "a page lacks some of its repetition levels";
            return Err(ParquetError::General(text.to_owned()));
        };
        self.levels_before += page.num_values() as usize;
        self.rows_before += starts.count;

        // A leaf that is fetched whole has no edges between its pages.
        let position = self
            .edges
            .binary_search_by_key(&self.levels_before, |edge| edge.levels_before);
        if let Ok(position) = position
            && self.edges[position].rows_before != self.rows_before
        {
            return Err(ParquetError::General(format!(
                "its pages hold {} rows where {} are declared",
                self.rows_before, self.edges[position].rows_before
            )));
        }
        Ok(true)
    }
}
