"""The first steps from a user's arrays to Arrow's."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa


def is_foreign_array(values: Any) -> bool:
    """Whether NumPy can read it, and pyarrow has no better way, which would keep its nulls and its type."""
    library = type(values).__module__.split(".")[0]
    if (
        isinstance(values, np.ndarray | np.generic)
        or library in ("pandas", "torch")
        or not hasattr(values, "__array__")
    ):
        return False
    # xarray's own way to Arrow makes a table with a row for each element.
    is_arrow = any(hasattr(values, name) for name in ("__arrow_array__", "__arrow_c_array__", "__arrow_c_stream__"))
    return library == "xarray" or not is_arrow


def as_numpy(values: Any) -> Any:
    """A torch tensor, or any other or big-endian array, as a native NumPy array. Anything else stays as it is."""
    torch = sys.modules.get("torch")
    if torch and isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if hasattr(values, "__array__") and is_foreign_array(values):
        values = np.asanyarray(values)
    if isinstance(values, np.ndarray):
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    return values


def plain_values(values: Any, kind: pa.DataType | None = None) -> pa.Array:
    """One value for each row. `kind` is for Python objects, whose type is otherwise inferred."""
    # pyarrow would end each of NumPy's strings at its first zero.
    if isinstance(values, np.ndarray) and values.dtype.kind in "SUT":
        return pa.array(values.tolist(), pa.binary() if values.dtype.kind == "S" else pa.string())
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        rows = map(as_numpy, values)
        return pa.array(
            [None if np.ma.is_masked(row) else row[()] if isinstance(row, np.ndarray) else row for row in rows], kind
        )
    return pa.array(values)
