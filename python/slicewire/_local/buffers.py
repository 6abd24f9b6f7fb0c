"""Wraps the buffers into which the server writes batches, and returns each when nothing refers to it any more.

The server lends a buffer for a few batches. If the caller keeps so many batches that the server would have no buffer
left to write into, further batches are copied out, and their buffers go back at once.
"""

import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .mapping import Mapping

# All reads of a process keep no more buffers than this, since they take memory that the server's other clients need.
# Reads of writable batches, which loaders make, may keep as many again. So results of indexing cannot slow a loader.
_MAX_KEPT_BUFFERS = 32
# The protocol allows no request for more.
_MAX_LENT_BUFFERS = 64

# Beside the batches that are read ahead, a loop has its current batch and, until it has got that, the one before. One
# more buffer is always left to the server.
_BUFFERS_BESIDE_READ_AHEAD = 3


@dataclass(frozen=True)
class Usage:
    """What a caller does with the batches of a read.

    Attributes:
        is_writable: Whether it may change them. Every large buffer of a batch is then writable, and the caller's alone.
        read_ahead: How many batches it wants to be ready before it asks for them.
    """

    is_writable: bool = False
    read_ahead: int = 2


READ_ONLY = Usage()


class SharedBuffers:
    """The buffers that the server shares with one connection."""

    def __init__(self, give_back: Callable[[int], None]) -> None:
        """`give_back` returns the buffer with a number to the server. Any thread may call it, at any time."""
        self._give_back = give_back
        self._mappings: dict[int, Mapping] = {}
        self._kept_numbers: set[int] = set()
        self._is_writable = False

    def begin_read(self, usage: Usage) -> int:
        """Returns how many buffers the server may lend, including those that batches of earlier reads still keep."""
        self._is_writable = usage.is_writable
        return min(len(self._kept_numbers) + usage.read_ahead + _BUFFERS_BESIDE_READ_AHEAD, _MAX_LENT_BUFFERS)

    def __contains__(self, number: int) -> bool:
        return number in self._mappings

    def add(self, number: int, size: int, descriptor: int) -> None:
        """Maps a buffer that is lent for the first time. The caller closes `descriptor`."""
        with _process.lock:
            mapping = Mapping(descriptor, size, is_writable=True)
            _process.mappings.add(mapping)
        self._mappings[number] = mapping

    def borrow(self, number: int, max_lent: int) -> tuple[memoryview, bool]:
        """Returns a buffer's bytes, and whether batches may keep them. It goes back with the last view of them.

        The server has said that it pauses while it has lent `max_lent` buffers.
        """
        max_kept = 2 * _MAX_KEPT_BUFFERS if self._is_writable else _MAX_KEPT_BUFFERS
        loan = _Loan(self, number, self._mappings[number], self._is_writable)
        with _process.lock:
            leaves_one_to_server = len(self._kept_numbers) + 1 < max_lent
            may_keep = leaves_one_to_server and len(_process.kept_loans) < max_kept
            if may_keep:
                self._kept_numbers.add(number)
                _process.kept_loans[loan.mapping] = weakref.ref(loan)
        return np.asarray(loan).data, may_keep

    def end_loan(self, number: int) -> None:
        """Returns a buffer of which no view is left."""
        self._kept_numbers.discard(number)
        self._give_back(number)

    def retire(self, number: int) -> None:
        """Unmaps a buffer that the server will not lend again."""
        del self._mappings[number]

    def close(self) -> None:
        """Unmaps the buffers that no batch keeps. The others follow with their last batch."""
        self._mappings.clear()


class _Loan:
    """The base object of every array in a lent buffer, which therefore lives exactly as long as they do."""

    __slots__ = ("__array_interface__", "__weakref__", "_buffers", "_kept_loans", "_number", "mapping")

    def __init__(self, buffers: SharedBuffers, number: int, mapping: Mapping, is_writable: bool) -> None:
        self._buffers = buffers
        self._number = number
        # A module's variables may be gone by the time that Python drops its last objects.
        self._kept_loans = _process.kept_loans
        self.mapping = mapping
        is_read_only = not is_writable
        self.__array_interface__ = {
            "version": 3,
            "data": (mapping.address, is_read_only),
            "shape": (mapping.size,),
            "typestr": "|u1",
        }

    def __del__(self) -> None:
        self._kept_loans.pop(self.mapping, None)
        self._buffers.end_loan(self._number)


class _ProcessBuffers:
    """All buffers of this process, which a forked child must not share with it.

    A child expects the batches that it inherits to be its own, as all its other memory is. So it copies them first of
    all, and the parent waits for that before it can change them, or return them to the server.

    Attributes:
        lock: No buffer is mapped or borrowed during a fork, which holds this.
        kept_loans: The loans that batches may keep, by their mappings.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.mappings: weakref.WeakSet[Mapping] = weakref.WeakSet()
        self.kept_loans: dict[Mapping, weakref.ref[_Loan]] = {}
        self._inherited_loans: list[_Loan] = []
        self._pipe_ends: tuple[int, int] | None = None

    def before_fork(self) -> None:
        self.lock.acquire()
        loans = [reference() for reference in self.kept_loans.copy().values()]
        self._inherited_loans = [loan for loan in loans if loan is not None]
        if self._inherited_loans:
            self._pipe_ends = os.pipe()

    def after_fork_in_parent(self) -> None:
        try:
            if self._pipe_ends is not None:
                reading_end, writing_end = self._pipe_ends
                os.close(writing_end)
                # The read ends when the child has closed its end of the pipe, or has died.
                with open(reading_end, "rb") as pipe:
                    pipe.read()
        finally:
            self._end_fork()

    def after_fork_in_child(self) -> None:
        try:
            inherited_mappings = {loan.mapping for loan in self._inherited_loans}
            for mapping in self.mappings:
                if mapping in inherited_mappings:
                    mapping.replace_with_copy()
                else:
                    mapping.replace_with_nothing()
        finally:
            self.mappings.clear()
            self.kept_loans.clear()
            for pipe_end in self._pipe_ends or ():
                os.close(pipe_end)
            # The lock remembers the parent's thread as its owner, so the child gets a new one.
            self.lock = threading.RLock()
            self.lock.acquire()
            self._end_fork()

    def _end_fork(self) -> None:
        self._pipe_ends = None
        self._inherited_loans = []
        self.lock.release()


_process = _ProcessBuffers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_process.before_fork,
        after_in_parent=_process.after_fork_in_parent,
        after_in_child=_process.after_fork_in_child,
    )
