"""Keeps batches ready for the loop, on a thread if the server does not do that."""

import queue
import threading
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class PreparedBatch:
    """A batch as the loop gets it, but for its transform.

    Attributes:
        took_work: Whether this process had to receive, convert or copy the rows, and not only to wrap them.
    """

    columns: dict[str, Any]
    took_work: bool


def read_ahead(batches: Generator[PreparedBatch, None, None], count: int) -> Generator[dict[str, Any], None, None]:
    """Yields the columns of each batch, with up to `count` ready. Closing this generator closes `batches`.

    A server on this machine writes its batches ahead by itself, and a thread would only add to the loop's work. So a
    thread takes over at the first batch that needs one.
    """
    with ExitStack() as stack:
        stack.enter_context(closing(batches))
        for batch in batches:
            if batch.took_work:
                # The thread closes the batches from here on, since it may still be reading when the loop ends.
                stack.pop_all()
                remaining = _columns_of(batch, batches)
                # This frame would otherwise keep the batch for the whole epoch.
                del batch
                yield from prefetch(remaining, count)
                return
            yield batch.columns


def _columns_of(
    first_batch: PreparedBatch, later_batches: Generator[PreparedBatch, None, None]
) -> Generator[dict[str, Any], None, None]:
    with closing(later_batches):
        yield first_batch.columns
        # The batch's memory can be reused only once nothing refers to it.
        del first_batch
        for batch in later_batches:
            yield batch.columns


def prefetch(items: Generator[T, None, None], count: int) -> Generator[T, None, None]:
    """Yields `items`, of which a thread keeps up to `count` ready.

    An error is raised after the items that came before it. Closing this generator closes `items`.
    """
    # Two simple queues, one of results and one of permits to make more, cost a fraction of one bounded `Queue`.
    results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    permits: queue.SimpleQueue[None] = queue.SimpleQueue()
    is_closed = False

    def produce() -> None:
        with closing(items):
            try:
                while True:
                    permits.get()
                    if is_closed:
                        return
                    results.put((next(items), None))
            except BaseException as error:
                # This includes the `StopIteration` that ends the items.
                results.put((None, error))

    for _ in range(count):
        permits.put(None)
    thread = threading.Thread(target=produce, name="slicewire-prefetch", daemon=True)
    thread.start()
    try:
        while True:
            item, error = results.get()
            if isinstance(error, StopIteration):
                return
            if error is not None:
                raise error
            permits.put(None)
            yield item
    finally:
        is_closed = True
        permits.put(None)
        # The thread may be waiting for a server that is gone, and then ends by itself later. `join` raises if the
        # garbage collector closes this generator on that same thread, or while Python ends.
        with suppress(RuntimeError):
            thread.join(timeout=1)
