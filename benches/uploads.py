"""Uploads, and small reads beside them."""

import json
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path

import pyarrow as pa
from data import Array, Data, as_table
from pyarrow import flight
from reads import flight_scan, latency, small_read, ticket
from report import Report
from servers import MB, PYARROW, SLICEWIRE, Running, serving

MESSAGE_BYTES = 1_500_000


def put(client: flight.FlightClient, table: pa.Table, message_bytes: int | None, **fields: str) -> None:
    command = json.dumps({"dataset": "d", "rows": len(table), **fields})
    with client.do_put(flight.FlightDescriptor.for_command(command), table.schema)[0] as writer:
        writer.write_table(table, message_bytes and max(1, message_bytes * len(table) // table.nbytes))


def drop(client: flight.FlightClient, name: str = "d") -> None:
    list(client.do_action(flight.Action("drop", json.dumps({"dataset": name}).encode())))


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def upload_once(command: list[str], values: Array, message_bytes: int | None = MESSAGE_BYTES) -> dict[str, float]:
    """Unless they say otherwise, the figures are of the second of two uploads, when a server's allocator is warm."""
    table, gb = as_table(values), values.nbytes / 1e9
    with serving(command) as server, flight.connect(server.url) as client:
        first_seconds = timed(partial(put, client, table, message_bytes))
        drop(client)
        cpu = server.cpu_seconds()
        figures = {"GB/s": gb / timed(partial(put, client, table, message_bytes)), "first, GB/s": gb / first_seconds}
        figures |= {"CPU s/GB": (server.cpu_seconds() - cpu) / gb, "peak MB": server.peak_mb()}
        flight_scan(client, values, checked=True)
        drop(client)
    return figures


def write_and_sync(values: Array, path: Path) -> dict[str, float]:
    with path.open("wb", buffering=0) as file:
        seconds = timed(partial(file.write, values.data)) + timed(partial(os.fsync, file.fileno()))
    path.unlink()
    return {"GB/s": values.nbytes / 1e9 / seconds}


def upload(data: Data, report: Report) -> None:
    values = data.large_rows
    with tempfile.TemporaryDirectory(dir=data.folder) as folder:
        contestants: dict[str, Callable[[], dict[str, float]]] = {
            "slicewire": partial(upload_once, SLICEWIRE, values),
            "pyarrow": partial(upload_once, PYARROW, values),
            "slicewire, one message": partial(upload_once, SLICEWIRE, values, None),
            "pyarrow, one message": partial(upload_once, PYARROW, values, None),
            "slicewire, --data-dir": partial(upload_once, [*SLICEWIRE, "--data-dir", folder], values),
            "write and fsync": partial(write_and_sync, values, Path(folder) / "plain"),
        }
        for name, measure in report.turns(contestants):
            report.add(name, measure())
    report.ratio("GB/s", "slicewire", "pyarrow", "at least", 1)
    report.ratio("first, GB/s", "slicewire", "pyarrow")
    report.ratio("GB/s", "slicewire, one message", "pyarrow, one message", "at least", 1)
    report.bound("peak MB", "slicewire, one message", "at most", 1.15 * values.nbytes / MB + 64)
    speeds = zip(*(report.figures[name]["GB/s"] for name in ["slicewire, --data-dir", "slicewire", "write and fsync"]))
    ratios = [durable / min(others) for durable, *others in speeds]
    report.judge("GB/s: --data-dir / the slower of slicewire and write and fsync", ratios, "at least", 0.6)


def keep_busy(url: str, uploads: bool, started: Event) -> None:
    client = flight.connect(url)
    table = client.do_get(ticket()).read_all() if uploads else None
    started.set()
    while table is not None:
        put(client, table, MESSAGE_BYTES, dataset="load")
        drop(client, "load")
    while True:
        for _ in client.do_get(ticket()):
            pass


def keep_reloading(file: Path, url: str, _: bool, started: Event) -> None:
    client = flight.connect(url)
    started.set()
    while True:
        with file.open("r+b") as rows:
            rows.seek(1 << 20)
            rows.write(os.urandom(8))
        [answer] = client.do_action(flight.Action("reload", b"{}"))
        if not json.loads(answer.body.to_pybytes())["changed"]:
            raise ValueError("nothing was reloaded")


def small_reads_beside(
    work: Callable[[str, bool, Event], None], uploads: bool, server: Running, values: Array
) -> dict[str, float]:
    """`work` runs in another process, until it is killed."""
    spawn = multiprocessing.get_context("spawn")  # a forked child hangs in Flight
    with flight.connect(server.url) as client:
        rng, started, times = random.Random(0), spawn.Event(), []
        (load := spawn.Process(target=work, args=(server.url, uploads, started), daemon=True)).start()
        started.wait(60)
        for _ in range(600):
            times.append(small_read(client, values, rng))
            time.sleep(0.002)
        if not load.is_alive():
            raise RuntimeError("the load stopped")
        load.kill()
        load.join()
    return latency(times)


def reads_under_load(data: Data, report: Report) -> None:
    changing = data.arrow("changing", data.small_rows)
    loads: dict[str, tuple[Callable[[str, bool, Event], None], bool]] = {
        "during a scan": (keep_busy, False),
        "during an upload": (keep_busy, True),
        "during a reload": (partial(keep_reloading, Path(changing.removeprefix("d="))), False),
    }
    for name, (work, uploads) in report.turns(loads):
        with serving(SLICEWIRE, data.arrow("small", data.small_rows), changing.replace("d=", "changing=", 1)) as server:
            report.add(name, small_reads_beside(work, uploads, server, data.small_rows))
    report.ratio("p99 µs", "during an upload", "during a scan", "at most", 2)
    report.ratio("p99 µs", "during a reload", "during a scan", "at most", 2)
