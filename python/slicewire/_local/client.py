"""Finds the server's Unix socket, and reads through it."""

import functools
import math
import os
import struct
import sys
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from .._errors import Error, Unavailable, error_from_message, refuse_if_forked_since
from .batch import BatchDecoder, MappedBatch, SharedMemory
from .buffers import Usage
from .builders import SchemaBuilders
from .connection import Connection, FrameKind
from .segments import map_segment

Invitation = Mapping[str, Any]
"""The server's answer to the action `local`: the names of its `sockets`, a `pass` to present, and its own `proof`."""

# A socket that is out of reach is mostly on another machine. But its server may only be starting, so it is tried again.
_RETRY_SECONDS = 60

# Every read compares with these kinds, and looking up an enum's member is slow.
_BATCH = int(FrameKind.BATCH)
_END = int(FrameKind.END)
_SCHEMA = int(FrameKind.SCHEMA)
_LEND = int(FrameKind.LEND)
_RELEASE = int(FrameKind.RELEASE)

_NUMBER = struct.Struct("<q")
_LEND_FRAME = struct.Struct("<qQQ")
_SEGMENT_KEY_BYTES = 16
_MAX_CACHED_SCHEMA_BYTES = 64 << 10


class LocalClient:
    """Keeps the pass and the idle connections for one server's socket."""

    def __init__(self, url: str, local_socket: str, timeout_seconds: float) -> None:
        """`local_socket` is "auto", "off", or the path that the server's socket has on this machine."""
        self._url = url
        self._timeout_seconds = timeout_seconds
        self._configured_paths = [] if local_socket in ("auto", "off") else [local_socket]
        is_enabled = sys.platform == "linux" and local_socket != "off"
        self._next_attempt_time = 0.0 if is_enabled else math.inf
        self._invitation: Invitation | None = None
        # A forked child must not use its parent's connections, so they are kept by process id.
        self._idle_connections: dict[int, list[Connection]] = {}

    def close(self) -> None:
        """Closes the idle connections of this process."""
        for connection in self._idle_connections.pop(os.getpid(), []):
            connection.close()

    def read(
        self, ticket: bytes, request_invitation: Callable[[], Invitation], usage: Usage
    ) -> Generator[tuple[MappedBatch, bytes], None, bool]:
        """Yields each batch of a ticket with its `app_metadata`.

        The generator returns False, and has then yielded nothing, if the read must go over the network instead.
        """
        pid = os.getpid()
        idle_connections = self._idle_connections.setdefault(pid, [])
        connection = _pop_or_none(idle_connections) or self.connect(request_invitation)
        if connection is None:
            return False

        has_yielded = False
        is_reusable = False
        memory = SharedMemory()
        decoder = None
        writable_kind = _BATCH if usage.is_writable else None
        try:
            connection.send_ticket(ticket, usage)
            while True:
                kind, frame = connection.receive_frame(writable_kind)
                if kind == _BATCH and decoder:
                    has_yielded = True
                    yield decoder.decode(frame)
                    refuse_if_forked_since(pid)
                elif kind == _LEND:
                    _borrow_buffer(frame, connection, memory)
                elif kind == _RELEASE:
                    memory.release(*_NUMBER.unpack(frame))
                elif kind == _END:
                    is_reusable = True
                    return True
                elif kind == _SCHEMA:
                    builders = _builders_for(frame)
                    if builders is None:
                        return False
                    decoder = BatchDecoder(builders, memory)
                elif kind == FrameKind.SEGMENT:
                    _map_segment(frame, connection, memory)
                elif kind == FrameKind.RETIRE:
                    connection.buffers.retire(*_NUMBER.unpack(frame))
                elif kind == FrameKind.DICTIONARY and decoder:
                    decoder.add_dictionary(frame)
                else:
                    is_reusable = True
                    break
        except OSError as error:
            # The idle connections lead to the same server, which may be gone.
            self.close()
            if has_yielded:
                raise Unavailable(f"unavailable: {self._url}: {error}") from None
            return False
        finally:
            # An error's traceback would otherwise keep this frame's views, and with them the buffers.
            memory.views.clear()
            if is_reusable:
                idle_connections.append(connection)
            else:
                connection.close()
        # The last frame is the server's error. It is raised outside the `try`, because `Unavailable` is an `OSError`.
        raise error_from_message(frame.decode(), self._url)

    def connect(self, request_invitation: Callable[[], Invitation]) -> Connection | None:
        """Opens a new connection, or returns None if the server's socket cannot be reached from here."""
        # A pass lasts until its server ends, or revokes the token for which the pass was made.
        invitation = self._invitation
        if invitation is not None and (connection := self._try_sockets(invitation)):
            return connection
        self._invitation = None
        if time.monotonic() < self._next_attempt_time:
            return None
        invitation = _invitation_or_none(request_invitation)
        if invitation is not None and (connection := self._try_sockets(invitation)):
            self._invitation = invitation
            return connection
        self._next_attempt_time = time.monotonic() + _RETRY_SECONDS
        return None

    def _try_sockets(self, invitation: Invitation) -> Connection | None:
        pass_bytes = bytes.fromhex(invitation["pass"])
        proof = bytes.fromhex(invitation["proof"])
        for socket_name in [*self._configured_paths, *invitation["sockets"]]:
            with suppress(OSError):
                return Connection(socket_name, pass_bytes, proof, self._timeout_seconds)
        return None


def _pop_or_none(connections: list[Connection]) -> Connection | None:
    """Another thread may take the last connection, so the list is popped without a check of its length."""
    try:
        return connections.pop()
    except IndexError:
        return None


def _invitation_or_none(request_invitation: Callable[[], Invitation]) -> Invitation | None:
    """Returns None if the server has no socket that this client can use, or refuses to name it."""
    try:
        invitation = request_invitation()
    except Unavailable:
        raise
    except Error:
        # The request over the network will meet the same refusal, and report it.
        return None
    return invitation if invitation["sockets"] and invitation.get("buffers") else None


def _map_segment(frame: bytes, connection: Connection, memory: SharedMemory) -> None:
    key = frame[:_SEGMENT_KEY_BYTES]
    size = int.from_bytes(frame[_SEGMENT_KEY_BYTES:], "little")
    # The descriptor stays with the connection until it is mapped, so that a failure closes it too.
    memory.add_segment(map_segment(key, size, connection.descriptors[0]))
    os.close(connection.descriptors.popleft())


def _borrow_buffer(frame: bytes, connection: Connection, memory: SharedMemory) -> None:
    number, size, max_lent = _LEND_FRAME.unpack(frame)
    if number not in connection.buffers:
        connection.buffers.add(number, size, connection.descriptors[0])
        os.close(connection.descriptors.popleft())
    view, may_keep = connection.buffers.borrow(number, max_lent)
    memory.add_buffer(number, view, may_keep)


def _builders_for(schema_frame: bytes) -> SchemaBuilders | None:
    """Parsing a schema takes longer than a small read does, so the result is cached unless the schema is large."""
    if len(schema_frame) > _MAX_CACHED_SCHEMA_BYTES:
        return _parse_builders(schema_frame)
    return _cached_builders(schema_frame, len(sys.modules))


@functools.lru_cache(maxsize=64)
def _cached_builders(schema_frame: bytes, module_count: int) -> SchemaBuilders | None:
    """An import, such as Ray's, may register extension types. So the number of modules is part of the cache key."""
    return _parse_builders(schema_frame)


def _parse_builders(schema_frame: bytes) -> SchemaBuilders | None:
    """Returns None for what pyarrow can receive but not build in Python: two interval types, and no columns at all."""
    schema = pa.ipc.read_schema(pa.py_buffer(schema_frame))
    if not schema.names:
        return None
    try:
        return SchemaBuilders(schema)
    except KeyError:
        return None
