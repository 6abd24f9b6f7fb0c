"""Builds pyarrow arrays from the flat lists in which Arrow's IPC format describes a batch.

IPC walks a schema depth first. For each array it lists a node, which is a length and a null count, and some buffers.
A builder takes one array's entries from those lists, and calls the builders of its children for theirs.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from .._arrow_types import child_types


@dataclass(slots=True)
class BatchCursor:
    """The entries of a batch that no builder has taken yet.

    Attributes:
        nodes: The length and then the null count of each array.
        data_buffer_counts: The number of data buffers of each string view or binary view.
        buffers: The bytes of each buffer, or None where it is empty.
        dictionaries: The values of each dictionary, by its number.
    """

    nodes: Iterator[int]
    data_buffer_counts: Iterator[int]
    buffers: Iterator[Any]
    dictionaries: Mapping[int, pa.Array]

    def take_buffers(self, count: int, *, has_validity: bool) -> list[pa.Buffer | None]:
        """Returns the next array's buffers as pyarrow wants them.

        pyarrow's `count` includes a slot for the validity bitmap, even in the types for which IPC lists none.
        """
        validity = next(self.buffers) if has_validity else None
        taken = [None if validity is None else pa.py_buffer(validity)]
        for buffer in itertools.islice(self.buffers, count - 1):
            taken.append(pa.py_buffer(b"" if buffer is None else buffer))
        return taken


ArrayBuilder = Callable[[BatchCursor], pa.Array]


class SchemaBuilders:
    """The builders for one schema, which are made once and used for all of its batches.

    Attributes:
        columns: The builder of each column.
        dictionary_values: The builder of each dictionary's values, by the dictionary's number.
    """

    def __init__(self, schema: pa.Schema) -> None:
        """Raises `KeyError` for the few types of which pyarrow cannot make an array in Python."""
        self.schema = schema
        self.dictionary_values: list[ArrayBuilder] = []
        self._primitive_builders: dict[pa.DataType, ArrayBuilder] = {}
        self.columns = [self._builder(data_type) for data_type in schema.types]

    def _builder(self, data_type: pa.DataType) -> ArrayBuilder:
        if isinstance(data_type, pa.BaseExtensionType):
            build_storage = self._builder(data_type.storage_type)
            return lambda cursor: data_type.wrap_array(build_storage(cursor))
        if isinstance(data_type, pa.DictionaryType):
            return self._dictionary_builder(data_type)
        if not pa.types.is_primitive(data_type):
            return self._plain_builder(data_type)
        # The thousands of columns of a wide table have few types.
        if data_type not in self._primitive_builders:
            self._primitive_builders[data_type] = self._plain_builder(data_type)
        return self._primitive_builders[data_type]

    def _dictionary_builder(self, data_type: pa.DictionaryType) -> ArrayBuilder:
        # A dictionary's number follows those of the dictionaries inside it, so its values come first.
        build_values = self._builder(data_type.value_type)
        number = len(self.dictionary_values)
        self.dictionary_values.append(build_values)

        def build(cursor: BatchCursor) -> pa.Array:
            length = next(cursor.nodes)
            null_count = next(cursor.nodes)
            buffers = cursor.take_buffers(2, has_validity=True)
            return pa.DictionaryArray.from_buffers(data_type, length, buffers, cursor.dictionaries[number], null_count)

        return build

    def _plain_builder(self, data_type: pa.DataType) -> ArrayBuilder:
        if not data_type.num_fields:
            # An unsupported type fails here, while the read can still move to the network.
            pa.nulls(0, data_type)
        child_builders = [self._builder(child) for child in child_types(data_type)]
        has_validity = not (pa.types.is_null(data_type) or isinstance(data_type, pa.UnionType | pa.RunEndEncodedType))

        def build(cursor: BatchCursor) -> pa.Array:
            length = next(cursor.nodes)
            null_count = next(cursor.nodes)
            buffer_count = data_type.num_buffers
            if data_type.has_variadic_buffers:
                buffer_count += next(cursor.data_buffer_counts)
            buffers = cursor.take_buffers(buffer_count, has_validity=has_validity)
            children = [build_child(cursor) for build_child in child_builders]
            return pa.Array.from_buffers(data_type, length, buffers, null_count, 0, children)

        return build
