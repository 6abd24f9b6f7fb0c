"""What a request costs the server once it holds ten times as much."""

import itertools
from collections.abc import Callable, Iterable, Sized
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import pyarrow as pa
import slicewire
from data import Data, as_table
from pyarrow import flight
from reads import ticket
from report import Report
from servers import SLICEWIRE, serving
from uploads import put

Work = dict[str, Callable[[], object]]
ROWS, BLOCK_ROWS = 20_000, 32


def wide(url: str, client: flight.FlightClient, columns: int) -> Work:
    names = [f"c{at}" for at in range(columns)]
    put(client, pa.table({name: np.arange(ROWS, dtype="f4") for name in names}), None)
    dataset = slicewire.connect(url)["d"]
    bounds = itertools.count(1)

    def scan(batches: Callable[[], Iterable[Sized]]) -> None:
        if sum(map(len, batches())) != ROWS:
            raise ValueError("the scan has wrong rows")

    def over_flight(**fields: int) -> Iterable[Sized]:
        return (chunk.data for chunk in client.do_get(ticket(**fields)))

    def filter_by_many() -> None:
        """The bound is new each time, so that no index is reused."""
        condition = " AND ".join(f"{name} > -{next(bounds)}" for name in names[::4])
        dataset.select(where=condition)

    return {
        "scan in shared memory": partial(scan, lambda: (batch["c0"] for batch in dataset.batches())),
        "scan over Flight": partial(scan, over_flight),
        "scan over Flight with 64 MiB messages": partial(scan, partial(over_flight, max_message_bytes=64 << 20)),
        "a filter on a quarter of them": filter_by_many,
    }


def many_datasets(_url: str, client: flight.FlightClient, count: int) -> Work:
    put(client, pa.table({"id": [0]}), None, dataset="models/best")
    for number in range(count):
        put(client, pa.table({"id": [number]}), None, dataset=f"runs/{number}")

    def not_found() -> None:
        with suppress(pa.ArrowKeyError):
            client.do_get(ticket(dataset="runs/latest")).read_all()
            raise ValueError("the dataset was found")

    def listing() -> None:
        if len(list(client.list_flights(b"models/"))) != 1:
            raise ValueError("the listing has wrong datasets")

    return {
        "stats": lambda: list(client.do_action(flight.Action("stats", b"{}"))),
        "not_found": not_found,
        "a listing by prefix": listing,
    }


def many_blocks(data: Data, _url: str, client: flight.FlightClient, count: int) -> Work:
    table = as_table(data.small_rows[: count * BLOCK_ROWS])
    put(client, table, table[:BLOCK_ROWS].nbytes)
    return {"append": partial(put, client, table[:BLOCK_ROWS], None, mode="append")}


def growth(data: Data, report: Report) -> None:
    cases: list[tuple[str, int, Callable[[str, flight.FlightClient, int], Work], int, float]] = [
        ("columns", 500, wide, 2, 12),
        ("datasets", 500, many_datasets, 300, 1.3),
        ("blocks", 500, partial(many_blocks, data), 100, 1.3),
    ]
    for unit, size, prepare, repeats, bound in cases:
        with ExitStack() as stack:
            sides = {}
            for count in (size, 10 * size):
                server = stack.enter_context(serving(SLICEWIRE))
                client = stack.enter_context(flight.connect(server.url))
                sides[f"{count:,} {unit}"] = server, prepare(server.url, client, count)
            for side, (server, works) in report.turns(sides):
                for name, work in works.items():
                    work()
                    cpu = server.cpu_seconds()
                    for _ in range(repeats):
                        work()
                    report.add(f"{name}, {side}", {"CPU µs": (server.cpu_seconds() - cpu) / repeats * 1e6})
        small, large = sides
        for name in works:
            report.ratio("CPU µs", f"{name}, {large}", f"{name}, {small}", "at most", bound)
