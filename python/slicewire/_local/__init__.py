"""Reads from and uploads to a server on this machine, through its shared memory.

The server keeps rows in segments, which are sealed files in memory. Over a Unix socket it passes their descriptors,
and then describes each batch as a list of places in them. Rows that do not lie side by side there are written by the
server into buffers that it shares with this client. `docs/same-host.md` specifies the protocol.
"""

from .batch import MappedBatch, ReceivedBatch, as_arrow
from .buffers import READ_ONLY, Usage
from .client import LocalClient
from .connection import Connection
from .uploads import MIN_SHARED_BODY_BYTES, can_upload, upload

__all__ = [
    "MIN_SHARED_BODY_BYTES",
    "READ_ONLY",
    "Connection",
    "LocalClient",
    "MappedBatch",
    "ReceivedBatch",
    "Usage",
    "as_arrow",
    "can_upload",
    "upload",
]
