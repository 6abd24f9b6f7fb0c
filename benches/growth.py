"""What a request costs the server once it holds ten times as much."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import pyarrow as pa
from data import Data, as_table
from pyarrow import flight
from reads import ticket
from report import Report
from servers import SLICEWIRE, serving
from uploads import put

Work = dict[str, Callable[[], object]]
ROWS, BLOCK_ROWS = 100_000, 32


def wide(client: flight.FlightClient, columns: int) -> Work:
    put(client, pa.table({f"c{at}": np.arange(ROWS, dtype="f4") for at in range(columns)}), 64 << 20)

    def scan() -> None:
        if sum(len(chunk.data) for chunk in client.do_get(ticket())) != ROWS:
            raise ValueError("the scan has wrong rows")

    return {"scan": scan}


def many_datasets(client: flight.FlightClient, count: int) -> Work:
    for number in range(count):
        put(client, pa.table({"id": [number]}), None, dataset=f"runs/{number}")

    def not_found() -> None:
        with suppress(pa.ArrowKeyError):
            client.do_get(ticket(dataset="runs/latest")).read_all()
            raise ValueError("the dataset was found")

    return {"stats": lambda: list(client.do_action(flight.Action("stats", b"{}"))), "not_found": not_found}


def many_blocks(data: Data, client: flight.FlightClient, count: int) -> Work:
    table = as_table(data.small_rows[: count * BLOCK_ROWS])
    put(client, table, table[:BLOCK_ROWS].nbytes)
    return {"append": partial(put, client, table[:BLOCK_ROWS], None, mode="append")}


def growth(data: Data, report: Report) -> None:
    cases: list[tuple[str, int, Callable[[flight.FlightClient, int], Work], int, float]] = [
        ("columns", 100, wide, 3, 12),
        ("datasets", 1_000, many_datasets, 300, 1.3),
        ("blocks", 1_000, partial(many_blocks, data), 100, 1.3),
    ]
    for unit, size, prepare, repeats, bound in cases:
        with ExitStack() as stack:
            sides = {}
            for count in (size, 10 * size):
                server = stack.enter_context(serving(SLICEWIRE))
                sides[f"{count:,} {unit}"] = server, prepare(stack.enter_context(flight.connect(server.url)), count)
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
