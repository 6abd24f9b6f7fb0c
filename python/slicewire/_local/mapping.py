"""Maps the files that the server shares into this process."""

import ctypes
import functools
import mmap
import os
import weakref

_HUGE_PAGE_BYTES = 2 << 20

# Python's `mmap` module lacks these constants of Linux.
_MAP_FIXED = 0x10
_PROT_NONE = 0
_MREMAP_MAYMOVE = 1
_MREMAP_FIXED = 2
_MAP_FAILED = ctypes.c_void_p(-1).value

_READ_AND_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS


class Mapping:
    """One mapped file, which is unmapped when this object is garbage-collected.

    Attributes:
        address: Where the file's first byte lies, which is at the edge of a huge page.
    """

    def __init__(self, descriptor: int, size: int, *, is_writable: bool) -> None:
        """The caller closes `descriptor`."""
        # Only a mapping that begins at the edge of a huge page gets huge pages. So a larger range of addresses is
        # reserved first, and the file is mapped at the first such edge in it.
        reserved_size = size + _HUGE_PAGE_BYTES
        reserved_address = _mmap(0, reserved_size, _PROT_NONE, _PRIVATE)
        unmap = weakref.finalize(self, _libc().munmap, reserved_address, reserved_size)
        # Other threads and exit handlers may still read the arrays while Python ends.
        unmap.atexit = False
        aligned_address = reserved_address + -reserved_address % _HUGE_PAGE_BYTES
        protection = _READ_AND_WRITE if is_writable else mmap.PROT_READ
        self.address = _mmap(aligned_address, size, protection, mmap.MAP_SHARED | _MAP_FIXED, descriptor)
        self.size = size

    def replace_with_copy(self) -> None:
        """Puts a private copy of the bytes at their address. No other thread may be using them."""
        copy_address = _mmap(0, self.size, _READ_AND_WRITE, _PRIVATE)
        ctypes.memmove(copy_address, self.address, self.size)
        flags = _MREMAP_MAYMOVE | _MREMAP_FIXED
        _check_address(_libc().mremap(copy_address, self.size, self.size, flags, self.address))

    def replace_with_nothing(self) -> None:
        """Lets go of the file, and keeps its addresses reserved. No array may point into it."""
        _mmap(self.address, self.size, _PROT_NONE, _PRIVATE | _MAP_FIXED)


@functools.cache
def _libc() -> ctypes.CDLL:
    """Python's own `mmap` keeps a descriptor open for each mapping, and cannot choose an address."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.mremap.restype = ctypes.c_void_p
    libc.mremap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


def _mmap(address: int, size: int, protection: int, flags: int, descriptor: int = -1) -> int:
    return _check_address(_libc().mmap(address, size, protection, flags, descriptor, 0))


def _check_address(address: int) -> int:
    if address == _MAP_FAILED:
        errno = ctypes.get_errno()
        raise OSError(errno, f"cannot map shared memory: {os.strerror(errno)}")
    return address
