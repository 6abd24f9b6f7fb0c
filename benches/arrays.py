"""Gridded arrays in Zarr and NetCDF: loading them, and random patches of them."""

import importlib
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import slicewire
from data import Array, Data
from loads import with_library
from report import Report
from servers import MB, SLICEWIRE, serving

GRID, CHUNKS = (512, 1_024), (4, 128, 128)
SIDE, BATCH_ROWS, OFFSETS = 64, 64, [-2, -1, 0]
CONTEXT: Any = {"offsets": {"t2m": OFFSETS}, "edge": "drop"}
PATCH: Any = {"size": {"t2m": [SIDE, SIDE]}, "origin": "corner"}


@cache
def _temperatures(size: int) -> Array:
    """Smooth, with noise, and in steps of 1/128 degree. Such fields compress to about half, as real ones do."""
    rng, (y, x) = np.random.default_rng(0), np.ogrid[: GRID[0], : GRID[1]]
    values = np.empty((size // (4 * GRID[0] * GRID[1]), *GRID), np.float32)
    for step, field in enumerate(values):
        smooth = 280 + 20 * np.cos(y / 160) + 5 * np.sin(x / 40 + step / 9) * np.cos(y / 30)
        field[:] = np.round(128 * (smooth + 0.1 * rng.standard_normal(GRID, np.float32))) / 128
    return values


def _file(data: Data, name: str) -> Path:
    """With each library's usual compression: zstd, and zlib after a shuffle."""
    dataset = importlib.import_module("xarray").Dataset({"t2m": (("time", "lat", "lon"), _temperatures(data.size))})
    if name.endswith(".zarr"):
        return data.file(name, partial(dataset.to_zarr, consolidated=False, encoding={"t2m": {"chunks": CHUNKS}}))
    return data.file(name, partial(dataset.to_netcdf, encoding={"t2m": {"chunksizes": CHUNKS, "zlib": True}}))


def _own_load(path: Path, values: Array) -> dict[str, float]:
    with serving(SLICEWIRE, f"d={path}") as server, slicewire.connect(server.url) as client:
        figures = {"seconds": server.start_seconds, "peak MB": server.peak_mb()}
        if not all(np.array_equal(row["t2m"], field) for row, field in zip(client["d"], values, strict=True)):
            raise ValueError("the server sent wrong values")
    return figures


def load(data: Data, report: Report) -> None:
    values = _temperatures(data.size)
    unmasked = "(file := netCDF4.Dataset(path)).set_auto_maskandscale(False) or file['t2m'][:]"
    cases = [("Zarr", "t.zarr", "zarr", "zarr.open(path)['t2m'][:]", 1.0), ("NetCDF", "t.nc", "netCDF4", unmasked, 1.5)]
    for case, name, library, read, bound in cases:
        path, own, peer = _file(data, name), f"{case}, slicewire", f"{case}, {library}"
        loaders: dict[str, Callable[[], dict[str, float]]] = {
            own: partial(_own_load, path, values),
            peer: partial(with_library, f"(lambda path: {read})", path, library),
        }
        for who, measure in report.turns(loaders):
            figures = measure()
            report.add(who, {"GB/s": values.nbytes / 1e9 / figures.pop("seconds"), **figures})
        report.ratio("GB/s", own, peer, "at least", bound)
        report.bound("peak MB", own, "at most", 1.3 * values.nbytes / MB)


def _rate(batches: Iterable[Any], count: int) -> dict[str, float]:
    began = time.perf_counter()
    if sum(batch.numel() for batch in batches) != count * len(OFFSETS) * SIDE * SIDE:
        raise ValueError("patches are missing")
    return {"patches/s": count / (time.perf_counter() - began)}


def _own_patches(path: Path, values: Array, count: int, flags: list[str], **fields: Any) -> dict[str, float]:
    from slicewire.torch import Loader

    with serving(SLICEWIRE, f"d={path}", *flags) as server, slicewire.connect(server.url) as client:
        samples = client["d"].select(context=CONTEXT, **fields)
        loader = Loader(samples, BATCH_ROWS, sample={"rows": count})
        figures = _rate((batch["t2m"] for batch in loader), count)
        last = samples[-1]
        *_, y, x = last.get("corner", (0, 0))
        if not np.array_equal(last["t2m"], values[-len(OFFSETS) :, y : y + SIDE, x : x + SIDE]):
            raise ValueError("the server sent wrong values")
    return figures


def _boxes(steps: int, count: int) -> list[tuple[slice, ...]]:
    sides = len(OFFSETS), SIDE, SIDE
    corners = np.random.default_rng(0).integers(0, np.subtract((steps, *GRID), sides) + 1, (count, 3))
    return [tuple(slice(at, at + side) for at, side in zip(corner, sides)) for corner in corners.tolist()]


class _Patches:
    def __init__(self, values: Array, count: int) -> None:
        self.array = importlib.import_module("xarray").DataArray(values, dims=["time", "lat", "lon"])
        self.boxes = _boxes(len(values), count)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, number: int) -> Any:
        return self.array.isel(dict(zip(self.array.dims, self.boxes[number]))).values


def _xarray(values: Array, count: int, workers: int) -> dict[str, float]:
    from torch.utils.data import DataLoader

    patches: Any = _Patches(values, count)
    return _rate(DataLoader(patches, BATCH_ROWS, num_workers=workers), count)


def patches(data: Data, report: Report) -> None:
    values, path = _temperatures(data.size), _file(data, "t.zarr")
    contestants: dict[str, Callable[[], dict[str, float]]] = {
        "slicewire": partial(_own_patches, path, values, 100_000, [], patch=PATCH),
        "xarray": partial(_xarray, values, 20_000, 0),
        "xarray with workers": partial(_xarray, values, 20_000, os.cpu_count() or 1),
    }
    for who, measure in report.turns(contestants):
        report.add(who, measure())
    for peer in ["xarray", "xarray with workers"]:
        report.ratio("patches/s", "slicewire", peer, "at least", 4)


def _tensorstore(path: Path, count: int, cache_bytes: int) -> dict[str, float]:
    """It reads two batches at a time, and trusts what it has cached."""
    import torch

    spec = {"driver": "zarr3", "kvstore": f"file://{path}/t2m", "recheck_cached_data": False}
    context = {"cache_pool": {"total_bytes_limit": cache_bytes}}
    array = importlib.import_module("tensorstore").open(spec | {"context": context}).result()
    boxes = _boxes(array.shape[0], count)

    def batches() -> Iterator[Any]:
        reads: deque[list[Any]] = deque()
        for start in range(0, count + BATCH_ROWS, BATCH_ROWS):
            reads.append([array[box].read() for box in boxes[start : start + BATCH_ROWS]])
            if start:
                yield torch.from_numpy(np.stack([read.result() for read in reads.popleft()]))

    return _rate(batches(), count)


def patches_on_demand(data: Data, report: Report) -> None:
    values, path = _temperatures(data.size), _file(data, "t.zarr")
    for case, (cache_bytes, count) in {
        "a quarter": (data.size // 4, 6_400),
        "all": (data.size * 3 // 2, 64_000),
    }.items():
        flags = ["--on-demand", f"--memory-limit={cache_bytes}"]
        contestants: dict[str, Callable[[], dict[str, float]]] = {
            f"room for {case}, slicewire": partial(_own_patches, path, values, count, flags, patch=PATCH),
            f"room for {case}, TensorStore": partial(_tensorstore, path, count, cache_bytes),
        }
        for who, measure in report.turns(contestants):
            report.add(who, measure())
        own, peer = contestants
        report.ratio("patches/s", own, peer, "at least", 1)
