"""Feeds PyTorch: `Loader` in place of a `DataLoader`, or `MapDataset` for one of your own."""

from ._loader import Loader
from ._map import MapDataset

__all__ = ["Loader", "MapDataset"]
