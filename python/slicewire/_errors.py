"""One exception class for each of the server's error tags."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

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


def from_message(text: str, address: str) -> Error:
    """A message without a tag is not the server's, so the connection failed."""
    found = _TAGGED.search(text)
    return _CLASSES[found[1]](found[0]) if found else Unavailable(f"unavailable: {address}: {text}")


@contextmanager
def translated(address: str) -> Iterator[None]:
    """Raises pyarrow's errors as ours."""
    try:
        yield
    except (flight.FlightError, pa.ArrowException) as error:
        raise from_message(str(error), address) from None


def refuse_if_forked_since(pid: int) -> None:
    if os.getpid() != pid:
        raise Unimplemented("unimplemented: a read cannot go on after a fork; start another")
