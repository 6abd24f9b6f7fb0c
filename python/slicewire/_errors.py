"""One exception class for each of the server's error tags."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyarrow import flight


class Error(Exception):
    """The base of them all. `tag` is the protocol's name for the situation."""

    tag = "internal"


class InvalidRequest(Error, ValueError):
    tag = "invalid_request"


class SchemaMismatch(Error, ValueError):
    tag = "schema_mismatch"


class IncompleteUpload(Error):
    tag = "incomplete_upload"


class OutOfRange(Error, IndexError):
    tag = "out_of_range"


class NotFound(Error, KeyError):
    tag = "not_found"
    __str__ = Exception.__str__  # KeyError would quote the message


class AlreadyExists(Error):
    tag = "already_exists"


class StaleVersion(Error):
    tag = "stale_version"


class ReadOnly(Error):
    tag = "read_only"


class MemoryLimit(Error):
    tag = "memory_limit"


class TooLarge(Error):
    tag = "too_large"


class Unauthenticated(Error):
    tag = "unauthenticated"


class Forbidden(Error):
    tag = "forbidden"


class Unavailable(Error, ConnectionError):
    """The server is loading, overloaded, stopping or out of reach, or a stream broke. Retry."""

    tag = "unavailable"


class Unimplemented(Error):
    tag = "unimplemented"


class Internal(Error):
    tag = "internal"


_CLASSES = {kind.tag: kind for kind in Error.__subclasses__()}
# pyarrow puts words of its own before and after the server's.
_TAGGED = re.compile(
    rf"\b({'|'.join(_CLASSES)}): .*?(?=\. (?:gRPC client debug context|Detail|Client context)|\n?\Z)", re.S
)


# What an answer without a tag means: it is from gRPC, from pyarrow, or from a proxy or another server.
_BY_EXCEPTION: list[tuple[Any, type[Error]]] = [
    (flight.FlightUnavailableError | flight.FlightTimedOutError | flight.FlightCancelledError, Unavailable),
    (flight.FlightUnauthenticatedError, Unauthenticated),
    (flight.FlightUnauthorizedError, Forbidden),
    (pa.ArrowNotImplementedError, Unimplemented),
    (pa.ArrowKeyError, NotFound),
    (pa.ArrowMemoryError, MemoryLimit),
    (pa.ArrowCapacityError | flight.FlightWriteSizeExceededError, TooLarge),
    (pa.ArrowInvalid | pa.ArrowTypeError, InvalidRequest),
]
_BY_HTTP_STATUS: dict[int, type[Error]] = {
    400: InvalidRequest,
    401: Unauthenticated,
    403: Forbidden,
    413: TooLarge,
    **dict.fromkeys([404, 405, 501], Unimplemented),
    **dict.fromkeys([408, 429, 502, 503, 504], Unavailable),
}
# gRPC calls a stream that was cut "internal" or "unknown".
_BROKEN_STREAM = re.compile("RST_STREAM|Stream removed|Socket closed|GOAWAY")


def from_message(text: str, address: str, untagged: type[Error] = Internal) -> Error:
    """The error that the message's tag names, or else one of the class `untagged`."""
    found = _TAGGED.search(text)
    return _CLASSES[found[1]](found[0]) if found else untagged(f"{untagged.tag}: {address}: {text}")


def from_http(status: int, body: str, address: str) -> Error:
    return from_message(body or f"HTTP status {status}", address, _BY_HTTP_STATUS.get(status, Internal))


@contextmanager
def translated(address: str) -> Iterator[None]:
    """Raises pyarrow's errors as ours."""
    try:
        yield
    except (flight.FlightError, pa.ArrowException) as error:
        untagged = next((ours for theirs, ours in _BY_EXCEPTION if isinstance(error, theirs)), Internal)
        raise from_message(
            str(error), address, Unavailable if _BROKEN_STREAM.search(str(error)) else untagged
        ) from None


def refuse_if_forked_since(pid: int) -> None:
    if os.getpid() != pid:
        raise Unimplemented("unimplemented: a read cannot go on after a fork; start another")
