"""Data that is larger than the memory limit, from a disk and from a store."""

import importlib
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import slicewire
from data import Data
from delay import delayed
from engines import Store, seaweedfs
from loads import write_shards
from report import Report
from servers import MB, SLICEWIRE, Running, serving
from uploads import timed

TOKENS, GROUP_ROWS, FILES, BATCH_ROWS = 1_024, 1_024, 16, 256
SMALL_GROUP_ROWS = 500
LATENCY_SECONDS = 0.03
# The peer that would take minutes reads this share of an epoch.
SLOW_SHARE = 0.2
OFFLINE = {"HF_HUB_OFFLINE": "1"}


class Corpus:
    """zstd Parquet of token sequences, in row groups of 4 MiB. Its files take over eight times `limit`."""

    def __init__(self, data: Data) -> None:
        self.limit, self._file_rows = data.size // 4, data.size // 19_000 // GROUP_ROWS * GROUP_ROWS
        self.folder, self.rows = data.file("larger", self._write), FILES * self._file_rows
        self.files = sorted(self.folder.iterdir())
        self.stored_bytes = sum(file.stat().st_size for file in self.files)
        if self.stored_bytes < 8 * self.limit:
            raise ValueError("the files are too small")

    def _write(self, folder: Path) -> None:
        folder.mkdir()
        for number in range(FILES):
            tokens = np.random.default_rng(number).integers(0, 50_000, self._file_rows * TOKENS, np.int32)
            ids = np.arange(self._file_rows) + number * self._file_rows
            table = pa.table({"id": ids, "tokens": pa.FixedSizeListArray.from_arrays(tokens, TOKENS)})
            pq.write_table(table, folder / f"{number:02}.parquet", GROUP_ROWS, compression="zstd", use_dictionary=False)

    @contextmanager
    def served(self, path: Path | str) -> Iterator[tuple[Running, slicewire.Client]]:
        flags = f"d={path}", "--on-demand", f"--memory-limit={self.limit}"
        with serving(SLICEWIRE, *flags) as server, slicewire.connect(server.url) as client:
            yield server, client

    def share_fetched(self, client: slicewire.Client) -> float:
        return float(client.stats()["bytes_fetched"] / self.stored_bytes)

    def speed(self, ids: Iterable[Any]) -> dict[str, float]:
        """`ids` has those of each batch."""
        began = time.perf_counter()
        seen = np.concatenate([np.array(batch) for batch in ids])
        seconds = time.perf_counter() - began
        if len(np.unique(seen)) != len(seen) or len(seen) not in (self.rows, self.slow_batches * BATCH_ROWS):
            raise ValueError("rows are missing or repeated")
        return {"rows/s": len(seen) / seconds}

    @property
    def slow_batches(self) -> int:
        return int(SLOW_SHARE * self.rows / BATCH_ROWS)


@contextmanager
def _far_store(folder: Path) -> Iterator[Store]:
    """It has the folder as s3://data/d."""
    with seaweedfs() as near, delayed(near.port, LATENCY_SECONDS) as proxy:
        near.upload(folder, "d")
        with mock.patch.dict(os.environ, (far := Store(proxy.port)).variables()):
            yield far


def _own_epoch(corpus: Corpus, path: Path | str, shuffle: bool) -> dict[str, float]:
    with corpus.served(path) as (server, client):
        loader = importlib.import_module("slicewire.torch").Loader(client["d"], BATCH_ROWS, shuffle=shuffle)
        speed = corpus.speed(batch["id"].numpy() for batch in loader)
        return speed | {"fetched": corpus.share_fetched(client), "peak / limit": server.peak_mb() * MB / corpus.limit}


def _pyarrow_scan(corpus: Corpus, path: Path | str, files: Any = None) -> dict[str, float]:
    batches = pyarrow.dataset.dataset(path, filesystem=files).to_batches(batch_size=GROUP_ROWS)
    return corpus.speed(batch["id"] for batch in batches)


def _streaming_shuffle(corpus: Corpus) -> dict[str, float]:
    stream = importlib.import_module("datasets").IterableDataset.from_parquet(list(map(str, corpus.files)))
    batches = stream.with_format("numpy").shuffle(1, buffer_size=10_000).iter(BATCH_ROWS)
    return corpus.speed(batch["id"] for batch in itertools.islice(batches, corpus.slow_batches))


def epochs(data: Data, report: Report) -> None:
    corpus = Corpus(data)
    with _far_store(corpus.folder) as store:
        os.environ.update(OFFLINE)
        contestants: dict[str, Callable[[], dict[str, float]]] = {
            "disk, shuffled": partial(_own_epoch, corpus, corpus.folder, True),
            "disk, in order": partial(_own_epoch, corpus, corpus.folder, False),
            "disk, pyarrow in order": partial(_pyarrow_scan, corpus, corpus.folder),
            "disk, datasets": partial(_streaming_shuffle, corpus),
            "store, shuffled": partial(_own_epoch, corpus, "s3://data/d", True),
            "store, in order": partial(_own_epoch, corpus, "s3://data/d", False),
            "store, pyarrow in order": partial(_pyarrow_scan, corpus, "data/d", store.files()),
        }
        for who, measure in report.turns(contestants):
            report.add(who, measure())
    for place in ["disk", "store"]:
        own = f"{place}, shuffled"
        report.bound("fetched", own, "at most", 1.1)
        report.bound("peak / limit", own, "at most", 1.15)
        report.ratio("rows/s", own, f"{place}, pyarrow in order", "at least", 0.9)
    report.ratio("rows/s", "disk, shuffled", "disk, datasets")


def _write_groups(groups: int, path: Path) -> None:
    pq.write_table(pa.table({name: np.arange(groups * SMALL_GROUP_ROWS) for name in "abcd"}), path, SMALL_GROUP_ROWS)


def cached_shuffle(data: Data, report: Report) -> None:
    for who, groups in report.turns({"200 row groups": 200, "2,000 row groups": 2_000}):
        path = data.file(f"groups-{groups}.parquet", partial(_write_groups, groups))
        with serving(SLICEWIRE, f"d={path}", "--on-demand") as server, slicewire.connect(server.url) as client:
            rows = len(client["d"].table())
            cpu = server.cpu_seconds()
            if sum(len(batch["a"]) for batch in client["d"].batches(BATCH_ROWS, shuffle={"seed": 1})) != rows:
                raise ValueError("rows are missing")
            report.add(who, {"CPU ms": (server.cpu_seconds() - cpu) * 1e3})
    report.ratio("CPU ms", "2,000 row groups", "200 row groups", "at most", 12)


def start(data: Data, report: Report) -> None:
    values = data.small_rows[:160_000]
    folder = data.file("shards-10000", partial(write_shards, values, 10_000))

    def own(path: Path | str) -> float:
        with serving(SLICEWIRE, f"d={path}", "--on-demand") as server, slicewire.connect(server.url) as client:
            if len(client["d"]) != len(values):
                raise ValueError("rows are missing")
            return server.start_seconds

    def peer(path: Path | str, files: Any = None) -> float:
        def count() -> int:
            """A dataset's own `count_rows` reads one footer of a store at a time."""
            dataset = pyarrow.dataset.dataset(path, filesystem=files)
            if files is None:
                return int(dataset.count_rows())
            with ThreadPoolExecutor(64) as threads:
                return sum(threads.map(lambda file: file.metadata.num_rows, dataset.get_fragments()))

        return timed(count)

    with _far_store(folder) as store:
        # Its default of 8 would leave it waiting for the store.
        pa.set_io_thread_count(64)
        contestants: dict[str, Callable[[], float]] = {
            "disk, slicewire": partial(own, folder),
            "disk, pyarrow": partial(peer, folder),
            "store, slicewire": partial(own, "s3://data/d"),
            "store, pyarrow": partial(peer, "data/d", store.files()),
        }
        for who, measure in report.turns(contestants):
            report.add(who, {"files/s": 10_000 / measure()})
    for place in ["disk", "store"]:
        report.ratio("files/s", f"{place}, slicewire", f"{place}, pyarrow", "at least", 1)
