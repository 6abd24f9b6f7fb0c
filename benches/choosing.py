"""Filters."""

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
from report import Report
from servers import SLICEWIRE, serving
from uploads import timed

ROWS = 20_000_000
LANGUAGES = ["en", "de", "fr", "es", "zh", "ja", "ru", "pt"]
CONDITIONS = {"numbers": "score >= {} AND length <= 2048", "strings": "score >= {} AND lang IN ('en', 'de')"}
# Each makes a filter that no one has asked for before.
THRESHOLDS = (0.5 + at / 4096 for at in itertools.count())


def _source(data: Data) -> Path:
    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        columns = {
            "score": rng.random(ROWS),
            "length": rng.integers(1, 4_096, ROWS, np.int32),
            "lang": pa.array(LANGUAGES).take(rng.integers(0, len(LANGUAGES), ROWS)),
        }
        with pa.ipc.new_file(str(path), (table := pa.table(columns)).schema) as writer:
            writer.write_table(table, 1 << 17)

    return data.file("scored.arrow", write)


def new_filter(data: Data, report: Report) -> None:
    """To the count of its rows, which both must agree on."""
    path = _source(data)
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
