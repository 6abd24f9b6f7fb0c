"""Maps the server's segments, and joins pieces of them."""

import ctypes
import functools
import mmap
import os
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_HUGE_PAGE = 2 << 20
_MAP_FIXED, _PROT_NONE = 0x10, 0
_FAILED = ctypes.c_void_p(-1).value
# NumPy gathers smaller pieces faster than Python joins them, and the view of all memory can count them.
_MAX_GATHERED_PIECE = 16 << 10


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


@functools.lru_cache(maxsize=64)
def _pieces_by_address(size: int) -> NDArray[Any]:
    """Item `i` is the `size` bytes from address `i + 1`, so one index gathers from many segments.

    Most items are not memory at all: never read one that the server did not name, nor print this.
    """
    interface = {"version": 3, "data": (1, True), "shape": (1 << 48,), "strides": (1,), "typestr": f"|V{size}"}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


class Segments:
    """Those of one read, by number. Number 0 is what the present frame carries."""

    def __init__(self) -> None:
        self.views = [memoryview(b"")]
        self._addresses = np.zeros(1, np.int64)

    def add(self, key: bytes, size: int, descriptor: int) -> None:
        """It stays mapped while the read, or any array of its bytes, is in use."""
        mapping = _mappings.get(key) or _mappings.setdefault(key, _Mapping(descriptor, size))
        self.views.append(memoryview(pa.foreign_buffer(mapping.address, size, mapping)))
        self._addresses = np.append(self._addresses, mapping.address - 1)

    def joined(self, pieces: NDArray[np.int64]) -> Any:
        """A read-only copy of these rows of segment, offset and length."""
        numbers, offsets, lengths = pieces.T
        size = int(lengths[0])
        if size > _MAX_GATHERED_PIECE or np.count_nonzero(lengths - size):
            views: Sequence[memoryview] = self.views
            return b"".join([views[number][at : at + length] for number, at, length in pieces.tolist()])
        if self.views[0]:
            self._addresses[0] = pa.py_buffer(self.views[0]).address - 1
        gathered = _pieces_by_address(size)[self._addresses[numbers] + offsets]
        gathered.setflags(write=False)
        return gathered.view(np.uint8)
