"""Offers a dataset to Polars as a lazy source, which pushes columns, simple filters and row limits to the server."""

import json
import math
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from ._arrow_types import STRING_TYPES
from ._selection import placeholder_column
from ._tickets import Fields, quote_name

# With any other field in the ticket, a `where` would do more than leave out some of the rows that Polars expects.
_FIELDS_THAT_ALLOW_FILTERS = frozenset(["dataset", "version", "where", "fraction", "columns", "crop", "row_number"])

_SQL_COMPARISONS = {"Eq": "=", "NotEq": "<>", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
# Maps the closed ends of `is_between` to the comparisons with its lower and its upper bound.
_SQL_BOUNDS = {"Both": (">=", "<="), "Left": (">=", "<"), "Right": (">", "<="), "None": (">", "<")}

# These are well within the size and the depth that the server takes.
_MAX_FILTER_CHARACTERS = 2_000
_MAX_FILTER_PARENTHESES = 31

_ColumnTypes = Mapping[str, pa.DataType]


def scan(
    ticket: Fields, schema: pa.Schema, read: Callable[[Fields], Generator[pa.RecordBatch, None, None]]
) -> pl.LazyFrame:
    """Returns a lazy frame of the dataset that has this ticket and schema. `read` takes further ticket fields."""
    # The server's `where` cannot name the column that `row_number` adds.
    column_types = {field.name: field.type for field in schema if field.name != ticket.get("row_number")}

    def read_frames(
        columns: list[str] | None, predicate: pl.Expr | None, row_limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        fields: dict[str, Any] = {"limit": row_limit}
        if columns is not None:
            filtered_columns = [] if predicate is None else predicate.meta.root_names()
            needed_columns = list(dict.fromkeys([*columns, *filtered_columns]))
            fields["columns"] = needed_columns or [placeholder_column(ticket, schema)]
        # Polars counts the rows of its limit before it filters them, and the server counts them afterwards.
        if predicate is not None and row_limit is None and ticket.keys() <= _FIELDS_THAT_ALLOW_FILTERS:
            fields["where"] = _predicate_to_sql(predicate, column_types)
        with closing(read(fields)) as batches:
            for batch in batches:
                frame = pl.DataFrame(batch)
                if predicate is not None:
                    frame = frame.filter(predicate)
                yield frame.select(columns) if columns else frame

    empty_frame = pl.DataFrame(pa.Table.from_batches([], schema))
    return register_io_source(read_frames, schema=empty_frame.schema)


def _predicate_to_sql(predicate: pl.Expr, column_types: _ColumnTypes) -> str | None:
    """Returns a condition that keeps every row that `predicate` keeps, and maybe more, or None to keep all rows.

    Polars applies the whole predicate afterwards, so whatever is not understood here can be left out.
    """
    try:
        tree = json.loads(predicate.meta.serialize(format="json"))
    except pl.exceptions.PolarsError:
        return None
    sql = _node_to_sql(tree, column_types)
    if sql is None or len(sql) > _MAX_FILTER_CHARACTERS or sql.count("(") > _MAX_FILTER_PARENTHESES:
        return None
    return sql


def _node_to_sql(node: Any, column_types: _ColumnTypes) -> str | None:
    """Translates one node of the JSON form of a Polars expression."""
    match node:
        case {"BinaryExpr": {"left": left, "op": "And" | "LogicalAnd", "right": right}}:
            return _all_of([_node_to_sql(left, column_types), _node_to_sql(right, column_types)])
        case {"BinaryExpr": {"left": left, "op": "Or" | "LogicalOr", "right": right}}:
            left_sql = _node_to_sql(left, column_types)
            right_sql = _node_to_sql(right, column_types)
            if left_sql and right_sql:
                return f"({left_sql} OR {right_sql})"
        case {"BinaryExpr": {"left": left, "op": str(operator), "right": right}} if operator in _SQL_COMPARISONS:
            return _comparison_to_sql(left, _SQL_COMPARISONS[operator], right, column_types)
        case {"Function": {"input": [column, low, high], "function": {"Boolean": {"IsBetween": {"closed": closed}}}}}:
            bounds = zip(_SQL_BOUNDS.get(closed, ()), (low, high))
            return _all_of([_comparison_to_sql(column, operator, bound, column_types) for operator, bound in bounds])
        case {"Function": {"input": [{"Column": name}], "function": {"Boolean": "IsNull"}}} if name in column_types:
            return f"{quote_name(name)} IS NULL"
        case {"Function": {"input": [{"Column": name}], "function": {"Boolean": "IsNotNull"}}} if name in column_types:
            return f"{quote_name(name)} IS NOT NULL"
        case {"Function": {"input": [{"Column": name}, values], "function": {"Boolean": {"IsIn": _}}}}:
            if name in column_types and "Literal" in values:
                return _in_list_to_sql(name, values, column_types[name])
        case {"Column": name} if column_types.get(name) == pa.bool_():
            return quote_name(name)
    return None


def _all_of(conditions: list[str | None]) -> str | None:
    """Joins the conditions that were understood. Leaving out the others only keeps more rows."""
    understood = [condition for condition in conditions if condition]
    return " AND ".join(understood) or None


def _comparison_to_sql(column: Any, operator: str, literal: Any, column_types: _ColumnTypes) -> str | None:
    match column, literal:
        case {"Column": name}, {"Literal": {"Scalar": dict(typed)} | {"Dyn": dict(typed)}} if name in column_types:
            polars_type, value = next(iter(typed.items()))
            value_sql = _literal_to_sql(polars_type, value, column_types[name])
            if value_sql:
                return f"{quote_name(name)} {operator} {value_sql}"
    return None


def _in_list_to_sql(name: str, literal: Any, column_type: pa.DataType) -> str | None:
    expression = pl.Expr.deserialize(json.dumps(literal).encode(), format="json")
    values = pl.select(expression).to_series().explode()
    if not 0 < len(values) <= _MAX_FILTER_CHARACTERS or values.has_nulls():
        return None
    texts = []
    for value in values:
        text = _literal_to_sql(str(values.dtype), value, column_type)
        if text is None:
            return None
        texts.append(text)
    return f"{quote_name(name)} IN ({', '.join(texts)})"


def _literal_to_sql(polars_type: str, value: Any, column_type: pa.DataType) -> str | None:
    """Translates a literal only if Polars and the server are sure to compare it alike with a column of this type."""
    if polars_type.startswith(("Int", "UInt")) and pa.types.is_integer(column_type):
        return str(value)
    if polars_type in ("String", "Str") and column_type in STRING_TYPES:
        return "'" + str(value).replace("'", "''") + "'"
    is_float32 = polars_type == "Float32" and column_type == pa.float32()
    is_float64 = polars_type == "Float64" and column_type == pa.float64()
    if not (is_float32 or is_float64) or value is None or not math.isfinite(value):
        return None
    if is_float32:
        value = float(np.float32(value))
    return f"{value:.17e}"
