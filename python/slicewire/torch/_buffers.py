"""The memory of a loader's tensors. Rows are gathered straight into it, and it is used again once it is free."""

import functools
import mmap
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._tensors import to_torch

# The allocator keeps smaller blocks by itself. Larger ones would be fresh pages, which cost more than a copy.
_MIN_REUSED_BYTES = 2 << 20
_MAX_FREE_BLOCKS = 16


class _Lease:
    """It lives as long as any array or tensor of its block does."""

    def __init__(self, block: NDArray[np.uint8], size: int) -> None:
        self.__array_interface__ = block[:size].__array_interface__


class Buffers:
    """For one stream, on one thread."""

    def __init__(self, pins: bool) -> None:
        self._pins = pins
        self._free: deque[NDArray[np.uint8]] = deque(maxlen=_MAX_FREE_BLOCKS)
        # Those of the present batch, by their addresses.
        self._filled: dict[int, torch.Tensor] = {}

    def allocate(self, size: int) -> NDArray[np.uint8] | None:
        return self._block(size) if size >= _MIN_REUSED_BYTES else None

    def _block(self, size: int) -> NDArray[np.uint8]:
        # torch reuses pinned memory by itself, and knows when a copy to the GPU has finished with it.
        tensor = torch.empty(size, dtype=torch.uint8, pin_memory=True) if self._pins else self._reused(size)
        self._filled[tensor.data_ptr()] = tensor
        return tensor.numpy()

    def tensors(self, batch: dict[str, Any]) -> dict[str, Any]:
        """As `to_torch`, with at most one copy of each large column. It ends the present batch."""
        tensors = {name: self._tensor(column) for name, column in batch.items()}
        self._filled.clear()
        return tensors

    def _tensor(self, values: Any) -> Any:
        if type(values) is not np.ndarray or values.dtype.kind not in "biuf":
            return to_torch(values)
        is_small = values.nbytes < _MIN_REUSED_BYTES
        # An array that is writable was made for this batch, and nothing else uses it.
        if values.flags.carray and (is_small or not self._pins):
            return torch.from_numpy(values)
        if is_small:
            return to_torch(values)
        own = self._filled.pop(values.ctypes.data, None)
        if own is None or len(own) != values.nbytes or not values.flags.c_contiguous:
            copy = self._block(values.nbytes)
            np.copyto(copy.view(values.dtype).reshape(values.shape), values)
            own = self._filled.pop(copy.ctypes.data)
        return own.view(_torch_dtype(values.dtype)).view(values.shape)

    def _reused(self, size: int) -> torch.Tensor:
        block = None
        # Any thread may give a block back meanwhile, so they are only ever popped and appended.
        for _ in range(len(self._free)):
            with suppress(IndexError):
                if size <= len(found := self._free.pop()) <= 2 * size:
                    block = found
                    break
                self._free.appendleft(found)
        lease = _Lease(block := _aligned(size) if block is None else block, size)
        weakref.finalize(lease, _give_back, weakref.ref(self._free), block).atexit = False
        return torch.from_numpy(np.asarray(lease))


def _aligned(size: int) -> NDArray[np.uint8]:
    """`malloc` begins 16 bytes past a page's edge, and a copy to there from aligned rows can have half the speed."""
    room = np.empty(size + mmap.PAGESIZE, np.uint8)
    return room[-room.ctypes.data % mmap.PAGESIZE :][:size]


def _give_back(free: "weakref.ref[deque[NDArray[np.uint8]]]", block: NDArray[np.uint8]) -> None:
    """A tensor that outlives its stream keeps only its own block."""
    if (blocks := free()) is not None:
        blocks.append(block)


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype
