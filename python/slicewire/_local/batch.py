"""Decodes the frames that say where in shared memory a batch's buffers lie."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from .builders import BatchCursor, SchemaBuilders

_INLINE_SEGMENT = 0
"""The segment number that stands for the bytes in the current frame."""

_HEADER = struct.Struct("<8q")
# Each buffer that is not empty has one piece, which is given as a segment's number, an offset and a length.
_WORDS_PER_PIECE = 3

# A writable buffer keeps its whole frame alive, so a loop that kept only its labels would keep all its rows. A buffer
# with less than this share of the frame is therefore read-only, which makes the loader copy it.
_MIN_WRITABLE_SHARE_OF_FRAME = 1 / 4


@dataclass(slots=True)
class MappedBatch:
    """A batch as a list of buffers, most of which point into shared memory.

    It becomes Arrow only on request, because plain tensors reach NumPy several times faster without that step.
    `BatchCursor` explains the attributes that the two classes share.

    Attributes:
        copied_size: How many of the batch's bytes this process has copied, from the socket or out of a buffer.
    """

    builders: SchemaBuilders
    rows: int
    nodes: Sequence[int]
    data_buffer_counts: Sequence[int]
    buffers: Sequence[Any]
    dictionaries: Mapping[int, pa.Array]
    copied_size: int

    def __len__(self) -> int:
        return self.rows

    @property
    def schema(self) -> pa.Schema:
        """The schema of the batch's stream."""
        return self.builders.schema

    def has_nulls(self) -> bool:
        """Tells whether any array of the batch has a null, at any depth."""
        null_counts = self.nodes[1::2]
        return any(null_counts)

    def cursor(self) -> BatchCursor:
        """Returns a cursor at the batch's first array."""
        return BatchCursor(iter(self.nodes), iter(self.data_buffer_counts), iter(self.buffers), self.dictionaries)

    def to_arrow(self) -> pa.RecordBatch:
        """Wraps the buffers in a record batch, without a copy."""
        cursor = self.cursor()
        columns = [build(cursor) for build in self.builders.columns]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)


ReceivedBatch: TypeAlias = pa.RecordBatch | MappedBatch
"""A batch as it arrives from the network, or from shared memory."""


def as_arrow(batch: ReceivedBatch) -> pa.RecordBatch:
    """Returns a batch as Arrow, whichever way it arrived."""
    if isinstance(batch, MappedBatch):
        return batch.to_arrow()
    return batch


class SharedMemory:
    """The segments and buffers that the frames of one read may refer to, by their numbers.

    Each stays mapped until the read releases it or ends, and after that while any array of its bytes is in use.

    Attributes:
        views: The bytes of each segment or buffer.
        numbers_to_copy: The buffers that must go back to the server at once, so that no batch may point into them.
    """

    def __init__(self) -> None:
        self.views: dict[int, memoryview] = {}
        self.numbers_to_copy: set[int] = set()
        self._last_segment_number = 0

    def add_segment(self, view: memoryview) -> None:
        """Segments are numbered from 1, in the order in which they arrive."""
        self._last_segment_number += 1
        self.views[self._last_segment_number] = view

    def add_buffer(self, number: int, view: memoryview, may_keep: bool) -> None:
        """Buffers have negative numbers, which last as long as their connection."""
        self.views[number] = view
        if not may_keep:
            self.numbers_to_copy.add(number)

    def release(self, number: int) -> None:
        """Lets go of a segment or a buffer that the next batches do not use."""
        del self.views[number]
        self.numbers_to_copy.discard(number)


class BatchDecoder:
    """Decodes the batch frames and dictionary frames of one read."""

    def __init__(self, builders: SchemaBuilders, memory: SharedMemory) -> None:
        self._builders = builders
        self._memory = memory
        self._dictionaries: Mapping[int, pa.Array] = {}

    def add_dictionary(self, frame: bytes) -> None:
        """Takes a dictionary's values for the batches that follow."""
        number = _HEADER.unpack_from(frame)[0]
        batch, _metadata = self.decode(frame)
        values = self._builders.dictionary_values[number](batch.cursor())
        # The mapping is copied, so that earlier batches keep the dictionaries that they had.
        self._dictionaries = {**self._dictionaries, number: values}

    def decode(self, frame: bytes | memoryview) -> tuple[MappedBatch, bytes]:
        """Returns a frame's batch and its `app_metadata`.

        A frame has a header, three lists of counts, the pieces, the metadata, and last the inline bytes. Those are the
        buffers that the server sent through the socket, because they are not in shared memory.
        """
        header = _HEADER.unpack_from(frame)
        _, rows, metadata_size, inline_size, node_count, view_array_count, buffer_count, piece_count = header
        nodes_end = 2 * node_count
        view_arrays_end = nodes_end + view_array_count
        counts_end = view_arrays_end + buffer_count
        word_count = counts_end + _WORDS_PER_PIECE * piece_count
        words = struct.unpack_from(f"<{word_count}q", frame, _HEADER.size)

        memory = self._memory
        buffers: list[Any] = []
        copied_size = inline_size
        position = counts_end
        for has_piece in words[view_arrays_end:counts_end]:
            if not has_piece:
                buffers.append(None)
                continue
            segment, offset, size = words[position : position + _WORDS_PER_PIECE]
            position += _WORDS_PER_PIECE
            if segment == _INLINE_SEGMENT:
                buffers.append(_inline_buffer(frame, len(frame) - inline_size + offset, size))
            elif segment in memory.numbers_to_copy:
                copied_size += size
                buffers.append(_private_copy(memory.views[segment][offset : offset + size]))
            else:
                buffers.append(memory.views[segment][offset : offset + size])

        nodes = words[:nodes_end]
        data_buffer_counts = words[nodes_end:view_arrays_end]
        batch = MappedBatch(self._builders, rows, nodes, data_buffer_counts, buffers, self._dictionaries, copied_size)
        if not metadata_size:
            return batch, b""
        metadata_start = _HEADER.size + 8 * word_count
        return batch, bytes(frame[metadata_start : metadata_start + metadata_size])


def _inline_buffer(frame: bytes | memoryview, start: int, size: int) -> memoryview:
    buffer = memoryview(frame)[start : start + size]
    if size < len(frame) * _MIN_WRITABLE_SHARE_OF_FRAME:
        return buffer.toreadonly()
    return buffer


def _private_copy(buffer: memoryview) -> memoryview:
    """The copy is writable only if `buffer` is. NumPy makes it without the GIL."""
    copy = np.array(buffer)
    copy.setflags(write=not buffer.readonly)
    return copy.data
