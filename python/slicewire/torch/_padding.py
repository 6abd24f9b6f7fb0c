"""Makes a batch's ragged columns dense."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import InvalidRequest, NotFound
from .._to_numpy import Array, Batch, Layout, number_dtype

_MASK = "attention_mask"


class Padding:
    """Each column grows to its own longest row in the batch, and its first axis to a multiple of `multiple`."""

    def __init__(self, schema: pa.Schema, values: Mapping[str, Any], multiple: int) -> None:
        self._masked_column = None if _MASK in schema.names else next(iter(values))
        values = values if self._masked_column else {_MASK: 0, **values}
        self._columns = [_Column.of(schema, name, value) for name, value in values.items()]
        self._multiple = multiple

    def __call__(self, batch: Batch) -> Batch:
        padded = batch | {column.name: column.padded(batch[column.name], self._multiple) for column in self._columns}
        if name := self._masked_column:
            lengths = np.array([0 if row is None else len(row) for row in batch[name]], np.int64)
            padded[_MASK] = (np.arange(padded[name].shape[1]) < lengths[:, None]).astype(np.int64)
        return padded


@dataclass(frozen=True)
class _Column:
    name: str
    fill: Array
    least_shape: tuple[int, ...]
    """That of a row in a batch without items."""

    @staticmethod
    def of(schema: pa.Schema, name: str, value: Any) -> "_Column":
        if name not in schema.names:
            raise NotFound(f"not_found: `pad` has {name!r}, but the columns are {schema.names}")
        layout = Layout.of(schema.field(name))
        dtype = "bool" if pa.types.is_boolean(layout.element) else number_dtype(layout.element)
        if not dtype or not layout.shape or (None in layout.shape[1:] and not layout.has_row_shapes):
            raise InvalidRequest(
                f"invalid_request: `pad` is for lists of numbers and tensors, and {name!r} is {layout}"
            )
        with np.errstate(all="ignore"):
            fill = np.array(value).astype(dtype)
        if fill.ndim or not (fill == value or (fill.dtype.kind == "f" and np.isinf(fill) == np.isinf(value))):
            raise InvalidRequest(f"invalid_request: `pad` has {value!r} for {name!r}, which {dtype} cannot hold")
        axes = layout.permutation or range(len(layout.shape))
        return _Column(name, fill, tuple(layout.shape[axis] or 0 for axis in axes))

    def padded(self, column: Array, multiple: int) -> Array:
        """A null row is one without items."""
        rows = {at: row for at, row in enumerate(column) if row is not None}
        length, *inner = map(max, zip(self.least_shape, *(row.shape for row in rows.values())))
        dense = np.full((len(column), length + -length % multiple, *inner), self.fill)
        for at, row in rows.items():
            if np.ma.is_masked(row):
                raise InvalidRequest(f"invalid_request: `pad` found a null among the items of a row of {self.name!r}")
            dense[at][tuple(slice(axis) for axis in row.shape)] = row
        return dense
