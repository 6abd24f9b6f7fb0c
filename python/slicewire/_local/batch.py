"""Record batches, from frames that say where their buffers lie."""

import itertools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from .gather import Allocate, gather
from .memory import Segments

_HEAD = struct.Struct("<8q")
_PIECE = struct.Struct("<3q")
# A buffer keeps its whole frame alive, so a loop that kept only its labels would keep all rows.
_MIN_KEPT_SHARE_OF_FRAME = 1 / 4


@dataclass(slots=True)
class MappedBatch:
    """It becomes Arrow only on request, since plain tensors reach NumPy several times faster without."""

    builders: "Builders"
    rows: int
    nodes: Sequence[int]
    """The length and the null count of each array."""
    data_buffer_counts: Sequence[int]
    buffers: Sequence[Any]
    """None where one is empty."""
    dictionaries: Mapping[int, pa.Array]

    def __len__(self) -> int:
        return self.rows

    @property
    def schema(self) -> pa.Schema:
        return self.builders.schema

    def has_nulls(self) -> bool:
        return any(self.nodes[1::2])

    def to_arrow(self) -> pa.RecordBatch:
        parts = _Parts.of(self)
        return pa.RecordBatch.from_arrays([build(parts) for build in self.builders.columns], schema=self.schema)


@dataclass(slots=True)
class _Parts:
    """What is left of a batch, as its arrays take their turns."""

    nodes: Iterator[int]
    data_buffer_counts: Iterator[int]
    buffers: Iterator[Any]
    dictionaries: Mapping[int, pa.Array]

    @staticmethod
    def of(batch: MappedBatch) -> "_Parts":
        return _Parts(iter(batch.nodes), iter(batch.data_buffer_counts), iter(batch.buffers), batch.dictionaries)


_Build = Callable[[_Parts], pa.Array]


class Decoder:
    """The frames of one read."""

    def __init__(self, builders: "Builders", segments: Segments, allocate: Allocate | None) -> None:
        self.builders, self.segments, self._allocate = builders, segments, allocate
        self._dictionaries: Mapping[int, pa.Array] = {}

    def add_dictionary(self, frame: bytes) -> None:
        number = _HEAD.unpack_from(frame)[0]
        values = self.builders.dictionary_values[number](_Parts.of(self.batch(frame)[0]))
        # Earlier batches keep the ones that they had.
        self._dictionaries = {**self._dictionaries, number: values}

    def batch(self, frame: bytes | memoryview) -> tuple[MappedBatch, bytes]:
        """With its `app_metadata`."""
        _, rows, metadata_size, carried_size, nodes, view_arrays, buffer_count, _ = _HEAD.unpack_from(frame)
        first_buffer = 2 * nodes + view_arrays
        words = struct.unpack_from(f"<{first_buffer + buffer_count}q", frame, _HEAD.size)
        at, views = _HEAD.size + 8 * len(words), self.segments.views
        carried = memoryview(frame)[len(frame) - carried_size :]
        views[0] = carried.toreadonly()
        buffers: list[Any] = []
        for pieces in words[first_buffer:]:
            if pieces == 0:
                buffers.append(None)
            elif pieces == 1:
                number, offset, size = _PIECE.unpack_from(frame, at)
                may_keep = number == 0 and size >= len(frame) * _MIN_KEPT_SHARE_OF_FRAME
                buffers.append((carried if may_keep else views[number])[offset : offset + size])
            else:
                buffers.append(gather(self.segments, np.ndarray((pieces, 3), "<i8", frame, at), self._allocate))
            at += pieces * _PIECE.size
        batch = MappedBatch(
            self.builders, rows, words[: 2 * nodes], words[2 * nodes : first_buffer], buffers, self._dictionaries
        )
        return batch, bytes(frame[at : at + metadata_size])


class Builders:
    """Makes the arrays of a schema. It raises `KeyError` for the few types of which Python can make none."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self.dictionary_values: list[_Build] = []
        self.columns = [self._builder(kind) for kind in schema.types]

    def _builder(self, kind: pa.DataType) -> _Build:
        if isinstance(kind, pa.BaseExtensionType):
            storage = self._builder(kind.storage_type)
            return lambda parts: kind.wrap_array(storage(parts))
        if isinstance(kind, pa.DictionaryType):
            # A dictionary's number follows those of the dictionaries inside it.
            self.dictionary_values.append(self._builder(kind.value_type))
            number = len(self.dictionary_values) - 1

            def keyed(parts: _Parts) -> pa.Array:
                length, nulls = next(parts.nodes), next(parts.nodes)
                return pa.DictionaryArray.from_buffers(kind, length, _take(parts, 2), parts.dictionaries[number], nulls)

            return keyed
        if not kind.num_fields:
            pa.nulls(0, kind)  # which fails now, if it would for a batch
        children = [self._builder(kind.field(at).type) for at in range(kind.num_fields)]
        has_validity = not (pa.types.is_null(kind) or isinstance(kind, pa.UnionType | pa.RunEndEncodedType))

        def build(parts: _Parts) -> pa.Array:
            length, nulls = next(parts.nodes), next(parts.nodes)
            count = kind.num_buffers + (next(parts.data_buffer_counts) if kind.has_variadic_buffers else 0)
            buffers = _take(parts, count, has_validity)
            return pa.Array.from_buffers(kind, length, buffers, nulls, 0, [child(parts) for child in children])

        return build


def _take(parts: _Parts, count: int, has_validity: bool = True) -> list[pa.Buffer | None]:
    """pyarrow has a place for validity even in the types that have none."""
    validity = next(parts.buffers) if has_validity else None
    rest = itertools.islice(parts.buffers, count - 1)
    return [
        None if validity is None else pa.py_buffer(validity),
        *(pa.py_buffer(b"" if it is None else it) for it in rest),
    ]
