"""Sends requests and receives frames on one connection to the server's Unix socket."""

import array
import enum
import io
import os
import secrets
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from .buffers import SharedBuffers, Usage

_PROTOCOL_VERSION = 2
_GREETING = b"slicew\x00" + bytes([_PROTOCOL_VERSION])
_GREETING_TIMEOUT_SECONDS = 5

# A request begins with a marker, the most buffers to lend, and whether all batches must be writable. The lengths of its
# ticket and of its trace context follow.
_REQUEST_HEADER = struct.Struct("<4sIIII")
# The return of a buffer is a marker and the buffer's number.
_RETURN = struct.Struct("<4sq")
# A frame begins with its kind and length.
_FRAME_HEADER = struct.Struct("<QQ")

_RECEIVE_BUFFER_BYTES = 256 << 10
# Copying a buffer out of a smaller frame is cheaper than making the frame writable.
_MIN_WRITABLE_FRAME_BYTES = 16 << 10
# This is room for the control message that carries one file descriptor.
_CONTROL_MESSAGE_BYTES = 64

# Only Linux has these flags. The socket is not used on other systems, but this module is imported there.
_MSG_CMSG_CLOEXEC = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
_MSG_CTRUNC = int(getattr(socket, "MSG_CTRUNC", 0))


class FrameKind(enum.IntEnum):
    """The kinds of frame that the server sends."""

    END = 0
    ERROR = 1
    SCHEMA = 2
    SEGMENT = 3
    DICTIONARY = 4
    BATCH = 5
    RELEASE = 6
    ROOM = 7
    LEND = 8
    RETIRE = 9


class _SocketReader(io.RawIOBase):
    """Reads a socket's bytes, and collects the file descriptors that arrive with them."""

    def __init__(self, unix_socket: socket.socket, close_socket: Callable[[], None]) -> None:
        self._socket = unix_socket
        self._close_socket = close_socket
        self.descriptors: deque[int] = deque()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size, control_messages, flags, _ = self._socket.recvmsg_into(
                [buffer], _CONTROL_MESSAGE_BYTES, _MSG_CMSG_CLOEXEC
            )
        except BlockingIOError:
            raise TimeoutError("the server's socket is silent") from None
        for _level, _type, descriptors in control_messages:
            self.descriptors.extend(array.array("i", descriptors))
        if flags & _MSG_CTRUNC:
            raise OSError("this process has too many open files to receive shared memory")
        return size

    def close(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())
        self._close_socket()
        super().close()


class _Sender:
    """Sends a connection's requests and its returns of buffers, without mixing up their bytes.

    A buffer is returned by whichever thread drops its last batch, and the garbage collector may do that in the middle
    of a request. So a return never waits for the lock, and whoever holds the lock sends it afterwards. The same goes
    for closing the socket, whose descriptor could otherwise become another file's under a thread that is sending.
    """

    def __init__(self, unix_socket: socket.socket) -> None:
        self._socket = unix_socket
        self._lock = threading.Lock()
        # Each entry is a return to send, or None for closing the socket.
        self._deferred: deque[bytes | None] = deque()
        # These are looked up here, because a module's variables may be gone when Python drops its last batches.
        self._current_pid = os.getpid
        self._encode_return = _RETURN.pack
        self._flags = socket.MSG_NOSIGNAL
        self._owner_pid = os.getpid()

    def send(self, data: bytes | memoryview) -> None:
        with self._lock:
            self._socket.sendall(data, self._flags)
        self._run_deferred()

    def give_back(self, buffer_number: int) -> None:
        # A forked child has only a copy of the batch, and the buffer may still be the parent's.
        if self._current_pid() == self._owner_pid:
            self._deferred.append(self._encode_return(b"BACK", buffer_number))
            self._run_deferred()

    def close(self) -> None:
        self._deferred.append(None)
        self._run_deferred()

    def _run_deferred(self) -> None:
        while self._deferred and self._lock.acquire(blocking=False):
            try:
                while self._deferred:
                    self._run(self._deferred.popleft())
            finally:
                self._lock.release()

    def _run(self, message: bytes | None) -> None:
        if message is None:
            self._socket.close()
            return
        try:
            self._socket.sendall(message, self._flags)
        except OSError:
            # The server learns of a closed connection's buffers when they are unmapped.
            return


class Connection:
    """An authenticated connection, which serves one request at a time.

    Attributes:
        descriptors: The file descriptors that have arrived, oldest first. Whoever takes one out must close it.
        buffers: The buffers into which the server writes this connection's batches.
    """

    def __init__(self, socket_name: str, pass_bytes: bytes, proof: bytes, timeout_seconds: float) -> None:
        """Connects, and presents the pass that the server gave out over the network.

        Raises `OSError` unless the answer is `proof`, which only that same server knows.
        """
        self._owner_pid = os.getpid()
        self._socket = socket.socket(socket.AF_UNIX)
        self._sender = _Sender(self._socket)
        reader = _SocketReader(self._socket, self._sender.close)
        self._incoming = io.BufferedReader(reader, _RECEIVE_BUFFER_BYTES)
        self.descriptors = reader.descriptors
        self.buffers = SharedBuffers(self._sender.give_back)
        try:
            self._socket.settimeout(_GREETING_TIMEOUT_SECONDS)
            self._socket.connect(_socket_address(socket_name))
            self.send(_GREETING + pass_bytes)
            if not secrets.compare_digest(self._incoming.read(len(proof)), proof):
                raise ConnectionError(f"{socket_name} is not this server's socket")
            # With Python's own timeout each call would first poll, so the kernel's timeout takes its place.
            self._socket.settimeout(None)
            self.set_timeout(timeout_seconds)
        except BaseException:
            self.close()
            raise

    def set_timeout(self, seconds: float | None) -> None:
        """Limits how long each send and receive may block. None is no limit."""
        whole_seconds, fraction = divmod(seconds or 0, 1)
        timeval = struct.pack("ll", int(whole_seconds), int(fraction * 1e6))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)

    def send(self, data: bytes | memoryview) -> None:
        """Sends all of `data`. A closed peer raises an error, and not SIGPIPE."""
        self._sender.send(data)

    def send_ticket(self, ticket: bytes, usage: Usage) -> None:
        """Begins a read."""
        max_lent = self.buffers.begin_read(usage)
        self.send(_REQUEST_HEADER.pack(b"BUFS", max_lent, usage.is_writable, len(ticket), 0) + ticket)

    def receive_frame(self, writable_kind: int | None = None) -> tuple[int, Any]:
        """Returns the next frame's kind and content.

        The content is a writable `memoryview` if the frame is large and of `writable_kind`, and otherwise `bytes`.
        """
        header = self._incoming.read(_FRAME_HEADER.size)
        if len(header) < _FRAME_HEADER.size:
            raise ConnectionError("the server closed its socket")
        kind, size = _FRAME_HEADER.unpack(header)
        content: bytes | memoryview
        if kind == writable_kind and size >= _MIN_WRITABLE_FRAME_BYTES:
            # Unlike `bytearray`, NumPy does not fill the memory with zeros first.
            content = np.empty(size, np.uint8).data
            received_size = self._incoming.readinto(content)
        else:
            content = self._incoming.read(size)
            received_size = len(content)
        if received_size != size:
            raise ConnectionError("the server closed its socket")
        return kind, content

    def close(self) -> None:
        """Closes the connection, which cancels any request that is under way."""
        # A forked child has a copy of the socket, which would keep it open without a shutdown. But a child must not
        # shut down its parent's read.
        if os.getpid() == self._owner_pid:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        self._incoming.close()
        self.buffers.close()


def _socket_address(socket_name: str) -> str:
    """A name that begins with `@` is in Linux's abstract namespace, whose addresses begin with a zero byte."""
    if socket_name.startswith("@"):
        return "\0" + socket_name[1:]
    return socket_name
