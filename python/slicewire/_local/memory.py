"""Maps the server's segments, and joins pieces of them."""

import ctypes
import functools
import mmap
import os
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_HUGE_PAGE = 2 << 20
_MAP_FIXED, _PROT_NONE = 0x10, 0
_ADDRESSES = 1 << 48
_FAILED = ctypes.c_void_p(-1).value
# NumPy gathers smaller pieces faster than Python joins them, and the view of all memory can count them.
_MAX_GATHERED_PIECE = 16 << 10
# Less stays in the CPU's cache, so a second copy costs less than asking for the memory does.
_MIN_ALLOCATED_BYTES = 2 << 20

Allocate = Callable[[int], NDArray[np.uint8]]
"""Gives so many bytes of the caller's own, into which scattered rows are gathered."""


@functools.cache
def _libc() -> ctypes.CDLL:
    """Python's own `mmap` keeps a descriptor for each mapping, and cannot choose an address."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


def _map(address: int, size: int, access: int, flags: int, descriptor: int) -> int:
    if (mapped := _libc().mmap(address, size, access, flags, descriptor, 0)) == _FAILED:
        raise OSError(ctypes.get_errno(), f"cannot map shared memory: {os.strerror(ctypes.get_errno())}")
    return int(mapped)


class _Mapping:
    """It begins at the edge of a huge page, since only then does it get them."""

    def __init__(self, descriptor: int, size: int) -> None:
        room = _map(0, size + _HUGE_PAGE, _PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        weakref.finalize(self, _libc().munmap, room, size + _HUGE_PAGE).atexit = False
        self.address = _map(room + -room % _HUGE_PAGE, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor)


_mappings: weakref.WeakValueDictionary[bytes, _Mapping] = weakref.WeakValueDictionary()


@functools.lru_cache(maxsize=256)
def _all_memory(start: int, size: int, stride: int) -> NDArray[Any]:
    """Item `i` is the `size` bytes from the address `start + i * stride`, so one index gathers from many segments.

    Most items are not memory at all: never read one that the server did not name, nor print this.
    """
    layout = {"shape": (_ADDRESSES // stride,), "strides": (stride,), "typestr": f"|V{size}"}
    return np.asarray(SimpleNamespace(__array_interface__={"version": 3, "data": (start, True), **layout}))


def _gather(addresses: NDArray[np.int64], size: int, out: NDArray[np.uint8] | None) -> NDArray[Any] | None:
    """None for pieces that are better joined one by one."""
    items, rests = np.divmod(addresses, size)
    # `take` is a tenth faster, but wants items that follow one another, as those of one block do. No view starts at 0.
    if _are_equal(rests):
        memory = _all_memory(int(rests[0]) + size, size, size)
        if out is None:
            return memory.take(items - 1, mode="clip")
        # It would fill a buffer of its own first: in its default mode, and if `out` lay within what it reads from.
        lowest = items.min()
        if not np.may_share_memory(memory := memory[lowest - 1 : items.max()], out):
            return memory.take(items - lowest, out=out.view(memory.dtype), mode="clip")
    return _all_memory(1, size, 1)[addresses - 1] if size <= _MAX_GATHERED_PIECE else None


def _are_equal(numbers: NDArray[np.int64]) -> bool:
    """NumPy's own comparison takes several times as long for so few."""
    listed = numbers.tobytes()
    return listed[8:] == listed[:-8]


class Segments:
    """Those of one read, by number. Number 0 is what the present frame carries."""

    def __init__(self, allocate: Allocate | None) -> None:
        self._allocate = allocate
        self.views = {0: memoryview(b"")}
        self._count = 1
        self._addresses = np.zeros(16, np.int64)

    def add(self, key: bytes, size: int, descriptor: int) -> None:
        """It stays mapped until the read ends or releases it, and then while any array of its bytes is in use."""
        mapping = _mappings.get(key) or _mappings.setdefault(key, _Mapping(descriptor, size))
        self.views[self._count] = memoryview(pa.foreign_buffer(mapping.address, size, mapping))
        if self._count == len(self._addresses):
            self._addresses = np.concatenate([self._addresses, np.zeros_like(self._addresses)])
        self._addresses[self._count] = mapping.address
        self._count += 1

    def release(self, number: int) -> None:
        del self.views[number]

    def joined(self, pieces: NDArray[np.int64]) -> Any:
        """A read-only copy of these rows of segment, offset and length."""
        size, views, are_equal = pieces.item(2), self.views, _are_equal(pieces[:, 2])
        total = size * len(pieces) if are_equal or not self._allocate else int(pieces[:, 2].sum())
        is_large = total >= _MIN_ALLOCATED_BYTES and (are_equal or total > _MAX_GATHERED_PIECE * len(pieces))
        out = self._allocate(total) if self._allocate and is_large else None
        if are_equal:
            if views[0]:
                self._addresses[0] = pa.py_buffer(views[0]).address
            if (gathered := _gather(self._addresses[pieces[:, 0]] + pieces[:, 1], size, out)) is not None:
                gathered.setflags(write=False)
                return gathered.view(np.uint8)
        if out is None:
            return b"".join([views[number][at : at + length] for number, at, length in pieces.tolist()])
        place, end = out.data, 0
        for number, at, length in pieces.tolist():
            place[end : (end := end + length)] = views[number][at : at + length].cast("B")
        return place.toreadonly()
