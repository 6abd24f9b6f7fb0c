"""Joins the pieces of a buffer, which lie apart, with one copy."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .memory import Segments

_ADDRESSES = 1 << 48
# NumPy gathers smaller pieces faster than Python joins them, and the view of all memory can count them.
_MAX_GATHERED_PIECE = 16 << 10

Allocate = Callable[[int], NDArray[np.uint8] | None]
"""Gives so many bytes of the caller's own, into which scattered rows are gathered, or None if any memory will do.

Such a caller wants to keep its batches. So a buffer that nothing else uses is writable for it, and needs no other copy.
"""


def gather(segments: Segments, pieces: NDArray[np.int64], allocate: Allocate | None) -> NDArray[Any]:
    """`pieces` has rows of segment, offset and length."""
    size, are_equal = pieces.item(2), _are_equal(pieces[:, 2])
    total = size * len(pieces) if are_equal else int(pieces[:, 2].sum())
    out = allocate(total) if allocate and (are_equal or total > _MAX_GATHERED_PIECE * len(pieces)) else None
    gathered = _gather_equal(segments.addresses(pieces), size, out) if are_equal else None
    if gathered is None:
        views = segments.views
        parts = [views[number][at : at + length] for number, at, length in zip(*pieces.T.tolist())]
        gathered = np.frombuffer(bytearray().join(parts), np.uint8) if out is None else _copy(parts, out)
    if not allocate:
        gathered.setflags(write=False)
    return gathered.view(np.uint8)


def _copy(parts: list[memoryview], out: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """NumPy copies without the GIL, so the training loop runs meanwhile.

    Sharing the copy between two threads measured faster on one processor and slower on another, for more CPU time.
    """
    return np.concatenate([np.frombuffer(part, np.uint8) for part in parts], out=out)


def _gather_equal(addresses: NDArray[np.int64], size: int, out: NDArray[np.uint8] | None) -> NDArray[Any] | None:
    """None for pieces that are better joined one by one."""
    if out is None and size <= _MAX_GATHERED_PIECE:
        return _all_memory(1, size, 1)[addresses - 1]
    # Only `take` can fill `out`, but it wants items that follow one another, as those of one block do.
    items, rests = np.divmod(addresses, size)
    if _are_equal(rests):
        # No view starts at 0.
        lowest = items.min()
        memory = _all_memory(int(rests[0]) + size, size, size)[lowest - 1 : items.max()]
        # It would fill a buffer of its own first: in its default mode, and if `out` lay within what it reads from.
        if out is None or not np.may_share_memory(memory, out):
            return memory.take(items - lowest, out=None if out is None else out.view(memory.dtype), mode="clip")
    return _gather_equal(addresses, size, None) if size <= _MAX_GATHERED_PIECE else None


@functools.lru_cache(maxsize=256)
def _all_memory(start: int, size: int, stride: int) -> NDArray[Any]:
    """Item `i` is the `size` bytes from the address `start + i * stride`, so one index gathers from many segments.

    Most items are not memory at all: never read one that the server did not name, nor print this.
    """
    layout = {"shape": (_ADDRESSES // stride,), "strides": (stride,), "typestr": f"|V{size}"}
    return np.asarray(SimpleNamespace(__array_interface__={"version": 3, "data": (start, True), **layout}))


def _are_equal(numbers: NDArray[np.int64]) -> bool:
    """NumPy's own comparison takes several times as long for so few."""
    listed = numbers.tobytes()
    return listed[8:] == listed[:-8]
