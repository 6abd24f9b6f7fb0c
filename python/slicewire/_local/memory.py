"""Maps the server's segments."""

import ctypes
import functools
import mmap
import os
import weakref

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_HUGE_PAGE = 2 << 20
_MAP_FIXED, _PROT_NONE = 0x10, 0
_FAILED = ctypes.c_void_p(-1).value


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


class Segments:
    """Those of one read, by number. Number 0 is what the present frame carries."""

    def __init__(self) -> None:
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

    def addresses(self, pieces: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those of these rows of segment, offset and length."""
        if self.views[0]:
            self._addresses[0] = pa.py_buffer(self.views[0]).address
        return self._addresses[pieces[:, 0]] + pieces[:, 1]
