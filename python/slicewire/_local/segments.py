"""Maps the server's segments, which hold its datasets, read-only."""

import weakref

import pyarrow as pa

from .mapping import Mapping

# All reads of this process share a segment's mapping, which they find by the key that the server gives the segment.
_mappings: weakref.WeakValueDictionary[bytes, Mapping] = weakref.WeakValueDictionary()


def map_segment(key: bytes, size: int, descriptor: int) -> memoryview:
    """Returns a segment's bytes, which stay mapped while any view of them is in use. The caller closes `descriptor`."""
    mapping = _mappings.get(key)
    if mapping is None:
        mapping = _mappings.setdefault(key, Mapping(descriptor, size, is_writable=False))
    # The buffer owns the mapping, so every array that points into the buffer keeps the mapping alive.
    return memoryview(pa.foreign_buffer(mapping.address, size, mapping))
