"""Shuffled epochs."""

import gzip
import importlib
import itertools
import statistics
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicewire
from data import Array, Data
from pyarrow import flight
from reads import flight_scan, race, ticket
from report import Report
from servers import PYARROW, SLICEWIRE, serving
from uploads import timed

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
EPOCHS = itertools.count()


def median_seconds(work: Callable[[], object]) -> float:
    """Of up to five runs. A slow peer's one run of over a second is steady enough."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        times.append(timed(work))
    return statistics.median(times)


def shuffled_scan(client: flight.FlightClient, values: Array, batch_rows: int, checked: bool) -> None:
    """The servers shuffle differently, so a row is known by its first eight bytes, which are random."""
    flat, seen = values.reshape(len(values), -1), []
    row_of = {row[:8].tobytes(): at for at, row in enumerate(flat)} if checked else {}
    rows = 0
    for chunk in client.do_get(ticket(shuffle={"seed": 1, "epoch": next(EPOCHS)}, batch_rows=batch_rows)):
        rows += len(chunk.data)
        if checked:
            got = chunk.data["tensor"].to_numpy_ndarray().reshape(len(chunk.data), -1)
            seen += [row_of[row[:8].tobytes()] for row in got]
            if not np.array_equal(got, flat[seen[-len(got) :]]):
                raise ValueError("the server sent wrong bytes")
    if rows != len(values) or (checked and (len(set(seen)) != rows or seen == sorted(seen))):
        raise ValueError("the epoch is no shuffle of all rows")


def shuffle(data: Data, report: Report) -> None:
    data = data.half
    cases = {"3 KB rows": ("small", data.small_rows, 256), "150 KB rows": ("large", data.large_rows, 8)}
    for _, (case, (file, values, batch_rows)) in itertools.product(range(report.rounds), cases.items()):
        with ExitStack() as stack:
            readers = {}
            for name, command in {"pyarrow": PYARROW, "slicewire": SLICEWIRE}.items():
                server = stack.enter_context(serving(command, data.arrow(file, values)))
                client = stack.enter_context(flight.connect(server.url))
                readers[f"{case}, {name}"] = (server, partial(shuffled_scan, client, values, batch_rows))
            readers[f"{case}, slicewire in order"] = (server, partial(flight_scan, client, values))
            race(report, values.nbytes, readers)
    report.ratio("GB/s", "3 KB rows, slicewire", "3 KB rows, pyarrow", "at least", 1.4)
    report.ratio("GB/s", "150 KB rows, slicewire", "150 KB rows, pyarrow", "at least", 1.1)
    report.ratio("GB/s", "150 KB rows, slicewire", "150 KB rows, slicewire in order", "at least", 0.75)


def into_torch(_: Data, report: Report) -> None:
    """Imported here, since torch's threads would sit in the other suites' client."""
    import torch
    from slicewire.torch import Loader

    datasets = importlib.import_module("datasets")

    def read(name: str, header_bytes: int) -> Array:
        return np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=header_bytes).copy()

    images, labels = (
        read("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28),
        read("train-labels-idx1-ubyte.gz", 8).astype("i8"),
    )
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(images), torch.from_numpy(labels))
    features = datasets.Features(image=datasets.Array2D((28, 28), "uint8"), label=datasets.Value("int64"))
    hugging_face = datasets.Dataset.from_dict({"image": images, "label": labels}, features).with_format("torch")

    def epoch(batches: Callable[[], Iterable[Any]], checked: bool) -> None:
        rows, sums = 0, np.zeros(2, np.int64)
        for batch in batches():
            image, label = batch.values() if isinstance(batch, dict) else batch
            rows += len(label)
            if checked:
                sums += [int(image.sum()), int((image.sum((1, 2)) * label).sum())]
        if rows != len(labels) or (
            checked and list(sums) != [images.sum(), (images.sum((1, 2), np.int64) * labels).sum()]
        ):
            raise ValueError("the epoch has wrong rows")

    for _round in range(report.rounds):
        with serving(SLICEWIRE) as server, slicewire.connect(server.url) as client:
            client.put("d", {"image": images, "label": labels})
            loaders: dict[str, Callable[[], Iterable[Any]]] = {
                "slicewire": Loader(client["d"], 256, shuffle=True).__iter__,
                "DataLoader": torch.utils.data.DataLoader(tensors, 256, shuffle=True).__iter__,
                # Its fastest way to shuffled batches: a DataLoader over it is slower still.
                "datasets": lambda: hugging_face.shuffle(next(EPOCHS)).iter(256),
            }
            for name, batches in loaders.items():
                epoch(batches, True)
                seconds = median_seconds(partial(epoch, batches, False))
                report.add(name, {"rows/s": len(labels) / seconds})
    report.ratio("rows/s", "slicewire", "DataLoader", "at least", 5)
    report.ratio("rows/s", "slicewire", "datasets", "at least", 10)
