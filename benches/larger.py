"""Data that is larger than the memory limit, from a disk and from a store."""

import importlib
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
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
from delay import Proxy, delayed
from engines import Store, seaweedfs
from loads import write_shards
from report import Report
from servers import MB, SLICEWIRE, Running, serving
from uploads import timed

TOKENS, GROUP_ROWS, FILES, BATCH_ROWS = 1_024, 1_024, 16, 256
LATENCY_SECONDS = 0.03
# The peers that would take minutes read this share of an epoch.
SLOW_SHARE = 0.2
OFFLINE = {"HF_HUB_OFFLINE": "1", "LITDATA_DISABLE_VERSION_CHECK": "1"}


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
    def served(self, path: Path | str, *flags: str) -> Iterator[tuple[Running, slicewire.Client]]:
        flags = f"d={path}", "--on-demand", f"--memory-limit={self.limit}", *flags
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
def _far_store(folder: Path) -> Iterator[tuple[Store, Proxy]]:
    """It has the folder as s3://data/d."""
    with seaweedfs() as near, delayed(near.port, LATENCY_SECONDS) as proxy:
        near.upload(folder, "d")
        with mock.patch.dict(os.environ, (far := Store(proxy.port)).variables()):
            yield far, proxy


def _loader(client: slicewire.Client, batch_rows: int = BATCH_ROWS, **options: Any) -> Any:
    return importlib.import_module("slicewire.torch").Loader(client["d"], batch_rows, **options)


def _own_epoch(corpus: Corpus, path: Path | str, shuffle: bool) -> dict[str, float]:
    with corpus.served(path) as (server, client):
        speed = corpus.speed(batch["id"].numpy() for batch in _loader(client, shuffle=shuffle))
        return speed | {"fetched": corpus.share_fetched(client), "peak / limit": server.peak_mb() * MB / corpus.limit}


def _pyarrow_scan(corpus: Corpus, path: Path | str, files: Any = None) -> dict[str, float]:
    batches = pyarrow.dataset.dataset(path, filesystem=files).to_batches(batch_size=GROUP_ROWS)
    return corpus.speed(batch["id"] for batch in batches)


def _streaming_shuffle(corpus: Corpus) -> dict[str, float]:
    stream = importlib.import_module("datasets").IterableDataset.from_parquet(list(map(str, corpus.files)))
    batches = stream.with_format("numpy").shuffle(1, buffer_size=10_000).iter(BATCH_ROWS)
    return corpus.speed(batch["id"] for batch in itertools.islice(batches, corpus.slow_batches))


def _convert_for_litdata(corpus: Corpus, folder: str) -> None:
    """Uncompressed, with the id as a row's first token, since that is the form which it reads fastest."""
    litdata = importlib.import_module("litdata.streaming")
    cache, numbers = litdata.Cache(folder, chunk_bytes="64MB", item_loader=litdata.TokensLoader()), itertools.count()
    for batch in pyarrow.dataset.dataset(corpus.folder).to_batches():
        rows = batch["tokens"].flatten().to_numpy().reshape(-1, TOKENS).copy()
        rows[:, 0] = batch["id"]
        cache[next(numbers)] = rows.ravel()
    cache.done()
    cache.merge()


def _litdata_shuffle(corpus: Corpus, folder: str) -> dict[str, float]:
    litdata = importlib.import_module("litdata")
    dataset = litdata.StreamingDataset(folder, item_loader=litdata.TokensLoader(TOKENS), shuffle=True)
    batches = litdata.StreamingDataLoader(dataset, batch_size=BATCH_ROWS)
    return corpus.speed(batch[:, 0].numpy() for batch in itertools.islice(batches, corpus.slow_batches))


def epochs(data: Data, report: Report) -> None:
    corpus = Corpus(data)
    with _far_store(corpus.folder) as (store, _), tempfile.TemporaryDirectory() as converted:
        os.environ.update(OFFLINE)
        contestants: dict[str, Callable[[], dict[str, float]]] = {
            "disk, shuffled": partial(_own_epoch, corpus, corpus.folder, True),
            "disk, in order": partial(_own_epoch, corpus, corpus.folder, False),
            "disk, pyarrow in order": partial(_pyarrow_scan, corpus, corpus.folder),
            "disk, datasets": partial(_streaming_shuffle, corpus),
            "disk, LitData": partial(_litdata_shuffle, corpus, converted),
            "store, shuffled": partial(_own_epoch, corpus, "s3://data/d", True),
            "store, in order": partial(_own_epoch, corpus, "s3://data/d", False),
            "store, pyarrow in order": partial(_pyarrow_scan, corpus, "data/d", store.files()),
        }
        conversion_seconds = timed(partial(_convert_for_litdata, corpus, converted))
        for who, measure in report.turns(contestants):
            report.add(who, measure())
        report.add("disk, LitData", {"conversion, s": conversion_seconds})
    for place in ["disk", "store"]:
        own = f"{place}, shuffled"
        report.bound("fetched", own, "at most", 1.1)
        report.bound("peak / limit", own, "at most", 1.15)
        for peer, bound in {f"{place}, in order": 0.8, f"{place}, pyarrow in order": 1, "disk, datasets": 3}.items():
            report.ratio("rows/s", own, peer, "at least", bound)


def fetches(data: Data, report: Report) -> None:
    """These are counts, so one round says all."""
    corpus = Corpus(data)
    with _far_store(corpus.folder) as (_, proxy):
        with corpus.served("s3://data/d") as (_, client):
            loader = _loader(client, shuffle=True)
            loader.load_state_dict(loader.state_dict() | {"rows_consumed": corpus.rows * 9 // 10})
            sum(1 for _ in loader)
            report.add("a resume at 90%", {"fetched": corpus.share_fetched(client)})
            # Each lane's rest begins and ends within a chunk.
            report.bound("fetched", "a resume at 90%", "at most", 0.1 + 2 * loader.lanes * GROUP_ROWS / corpus.rows)
        with ExitStack() as stack:
            replicas = [stack.enter_context(corpus.served("s3://data/d"))[1] for _ in range(4)]
            client = slicewire.connect([replica.url for replica in replicas])
            ranks = [_loader(client, 8, shuffle=True, lanes=32, rank=rank, world=4) for rank in range(4)]
            corpus.speed(batch["id"].numpy() for step in zip(*ranks) for batch in step)
            report.add("the busiest of four replicas", {"fetched": max(map(corpus.share_fetched, replicas))})
        cache = f"--cache-limit={2 * corpus.stored_bytes}"
        with (
            tempfile.TemporaryDirectory() as folder,
            corpus.served("s3://data/d", f"--cache-dir={folder}", cache) as (_, client),
        ):
            loader = _loader(client, shuffle=True)
            for epoch in ["first", "second"]:
                before, speed = proxy.requests, corpus.speed(batch["id"].numpy() for batch in loader)
                report.add(f"disk cache, {epoch} epoch", speed | {"requests": proxy.requests - before})
    report.bound("fetched", "the busiest of four replicas", "at most", 0.3)
    report.bound("requests", "disk cache, second epoch", "at most", 0)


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

    with _far_store(folder) as (store, _):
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
