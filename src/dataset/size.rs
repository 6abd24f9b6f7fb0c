//! How many bytes arrays hold, found without a pass over their rows.

use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::{DataType, UnionMode};

/// The bytes of an array's rows, without dictionaries. Where rows point freely into shared data
/// (views, dense unions and runs), all of that data counts.
pub fn bytes_of_rows(data: &ArrayData) -> usize {
    bytes_of_range(data, 0, data.len())
}

/// The bytes of an array with its dictionaries.
pub fn bytes_in_all(data: &ArrayData) -> usize {
    let mut bytes = bytes_of_rows(data);
    for_each_dictionary(data, &mut |values| bytes += bytes_of_rows(values));
    bytes
}

/// Visits the values of every dictionary in an array, outer ones first.
pub fn for_each_dictionary<'a>(data: &'a ArrayData, visit: &mut dyn FnMut(&'a ArrayData)) {
    for child in data.child_data() {
        if matches!(data.data_type(), DataType::Dictionary(..)) {
            visit(child);
        }
        for_each_dictionary(child, visit);
    }
}

fn bytes_of_range(data: &ArrayData, start: usize, len: usize) -> usize {
    use DataType::*;
    if len == 0 {
        return 0;
    }
    let children = data.child_data();
    let whole_children = || children.iter().map(bytes_of_rows).sum::<usize>();
    let with_offsets = |width: usize, first: usize, end: usize| {
        let values = children.first().map_or(end - first, |items| bytes_of_range(items, first, end - first));
        width * (len + 1) + values
    };
    let validity = data.nulls().map_or(0, |_| len.div_ceil(8));
    validity
        + match data.data_type() {
            Null => 0,
            Boolean => len.div_ceil(8),
            FixedSizeBinary(width) => len * *width as usize,
            Utf8 | Binary | List(_) | Map(..) => {
                let offsets = data.buffer::<i32>(0);
                with_offsets(4, offsets[start] as usize, offsets[start + len] as usize)
            }
            LargeUtf8 | LargeBinary | LargeList(_) => {
                let offsets = data.buffer::<i64>(0);
                with_offsets(8, offsets[start] as usize, offsets[start + len] as usize)
            }
            Utf8View | BinaryView => 16 * len + data.buffers()[1..].iter().map(Buffer::len).sum::<usize>(),
            ListView(_) => 8 * len + whole_children(),
            LargeListView(_) => 16 * len + whole_children(),
            Union(_, UnionMode::Dense) => 5 * len + whole_children(),
            RunEndEncoded(..) => whole_children(),
            FixedSizeList(_, size) => bytes_of_range(&children[0], start * *size as usize, len * *size as usize),
            Struct(_) => children.iter().map(|child| bytes_of_range(child, start, len)).sum(),
            Union(..) => len + children.iter().map(|child| bytes_of_range(child, start, len)).sum::<usize>(),
            Dictionary(key, _) => len * key.primitive_width().unwrap_or(0),
            primitive => len * primitive.primitive_width().unwrap_or(0),
        }
}
