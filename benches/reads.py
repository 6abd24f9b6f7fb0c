"""Scans and small slices."""

import json
import random
import socket
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial

import lean_client
import numpy as np
import pyarrow as pa
from data import Array, Data, check
from pyarrow import flight
from report import Report
from servers import MB, PYARROW, SLICEWIRE, TCP, TONIC, Running, serving

FLIGHT = {"slicewire": SLICEWIRE, "pyarrow": PYARROW, "tonic": TONIC}
PASSES = 3
SMALL_READS = 4_000
# With probing on, gRPC would raise the frame size again. It also sizes the window, so that is set here.
SMALL_FRAMES = [
    ("grpc.http2.max_frame_size", 16_384),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 16 << 20),
]


def ticket(**fields: object) -> flight.Ticket:
    return flight.Ticket(json.dumps({"dataset": "d", **fields}))


def flight_scan(client: flight.FlightClient, values: Array, checked: bool) -> None:
    count_rows((chunk.data for chunk in client.do_get(ticket())), values, checked)


def lean_scan(url: str, values: Array, checked: bool) -> None:
    count_rows(lean_client.do_get(url, ticket().ticket), values, checked)


def count_rows(batches: Iterable[pa.RecordBatch], values: Array, checked: bool) -> None:
    row = 0
    for batch in batches:
        if checked:
            check(batch, values[row : row + len(batch)])
        row += len(batch)
    if row != len(values):
        raise ValueError(f"{row} rows arrived, not {len(values)}")


def tcp_scan(url: str, values: Array, checked: bool) -> None:
    expected, arrived, buffer = values.reshape(-1), 0, np.empty(1_500_000, np.uint8)
    with socket.create_connection(("127.0.0.1", int(url.rsplit(":", 1)[1]))) as connection:
        while count := connection.recv_into(buffer.data):
            if checked and not np.array_equal(buffer[:count], expected[arrived : arrived + count]):
                raise ValueError("the server sent wrong bytes")
            arrived += count
    if arrived != len(expected):
        raise ValueError(f"{arrived} bytes arrived, not {len(expected)}")


def race(report: Report, size: int, readers: Mapping[str, tuple[Running, Callable[[bool], None]]]) -> None:
    """One round: a pass that checks every byte and warms up, then timed passes in turn, which count rows."""
    seconds: dict[str, list[float]] = {name: [] for name in readers}
    cpu = dict.fromkeys(readers, 0.0)
    for _, read in readers.values():
        read(True)
    for name, (server, read) in list(readers.items()) * PASSES:
        cpu_before, began = server.cpu_seconds(), time.perf_counter()
        read(False)
        seconds[name].append(time.perf_counter() - began)
        cpu[name] += server.cpu_seconds() - cpu_before
    gb = size / 1e9
    for name in readers:
        report.add(name, {"GB/s": gb / statistics.median(seconds[name]), "CPU s/GB": cpu[name] / PASSES / gb})


def scan(data: Data, report: Report) -> None:
    data = data.half
    values = data.large_rows
    source = data.arrow("large", values)
    for _ in range(report.rounds):
        with ExitStack() as stack:
            servers = {name: stack.enter_context(serving(command, source)) for name, command in FLIGHT.items()}
            readers = {}
            for label, options in [("", []), (", 16 KiB frames", SMALL_FRAMES)]:
                for name, server in servers.items():
                    client = stack.enter_context(flight.connect(server.url, generic_options=options))
                    readers[name + label] = (server, partial(flight_scan, client, values))
            servers["TCP"] = tcp = stack.enter_context(serving(TCP, source))
            readers["TCP"] = (tcp, partial(tcp_scan, tcp.url, values))

            loaded = {name: (server.peak_mb(), server.resident_mb()) for name, server in servers.items()}
            for server in servers.values():
                server.forget_peak()
            race(report, values.nbytes, readers)
            for name, (peak, resident) in loaded.items():
                report.add(name, {"peak MB loading": peak, "MB added by scans": servers[name].peak_mb() - resident})
    report.ratio("GB/s", "slicewire", "pyarrow", "at least", 0.95)
    report.ratio("CPU s/GB", "slicewire", "pyarrow", "at most", 1.1)
    report.ratio("CPU s/GB", "slicewire, 16 KiB frames", "pyarrow, 16 KiB frames", "at most", 0.8)
    report.ratio("GB/s", "slicewire, 16 KiB frames", "tonic, 16 KiB frames", "at least", 1.5)
    report.bound("peak MB loading", "slicewire", "at most", 1.15 * values.nbytes / MB + 64)
    report.bound("MB added by scans", "slicewire", "at most", 32)


def wire(data: Data, report: Report) -> None:
    data = data.half
    values = data.large_rows
    for _ in range(report.rounds):
        with ExitStack() as stack:
            readers = {}
            for name, command in {"slicewire": SLICEWIRE, "pyarrow": PYARROW, "TCP": TCP}.items():
                server = stack.enter_context(serving(command, data.arrow("large", values)))
                readers[name] = (server, partial(tcp_scan if name == "TCP" else lean_scan, server.url, values))
            race(report, values.nbytes, readers)
    report.ratio("GB/s", "slicewire", "TCP", "at least", 0.9)
    report.ratio("CPU s/GB", "slicewire", "pyarrow", "at most", 1)


def small_read(client: flight.FlightClient, values: Array, rng: random.Random) -> float:
    """Reads 4 to 32 rows and checks them. Returns the microseconds that the read took."""
    start, rows = rng.randrange(len(values) - 32), rng.randint(4, 32)
    asked, began = ticket(start=start, stop=start + rows), time.perf_counter()
    table = client.do_get(asked).read_all()
    took = time.perf_counter() - began
    check(table.combine_chunks().to_batches()[0], values[start : start + rows])
    return took * 1e6


def latency(times: list[float]) -> dict[str, float]:
    return {"p50 µs": float(np.percentile(times, 50)), "p99 µs": float(np.percentile(times, 99))}


def small(data: Data, report: Report) -> None:
    data = data.half
    values = data.small_rows
    source = data.arrow("small", values)
    for name, command in report.turns(FLIGHT):
        with serving(command, source) as server, flight.connect(server.url) as client:
            rng = random.Random(0)
            for _ in range(SMALL_READS // 10):
                small_read(client, values, rng)
            cpu = server.cpu_seconds()
            times = [small_read(client, values, rng) for _ in range(SMALL_READS)]
            cpu = (server.cpu_seconds() - cpu) / SMALL_READS * 1e6
            report.add(name, latency(times) | {"CPU µs/request": cpu, "peak MB": server.peak_mb()})
    report.ratio("CPU µs/request", "slicewire", "pyarrow", "at most", 0.5)
    report.ratio("p50 µs", "slicewire", "pyarrow", "at most", 1)
    report.ratio("p99 µs", "slicewire", "pyarrow", "at most", 1)
