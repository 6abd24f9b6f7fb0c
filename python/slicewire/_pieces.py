"""Arrays that lie in files, such as those of xarray, zarr and h5py, as dicts of a few of their rows at a time."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ._arrays import is_foreign_array
from ._errors import InvalidRequest

# What the server calls the column of a lone `.npy` array too.
_LONE_COLUMN = "data"
_PIECE_BYTES = 32 << 20
# A piece grows to a whole stored chunk, which would otherwise be decoded again for each piece, up to this size.
_MAX_PIECE_BYTES = 512 << 20


def _is(value: Any, module: str, *names: str) -> bool:
    """Without importing the module, since a value of its types shows that it has been imported."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name, ()) for name in names))


def as_columns(data: Any) -> Mapping[str, Any] | None:
    """None for what is neither an array nor a collection of named ones."""
    if _is(data, "xarray", "DataArray"):
        return _of_xarray(data.to_dataset(name=_LONE_COLUMN if data.name in (None, *data.coords) else data.name))
    if _is(data, "xarray", "Dataset"):
        return _of_xarray(data)
    if _is(data, "zarr", "Group"):
        return {name: as_columns(it) if _is(it, "zarr", "Group") else it for name, it in sorted(data.members())}
    if isinstance(data, Mapping):
        return data
    is_table = hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns")
    return {_LONE_COLUMN: data} if hasattr(data, "__array__") and not is_table else None


def arrow_tables(data: Any) -> Any:
    """A Hugging Face dataset as tables of its rows in its present order. Anything else stays as it is."""
    if _is(data, "datasets", "Dataset", "IterableDataset"):
        tables = data.with_format("arrow")
        return tables[:0] if _is(data, "datasets", "Dataset") and not len(data) else tables.iter(1_000)
    return data


def _of_xarray(dataset: Any) -> dict[str, Any]:
    """Rows run along the dimension that a source's would. Coordinates that are not on it, such as `lat`, stay out."""
    largest = max(dataset.data_vars.values(), key=lambda array: array.size, default=dataset)
    candidates = [*sorted(dataset.encoding.get("unlimited_dims", ())), "time", *largest.dims]
    along = next((name for name in candidates if name in dataset.dims), None)
    if others := [name for name, array in dataset.data_vars.items() if along not in array.dims]:
        raise InvalidRequest(
            f"invalid_request: rows run along {along!r}, which {others} lack; drop those, or upload them by themselves"
        )
    on_it = {str(name): array for name, array in dataset.variables.items() if along in array.dims}
    return {name: array.transpose(along, ...) for name, array in on_it.items()}


def _leaves(columns: Mapping[str, Any]) -> Iterator[Any]:
    for values in columns.values():
        yield from _leaves(values) if isinstance(values, Mapping) else [values]


def _sliced(columns: Mapping[str, Any], rows: slice) -> dict[str, Any]:
    return {name: _sliced(it, rows) if isinstance(it, Mapping) else it[rows] for name, it in columns.items()}


def in_pieces(columns: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Columns that are all in memory are one piece."""
    leaves = list(_leaves(columns))
    stored = [it for it in leaves if is_foreign_array(it) and hasattr(it, "__getitem__") and hasattr(it, "shape")]
    if not stored:
        yield columns
        return
    shapes = [it.shape if hasattr(it, "shape") else (len(it),) if hasattr(it, "__len__") else () for it in leaves]
    if len({shape[:1] for shape in shapes}) > 1 or not shapes[0]:
        raise InvalidRequest(
            f"invalid_request: the columns must be equally long, but {list(columns)} have the shapes {shapes}"
        )
    step = _rows_in_piece(stored)
    for start in range(0, max(1, shapes[0][0]), step):
        yield _sliced(columns, slice(start, start + step))


def _rows_in_piece(arrays: list[Any]) -> int:
    def row_bytes(array: Any) -> int:
        return int(math.prod(array.shape[1:]) * getattr(getattr(array, "dtype", None), "itemsize", 8))

    all_bytes = max(1, sum(map(row_bytes, arrays)))
    rows = max(1, _PIECE_BYTES // all_bytes)
    largest = max(arrays, key=row_bytes)
    chunks = getattr(largest, "chunks", None) or getattr(largest, "encoding", {}).get("chunks") or [1]
    chunk_rows = max(1, int(np.max(chunks[0])))
    return max(chunk_rows, rows - rows % chunk_rows) if chunk_rows * all_bytes <= _MAX_PIECE_BYTES else rows
