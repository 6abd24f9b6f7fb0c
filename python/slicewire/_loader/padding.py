"""Pads the ragged columns of a batch to dense arrays, and adds the mask that says which items are real."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from .._arrow_types import number_dtype
from .._convert import Array, Batch, Layout
from .._dataset import Dataset
from .._errors import InvalidRequest, NotFound
from .ragged_axes import differing_axes, find_ragged_axes

_MASK_COLUMN = "attention_mask"


class Padding:
    """Grows each column to its own longest row in the batch, and its ragged axes to a multiple of `multiple`.

    A dataset's own `attention_mask` is padded with 0. Without one, a mask is added for the first padded column.
    """

    def __init__(self, dataset: Dataset, fill_values: Mapping[str, Any], multiple: int) -> None:
        """`dataset` has the columns that the batches will have."""
        self._multiple = multiple
        self._masked_column: str | None = None
        if _MASK_COLUMN in dataset:
            fill_values = {_MASK_COLUMN: 0, **fill_values}
        else:
            self._masked_column = next(iter(fill_values))
        columns = [_PaddedColumn.of(dataset.schema, name, value) for name, value in fill_values.items()]
        self._columns = []
        for column in columns:
            # Only rounding and the mask need to know the ragged axes, and finding them costs two reads.
            needs_ragged_axes = multiple > 1 or column.name == self._masked_column
            if needs_ragged_axes and column.has_several_open_axes:
                column = replace(column, ragged_axes=find_ragged_axes(dataset, column.name))
            self._columns.append(column)

    def apply(self, batch: Batch) -> Batch:
        """Returns a new batch in which the padded columns are dense."""
        padded_batch = dict(batch)
        for column in self._columns:
            rows = batch[column.name]
            axes = column.axes_to_pad(rows)
            padded = column.pad(rows, axes, self._multiple)
            padded_batch[column.name] = padded
            if column.name == self._masked_column:
                padded_batch[_MASK_COLUMN] = _attention_mask(rows, axes, padded.shape[1:])
        return padded_batch


@dataclass(frozen=True)
class _PaddedColumn:
    """One column to pad.

    Attributes:
        fill: The value to pad with, in the column's dtype.
        min_shape: The shape of a row in a batch without items. It is 0 on an axis whose length the type leaves open.
        ragged_axes: The axes along which the dataset's rows are known to differ.
    """

    name: str
    fill: Array
    min_shape: tuple[int, ...]
    ragged_axes: frozenset[int] = frozenset()

    @staticmethod
    def of(schema: pa.Schema, name: str, fill_value: Any) -> "_PaddedColumn":
        """Checks that the column can be padded with this value."""
        if not schema.get_all_field_indices(name):
            raise NotFound(f"not_found: `pad` has {name!r}, but the columns are {schema.names}")
        layout = Layout.of(schema.field(name))
        dtype = "bool" if pa.types.is_boolean(layout.element) else number_dtype(layout.element)
        # In lists of lists, the inner lists of even a single row may differ in length.
        has_ragged_items = None in layout.shape[1:] and not layout.has_row_shapes
        if dtype is None or not layout.shape or has_ragged_items:
            raise InvalidRequest(
                f"invalid_request: `pad` is for lists of numbers and tensors, and {name!r} is {layout}"
            )
        with np.errstate(all="ignore"):
            fill = np.array(fill_value).astype(dtype)
        if not _is_faithful(fill, fill_value):
            raise InvalidRequest(f"invalid_request: `pad` has {fill_value!r} for {name!r}, which {dtype} cannot hold")
        stored_axes = layout.permutation or range(len(layout.shape))
        return _PaddedColumn(name, fill, tuple(layout.shape[axis] or 0 for axis in stored_axes))

    @property
    def has_several_open_axes(self) -> bool:
        """Whether the type leaves it unclear which axis is ragged, as a spectrogram's does not say which is time."""
        return self.min_shape.count(0) > 1

    def axes_to_pad(self, rows: Array) -> list[int]:
        """Returns the axes along which rows differ, in the dataset or in this batch, or else the first axis."""
        if not self.has_several_open_axes:
            return [0]
        axes = self.ragged_axes | differing_axes(row.shape for row in rows if row is not None)
        return sorted(axes) or [0]

    def pad(self, rows: Array, axes: list[int], multiple: int) -> Array:
        """Returns the rows as one dense array. A null row counts as a row without items."""
        valid_rows = {index: row for index, row in enumerate(rows) if row is not None}
        shapes = [self.min_shape, *(row.shape for row in valid_rows.values())]
        padded_shape = [max(lengths) for lengths in zip(*shapes)]
        for axis in axes:
            padded_shape[axis] += -padded_shape[axis] % multiple
        dense = np.full((len(rows), *padded_shape), self.fill)
        for index, row in valid_rows.items():
            if np.ma.is_masked(row):
                raise InvalidRequest(f"invalid_request: `pad` found a null among the items of a row of {self.name!r}")
            dense[index][tuple(slice(length) for length in row.shape)] = row
        return dense


def _is_faithful(fill: Array, given_value: Any) -> bool:
    """Tells whether the cast of a fill value kept its meaning. A float may be rounded, but must not overflow."""
    if fill.ndim != 0:
        return False
    if fill == given_value:
        return True
    return fill.dtype.kind == "f" and bool(np.isinf(fill) == np.isinf(given_value))


def _attention_mask(rows: Array, axes: list[int], padded_shape: tuple[int, ...]) -> Array:
    """Returns a mask that has the padded `axes` of each row, and is 1 where the row has items."""
    mask = np.zeros((len(rows), *(padded_shape[axis] for axis in axes)), np.int64)
    for index, row in enumerate(rows):
        if row is not None:
            mask[index][tuple(slice(row.shape[axis]) for axis in axes)] = 1
    return mask
