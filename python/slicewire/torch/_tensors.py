"""NumPy batches as torch tensors."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

Transform = Callable[[dict[str, Any]], Any]


def to_torch(values: Any) -> Any:
    """Tensors own their memory, so they can be written to. What torch has no tensor for becomes a
    list with an item for each row: strings, ragged tensors, and rows among which some are None."""
    if isinstance(values, dict):
        return {name: to_torch(member) for name, member in values.items()}
    if not isinstance(values, np.ndarray | np.generic):
        return values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return None if np.ma.getmaskarray(values).all() and values.ndim == 0 else [_row(row) for row in values]
    if values.dtype == object:
        return [to_torch(row) for row in np.atleast_1d(values)]
    if values.dtype.kind in "US":
        return values.tolist()
    if values.dtype.kind in "Mm":
        values = values.astype(np.int64)
    return torch.from_numpy(np.array(values, order="C"))


def _row(row: Any) -> Any:
    return None if np.ma.getmaskarray(row).all() else to_torch(row)


def mapped(batch: Any, method: str, change: Callable[[Any], Any]) -> Any:
    """Changes all that has `method`, through any nesting of mappings, lists and tuples."""
    if isinstance(batch, Mapping):
        members = {name: mapped(member, method, change) for name, member in batch.items()}
        if type(batch) is dict or not isinstance(batch, MutableMapping):
            return members
        (same_kind := copy.copy(batch)).update(members)
        return same_kind
    if hasattr(batch, method):
        return change(batch)
    if type(batch) in (list, tuple) or hasattr(batch, "_make"):
        return getattr(batch, "_make", type(batch))(mapped(item, method, change) for item in batch)
    return batch


def pinned(batch: Any) -> Any:
    return mapped(batch, "pin_memory", lambda tensor: tensor.pin_memory())
