"""One server or several replicas, of which any that answers will do for a read."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

import pyarrow as pa

from ._credentials import Credentials
from ._errors import Error, MemoryLimit, NotFound, StaleVersion, Unavailable
from ._local import Allocate
from ._server import Chunks, Server
from ._tickets import Fields, Versions, count_steps, rest_of, unsharded

T = TypeVar("T")

# What another replica may not say.
_OF_ONE_SERVER = (Unavailable, MemoryLimit, NotFound, StaleVersion)
# A server that was out of reach is asked last for this long.
_SHUNNED_SECONDS = 30


class Transport:
    """It connects when first used, and again after it is pickled or forked."""

    def __init__(self, urls: str, credentials: Credentials, local_socket: str = "auto") -> None:
        """`urls` are separated by commas."""
        self._arguments = urls, credentials, local_socket
        self._servers = [Server(url.strip(), credentials, local_socket) for url in urls.split(",")]
        self._shunned_until: dict[Server, float] = {}
        self.url = ",".join(server.url for server in self._servers)
        self._first = self._servers[0]

    def __reduce__(self) -> tuple[type["Transport"], tuple[str, Credentials, str]]:
        return Transport, self._arguments

    @property
    def servers(self) -> Sequence[Server]:
        return self._servers

    @property
    def replicas(self) -> int:
        return len(self._servers)

    def close(self) -> None:
        for server in self._servers:
            server.close()

    def first(self) -> "Transport":
        """To the server that takes the writes, alone."""
        return Transport(self._first.url, *self._arguments[1:])

    def writer(self) -> Server:
        """It is asked first again from now on, so that a client finds what it wrote."""
        self._shunned_until.pop(self._first, None)
        return self._first

    def ask(self, question: Callable[[Server], T]) -> T:
        """The servers are asked in their order, so that all clients get the same answer."""
        failures: dict[Server, Error] = {}
        for server in self._in_turn(0, failures):
            try:
                return question(server)
            except _OF_ONE_SERVER as error:
                failures[server] = error
        raise self._verdict(failures)

    def outline(self, ticket: Fields) -> tuple[pa.Schema, Versions, int]:
        """The schema, versions and row count of a ticket's stream."""
        return self.ask(lambda server: server.outline(ticket))

    def chunks(self, ticket: Fields, allocate: Allocate | None = None) -> Chunks:
        """Each batch with its metadata. `ticket` pins a version. Closing the generator cancels the read."""
        return (
            self._first.chunks(ticket, allocate) if len(self._servers) == 1 else self._from_replicas(ticket, allocate)
        )

    def _from_replicas(self, ticket: Fields, allocate: Allocate | None) -> Chunks:
        shard = ticket.get("shard")
        rank: Any = shard.get("rank") if isinstance(shard, dict) else None
        batches = rows = 0
        failures: dict[Server, Error] = {}
        for server in self._in_turn(int(rank) if hasattr(rank, "__index__") else os.getpid(), failures):
            rest = rest_of(ticket, batches, rows) if batches else ticket
            try:
                # The lone empty batch of a stream with nothing left would pass for a step.
                if batches and not _has_batches(server, rest):
                    return
                with closing(server.chunks(rest, allocate)) as chunks:
                    for chunk in chunks:
                        batches, rows = batches + 1, rows + len(chunk[0])
                        if failures:
                            failures.clear()
                        yield chunk
                return
            except _OF_ONE_SERVER as error:
                failures[server] = error
        raise self._verdict(failures)

    def _in_turn(self, reader: int, failures: dict[Server, Error]) -> Iterator[Server]:
        """Goes on until all are in `failures`. The readers of one server fall back on different others."""
        turn, own = divmod(reader, len(self._servers))
        own_first = _rotated(self._servers, own)
        preferred = [own_first[0], *_rotated(own_first[1:], turn)]
        while left := [server for server in preferred if server not in failures]:
            now = time.monotonic()
            yield (server := min(left, key=lambda server: self._shunned_until.get(server, now) > now))
            if isinstance(failures.get(server), Unavailable):
                self._shunned_until[server] = time.monotonic() + _SHUNNED_SECONDS

    def _verdict(self, failures: dict[Server, Error]) -> Error:
        """What was uploaded is only on the first server, so without that, nothing is known to be missing."""
        first = failures[self._first]
        if len(failures) == 1 or not isinstance(first, Unavailable):
            return first
        others = (f"{server.url} said {failures[server]}" for server in self._servers[1:])
        return Unavailable("; ".join([str(first), *others]))


def _rotated(servers: Sequence[Server], places: int) -> list[Server]:
    places %= max(1, len(servers))
    return [*servers[places:], *servers[:places]]


def _has_batches(server: Server, ticket: Fields) -> bool:
    rows = server.outline(unsharded(ticket))[2]
    return bool(count_steps(ticket, rows) if ticket.get("shard") else rows)
