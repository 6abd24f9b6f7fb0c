"""The benchmark's datasets: seeded random tensors, written once."""

import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]


def as_table(values: Array) -> pa.Table:
    return pa.table({"tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})


def check(batch: pa.RecordBatch, expected: Array) -> None:
    """Compares every byte."""
    if not np.array_equal(batch["tensor"].to_numpy_ndarray(), expected):
        raise ValueError("the server sent wrong bytes")


class Data:
    def __init__(self, folder: Path, size: int) -> None:
        self.folder, self.size = folder / str(size), size
        self.folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def half(self) -> "Data":
        """The same at half the size, for suites whose peers are slow."""
        return Data(self.folder.parent, self.size // 2)

    @cached_property
    def _bytes(self) -> Array:
        return np.random.default_rng(0).integers(0, 2**64, self.size // 8, np.uint64).view(np.uint8)

    def _rows(self, *shape: int) -> Array:
        row = math.prod(shape)
        return self._bytes[: len(self._bytes) // row * row].reshape(-1, *shape)

    @property
    def large_rows(self) -> Array:
        """150 KB each."""
        return self._rows(224, 224, 3)

    @property
    def small_rows(self) -> Array:
        """3 KB each."""
        return self._rows(32, 32, 3)

    @cached_property
    def embeddings(self) -> Array:
        """768 float32 each."""
        return np.random.default_rng(0).standard_normal((self.size // 3072, 768), np.float32)

    def file(self, name: str, write: Callable[[Path], object]) -> Path:
        path = self.folder / name
        if not path.exists():
            partial = path.with_name(f"partial-{name}")
            write(partial)
            partial.rename(path)
        return path

    def arrow(self, name: str, values: Array, batch_rows: int | None = None) -> str:
        """A server's argument for `values` as the dataset `d`."""

        def write(path: Path) -> None:
            table = as_table(values)
            with pa.ipc.new_file(str(path), table.schema) as writer:
                writer.write_table(table, batch_rows)

        return f"d={self.file(f'{name}.arrow', write)}"
