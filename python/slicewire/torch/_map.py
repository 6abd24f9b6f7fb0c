"""For people who keep their own `DataLoader` and sampler."""

from collections.abc import Sequence
from typing import Any

import torch.utils.data

from .._dataset import Dataset
from .._holds import WeakHold
from ._tensors import Transform, to_torch


class MapDataset(torch.utils.data.Dataset[Any]):
    """A dataset of dicts of tensors. A `DataLoader` gets each batch in one request. `transform` takes one row."""

    def __init__(self, dataset: Dataset, transform: Transform | None = None) -> None:
        self.dataset, self.transform = dataset, transform
        self._hold = WeakHold(dataset._transport, dataset.ticket())

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        rows = rows_of(to_torch(self.dataset[list(indices)]))
        return list(map(self.transform, rows)) if self.transform else rows


def rows_of(columns: Any) -> list[Any]:
    if isinstance(columns, dict):
        return [dict(zip(columns, row)) for row in zip(*map(rows_of, columns.values()))]
    return list(columns)
