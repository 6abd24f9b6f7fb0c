"""One connection to the server's Unix socket."""

import array
import enum
import io
import os
import secrets
import socket
import struct
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

_GREETING = b"slicew\x00"
_NEWEST_PROTOCOL = 2
_GREETING_SECONDS = 5
_FRAME_HEAD = struct.Struct("<QQ")
_ONE_DESCRIPTOR = 64
# Only Linux has these, and only there is the socket used.
_CLOSE_ON_EXEC, _TRUNCATED = (int(getattr(socket, name, 0)) for name in ("MSG_CMSG_CLOEXEC", "MSG_CTRUNC"))


class Kind(enum.IntEnum):
    END, ERROR, SCHEMA, SEGMENT, DICTIONARY, BATCH, RELEASE, ROOM = range(8)


class _Receiver(io.RawIOBase):
    """Keeps the descriptors that come with the bytes."""

    def __init__(self, link: socket.socket) -> None:
        self.link, self.descriptors = link, deque[int]()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count, extras, flags, _ = self.link.recvmsg_into([buffer], _ONE_DESCRIPTOR, _CLOSE_ON_EXEC)
        except BlockingIOError:
            raise TimeoutError("the server's socket is silent") from None
        for _, _, numbers in extras:
            self.descriptors.extend(array.array("i", numbers))
        if flags & _TRUNCATED:
            raise OSError("this process has too many open files to receive shared memory")
        return count

    def close(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())
        self.link.close()
        super().close()


class Connection:
    def __init__(self, name: str, key: bytes, proof: bytes, protocol: int, silence_seconds: float) -> None:
        """Raises `OSError` unless the server that gave out the pass answers at `name`. `protocol` is its newest."""
        self._pid, self._socket = os.getpid(), socket.socket(socket.AF_UNIX)
        receiver = _Receiver(self._socket)
        self._incoming, self.descriptors = io.BufferedReader(receiver, 256 << 10), receiver.descriptors
        try:
            self._socket.settimeout(_GREETING_SECONDS)
            self._socket.connect("\0" + name[1:] if name.startswith("@") else name)
            self._socket.sendall(_GREETING + bytes([min(protocol, _NEWEST_PROTOCOL)]) + key, socket.MSG_NOSIGNAL)
            if not secrets.compare_digest(self._incoming.read(len(proof)), proof):
                raise ConnectionError(f"{name} is not this server's socket")
            # With Python's own timeout, each call would first poll.
            self._socket.settimeout(None)
            self.wait_at_most(silence_seconds)
        except BaseException:
            self.close()
            raise

    def wait_at_most(self, seconds: float) -> None:
        """0 is for ever."""
        limit = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, limit)

    def send(self, data: bytes | memoryview) -> None:
        self._socket.sendall(data, socket.MSG_NOSIGNAL)

    def ask(self, ticket: bytes) -> None:
        self.send(struct.pack("<II", len(ticket), 0) + ticket)

    def frame(self, writable_kind: int | None = None) -> tuple[int, Any]:
        """A frame is `bytes`, or else a writable `memoryview` if it is of that kind."""
        head = self._incoming.read(_FRAME_HEAD.size)
        if len(head) == _FRAME_HEAD.size:
            kind, size = _FRAME_HEAD.unpack(head)
            if kind == writable_kind:
                if self._incoming.readinto(room := np.empty(size, np.uint8).data) == size:
                    return kind, room
            elif len(frame := self._incoming.read(size)) == size:
                return kind, frame
        raise ConnectionError("the server closed its socket")

    def close(self) -> None:
        # A forked child has a copy, which would keep it open. But a child must not end its parent's read.
        if os.getpid() == self._pid:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        self._incoming.close()
