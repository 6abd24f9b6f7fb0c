"""Many connections, stalled and cancelled streams, and what watching the server costs."""

import json
import multiprocessing
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import grpc
import psutil
from data import Data
from pyarrow import flight
from reads import latency, small_read, ticket
from report import Report
from servers import PYARROW, SLICEWIRE, serving
from uploads import OWN_CONNECTION

PEERS = {"slicewire": SLICEWIRE, "pyarrow": PYARROW}


def stalls(data: Data, report: Report) -> None:
    values = data.small_rows
    cases: dict[str, tuple[dict[str, Any], int]] = {"scans": ({}, 32), "shuffles": ({"shuffle": {"seed": 1}}, 400)}

    def p50_of_a_new_reader(url: str) -> float:
        with flight.connect(url, generic_options=OWN_CONNECTION) as client:
            rng = random.Random(0)
            return latency([small_read(client, values, rng) for _ in range(1_000)])["p50 µs"]

    for case, (fields, bound) in cases.items():
        for name, command in report.turns(PEERS):
            with serving(command, data.arrow("small", values)) as server, ExitStack() as stack:
                idle, before = p50_of_a_new_reader(server.url), server.resident_mb()
                for _ in range(200):
                    client = stack.enter_context(flight.connect(server.url, generic_options=OWN_CONNECTION))
                    stack.callback((reader := client.do_get(ticket(**fields))).cancel)
                    reader.read_chunk()
                time.sleep(1)  # for the windows to fill
                figures = {"MB added": server.resident_mb() - before}
                report.add(f"{case}, {name}", figures | {"p50 / idle p50": p50_of_a_new_reader(server.url) / idle})
        report.bound("MB added", f"{case}, slicewire", "at most", bound)
        report.bound("p50 / idle p50", f"{case}, slicewire", "at most", 2)


def connections(data: Data, report: Report) -> None:
    """A failed read ends the benchmark."""
    values, reads = data.small_rows, 5_000
    for name, command in report.turns(PEERS):
        with (
            serving(command, data.arrow("small", values)) as server,
            ExitStack() as stack,
            ThreadPoolExecutor(32) as pool,
        ):
            clients = [
                stack.enter_context(flight.connect(server.url, generic_options=OWN_CONNECTION)) for _ in range(1_000)
            ]
            turns = [partial(small_read, clients[at % len(clients)], values, random.Random(at)) for at in range(reads)]
            list(pool.map(lambda read: read(), turns[: len(clients)]))
            cpu = server.cpu_seconds()
            list(pool.map(lambda read: read(), turns))
            report.add(name, {"requests/CPU s": reads / (server.cpu_seconds() - cpu), "peak MB": server.peak_mb()})
    report.ratio("requests/CPU s", "slicewire", "pyarrow", "at least", 2)


def cancels(data: Data, report: Report) -> None:
    """Through grpcio, since pyarrow cannot cancel at once. It runs once."""
    request = b"\x0a\x40" + ticket(batch_rows=1).ticket.ljust(64)
    small_window = [*OWN_CONNECTION, ("grpc.http2.bdp_probe", 0)]
    for name, messages in {"cancelled at once": 0, "cancelled after a batch": 2}.items():
        with (
            serving(SLICEWIRE, data.arrow("small", data.small_rows)) as server,
            flight.connect(server.url) as observer,
            grpc.insecure_channel(server.url.removeprefix("grpc://"), small_window) as channel,
        ):
            do_get, halves = channel.unary_stream("/arrow.flight.protocol.FlightService/DoGet"), []
            for count in [1, 5_000, 5_000]:
                for _ in range(count):
                    call = do_get(request)
                    for _ in range(messages):
                        next(call)
                    call.cancel()
                next(call := do_get(request))
                call.cancel()
                time.sleep(1)
                [stats] = observer.do_action("stats")
                halves.append(
                    (server.resident_mb(), {link.raddr for link in psutil.Process(server.pid).net_connections()})
                )
            left = json.loads(stats.body.to_pybytes())["active_streams"]
            figures = {
                "second half, MB": halves[2][0] - halves[1][0],
                "new connections": len(halves[2][1] - halves[0][1]),
            }
            report.add(name, figures | {"streams left": left})
        for figure, bound in {"second half, MB": 4, "new connections": 0, "streams left": 0}.items():
            report.bound(figure, name, "at most", bound)


def shuffle_forever(url: str, moved: Any) -> None:
    client = flight.connect(url)
    while True:
        for chunk in client.do_get(ticket(shuffle={"seed": random.getrandbits(32)})):
            moved.value += chunk.data.get_total_buffer_size()


def during_shuffles(data: Data, report: Report) -> None:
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
            while (took := time.perf_counter() - began) < 5:
                times.append(small_read(client, values, rng))
                time.sleep(0.002)
            report.add(
                name,
                latency(times) | {"scans' GB/s": (sum(counter.value for counter in counters) - moved) / took / 1e9},
            )
    report.ratio("p99 µs", "slicewire", "pyarrow", "at most", 1.2)
    report.ratio("scans' GB/s", "slicewire", "pyarrow", "at least", 1)


def overhead(data: Data, report: Report) -> None:
    """50,000 requests to each, in turn, over all rounds."""
    values, requests = data.small_rows[:326], 50_000 // report.rounds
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
