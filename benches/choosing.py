"""Filters, and what their indexes cost."""

import itertools
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import slicewire
from data import Data
from pyarrow import flight
from reads import ticket
from report import Report
from servers import SLICEWIRE, serving
from uploads import timed

ROWS = 20_000_000
LANGUAGES = ["en", "de", "fr", "es", "zh", "ja", "ru", "pt"]
CONDITIONS = {"numbers": "score >= {} AND length <= 2048", "strings": "score >= {} AND lang IN ('en', 'de')"}
# Each makes a filter that no one has asked for before.
THRESHOLDS = (0.5 + at / 4096 for at in itertools.count())


def _source(data: Data, name: str, rows: int) -> Path:
    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        columns = {
            "score": rng.random(rows),
            "length": rng.integers(1, 4_096, rows, np.int32),
            "lang": pa.array(LANGUAGES).take(rng.integers(0, len(LANGUAGES), rows)),
            "input_ids": pa.ListArray.from_arrays(np.arange(rows + 1, dtype="i4") * 3, np.zeros(3 * rows, "u2")),
        }
        with pa.ipc.new_file(str(path), (table := pa.table(columns)).schema) as writer:
            writer.write_table(table, 1 << 17)

    return data.file(f"{name}.arrow", write)


def new_filter(data: Data, report: Report) -> None:
    """To the count of its rows, which both must agree on."""
    path = _source(data, "scored", ROWS)
    database = duckdb.connect()
    database.register("d", pa.ipc.open_file(pa.OSFile(str(path))).read_all())
    for _ in range(report.rounds):
        with serving(SLICEWIRE, f"d={path}") as server, slicewire.connect(server.url) as client:
            counters: dict[str, Callable[[str], Any]] = {
                "slicewire": lambda where: len(client["d"].select(where=where)),
                "DuckDB": lambda where: database.sql(f"SELECT count(*) FROM d WHERE {where}").fetchall()[0][0],
            }
            for case, condition in CONDITIONS.items():
                where = condition.format(next(THRESHOLDS))
                if len({count(where) for count in counters.values()}) != 1:
                    raise ValueError("the counts differ")
                wheres = [condition.format(next(THRESHOLDS)) for _ in range(5)]
                turns = [[timed(partial(count, where)) for count in counters.values()] for where in wheres]
                for name, seconds in zip(counters, zip(*turns)):
                    report.add(f"{case}, {name}", {"million rows/s": ROWS / statistics.median(seconds) / 1e6})
    for case in CONDITIONS:
        report.ratio("million rows/s", f"{case}, slicewire", f"{case}, DuckDB", "at least", 1)


def indexed_reads(data: Data, report: Report) -> None:
    """Reads of 32 rows, once the indexes are there."""
    path, where = _source(data, "scored", ROWS), CONDITIONS["strings"].format(0.5)
    mix = [{"dataset": "d", "weight": 7, "where": where, "shuffle": {"seed": 1}}, {"dataset": "d", "weight": 3}]
    asked: dict[str, Callable[[int], dict[str, Any]]] = {
        "plain": lambda at: {"start": at, "stop": at + 32},
        "the same filter again": lambda at: {"where": where, "start": at, "stop": at + 32},
        "a mix at row 10^12": lambda at: {
            "dataset": None,
            "mix": mix,
            "stop": 10**13,
            "skip": 10**12 + at,
            "limit": 32,
        },
    }
    for _ in range(report.rounds):
        with serving(SLICEWIRE, f"d={path}") as server, flight.connect(server.url) as client:

            def read(asked: flight.Ticket) -> None:
                if len(client.do_get(asked).read_all()) != 32:
                    raise ValueError("rows are missing")

            starts = range(0, 2_000_000, 1_000)
            turns = [[timed(partial(read, ticket(**fields(at)))) for fields in asked.values()] for at in starts]
            for name, seconds in zip(asked, zip(*turns)):
                report.add(name, {"p50 µs": statistics.median(seconds) * 1e6})
    for name in list(asked)[1:]:
        report.ratio("p50 µs", name, "plain", "at most", 2)


def index_growth(data: Data, report: Report) -> None:
    sizes = {"2 million": ROWS // 10, "20 million": ROWS}
    sources = [f"{name}={_source(data, name, rows)}" for name, rows in [("tenth", ROWS // 10), ("scored", ROWS)]]
    kinds: dict[str, Callable[[int], Any]] = {
        "filter": lambda _: {"where": CONDITIONS["numbers"].format(next(THRESHOLDS))},
        "wrap": lambda turn: {"pack": {"columns": ["input_ids"], "size": 2_048 + turn}},
    }
    for _ in range(report.rounds):
        with serving(SLICEWIRE, *sources) as server, slicewire.connect(server.url) as client:
            datasets = dict(zip(sizes, [client["tenth"], client["scored"]]))
            for (kind, fields), (size, dataset) in itertools.product(kinds.items(), datasets.items()):
                before = client.stats()
                seconds = statistics.median(timed(partial(dataset.select, **fields(turn))) for turn in range(5))
                added, built = (client.stats()[key] - before[key] for key in ["index_bytes", "indexes_built"])
                if built != 5:
                    raise ValueError("an index was not built anew")
                report.add(f"{kind}, {size}", {"ms": seconds * 1e3, "bits a row": 8 * added / built / sizes[size]})
    for kind, most_bits in {"filter": 2, "wrap": 128}.items():
        report.bound("bits a row", f"{kind}, 20 million", "at most", most_bits)
        report.ratio("ms", f"{kind}, 20 million", f"{kind}, 2 million", "at most", 12)
