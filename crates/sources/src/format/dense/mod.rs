//! Dense n-dimensional arrays, whose first axis becomes the rows of a table.
//!
//! NumPy files, safetensors and token files all hold such an array after some header. Their formats
//! only parse that header into a [`DenseArray`], and this module does the rest: it reads the bytes,
//! converts the elements that Arrow stores differently, and serves runs of rows on demand.

mod array;
mod byte_order;
mod byte_source;
mod columns;
mod flat;
mod fortran;
mod member;
mod parts;
mod read;
mod scalar;
mod time;

pub(crate) use array::{DenseArray, Element, MemoryOrder, RecordField};
pub(crate) use byte_order::ByteOrder;
pub(crate) use byte_source::ByteSource;
pub(crate) use columns::shaped_column;
pub(crate) use flat::{flat_values, scalar_of_dtype};
pub(crate) use member::ArrayInFile;
pub(crate) use parts::{chunk_ends, min_section_bytes, rows_of_chunk, target_chunk_bytes};
pub(crate) use read::{outline, read_table, table_of_numbers};
pub(crate) use scalar::Scalar;
pub(crate) use time::TimeKind;
