"""Reads from a server on this machine, through its shared memory. docs/same-host.md has the protocol."""

from .batch import MappedBatch
from .gather import Allocate
from .reader import LocalReader

__all__ = ["Allocate", "LocalReader", "MappedBatch"]
