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

use crate::format::parquet::page_source::PageSource;

/// Some consecutive pages of each leaf of one row group.
pub struct Excerpt {
    /// Its only row group says where each leaf lies in `pages`.
    pub footer: ParquetMetaData,
    pub pages: PageSource,
    /// How many rows may be skipped and read in all.
    pub row_count: usize,
    /// For each leaf, the number of rows before its first page.
    pub absent_rows: Vec<usize>,
}

impl RowGroups for Excerpt {
    fn num_rows(&self) -> usize {
        self.row_count
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let metadata = self.footer.row_group(0).column(leaf);
        let pages = LeafExcerpt {
            absent_rows: self.absent_rows[leaf],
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
}

impl PageReader for LeafExcerpt {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        if self.absent_rows > 0 {
            let text = "rows were read that had not been fetched";
            return Err(ParquetError::General(text.to_owned()));
        }
        self.present.get_next_page()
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
