"""Keeps versions readable for as long as the objects that read them live."""

import atexit
import os
import threading
import weakref
from contextlib import suppress
from typing import Any

from ._errors import Error, Unavailable
from ._server import Server
from ._tickets import Fields, pinned_versions
from ._transport import Transport

# Also how long a version outlasts its last reader.
_SECONDS = 30
_RENEWALS_IN_THAT_TIME = 3
_MIN_PAUSE_SECONDS = 0.1
# A server that has restarted has forgotten its holds.
_RETRY_SECONDS = 1


class WeakHold:
    """Holds the versions that a ticket names, on every replica, until it is collected. So does an unpickled copy."""

    def __init__(self, transport: Transport, ticket: Fields, waits: bool = True) -> None:
        self._arguments = transport, ticket
        self.versions = pinned_versions(ticket)
        # A hold is a help and no condition, so a server that is old, or has lost the version, is no error here.
        for name, version in self.versions if waits else ():
            with suppress(Error):
                transport.ask(lambda server: server.hold(name, version, _SECONDS, weak=True))  # noqa: B023
        for server in transport.servers:
            key = os.getpid(), server.identity
            (_renewers.get(key) or _renewers.setdefault(key, _Renewer(server))).add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return WeakHold, (*self._arguments, False)


class _Renewer:
    """Each server has a thread, so that one which does not answer holds up no other."""

    def __init__(self, server: Server) -> None:
        # The caller may close its own connection at any time.
        self._server = Server(*server.identity)
        self._holds: list[weakref.ref[WeakHold]] = []
        self._lock, self._woken = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, hold: WeakHold) -> None:
        with self._lock:
            self._holds.append(weakref.ref(hold))
            self._woken.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="slicewire-holds", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        with self._lock:
            self._holds, thread = [], self._thread
            self._woken.set()
        if thread:
            thread.join(1)

    def _run(self) -> None:
        while versions := self._versions():
            pause = min(self._renew(name, version) for name, version in versions)
            self._woken.wait(max(pause, _MIN_PAUSE_SECONDS))

    def _versions(self) -> set[tuple[str, str]]:
        """If there are none, the thread no longer counts."""
        with self._lock:
            self._woken.clear()
            live = [hold for reference in self._holds if (hold := reference())]
            self._holds = list(map(weakref.ref, live))
            if not (versions := {version for hold in live for version in hold.versions}):
                self._server.close()
                self._thread = None
            return versions

    def _renew(self, name: str, version: str) -> float:
        """Gives the seconds until the next time."""
        try:
            return (self._server.hold(name, version, _SECONDS, weak=True) or _SECONDS) / _RENEWALS_IN_THAT_TIME
        except Unavailable:
            return _RETRY_SECONDS
        except (Error, OSError):
            return _SECONDS / _RENEWALS_IN_THAT_TIME


# By process too, since a fork has none of its parent's threads.
_renewers: dict[tuple[int, Any], _Renewer] = {}


@atexit.register
def _stop() -> None:
    """A thread that is inside gRPC when Python ends can abort the process."""
    for (process, _), renewer in list(_renewers.items()):
        if process == os.getpid():
            renewer.stop()
