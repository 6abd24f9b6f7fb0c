"""What `Client.put` takes, as record batches."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ._arrays import as_numpy, plain_values
from ._errors import InvalidRequest
from ._pieces import arrow_tables, as_columns, in_pieces
from ._refit import refitted
from ._to_numpy import Array

# Each becomes a block, and only a range within one block can be a view of shared memory.
_MESSAGE_BYTES = 64 << 20


def record_batches(data: Any, wanted_schema: Callable[[], pa.Schema | None] = lambda: None) -> Iterator[pa.RecordBatch]:
    """At least one batch for each table, so that one without rows still has its schema.

    Arrays that hold what a column of the `wanted_schema` does get its type.
    """
    data = arrow_tables(data)
    if (columns := as_columns(data)) is not None:
        for piece in in_pieces(columns):
            yield from _in_messages(_table(piece, wanted_schema()))
    elif isinstance(data, pa.RecordBatch):
        yield from _in_messages(data)
    elif hasattr(data, "__arrow_c_stream__"):
        reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
        yield from _of_reader(reader)
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes) and not hasattr(data, "shape"):
        for part in data:
            yield from record_batches(part, wanted_schema)
    else:
        raise InvalidRequest(
            f"invalid_request: cannot upload {type(data).__name__}; give arrays, dicts of them, or tables"
        )


def _of_reader(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    # pyarrow cannot make every nested type from nothing, so that is only for a reader without batches.
    if (batch := next(iter(reader), None)) is None:
        batch = pa.record_batch([pa.nulls(0, kind) for kind in reader.schema.types], reader.schema)
    elif batch.num_columns:
        # The reader's metadata counts, and its batches may lack it.
        batch = pa.record_batch(batch.columns, reader.schema)
    while batch is not None:
        yield from _in_messages(batch)
        batch = next(iter(reader), None)


def _in_messages(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    # pyarrow would send each slice of these with all of its parent.
    if not len(batch) or any(map(_points_into_shared_data, batch.schema.types)):
        yield batch
        return
    rows = max(1, _MESSAGE_BYTES * len(batch) // max(1, batch.nbytes))
    for start in range(0, len(batch), rows):
        yield batch.slice(start, rows)


def _points_into_shared_data(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return (
        isinstance(kind, pa.ListViewType | pa.LargeListViewType | pa.DenseUnionType)
        or kind.has_variadic_buffers
        or any(_points_into_shared_data(kind.field(at).type) for at in range(kind.num_fields))
    )


def _table(columns: Mapping[str, Any], wanted: pa.Schema | None = None) -> pa.RecordBatch:
    fields = {field.name: field for field in wanted or []}
    converted = [
        (name in fields and refitted(values, fields[name])) or _column(name, values) for name, values in columns.items()
    ]
    lengths = {field.name: len(array) for field, array in converted}
    if len(set(lengths.values())) != 1:
        raise InvalidRequest(f"invalid_request: the columns must be one or more, and equally long, but are {lengths}")
    return pa.record_batch([array for _, array in converted], pa.schema([field for field, _ in converted]))


def _column(name: str, values: Any) -> tuple[pa.Field, pa.Array]:
    values = as_numpy(values)
    if isinstance(values, str | bytes) or getattr(values, "ndim", None) == 0:
        raise InvalidRequest(f"invalid_request: the column {name!r} is one value; give a list with one for each row")
    if isinstance(values, Mapping):
        array = _table(values).to_struct_array()
    elif isinstance(values, pa.ChunkedArray):
        array = values.combine_chunks()
    elif isinstance(values, np.ndarray) and values.ndim > 1:
        array = _tensors(values)
    elif isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        rows = [as_numpy(row) for row in values]
        if any(isinstance(row, np.ndarray) and row.ndim > 1 for row in rows):
            return _variable_tensors(name, rows)
        array = _rows(rows)
    else:
        array = plain_values(values)
    return pa.field(name, array.type), array


def _rows(rows: list[Any]) -> pa.Array:
    """pyarrow would ignore the mask of a row that is an array."""
    if not any(isinstance(row, np.ndarray) and row.ndim for row in rows):
        return plain_values(rows)
    present = [np.asanyarray(row) for row in rows if row is not None]
    offsets = pa.array(np.cumsum([0, *(0 if row is None else len(row) for row in rows)]), pa.int32())
    items = plain_values(np.ma.concatenate([row for row in present if row.size] or present))
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array([row is None for row in rows]))


def _tensors(values: Array) -> pa.Array:
    """A row that is masked all over is null."""
    size, elements = math.prod(values.shape[1:]), plain_values(values.ravel())
    nulls = None
    if np.ma.is_masked(values):
        nulls = pa.array(~np.ma.getmaskarray(values).reshape(len(values), size).all(axis=1)).buffers()[1]
    storage = pa.Array.from_buffers(pa.list_(elements.type, size), len(values), [nulls], children=[elements])
    return pa.fixed_shape_tensor(elements.type, values.shape[1:]).wrap_array(storage)


def _variable_tensors(name: str, rows: list[Array | None]) -> tuple[pa.Field, pa.Array]:
    """pyarrow has no constructor for this type, so the field names it."""
    ranks = {np.ndim(row) for row in rows if row is not None}
    if len(ranks) != 1:
        raise InvalidRequest(f"invalid_request: the rows of {name!r} must have one rank, but have {sorted(ranks)}")
    rank = ranks.pop()
    data = _rows([None if row is None else row.ravel() for row in rows])
    shapes = pa.array([[0] * rank if row is None else row.shape for row in rows], pa.list_(pa.int32(), rank))
    array = pa.StructArray.from_arrays([data, shapes], ["data", "shape"], mask=data.is_null())
    metadata = {"ARROW:extension:name": "arrow.variable_shape_tensor", "ARROW:extension:metadata": json.dumps({})}
    return pa.field(name, array.type, metadata=metadata), array
