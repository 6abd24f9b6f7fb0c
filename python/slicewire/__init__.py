"""The Python client of slicewire. `connect` gives a client, and `client[name]` a dataset.

`slicewire.torch` feeds PyTorch, and `slicewire.ray` Ray Data. Both are imported only on request.
"""

from ._client import Client, connect
from ._dataset import Dataset
from ._errors import (
    AlreadyExists,
    Error,
    Forbidden,
    IncompleteUpload,
    Internal,
    InvalidRequest,
    MemoryLimit,
    NotFound,
    OutOfRange,
    ReadOnly,
    SchemaMismatch,
    StaleVersion,
    TooLarge,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)

__all__ = [
    "AlreadyExists",
    "Client",
    "Dataset",
    "Error",
    "Forbidden",
    "IncompleteUpload",
    "Internal",
    "InvalidRequest",
    "MemoryLimit",
    "NotFound",
    "OutOfRange",
    "ReadOnly",
    "SchemaMismatch",
    "StaleVersion",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "connect",
]
