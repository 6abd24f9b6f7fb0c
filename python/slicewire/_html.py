"""How a notebook shows a dataset."""

from html import escape
from typing import TYPE_CHECKING

import pyarrow as pa

from ._errors import Error
from ._to_numpy import Layout

if TYPE_CHECKING:
    from ._dataset import Dataset

_ROWS = 5
_MAX_COLUMNS = 100
_MAX_CELL_CHARACTERS = 60


def as_html(dataset: "Dataset") -> str:
    """A line for each column, with its first values unless those are tensors or bytes, which may be huge."""
    fields = list(dataset.schema)[:_MAX_COLUMNS]
    small = [field.name for field in fields if _is_small(field.type)]
    try:
        first = dataset.table(columns=small, limit=_ROWS).to_pydict() if small else {}
    except (Error, ValueError):
        first = {}
    lines = [[field.name, str(Layout.of(field)), *map(str, first.get(field.name, []))] for field in fields]
    if left_out := len(dataset.schema) - len(fields):
        lines.append([f"and {left_out:,} more columns"])
    body = "".join(f"<tr>{''.join(map(_cell, line))}</tr>" for line in lines)
    title = f"<b>{escape(dataset.name)}</b>: {len(dataset):,} rows, version {escape(dataset.version)}"
    head = f'<tr><th>Column</th><th>Type</th><th colspan="{_ROWS}">First rows</th></tr>'
    return f"<div><p>{title}</p><table><thead>{head}</thead><tbody>{body}</tbody></table></div>"


def _cell(text: str) -> str:
    return f"<td>{escape(text if len(text) <= _MAX_CELL_CHARACTERS else text[:_MAX_CELL_CHARACTERS] + '…')}</td>"


def _is_small(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_small(kind.value_type)
    return bool(pa.types.is_primitive(kind) or kind in (pa.string(), pa.large_string(), pa.string_view()))
