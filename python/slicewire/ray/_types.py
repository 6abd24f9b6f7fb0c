"""Types on the way to Ray, and back from it. Ray infers each block's types anew from its values."""

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
from ray.data.extensions import ArrowTensorTypeV2

from .._to_numpy import Layout


def for_ray(table: pa.Table) -> pa.Table:
    """Ray makes arrays of Arrow's tensors only if they hold numbers, so masks and times get its own tensor type."""
    for at, field in enumerate(table.schema):
        if not isinstance(field.type, pa.FixedShapeTensorType) or field.type.permutation:
            continue
        if pa.types.is_boolean(element := field.type.value_type) or pa.types.is_timestamp(element):
            own = ArrowTensorTypeV2(tuple(field.type.shape), element)
            chunks = [own.wrap_array(chunk.storage.cast(own.storage_type)) for chunk in table[at].chunks]
            table = table.set_column(at, field.with_type(own), pa.chunked_array(chunks, own))
    return table


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """The first, where a type of only nulls gives way to that of another."""
    first, *others = schemas
    fields = {field.name: field for field in first}
    for field in (field for schema in others for field in schema if field.name in fields):
        fields[field.name] = _known(fields[field.name], field)
    return pa.schema(fields.values(), first.metadata)


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """No value changes. A column that means something else stays as it is, for the server to refuse."""
    wanted = {field.name: field for field in schema}
    for at, own in enumerate(table.schema):
        field = wanted.get(own.name, own)
        if field.type == own.type:
            continue
        if _known(own, field).type == field.type:
            table = table.set_column(at, field, table[at].cast(field.type))
        elif (layout := Layout.of(own)).is_flat and layout == Layout.of(field):
            storage = getattr(field.type, "storage_type", field.type)
            chunks = [getattr(chunk, "storage", chunk).cast(storage).view(field.type) for chunk in table[at].chunks]
            table = table.set_column(at, field, pa.chunked_array(chunks, field.type))
    return table


def _known(own: pa.Field, other: pa.Field) -> pa.Field:
    with suppress(pa.ArrowException):
        return pa.unify_schemas([pa.schema([own]), pa.schema([other])]).field(0)
    return own
