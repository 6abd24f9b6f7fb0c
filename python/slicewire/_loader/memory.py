"""Gives each batch writable arrays of its own, with at most one copy of each large column.

On the server's machine, large columns arrive writable, in buffers that the server shares. What else a read delivers is
read-only, and is copied into the loader's blocks. A block is used again once the user has let go of its arrays.
"""

import mmap
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._convert import Array, Batch

Block = NDArray[np.uint8]

MIN_BLOCK_BYTES = 2 << 20
"""`malloc` reuses smaller allocations by itself. Larger ones would be fresh pages, which cost more than a copy."""

_MAX_FREE_BLOCKS = 16


class BatchMemory:
    """The memory for the batches of one stream, which one thread reads at a time."""

    def __init__(self) -> None:
        self._pool = _BlockPool()

    def finish_batch(self, batch: Batch) -> dict[str, Any]:
        """Returns the batch with writable columns that nothing else uses."""
        return {name: self._finish_column(column) for name, column in batch.items()}

    def _finish_column(self, column: Any) -> Any:
        if not is_plain_array(column):
            return writable_copy(column)
        return self._writable(column)

    def _writable(self, column: Array) -> Array:
        # A column that is writable already was made for this batch, and nothing else uses it.
        if column.flags.carray:
            return column
        if column.nbytes < MIN_BLOCK_BYTES:
            return column.copy(order="C")
        copy = self._pool.lease(column.nbytes).view(column.dtype).reshape(column.shape)
        np.copyto(copy, column)
        return copy


def is_plain_array(column: Any) -> bool:
    """Tells whether a column is an array of numbers or bools without a mask."""
    return type(column) is np.ndarray and column.dtype.kind in "biuf"


def writable_copy(value: Any) -> Any:
    """Copies every array in a column, however deep it lies among dicts, lists and object arrays."""
    if isinstance(value, np.ndarray):
        if value.dtype != object:
            return value.copy(order="C")
        items = np.fromiter(map(writable_copy, value.flat), object, value.size)
        return items.reshape(value.shape)
    if isinstance(value, dict):
        return {name: writable_copy(member) for name, member in value.items()}
    if isinstance(value, list):
        return [writable_copy(item) for item in value]
    if isinstance(value, tuple):
        return tuple(writable_copy(item) for item in value)
    return value


class _BlockPool:
    """Lends out blocks, and takes each back when its last array is garbage-collected, on whichever thread."""

    def __init__(self) -> None:
        self._free_blocks: deque[Block] = deque(maxlen=_MAX_FREE_BLOCKS)

    def lease(self, size: int) -> Block:
        """Returns exactly `size` bytes, which begin at the edge of a page."""
        block = self._take_free_block(size)
        if block is None:
            block = _allocate_aligned(size)
        lease = _Lease(block, size)
        # The reference to the pool is weak, so that an array which outlives its stream keeps only its own block.
        finalizer = weakref.finalize(lease, _return_block, weakref.ref(self._free_blocks), block)
        finalizer.atexit = False
        return np.asarray(lease)

    def _take_free_block(self, size: int) -> Block | None:
        # Any thread may return a block meanwhile, so the deque is only popped and appended to, and never iterated.
        for _ in range(len(self._free_blocks)):
            try:
                block = self._free_blocks.pop()
            except IndexError:
                return None
            if size <= len(block) <= 2 * size:
                return block
            self._free_blocks.appendleft(block)
        return None


class _Lease:
    """The base object of every array of a lent block, which therefore lives exactly as long as they do."""

    def __init__(self, block: Block, size: int) -> None:
        self.__array_interface__ = block[:size].__array_interface__


def _return_block(pool: "weakref.ref[deque[Block]]", block: Block) -> None:
    free_blocks = pool()
    if free_blocks is not None:
        free_blocks.append(block)


def _allocate_aligned(size: int) -> Block:
    """`malloc` begins 16 bytes past a page's edge, and a copy from aligned rows to there can have half the speed."""
    allocation = np.empty(size + mmap.PAGESIZE, np.uint8)
    start = -allocation.ctypes.data % mmap.PAGESIZE
    return allocation[start : start + size]
