"""Chooses the lanes of a loader's shuffle, for datasets that are served on demand and do not fit in memory."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from .._errors import NotFound
from .._tickets import Fields, components
from .._transport import Transport

Lanes = Sequence[int]
"""One number for each of a ticket's components. 0 stands for a full shuffle."""

# Shares of the server's memory limit. Beside the open chunks it needs room for those that it fetches ahead.
_FITTING_SHARE = 0.7
_OPEN_SHARE = 0.4
# A lane's rows are permuted within stretches, which reach this far into its next chunks.
_STRETCH_REACH = 255
# An epoch fetches about 1 + 2 x lanes / chunks times the data, so this keeps it within 1.1 times.
_CHUNKS_PER_LANE = 20
# With fewer lanes, a batch would be too poorly mixed to be worth the bytes that it saves.
_ENOUGH_LANES = 16
_FIELDS_OF_ROWS = ("dataset", "version", "where", "fraction", "window", "pack", "context")


@dataclass(frozen=True)
class _Footprint:
    """Of the columns that one component reads, without those in which each row is a chunk of its own."""

    bytes: float
    chunks: int
    lane_bytes: float


def choose_lanes(transport: Transport, ticket: Fields, world: int, batch_rows: int) -> Lanes:
    """It depends on nothing that differs between ranks."""
    footprints = [_footprint(transport, own, ticket.get("columns")) for own in components(ticket)]
    on_demand = [footprint for footprint in footprints if footprint]
    limit = transport.ask(lambda server: server.stats())["memory_limit"] if on_demand else 0
    if sum(footprint.bytes for footprint in on_demand) <= _FITTING_SHARE * limit:
        return [0] * len(footprints)
    # Rows so large that a lane's stretch of them does not fit, as maps are, have few to a chunk. So little is wasted.
    if sum(footprint.lane_bytes for footprint in on_demand) > _FITTING_SHARE * limit:
        return [0] * len(footprints)
    fitting = max(1, int(_OPEN_SHARE * limit / sum(footprint.lane_bytes for footprint in on_demand)))
    if fitting < _ENOUGH_LANES:
        needed = _ENOUGH_LANES * sum(footprint.lane_bytes for footprint in on_demand) / _OPEN_SHARE
        warnings.warn(
            f"the server has room for only {fitting} lanes, so rows that are sorted will be poorly mixed; start it "
            f"with a --memory-limit of {math.ceil(needed / 2**20)}MiB or more, read fewer columns, or give `lanes`",
            stacklevel=4,
        )
    if "mix" in ticket:
        return [min(fitting, _worthwhile(footprint)) if footprint else 0 for footprint in footprints]
    # With whole steps, each rank has its own lanes, and each replica only its ranks'. Half the replicas may fail.
    step, most = world * batch_rows, _worthwhile(on_demand[0])
    in_whole_steps = min(fitting * max(1, min(transport.replicas, world) // 2), most) // step * step
    return [in_whole_steps or min(fitting, most)]


def _worthwhile(footprint: _Footprint) -> int:
    return max(footprint.chunks // _CHUNKS_PER_LANE, _ENOUGH_LANES)


def _footprint(transport: Transport, component: Fields, columns: Sequence[str] | None) -> _Footprint | None:
    """None if lanes would not help, or cannot be had."""
    if component.get("split") or component.get("rows") is not None or component.get("weight") == 0:
        return None
    try:
        described = transport.ask(lambda server: server.describe(component["dataset"]))
    except NotFound:
        # An earlier release has no route by which a forked process could ask, and no such datasets.
        return None
    if not described.get("on_demand"):
        return None
    names = component["pack"]["columns"] if component.get("pack") else component.get("columns") or columns
    read = [column for column in described["columns"] if not names or column["name"] in names]
    shared = [column for column in read if column["bytes"] and column["chunks"] < described["rows"]]
    if not (size := sum(column["bytes"] for column in shared)):
        return None
    rows = transport.outline({name: component[name] for name in _FIELDS_OF_ROWS if name in component})[2]
    chunk_bytes = described["largest_chunk_bytes"] * size / sum(column["bytes"] for column in described["columns"])
    chunks = max(shared, key=lambda column: column["bytes"])["chunks"]
    return _Footprint(size, chunks, min(size, chunk_bytes + _STRETCH_REACH * size / max(1, rows)))
