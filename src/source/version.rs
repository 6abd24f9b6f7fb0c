//! Versions of sources.

use arrow_schema::Schema;
use twox_hash::XxHash3_128;

/// Raise this when the same files and options begin to give other rows.
const LOADER_REVISION: u32 = 1;

/// Hashes all that decides a source's rows, and nothing about where it lies.
#[derive(Debug, Default)]
pub struct Version(Vec<u8>);

impl Version {
    pub fn add(&mut self, part: &[u8]) {
        self.0.extend((part.len() as u64).to_le_bytes());
        self.0.extend(part);
    }

    /// Column names count, since some come from file names.
    pub fn finish(mut self, schema: &Schema) -> String {
        self.add(&LOADER_REVISION.to_le_bytes());
        schema.fields().iter().for_each(|field| self.add(field.name().as_bytes()));
        format!("{:032x}", XxHash3_128::oneshot(&self.0))
    }
}
