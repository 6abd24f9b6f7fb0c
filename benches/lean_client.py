"""The fastest `DoGet` client that we know of, so that a scan measures its server.

Like the plain TCP client, it receives into one buffer that it reuses, with no other copy. It speaks just
enough HTTP/2 for one call: it reads no response header, so a failed call shows only in its missing rows.
"""

import socket
import struct
from collections.abc import Iterator

import pyarrow as pa

DATA, HEADERS, RESET, SETTINGS, PING, GO_AWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = 4
WINDOW = 2**31 - 1
FIRST_WINDOW = 65_535
MAX_MESSAGE_BYTES = 4 << 20
LEAD_ROOM = 64
IPC_HEADER, IPC_BODY = 2, 1000


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def opening(ticket: bytes) -> bytes:
    """Each length here fits one byte."""
    fields = {":method": "POST", ":scheme": "http", ":path": "/arrow.flight.protocol.FlightService/DoGet"}
    fields |= {":authority": "localhost", "content-type": "application/grpc", "te": "trailers"}
    block = b"".join(
        b"\0%c%s%c%s" % (len(name), name.encode(), len(text), text.encode()) for name, text in fields.items()
    )
    message = b"\n%c%s" % (len(ticket), ticket)
    return b"".join(
        [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
            frame(SETTINGS, 0, 0, struct.pack(">HIHI", 4, WINDOW, 5, 2**24 - 1)),
            frame(WINDOW_UPDATE, 0, 0, (WINDOW - FIRST_WINDOW).to_bytes(4)),
            frame(HEADERS, END_HEADERS, 1, block),
            frame(DATA, END_STREAM, 1, struct.pack(">BI", 0, len(message)) + message),
        ]
    )


class Call:
    def __init__(self, link: socket.socket) -> None:
        self.link, self.left_in_frame, self.unacknowledged = link, 0, 0

    def fill(self, place: memoryview) -> bool:
        """With the stream's next bytes. False at its end."""
        while place:
            if not self.left_in_frame and not self._next_data():
                return False
            count = self.link.recv_into(place[: self.left_in_frame])
            if not count:
                raise ConnectionError("the server hung up")
            place, self.left_in_frame = place[count:], self.left_in_frame - count
        return True

    def _next_data(self) -> bool:
        if self.unacknowledged > WINDOW // 4:
            self.link.sendall(b"".join(frame(WINDOW_UPDATE, 0, at, self.unacknowledged.to_bytes(4)) for at in [0, 1]))
            self.unacknowledged = 0
        while True:
            head = self.link.recv(9, socket.MSG_WAITALL)
            size, kind, flags = int.from_bytes(head[:3]), head[3], head[4]
            if kind == DATA and size:
                self.left_in_frame, self.unacknowledged = size, self.unacknowledged + size
                return True
            payload = self.link.recv(size, socket.MSG_WAITALL) if size else b""
            if kind in (SETTINGS, PING) and not flags & ACK:
                self.link.sendall(frame(kind, ACK, 0, payload if kind == PING else b""))
            if kind in (RESET, GO_AWAY) or (kind in (DATA, HEADERS) and flags & END_STREAM):
                return False


def protobuf_fields(message: memoryview) -> dict[int, memoryview]:
    """All of `FlightData`'s are bytes."""

    at = 0

    def number() -> int:
        nonlocal at
        value = shift = 0
        while message[at] > 127:
            value, shift, at = value | (message[at] & 127) << shift, shift + 7, at + 1
        at += 1
        return value | message[at - 1] << shift

    fields = {}
    while at < len(message):
        key, size = number(), number()
        fields[key >> 3], at = message[at : at + size], at + size
    return fields


def do_get(url: str, ticket: bytes) -> Iterator[pa.RecordBatch]:
    """Each batch lasts until the next one. There must be no dictionaries."""
    buffer, prefix, schema = memoryview(bytearray(LEAD_ROOM + MAX_MESSAGE_BYTES)), memoryview(bytearray(5)), None
    with socket.create_connection(("127.0.0.1", int(url.rsplit(":", 1)[1]))) as link:
        link.sendall(opening(ticket))
        call = Call(link)
        while call.fill(prefix) and call.fill(message := buffer[LEAD_ROOM:][: int.from_bytes(prefix[1:])]):
            fields = protobuf_fields(message)
            header, body = bytes(fields[IPC_HEADER]), fields.get(IPC_BODY, b"")
            header += bytes(-len(header) % 8)
            lead = b"\xff\xff\xff\xff" + len(header).to_bytes(4, "little") + header
            if schema is None:
                schema = pa.ipc.read_schema(pa.py_buffer(lead))
                continue
            # An IPC message has its header just before its body, which ends the gRPC message.
            whole = buffer[: LEAD_ROOM + len(message)][-len(lead) - len(body) :]
            whole[: len(lead)] = lead
            yield pa.ipc.read_record_batch(pa.py_buffer(whole), schema)
