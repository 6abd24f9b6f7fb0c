"""Finds the server's socket, and reads through it."""

import functools
import os
import sys
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from .._errors import Error, Unavailable, from_message, refuse_if_forked_since
from .batch import Builders, Decoder, MappedBatch
from .connection import Connection, Kind
from .gather import Allocate
from .memory import Segments

# A server that is out of reach is mostly on another machine, but may only be starting.
_RETRY_SECONDS = 60
_BATCH, _END, _SCHEMA = map(int, (Kind.BATCH, Kind.END, Kind.SCHEMA))
# A larger schema is not worth keeping.
_MAX_KEPT_SCHEMA_BYTES = 64 << 10


class LocalReader:
    def __init__(self, url: str, setting: str, silence_seconds: float) -> None:
        """`setting` is "auto", "off", or the path that the server's socket has here."""
        self._url, self._silence_seconds = url, silence_seconds
        self._paths = [] if setting == "auto" else [setting]
        self._retry_at = 0.0 if sys.platform == "linux" and setting != "off" else float("inf")
        self._invitation: Mapping[str, Any] | None = None
        self._idle: dict[int, list[Connection]] = {}

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), []):
            connection.close()

    def chunks(
        self, ticket: bytes, invite: Callable[[], Mapping[str, Any]], allocate: Allocate | None = None
    ) -> Generator[tuple[MappedBatch, bytes], None, bool]:
        """Returns False, having given nothing, if the read must go over the network. `invite` gets a pass."""
        pid, has_rows = os.getpid(), False
        idle = self._idle.setdefault(pid, [])
        if (connection := self._connection(idle, invite)) is None:
            return False
        is_reusable = False
        try:
            connection.ask(ticket)
            segments, decoder = Segments(), None
            while True:
                kind, frame = connection.frame(_BATCH if allocate else None)
                if kind == _BATCH and decoder:
                    has_rows = True
                    yield decoder.batch(frame)
                    refuse_if_forked_since(pid)
                elif kind == _END:
                    break
                elif kind == _SCHEMA:
                    if (layout := _layout(frame)) is None:
                        return False
                    decoder = Decoder(layout, segments, allocate)
                elif kind == Kind.SEGMENT:
                    segments.add(frame[:16], int.from_bytes(frame[16:], "little"), connection.descriptors[0])
                    os.close(connection.descriptors.popleft())
                elif kind == Kind.RELEASE:
                    segments.release(int.from_bytes(frame, "little"))
                elif kind == Kind.DICTIONARY and decoder:
                    decoder.add_dictionary(frame)
                else:
                    break
            is_reusable = True
        except OSError as error:
            # The others were made with the same server, which may be gone.
            self.close()
            if has_rows:
                raise Unavailable(f"unavailable: {self._url}: {error}") from None
            return False
        finally:
            if is_reusable:
                idle.append(connection)
            else:
                connection.close()
        if kind != _END:
            raise from_message(frame.decode(), self._url)
        return True

    def for_upload(self, invite: Callable[[], Mapping[str, Any]]) -> Connection | None:
        """A new connection, if the server is on this machine and takes uploads there."""
        connection = self._connection([], invite)
        if connection and not (self._invitation or {}).get("uploads"):
            connection.close()
            return None
        return connection

    def _connection(self, idle: list[Connection], invite: Callable[[], Mapping[str, Any]]) -> Connection | None:
        with suppress(IndexError):
            return idle.pop()
        # A pass lasts until its server ends, or revokes its token.
        if self._invitation and (connection := self._connect(self._invitation)):
            return connection
        self._invitation = None
        if time.monotonic() < self._retry_at:
            return None
        try:
            invitation = invite()
        except Unavailable:
            raise
        except Error:
            # An older server, or a refusal that the read will hear too.
            invitation = {"sockets": []}
        if invitation["sockets"] and (connection := self._connect(invitation)):
            self._invitation = invitation
            return connection
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        return None

    def _connect(self, invitation: Mapping[str, Any]) -> Connection | None:
        key, proof = bytes.fromhex(invitation["pass"]), bytes.fromhex(invitation["proof"])
        for name in [*self._paths, *invitation["sockets"]]:
            with suppress(OSError):
                return Connection(name, key, proof, invitation.get("protocol", 1), self._silence_seconds)
        return None


def _layout(frame: bytes) -> Builders | None:
    """Reading a schema takes longer than a small read does."""
    return _builders(frame) if len(frame) > _MAX_KEPT_SCHEMA_BYTES else _kept_builders(frame, len(sys.modules))


def _builders(frame: bytes) -> Builders | None:
    """None for what pyarrow can receive, but not build in Python: two interval types, and rows without columns."""
    schema = pa.ipc.read_schema(pa.py_buffer(frame))
    with suppress(KeyError):
        return Builders(schema) if schema.names else None
    return None


@functools.lru_cache(maxsize=64)
def _kept_builders(frame: bytes, modules: int) -> Builders | None:
    """An import, such as Ray's, may register extension types, so the count of `modules` is part of the key."""
    return _builders(frame)
