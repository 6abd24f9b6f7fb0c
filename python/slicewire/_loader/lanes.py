"""Asks the server about the lanes of a shuffle.

A shuffle in lanes takes rows from only so many places of a dataset at a time. The server then fetches each stored byte
once, even if the dataset does not fit in its memory. `docs/shuffle.md` defines the order.
"""

from typing import Any

from .._tickets import Fields, components
from .._transport import Transport
from .._warnings import warn


def automatic_lanes(transport: Transport) -> dict[str, Any]:
    """Returns the value of `shuffle.lanes` that leaves the choice to the server."""
    return {"auto": {"replicas": len(transport.servers)}}


def resolve_lanes(transport: Transport, ticket: Fields) -> list[int]:
    """Returns the server's choice for each component of a ticket with `automatic_lanes`, with 0 for a full shuffle."""
    resolved = transport.ask(lambda server: server.resolve(ticket))
    for message in resolved.warnings:
        warn(message)
    return [_lanes_of(component) for component in components(resolved.ticket)]


def _lanes_of(component: Fields) -> int:
    shuffle = component.get("shuffle") or {}
    return shuffle.get("lanes") or 0
