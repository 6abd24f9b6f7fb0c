"""Small reads on a busy server, and what watching the server costs."""

import multiprocessing
import random
import time
from contextlib import ExitStack
from typing import Any

from data import Data
from pyarrow import flight
from reads import latency, small_read, ticket
from report import Report
from servers import PYARROW, SLICEWIRE, serving

PEERS = {"slicewire": SLICEWIRE, "pyarrow": PYARROW}


def shuffle_forever(url: str, moved: Any) -> None:
    client = flight.connect(url)
    while True:
        for chunk in client.do_get(ticket(shuffle={"seed": random.getrandbits(32)})):
            moved.value += chunk.data.get_total_buffer_size()


def during_shuffles(data: Data, report: Report) -> None:
    data = data.half
    values, spawn = data.small_rows, multiprocessing.get_context("spawn")
    for name, command in report.turns(PEERS):
        with (
            serving(command, data.arrow("small", values)) as server,
            flight.connect(server.url) as client,
            ExitStack() as stack,
        ):
            counters, rng, times = [spawn.RawValue("q") for _ in range(2)], random.Random(0), []
            for counter in counters:
                (scanner := spawn.Process(target=shuffle_forever, args=(server.url, counter))).start()
                stack.callback(scanner.join)
                stack.callback(scanner.kill)
            deadline = time.monotonic() + 60
            while not all(counter.value for counter in counters) and time.monotonic() < deadline:
                small_read(client, values, rng)
            moved, began = sum(counter.value for counter in counters), time.perf_counter()
            while (took := time.perf_counter() - began) < 3:
                times.append(small_read(client, values, rng))
                time.sleep(0.002)
            report.add(
                name,
                latency(times) | {"scans' GB/s": (sum(counter.value for counter in counters) - moved) / took / 1e9},
            )
    report.ratio("p99 µs", "slicewire", "pyarrow", "at most", 1.2)
    report.ratio("scans' GB/s", "slicewire", "pyarrow", "at least", 1)


def overhead(data: Data, report: Report) -> None:
    """20,000 requests to each, in turn, over all rounds."""
    values, requests = data.small_rows[:326], 20_000 // report.rounds
    flags = {"defaults": [], "no spans or metrics": ["--log-level=off", "--metrics=false"]}
    for _ in range(report.rounds):
        with ExitStack() as stack:
            servers = {
                name: stack.enter_context(serving(SLICEWIRE, data.arrow("megabyte", values), *own))
                for name, own in flags.items()
            }
            clients = [stack.enter_context(flight.connect(server.url)) for server in servers.values()]
            cpu, rng = {name: server.cpu_seconds() for name, server in servers.items()}, random.Random(0)
            for _ in range(requests // 100):
                for client in clients:
                    for _ in range(100):
                        small_read(client, values, rng)
            for name, server in servers.items():
                report.add(name, {"CPU µs/request": (server.cpu_seconds() - cpu[name]) / requests * 1e6})
    report.ratio("CPU µs/request", "defaults", "no spans or metrics", "at most", 1.1)
