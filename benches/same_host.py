"""The Python client through shared memory, beside a Flight server, NumPy and Ray on the same machine."""

import itertools
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import psutil
import slicewire
from data import Array, Data, as_table
from engines import local_ray
from pyarrow import flight
from reads import SMALL_READS, latency, small_read, ticket
from report import Report
from servers import MB, PYARROW, SLICEWIRE, serving
from uploads import timed, upload_once

BATCH_ROWS = 256
READERS = 8
LATER_EPOCHS = 3
EPOCHS = itertools.count()

Epoch = Callable[[], Iterable[Array]]


def checksum(batches: Iterable[Array]) -> int:
    """It reads every byte."""
    return sum(int(batch.reshape(-1).view(np.uint64).sum()) for batch in batches) % 2**64


def over_flight(client: flight.FlightClient, **fields: object) -> Iterator[Array]:
    return (chunk.data["tensor"].to_numpy_ndarray() for chunk in client.do_get(ticket(**fields)))


def through_client(dataset: slicewire.Dataset, **fields: Any) -> Iterator[Array]:
    return (batch["tensor"] for batch in dataset.batches(**fields))


def require_sum(epoch: Epoch, expected: int) -> None:
    if checksum(epoch()) != expected:
        raise ValueError("an epoch has wrong bytes")


def require_rows(epoch: Epoch, expected: int) -> None:
    if sum(map(len, epoch())) != expected:
        raise ValueError("an epoch has wrong rows")


def scan(data: Data, report: Report) -> None:
    """The first epoch is that of a new connection to a new server."""
    values = data.large_rows
    expected = checksum([values])
    for name, command in report.turns({"slicewire": SLICEWIRE, "pyarrow": PYARROW}):
        with (
            serving(command, data.arrow("large", values)) as server,
            slicewire.connect(server.url) as own,
            flight.connect(server.url) as stock,
        ):
            epoch = partial(through_client, own["d"]) if name == "slicewire" else partial(over_flight, stock)
            first, *later = (
                values.nbytes / 1e9 / timed(partial(require_sum, epoch, expected)) for _ in range(1 + LATER_EPOCHS)
            )
            report.add(name, {"first epoch, GB/s": first, "later epochs, GB/s": statistics.median(later)})
    report.ratio("first epoch, GB/s", "slicewire", "pyarrow", "at least", 3)
    report.ratio("later epochs, GB/s", "slicewire", "pyarrow", "at least", 5)


def race(report: Report, values: Array, epochs: dict[str, Epoch], figure: str, amount: float) -> None:
    """A pass that sums every byte and warms up, then timed passes in turn, which count rows."""
    for epoch in epochs.values():
        require_sum(epoch, checksum([values]))
    turns = [
        [timed(partial(require_rows, epoch, len(values))) for epoch in epochs.values()] for _ in range(LATER_EPOCHS)
    ]
    for name, seconds in zip(epochs, zip(*turns)):
        report.add(name, {figure: amount / statistics.median(seconds)})


def shuffle(data: Data, report: Report) -> None:
    values = data.small_rows
    source = data.arrow("small", values)

    def taken() -> Iterator[Array]:
        order = np.random.default_rng(next(EPOCHS)).permutation(len(values))
        return (values.take(order[at : at + BATCH_ROWS], axis=0) for at in range(0, len(order), BATCH_ROWS))

    def shuffled(read: Callable[..., Iterator[Array]], reader: object) -> Epoch:
        return lambda: read(reader, shuffle={"seed": 1, "epoch": next(EPOCHS)}, batch_rows=BATCH_ROWS)

    for _ in range(report.rounds):
        with (
            serving(SLICEWIRE, source) as server,
            serving(PYARROW, source) as peer,
            slicewire.connect(server.url) as own,
            flight.connect(peer.url) as stock,
        ):
            epochs = {
                "slicewire": shuffled(through_client, own["d"]),
                "pyarrow": shuffled(over_flight, stock),
                "NumPy": taken,
            }
            race(report, values, epochs, "GB/s", values.nbytes / 1e9)
    report.ratio("GB/s", "slicewire", "pyarrow", "at least", 3)
    report.ratio("GB/s", "slicewire", "NumPy", "at least", 1)


def small(data: Data, report: Report) -> None:
    values = data.small_rows

    def own_read(dataset: slicewire.Dataset, rng: random.Random) -> float:
        start, rows = rng.randrange(len(values) - 32), rng.randint(4, 32)
        began, batch = time.perf_counter(), dataset[start : start + rows]
        took = time.perf_counter() - began
        if not np.array_equal(batch["tensor"], values[start : start + rows]):
            raise ValueError("the server sent wrong bytes")
        return took * 1e6

    for name, command in report.turns({"slicewire": SLICEWIRE, "pyarrow": PYARROW}):
        with (
            serving(command, data.arrow("small", values)) as server,
            slicewire.connect(server.url) as own,
            flight.connect(server.url) as stock,
        ):
            read = partial(own_read, own["d"]) if name == "slicewire" else partial(small_read, stock, values)
            rng = random.Random(0)
            report.add(name, latency([read(rng) for _ in range(SMALL_READS)][SMALL_READS // 10 :]))
    report.ratio("p50 µs", "slicewire", "pyarrow", "at most", 0.25)


def upload(data: Data, report: Report) -> None:
    values = data.large_rows

    def own_upload() -> dict[str, float]:
        with serving(SLICEWIRE) as server, slicewire.connect(server.url) as client:
            client.put("d", table := as_table(values))
            client.drop("d")
            seconds = timed(partial(client.put, "d", table))
            require_sum(partial(through_client, client["d"]), checksum([values]))
            return {"GB/s": values.nbytes / 1e9 / seconds}

    for name, measure in report.turns({"slicewire": own_upload, "pyarrow": lambda: upload_once(PYARROW, values)}):
        report.add(name, {"GB/s": measure()["GB/s"]})
    report.ratio("GB/s", "slicewire", "pyarrow", "at least", 2)


def hold_everything(url: str, expected: int, steps: Any) -> None:
    dataset = slicewire.connect(url)["d"]
    dataset[0], steps.wait(), steps.wait()
    held = list(through_client(dataset))
    require_sum(lambda: held, expected)
    require_sum(partial(through_client, dataset, shuffle=1, batch_rows=BATCH_ROWS), expected)
    steps.wait(), steps.wait()


def readers(data: Data, report: Report) -> None:
    """Each reader holds all rows as arrays, has read every byte of them, and has made a shuffled epoch."""
    values, spawn = data.small_rows, multiprocessing.get_context("spawn")
    for _ in range(report.rounds):
        with serving(SLICEWIRE, data.arrow("small", values)) as server, ExitStack() as stack:
            steps, pids, totals = spawn.Barrier(READERS + 1, timeout=300), [], []
            for _ in range(READERS):
                (reader := spawn.Process(target=hold_everything, args=(server.url, checksum([values]), steps))).start()
                stack.callback(reader.join)
                pids.append(reader.pid)
            for _ in ["idle", "holding"]:
                steps.wait()
                totals.append([psutil.Process(pid).memory_full_info().pss / MB for pid in [server.pid, *pids]])
                steps.wait()
            idle, holding = totals
            copies = (sum(holding) - sum(idle[1:])) * MB / values.nbytes
            report.add(
                "slicewire",
                {"idle readers, MB": sum(idle[1:]), "all with the rows, MB": sum(holding), "copies": copies},
            )
    report.bound("copies", "slicewire", "at most", 1.05 + READERS * 4 * BATCH_ROWS * values[0].nbytes / values.nbytes)


def beside_ray(data: Data, report: Report) -> None:
    """Ray reads blocks that are in its object store already."""
    values, sizes = data.small_rows[:50_000], [4, 32]

    def from_ray(blocks: Any, rows: int) -> Iterator[Array]:
        return (batch["data"] for batch in blocks.iter_batches(batch_size=rows))

    with local_ray() as ray:
        blocks = ray.data.from_numpy(np.array_split(values, 4)).materialize()
        for _, rows in itertools.product(range(report.rounds), sizes):
            with (
                serving(SLICEWIRE, data.arrow("fifty-thousand", values)) as server,
                slicewire.connect(server.url) as own,
            ):
                epochs: dict[str, Epoch] = {
                    f"{rows} rows, slicewire": partial(through_client, own["d"], batch_rows=rows),
                    f"{rows} rows, Ray": partial(from_ray, blocks, rows),
                }
                race(report, values, epochs, "batches/s", len(values) / rows)
    for rows in sizes:
        report.ratio("batches/s", f"{rows} rows, slicewire", f"{rows} rows, Ray", "at least", 5)
