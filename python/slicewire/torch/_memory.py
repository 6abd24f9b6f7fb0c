"""Turns a loader's batches into tensors without a further copy, and pins their memory for a GPU."""

import functools
from typing import Any

import numpy as np
import torch

from .._loader.memory import MIN_BLOCK_BYTES, BatchMemory, is_plain_array
from ._nesting import map_leaves
from ._tensors import to_torch


class TensorMemory(BatchMemory):
    """Finishes each batch as tensors, which share the memory of the writable arrays."""

    def _finish_column(self, column: Any) -> Any:
        if not is_plain_array(column):
            return to_torch(column)
        return torch.from_numpy(self._writable(column))


class PinnedTensorMemory(TensorMemory):
    """Copies large columns into pinned memory. `pin_batch` pins the small ones afterwards.

    A buffer of the server's could be pinned where it lies. But torch knows when a copy to the GPU is done only for
    memory that it has allocated, and the server would write the next batch into a buffer that the GPU still reads.
    """

    def _finish_column(self, column: Any) -> Any:
        if not is_plain_array(column) or column.nbytes < MIN_BLOCK_BYTES:
            return super()._finish_column(column)
        tensor = torch.empty(column.shape, dtype=_torch_dtype(column.dtype), pin_memory=True)
        np.copyto(tensor.numpy(), column)
        return tensor


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def pin_batch(batch: Any) -> Any:
    """Returns the batch with all of its tensors in pinned memory. Those that are there already are not copied."""
    return map_leaves(batch, "pin_memory", _pin)


def _pin(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if not value.is_cpu or value.layout != torch.strided or value.is_nested:
            return value
        # torch refuses to pin a tensor whose elements share memory, as those of `expand` do.
        if 0 in value.stride():
            value = value.contiguous()
    pinned = value.pin_memory()
    # A user's class may pin its tensors in place, and return nothing.
    return value if pinned is None else pinned
