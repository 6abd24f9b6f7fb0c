//! NumPy's `.npy` files.

use std::io::Read;

use arrow_schema::DataType;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr};

use super::dense::{self, DenseArray, Element, Input, Member, Scalar, TimeKind};
use super::file::SourceFile;
use crate::dataset::Table;
use crate::error::{Result, Size, contain, invalid, quoted, refuse, shortened};
use crate::ingest::unreadable;
use crate::segment::Arena;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself stops at 10,000 bytes unless it is told otherwise.
const MAX_HEADER_BYTES: usize = 256 << 10;
/// The header's parser recurses, and backtracks at each level.
const MAX_HEADER_DEPTH: usize = 12;

pub fn read(file: &SourceFile, column: &str, arena: &Arena) -> Result<Table> {
    let (array, header_len) = read_header(&mut file.reader(0), file.len())?;
    if array.shape.is_empty() {
        refuse!("it holds a scalar, which has no row axis; save it with shape (1,)");
    }
    dense::read(column, &array, Input::File(file, header_len), arena)
}

/// Reads the header of an array that should take `total_len` bytes with it, and gives its length.
pub fn read_header(reader: &mut dyn Read, total_len: u64) -> Result<(DenseArray, u64)> {
    let mut read = |len: usize| {
        let mut bytes = vec![0; len];
        reader.read_exact(&mut bytes).map_err(unreadable).map(|()| bytes)
    };
    let Some(&[version @ 1..=3, 0]) = read(8)?.strip_prefix(MAGIC) else {
        refuse!("its header is corrupt, or of an .npy version after 3.0");
    };
    let length_bytes = if version == 1 { 2 } else { 4 };
    let text_len = read(length_bytes)?.iter().rev().fold(0, |len, &byte| len << 8 | usize::from(byte));
    if text_len > MAX_HEADER_BYTES {
        refuse!("its header claims {}; the limit is {}", Size(text_len), Size(MAX_HEADER_BYTES));
    }
    let (mut text, header_len) = (read(text_len)?, (8 + length_bytes + text_len) as u64);
    check_depth(&text)?;
    // Before version 3 the text is Latin-1, and npyz reads only UTF-8.
    if version < 3 {
        text = text.into_iter().map(char::from).collect::<String>().into_bytes();
    }
    let as_version_3 = [MAGIC, &[3, 0], &(text.len() as u32).to_le_bytes(), &text].concat();
    let header = contain(|| {
        NpyHeader::from_reader(&as_version_3[..])
            .map_err(|cause| invalid(format_args!("its header is corrupt: {}", shortened(&cause.to_string(), 300))))
    })?;

    let shape = header.shape().iter().map(|&axis| axis as usize).collect();
    let array = DenseArray { element: element(&header.dtype())?, shape, fortran: header.order() == Order::Fortran };
    let (wanted, held) = (array.byte_len()?, total_len.saturating_sub(header_len) as usize);
    if wanted > held {
        refuse!("it is truncated: its header claims {} of data, but it holds {}", Size(wanted), Size(held));
    }
    if wanted < held {
        refuse!("{} follow its array, and would be left out; save each array to its own file", Size(held - wanted));
    }
    Ok((array, header_len))
}

fn check_depth(text: &[u8]) -> Result<()> {
    let (mut depth, mut quote, mut escaped) = (0_usize, None, false);
    for &byte in text {
        match (quote, byte) {
            _ if std::mem::take(&mut escaped) => {}
            (Some(_), b'\\') => escaped = true,
            (Some(open), _) if open == byte => quote = None,
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'(' | b'[' | b'{') => depth += 1,
            (None, b')' | b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_HEADER_DEPTH {
            refuse!("its header is nested more than {MAX_HEADER_DEPTH} deep");
        }
    }
    Ok(())
}

fn element(dtype: &DType) -> Result<Element> {
    match dtype {
        DType::Plain(plain) => Ok(Element::Scalar(scalar(plain)?, plain.endianness() == Endianness::Big)),
        DType::Array(..) => refuse!("its dtype is an array outside a record, which NumPy never writes"),
        DType::Record(fields) => {
            let (mut members, mut offset) = (Vec::new(), 0_usize);
            for field in fields {
                let (mut inner, mut shape) = (&field.dtype, Vec::new());
                while let DType::Array(len, item) = inner {
                    shape.push(*len as usize);
                    inner = item;
                }
                let len = field.dtype.num_bytes().unwrap_or(0);
                // An aligned dtype lists its padding as fields without names.
                if !field.name.is_empty() {
                    let element = element(inner).map_err(|error| error.context(quoted(&field.name)))?;
                    members.push(Member { name: field.name.clone(), bytes: offset..offset + len, element, shape });
                }
                offset += len;
            }
            Ok(Element::Record(members, offset))
        }
    }
}

fn scalar(dtype: &TypeStr) -> Result<Scalar> {
    use DataType::*;
    let size = dtype.size_field() as usize;
    let sized = |types: [DataType; 4]| types.into_iter().find(|number| number.primitive_width() == Some(size));
    let found = match dtype.type_char() {
        TypeChar::Bool => Some(Scalar::Bool),
        TypeChar::Int => sized([Int8, Int16, Int32, Int64]).map(Scalar::Number),
        TypeChar::Uint => sized([UInt8, UInt16, UInt32, UInt64]).map(Scalar::Number),
        TypeChar::Float => sized([Null, Float16, Float32, Float64]).map(Scalar::Number),
        TypeChar::UnicodeStr => Some(Scalar::Utf32(size)),
        TypeChar::ByteStr => Some(Scalar::Bytes(size)),
        TypeChar::DateTime => {
            dtype.time_units().and_then(|unit| TimeKind::of_datetime(unit.to_str())).map(Scalar::Time)
        }
        TypeChar::TimeDelta => {
            dtype.time_units().and_then(|unit| TimeKind::of_timedelta(unit.to_str())).map(Scalar::Time)
        }
        TypeChar::Complex => {
            refuse!(
                "its dtype {dtype} is complex, and Arrow has no complex type; save a real view with a last axis of 2"
            )
        }
        TypeChar::Object => {
            refuse!("its dtype is object, so its body is a pickle, which is never run; save a plain array or Parquet")
        }
        _ => refuse!(
            "its dtype {dtype} is untyped bytes, as NumPy saves bfloat16; save it as float32 or in .safetensors"
        ),
    };
    found.ok_or_else(|| invalid(format_args!("Arrow has no type for its dtype {dtype}; convert it with astype")))
}
