"""Joins a read's batches. Numbers that lie end to end, as a range does in shared memory, stay where they are."""

import itertools
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ._to_numpy import Batch, Layout, concatenated, dense_items, to_numpy


def join_batches(batches: Sequence[pa.RecordBatch]) -> Batch:
    columns = zip(batches[0].schema, zip(*(batch.columns for batch in batches)))
    return {field.name: _joined(field, arrays) for field, arrays in columns}


def _joined(field: pa.Field, arrays: Sequence[pa.Array]) -> Any:
    """Only numbers of a fixed shape are joined in Arrow. Offsets and dictionary keys could overflow there."""
    layout, kind = Layout.of(field), getattr(field.type, "storage_type", field.type)
    while isinstance(kind, pa.FixedSizeListType):
        kind = kind.value_type
    if pa.types.is_primitive(kind):
        return to_numpy(layout, _join(arrays))
    return concatenated([to_numpy(layout, array) for array in arrays])


def _join(arrays: Sequence[pa.Array]) -> pa.Array:
    kind, rows = arrays[0].type, sum(map(len, arrays))
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(_join([array.storage for array in arrays]))
    if all(len(array) and not array.null_count for array in arrays):
        if isinstance(kind, pa.FixedSizeListType):
            return pa.Array.from_buffers(kind, rows, [None], children=[_join(list(map(dense_items, arrays)))])
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            width = kind.byte_width
            parts = [array.buffers()[1].slice(array.offset * width, len(array) * width) for array in arrays]
            if all(part.address + part.size == after.address for part, after in itertools.pairwise(parts)):
                whole = pa.foreign_buffer(parts[0].address, rows * width, parts)
                return pa.Array.from_buffers(kind, rows, [None, whole])
    return pa.concat_arrays(arrays)
