//! Lets the library read a row group of which only some pages are there.
//!
//! The pages of a column's leaves begin at different rows, but the library skips equally many rows
//! in each. So each leaf starts with one made-up page for the rows that it lacks, which the library
//! skips without reading it.

use parquet::arrow::arrow_reader::RowGroups;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::leaf::PageEdge;
use super::row_check::RowCheck;
use crate::format::parquet::page_source::PageSource;

/// Some consecutive pages of each leaf of one row group.
pub struct Excerpt {
    /// Its only row group says where each leaf lies in `pages`.
    pub footer: ParquetMetaData,
    pub pages: PageSource,
    /// How many rows may be skipped and read in all.
    pub row_count: usize,
    /// For each leaf, the edges of its pages.
    pub edges: Vec<Vec<PageEdge>>,
}

impl RowGroups for Excerpt {
    fn num_rows(&self) -> usize {
        self.row_count
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let metadata = self.footer.row_group(0).column(leaf);
        let edges = &self.edges[leaf];
        let pages = LeafExcerpt {
            // The library counts the end of an earlier row as a row.
            absent_rows: edges[0].whole_rows_before(),
            row_check: RowCheck::new(edges, metadata.column_descr().max_rep_level()),
            present: self.pages.pages_of(metadata, self.row_count)?,
        };
        Ok(Box::new(OnlyRowGroup(Some(Box::new(pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.footer.row_groups().iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.footer
    }
}

/// The library asks for the pages of one row group after another.
struct OnlyRowGroup(Option<Box<dyn PageReader>>);

impl Iterator for OnlyRowGroup {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OnlyRowGroup {}

struct LeafExcerpt {
    /// The rows of the made-up page. This is 0 once that has been skipped.
    absent_rows: usize,
    present: SerializedPageReader<PageSource>,
    row_check: Option<RowCheck>,
}

impl PageReader for LeafExcerpt {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if self.absent_rows > 0 {
            let text = "rows were read that had not been fetched";
            return Err(ParquetError::General(text.to_owned()));
        }
        let next_page = self.present.get_next_page()?;
        if let Some(page) = &next_page
            && let Some(row_check) = &mut self.row_check
            && !row_check.add_page(page)?
        {
            self.row_check = None;
        }
        Ok(next_page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        if self.absent_rows == 0 {
            return self.present.peek_next_page();
        }
        Ok(Some(PageMetadata {
            num_rows: Some(self.absent_rows),
            num_levels: None,
            is_dict: false,
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        if std::mem::take(&mut self.absent_rows) == 0 {
            // The rows of a page that is never decompressed cannot be counted.
            self.row_check = None;
            self.present.skip_next_page()?;
        }
        Ok(())
    }
}

impl Iterator for LeafExcerpt {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
