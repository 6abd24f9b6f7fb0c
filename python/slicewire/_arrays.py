"""The first steps from a user's arrays to Arrow's."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa


def as_numpy(values: Any) -> Any:
    """A torch tensor or a big-endian array as a native NumPy array. Anything else stays as it is."""
    torch = sys.modules.get("torch")
    if torch and isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if isinstance(values, np.ndarray):
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    return values


def plain_values(values: Any, kind: pa.DataType | None = None) -> pa.Array:
    """One value for each row. `kind` is for Python objects, whose type is otherwise inferred."""
    # pyarrow would end each of NumPy's strings at its first zero.
    if isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        return pa.array(values.tolist(), pa.binary() if values.dtype.kind == "S" else pa.string())
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        rows = map(as_numpy, values)
        return pa.array(
            [None if np.ma.is_masked(row) else row[()] if isinstance(row, np.ndarray) else row for row in rows], kind
        )
    return pa.array(values)
