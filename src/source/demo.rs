//! The dataset that `--demo` serves.

use std::sync::Arc;

use super::file::SourceFile;
use super::{Version, parquet};
use crate::dataset::{Dataset, Table};
use crate::error::Result;
use crate::segment::Arena;

pub const NAME: &str = "digits";
pub const CREDIT: &str = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (1998), \
                          UCI Machine Learning Repository, CC BY 4.0, as bundled with scikit-learn";

pub fn load(arena: &Arena) -> Result<Dataset> {
    let file = SourceFile::embedded(include_bytes!("../../assets/digits.parquet"));
    let table = parquet::read(&file, arena)?;
    let mut schema = table.schema().as_ref().clone();
    schema.metadata.insert("credit", CREDIT);
    let mut version = Version::default();
    version.add(&file.hash()?.to_le_bytes());
    let table = Table::new(Arc::new(schema), table.into_blocks())?;
    Ok(Dataset { name: NAME.to_owned(), version: version.finish(table.schema()), table })
}
