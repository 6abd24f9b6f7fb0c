"""Several datasets as one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ._dataset import Dataset
from ._errors import InvalidRequest
from ._tickets import Fields

# What a ticket says once, for all the components of its mix.
_SHARED_FIELDS = ("decode", "crop", "patch", "row_number")


class Mix(Dataset):
    """The first rows of an endless order. `where`, `pack`, `shuffle` and the like apply to each of its components."""

    def _fields_for_rows(self, rows: list[int]) -> list[Fields]:
        """A mix takes no list of rows, so each run of neighbours is a read."""
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return [{"start": run[0], "stop": run[-1] + 1} for run in runs] if rows else [{"stop": 0}]


def mix(weighted: Iterable[tuple[Dataset, float]], rows: int, *, component_number: str | None = None) -> Mix:
    """Takes rows from each dataset in proportion to its weight. One that runs out begins again.

    Args:
        weighted: Pairs of a dataset and its weight. To mix by tokens, `pack` the datasets first.
        rows: The length of the result, and so of a loader's epoch.
        component_number: The name of a column to add, which says from which of the datasets each row is.
    """
    pairs = list(weighted)
    if not pairs or not all(isinstance(pair, tuple | list) and isinstance(pair[0], Dataset) for pair in pairs):
        raise InvalidRequest("invalid_request: a mix is of pairs, such as [(web, 7), (code, 3)]")
    transport = pairs[0][0]._transport
    if urls := {dataset._transport.url for dataset, _ in pairs} - {transport.url}:
        raise InvalidRequest(f"invalid_request: a mix is of one server's datasets, not of {transport.url} and {urls}")
    # `str` keeps a NumPy float32's 0.7 from becoming 0.699999988.
    components = [dataset.ticket() | {"weight": float(str(weight))} for dataset, weight in pairs]
    ticket: dict[str, Any] = {"mix": components, "stop": rows}
    for field in _SHARED_FIELDS:
        first, *others = [component.pop(field, None) or None for component in components]
        if any(other != first for other in others):
            raise InvalidRequest(f"invalid_request: the datasets of a mix differ in `{field}`; select it on the mix")
        if first:
            ticket[field] = first
    return Mix(transport, ticket | ({"component_number": component_number} if component_number else {}))
