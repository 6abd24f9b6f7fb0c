"""Joins a read's batches. Numbers that lie end to end, as a range does in shared memory, stay where they are."""

import itertools
from collections.abc import Sequence

import pyarrow as pa

from ._to_numpy import dense_items


def join_batches(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    columns = [_join(arrays) for arrays in zip(*(batch.columns for batch in batches))]
    return pa.RecordBatch.from_arrays(columns, schema=batches[0].schema)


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
