"""Reads ahead on a thread."""

import queue
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any, TypeVar

T = TypeVar("T")


def prefetched(items: Generator[T, None, None], ahead: int) -> Generator[T, None, None]:
    """An error comes in its turn. Closing this closes `items`."""
    # Two simple queues, for items and for room, cost a fraction of one bounded `Queue`.
    ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    room: queue.SimpleQueue[None] = queue.SimpleQueue()
    is_closed = False

    def fetch() -> None:
        with closing(items):
            try:
                while room.get() is None and not is_closed:
                    ready.put((next(items), None))
            except BaseException as error:
                ready.put((None, error))

    for _ in range(ahead):
        room.put(None)
    thread = threading.Thread(target=fetch, name="slicewire-prefetch", daemon=True)
    thread.start()
    try:
        while True:
            item, error = ready.get()
            if isinstance(error, StopIteration):
                return
            if error:
                raise error
            room.put(None)
            yield item
    finally:
        is_closed = True
        room.put(None)
        # It may be waiting for a server that is gone, and then ends by itself.
        with suppress(RuntimeError):
            thread.join(1)
