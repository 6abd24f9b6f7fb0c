//! Files of bare little-endian values, such as tokens.

use arrow_schema::DataType;

use super::Loader;
use super::dense::{self, DenseArray, Element, Input, Scalar};
use super::file::SourceFile;
use crate::dataset::Table;
use crate::error::{Result, Size, invalid, refuse};
use crate::settings::Dtype;

pub fn read(file: &SourceFile, column: &str, loader: &Loader) -> Result<Table> {
    let dtype = loader.options.dtype.ok_or_else(|| invalid("it needs --dtype"))?;
    let (scalar, header) = (scalar(dtype), loader.options.header_bytes.unwrap_or(0));
    let Some(len) = file.len().checked_sub(header).map(|len| len as usize) else {
        refuse!("it has {}, fewer than --header-bytes {header}", Size(file.len() as usize));
    };
    let width = scalar.width();
    if !len.is_multiple_of(width) {
        refuse!(
            "its {} are no whole number of {width}-byte values; it is truncated, or --dtype or --header-bytes is wrong",
            Size(len)
        );
    }
    let array = DenseArray { element: Element::Scalar(scalar, false), shape: vec![len / width], fortran: false };
    dense::read(column, &array, Input::File(file, header), loader.arena)
}

fn scalar(dtype: Dtype) -> Scalar {
    Scalar::Number(match dtype {
        Dtype::Bfloat16 => return Scalar::BFloat16,
        Dtype::Uint8 => DataType::UInt8,
        Dtype::Uint16 => DataType::UInt16,
        Dtype::Uint32 => DataType::UInt32,
        Dtype::Uint64 => DataType::UInt64,
        Dtype::Int8 => DataType::Int8,
        Dtype::Int16 => DataType::Int16,
        Dtype::Int32 => DataType::Int32,
        Dtype::Int64 => DataType::Int64,
        Dtype::Float16 => DataType::Float16,
        Dtype::Float32 => DataType::Float32,
        Dtype::Float64 => DataType::Float64,
    })
}
