"""Uploads through the server's socket, and writes large batches straight into its memory."""

import itertools
import json
import os
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import pyarrow as pa

from .._errors import Unavailable, from_message
from .connection import Connection, Kind

_MARK = b"SEND"
_PREFIX = struct.Struct("<4xI")
_END_OF_STREAM = b"\xff" * 4 + bytes(4)
# For a body of this size the server says where to put it.
PLACED_BYTES = 2 << 20


def can_upload(schema: pa.Schema) -> bool:
    """Dictionaries are messages with bodies of their own, which `_Sink` cannot tell apart."""

    def has_dictionary(kind: pa.DataType) -> bool:
        kind = getattr(kind, "storage_type", kind)
        return pa.types.is_dictionary(kind) or any(has_dictionary(kind.field(at).type) for at in range(kind.num_fields))

    return not any(map(has_dictionary, schema.types))


class _Sink:
    """Takes what pyarrow's stream writer writes, without a copy of the rows."""

    closed = False

    def __init__(self) -> None:
        self.pieces: deque[memoryview] = deque()

    def write(self, data: Any) -> None:
        if len(data):
            self.pieces.append(memoryview(data))

    def header(self) -> bytes:
        """Takes the next one out, with its prefix."""
        prefix = self._take(_PREFIX.size)
        return prefix + self._take(*_PREFIX.unpack(prefix))

    def _take(self, size: int) -> bytes:
        taken = b""
        while left := size - len(taken):
            piece = self.pieces.popleft()
            taken += piece[:left]
            self.pieces.extendleft([piece[left:]] if len(piece) > left else [])
        return taken


def upload(
    connection: Connection, url: str, command: bytes, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Any:
    """Gives the server's receipt. If `batches` raises, nothing is committed."""

    def expect(wanted: Kind) -> bytes:
        kind, frame = connection.frame()
        if kind != wanted:
            raise from_message(frame.decode(), url)
        return bytes(frame)

    @contextmanager
    def with_the_servers_reason() -> Iterator[None]:
        try:
            yield
        except ConnectionError as error:
            # A server that refuses an upload says why, and hangs up.
            with suppress(ConnectionError):
                expect(Kind.END)
            raise Unavailable(f"unavailable: {url}: {error}") from None

    sink = _Sink()
    writer = pa.ipc.new_stream(
        pa.PythonFile(sink, "w"), schema, options=pa.ipc.IpcWriteOptions(use_legacy_format=False)
    )
    with closing(connection):
        with with_the_servers_reason():
            # As over the network, a commit may take as long as its disk does.
            connection.wait_at_most(0)
            connection.send(_MARK)
            expect(Kind.ROOM)
            connection.send(struct.pack("<I", len(command)) + command)
        for batch, is_first in zip(batches, itertools.chain([True], itertools.repeat(False))):
            writer.write_batch(batch)
            with with_the_servers_reason():
                connection.send((sink.header() if is_first else b"") + sink.header())
                body, sink.pieces = sink.pieces, deque()
                if sum(map(len, body)) >= PLACED_BYTES:
                    expect(Kind.ROOM)
                _send_body(connection, body)
        with with_the_servers_reason():
            connection.send(_END_OF_STREAM)
            return json.loads(expect(Kind.END))


def _send_body(connection: Connection, body: Iterable[memoryview]) -> None:
    if not connection.descriptors:
        for piece in body:
            connection.send(piece)
        return
    for piece in body:
        while piece:
            piece = piece[os.write(connection.descriptors[0], piece) :]
    os.close(connection.descriptors.popleft())
    connection.send(bytes(4))
