"""A dataset as a source of Polars, which hands its columns, its simple filters and its row limit to the server."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from ._dataset import Dataset
from ._selection import narrowest_column
from ._server import as_arrow

# With any other field, a `where` would do more than leave out some of the dataset's rows.
_FILTERABLE = frozenset(["dataset", "version", "where", "fraction", "columns", "crop", "row_number"])
_COMPARISONS = {"Eq": "=", "NotEq": "<>", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_BETWEEN = {"Both": (">=", "<="), "Left": (">=", "<"), "Right": (">", "<="), "None": (">", "<")}
# Well within what the server takes.
_MAX_FILTER_CHARACTERS = 2_000


def scan(dataset: Dataset) -> pl.LazyFrame:
    ticket = dataset.ticket()
    kinds = {field.name: field.type for field in dataset.schema if field.name != ticket.get("row_number")}

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        fields: dict[str, Any] = {"limit": rows}
        if columns is not None:
            used = dict.fromkeys([*columns, *([] if predicate is None else predicate.meta.root_names())])
            fields["columns"] = list(used) or [narrowest_column(ticket, dataset.schema)]
        # Polars counts the rows of its limit before it filters them.
        if predicate is not None and rows is None and ticket.keys() <= _FILTERABLE:
            fields["where"] = _where(predicate, kinds)
        with closing(dataset._transport.chunks(dataset.ticket(**fields))) as chunks:
            for batch, _metadata in chunks:
                frame = pl.DataFrame(as_arrow(batch))
                frame = frame if predicate is None else frame.filter(predicate)
                yield frame.select(columns) if columns else frame

    return register_io_source(frames, schema=pl.DataFrame(pa.Table.from_batches([], dataset.schema)).schema)


def _where(predicate: pl.Expr, kinds: Mapping[str, pa.DataType]) -> str | None:
    """It keeps every row that `predicate` does, and may keep more. What is not understood is left to Polars."""
    try:
        tree = json.loads(predicate.meta.serialize(format="json"))
    except pl.exceptions.PolarsError:
        return None
    text = _condition(tree, kinds)
    return text if text and len(text) <= _MAX_FILTER_CHARACTERS and text.count("(") < 32 else None


def _condition(node: Any, kinds: Mapping[str, pa.DataType]) -> str | None:
    match node:
        case {"BinaryExpr": {"left": left, "op": "And" | "LogicalAnd", "right": right}}:
            return " AND ".join(filter(None, [_condition(left, kinds), _condition(right, kinds)])) or None
        case {"BinaryExpr": {"left": left, "op": "Or" | "LogicalOr", "right": right}}:
            first, second = _condition(left, kinds), _condition(right, kinds)
            return f"({first} OR {second})" if first and second else None
        case {"BinaryExpr": {"left": left, "op": str(operator), "right": right}} if operator in _COMPARISONS:
            return _comparison(left, _COMPARISONS[operator], right, kinds)
        case {"Function": {"input": [column, low, high], "function": {"Boolean": {"IsBetween": {"closed": closed}}}}}:
            bounds = zip(_BETWEEN.get(closed, ()), (low, high))
            return " AND ".join(filter(None, [_comparison(column, *bound, kinds) for bound in bounds])) or None
        case {"Function": {"input": [{"Column": name}], "function": {"Boolean": "IsNull" | "IsNotNull" as test}}}:
            return f"{_quoted(name)} IS {'NULL' if test == 'IsNull' else 'NOT NULL'}" if name in kinds else None
        case {
            "Function": {"input": [{"Column": name}, {"Literal": _} as listed], "function": {"Boolean": {"IsIn": _}}}
        }:
            values = pl.select(pl.Expr.deserialize(json.dumps(listed).encode(), format="json")).to_series().explode()
            if name in kinds and 0 < len(values) <= _MAX_FILTER_CHARACTERS and not values.has_nulls():
                texts = [_literal(str(values.dtype), value, kinds[name]) or "" for value in values]
                return f"{_quoted(name)} IN ({', '.join(texts)})" if all(texts) else None
        case {"Column": name} if kinds.get(name) == pa.bool_():
            return _quoted(name)
    return None


def _comparison(column: Any, operator: str, literal: Any, kinds: Mapping[str, pa.DataType]) -> str | None:
    match column, literal:
        case {"Column": name}, {"Literal": {"Scalar": dict(typed)} | {"Dyn": dict(typed)}} if name in kinds:
            text = _literal(*next(iter(typed.items())), kinds[name])
            return text and f"{_quoted(name)} {operator} {text}"
    return None


def _literal(name: str, value: Any, kind: pa.DataType) -> str | None:
    """Only one that Polars and the server are sure to compare alike with a column of this `kind`."""
    if name.startswith(("Int", "UInt")) and pa.types.is_integer(kind):
        return str(value)
    if name in ("String", "Str") and kind in (pa.string(), pa.large_string(), pa.string_view()):
        return "'" + str(value).replace("'", "''") + "'"
    if (
        (name, kind) in (("Float32", pa.float32()), ("Float64", pa.float64()))
        and value is not None
        and math.isfinite(value)
    ):
        return f"{float(np.float32(value)) if name == 'Float32' else value:.17e}"
    return None


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
