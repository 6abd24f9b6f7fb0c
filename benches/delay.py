"""A proxy on loopback that holds back each request, as the way to a cloud's store does."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fcntl import F_SETPIPE_SZ, fcntl

PIPE_BYTES = 1 << 20


@dataclass
class Proxy:
    port: int
    requests: int = 0


def _pass_requests(client: socket.socket, store: socket.socket, seconds: float, proxy: Proxy) -> None:
    """A request without a body comes in one piece."""
    with suppress(OSError):
        while request := client.recv(1 << 16):
            proxy.requests += 1
            time.sleep(seconds)
            store.sendall(request)
    with suppress(OSError):
        store.shutdown(socket.SHUT_RDWR)


def _pass_answers(client: socket.socket, store: socket.socket) -> None:
    """Within the kernel, so that the proxy takes little of the cores."""
    out, into = os.pipe()
    fcntl(into, F_SETPIPE_SZ, PIPE_BYTES)
    with client, store, suppress(OSError):
        while left := os.splice(store.fileno(), into, PIPE_BYTES):
            while left:
                left -= os.splice(out, client.fileno(), left)
        client.shutdown(socket.SHUT_RDWR)
    os.close(out)
    os.close(into)


@contextmanager
def delayed(port: int, seconds: float) -> Iterator[Proxy]:
    def accept() -> None:
        with suppress(OSError):
            while True:
                both = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for link in both:
                    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_pass_requests, args=[*both, seconds, proxy], daemon=True).start()
                threading.Thread(target=_pass_answers, args=both, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0), backlog=1_024) as listener:
        proxy = Proxy(listener.getsockname()[1])
        threading.Thread(target=accept, daemon=True).start()
        yield proxy
        listener.shutdown(socket.SHUT_RDWR)
