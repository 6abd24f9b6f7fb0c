"""The Python client of slicewire. `connect` or `serve` gives a client, and `client[name]` a dataset.

`slicewire.torch` feeds PyTorch, `slicewire.transformers` Hugging Face's `Trainer`, and `slicewire.ray` Ray Data.
They are imported only on request.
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
from ._fields import Ticket
from ._mix import Mix, mix
from ._serve import OwnServer, serve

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
    "Mix",
    "NotFound",
    "OutOfRange",
    "OwnServer",
    "ReadOnly",
    "SchemaMismatch",
    "StaleVersion",
    "Ticket",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "connect",
    "mix",
    "serve",
]
