"""Tickets as JSON, their versions, and the arithmetic of their steps."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

Fields = Mapping[str, Any]
Versions = Sequence[str | None]
"""One for each of a ticket's components. None stands for whichever is current."""


def _plain(value: Any) -> Any:
    """NumPy's and torch's numbers and arrays, and ranges."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_plain)


def to_json(fields: Fields) -> bytes:
    return _ENCODER.encode(fields).encode()


def components(ticket: Fields) -> Sequence[Fields]:
    """The tickets that name its datasets: the components of its mix, or else itself."""
    return ticket.get("mix") or [ticket]


def pinned_versions(ticket: Fields) -> set[tuple[str, str]]:
    """Each dataset's name with its version, where the ticket gives one."""
    return {(own["dataset"], own["version"]) for own in components(ticket) if own.get("version")}


def at_versions(ticket: Fields, versions: Versions) -> dict[str, Any]:
    pinned = [{**own, "version": version} for own, version in zip(components(ticket), versions, strict=True)]
    return {**ticket, "mix": pinned} if "mix" in ticket else pinned[0]


def versions_in(metadata: Fields) -> Versions:
    """Those that a stream's metadata names."""
    return metadata.get("versions") or [metadata["version"]]


def unsharded(ticket: Fields) -> Fields:
    """The rows that all ranks share between them."""
    return {name: value for name, value in ticket.items() if name != "shard"}


def count_steps(ticket: Fields, rows: int) -> int:
    """How many batches a sharded ticket has, if `rows` are left after its `skip` and `limit`."""
    shard = ticket["shard"]
    steps, left = divmod(rows, shard["world"] * ticket["batch_rows"])
    steps += bool(left and shard.get("tail") != "drop")
    return len(range(shard.get("worker") or 0, steps, shard.get("workers") or 1))


def rest_of(ticket: Fields, batches: int, rows: int) -> Fields:
    """The ticket for what follows the first `batches` of this one's stream, which held `rows`."""
    if shard := ticket.get("shard"):
        rows = batches * (shard.get("workers") or 1) * shard["world"] * ticket["batch_rows"]
    limit = None if ticket.get("limit") is None else max(0, ticket["limit"] - rows)
    return {**ticket, "skip": (ticket.get("skip") or 0) + rows, "limit": limit}
