"""Packed documents, mixes of them, and windows of episodes."""

import importlib
import statistics
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import slicewire
from data import Array, Data
from report import Report
from servers import SLICEWIRE, serving
from training import EPOCHS, median_seconds
from uploads import timed

SIZE = 2_048
PACK: Any = {"columns": ["input_ids"], "size": SIZE}
WEIGHTS = [0.7, 0.2, 0.1]


def corpus(tokens: int, seed: int) -> pa.Table:
    """Documents of log-normal lengths, with a median of 400 tokens and a mean of 660."""
    rng = np.random.default_rng(seed)
    lengths = np.ceil(rng.lognormal(6, 1, tokens // 660))
    offsets = np.concatenate([[0], lengths.cumsum()]).astype("i4")
    input_ids = pa.ListArray.from_arrays(offsets, rng.integers(0, 50_000, offsets[-1], np.int32))
    return pa.table({"score": rng.random(len(lengths)), "input_ids": input_ids})


def _shuffled_epoch(dataset: slicewire.Dataset) -> None:
    batches = dataset.batches(64, shuffle={"seed": 1, "epoch": next(EPOCHS)})
    if sum(batch["input_ids"].size for batch in batches) != len(dataset) * SIZE:
        raise ValueError("tokens are missing")


def packed(data: Data, report: Report) -> None:
    documents = corpus(data.size // 8, 0)
    tokens = documents["input_ids"].chunk(0).values.to_numpy()
    for _ in range(report.rounds):
        with serving(SLICEWIRE) as server, slicewire.connect(server.url) as client:
            client.put("documents", documents)
            client.put("tokens", {"input_ids": tokens})
            datasets = {
                "windows": client["tokens"].select(window={"size": SIZE}),
                "wrap": client["documents"].select(pack=PACK, columns=["input_ids"]),
                "fit": client["documents"].select(pack=PACK | {"mode": "fit"}, columns=["input_ids"]),
                "wrap, with positions and segments": client["documents"].select(pack=PACK),
            }
            if not np.array_equal(datasets["wrap"]["input_ids"], datasets["windows"]["input_ids"]):
                raise ValueError("the packed rows are not the windows")
            turns = [[timed(partial(_shuffled_epoch, dataset)) for dataset in datasets.values()] for _ in range(6)]
            for (name, dataset), seconds in zip(datasets.items(), zip(*turns[1:])):
                report.add(name, {"million tokens/s": len(dataset) * SIZE / statistics.median(seconds) / 1e6})
            report.add("fit", {"% full": 100 * len(tokens) / (len(datasets["fit"]) * SIZE)})
    report.ratio("million tokens/s", "wrap", "windows", "at least", 0.7)
    report.ratio("million tokens/s", "fit", "windows", "at least", 0.8)
    report.bound("% full", "fit", "at least", 98)


def _wrapped(batch: pa.Table) -> pa.Table:
    """In Arrow, since Python's lists would take many times as long."""
    tokens = batch["input_ids"].combine_chunks().flatten()
    return pa.table({"input_ids": pa.FixedSizeListArray.from_arrays(tokens[: len(tokens) // SIZE * SIZE], SIZE)})


def _mixed_by_datasets(files: list[Path]) -> int:
    datasets = importlib.import_module("datasets")
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as cache:
        corpora = [
            datasets.Dataset.from_parquet(str(file), cache_dir=cache, keep_in_memory=True)
            .with_format("arrow")
            .filter(lambda score: score.to_numpy() >= 0.25, input_columns="score", batched=True, batch_size=10_000)
            .map(_wrapped, batched=True, batch_size=10_000, remove_columns=["score"])
            .shuffle(1)
            for file in files
        ]
        mixed = datasets.interleave_datasets(corpora, WEIGHTS, seed=1).with_format("numpy", dtype=np.int32)
        return sum(batch["input_ids"].size for batch in mixed.iter(64))


def _mixed_by_slicewire(files: list[Path], rows: int) -> int:
    with serving(SLICEWIRE, *map(str, files)) as server, slicewire.connect(server.url) as client:
        corpora = [client[file.stem].select(where="score >= 0.25", pack=PACK, columns=["input_ids"]) for file in files]
        return sum(
            batch["input_ids"].size for batch in slicewire.mix(zip(corpora, WEIGHTS), rows).batches(64, shuffle=1)
        )


def corpora(data: Data, report: Report) -> None:
    """From Parquet files to the end of the first epoch, with the server's start. Both give as many tokens."""
    files = [
        data.file(f"corpus{at}.parquet", lambda path: pq.write_table(corpus(tokens, at), path, 10_000))  # noqa: B023
        for at, tokens in enumerate(int(weight * data.size) // 8 for weight in WEIGHTS)
    ]
    tokens = _mixed_by_datasets(files)
    contestants: dict[str, Callable[[], int]] = {
        "slicewire": partial(_mixed_by_slicewire, files, tokens // SIZE),
        "datasets": partial(_mixed_by_datasets, files),
    }
    if contestants["slicewire"]() != tokens:
        raise ValueError("tokens are missing")
    for name, epoch in report.turns(contestants):
        report.add(name, {"million tokens/s": tokens / timed(epoch) / 1e6})
    report.ratio("million tokens/s", "slicewire", "datasets", "at least", 10)


class _Windows:
    """What a user writes for a `DataLoader`. Each row's episode is looked up in advance."""

    def __init__(self, state: Array, action: Array, episode: Array) -> None:
        self.columns = {"state": (state, np.array([-1, 0])), "action": (action, np.arange(16))}
        self.first, self.last = np.searchsorted(episode, episode), np.searchsorted(episode, episode, "right") - 1

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, row: int) -> dict[str, Array]:
        item = {}
        for name, (values, offsets) in self.columns.items():
            wanted = row + offsets
            clamped = np.minimum(np.maximum(wanted, self.first[row]), self.last[row])
            item[name], item[f"{name}_is_pad"] = values[clamped], clamped != wanted
        return item


def _count_batches(loader: Iterable[Any]) -> int:
    return sum(1 for _ in loader)


def episodes(_: Data, report: Report) -> None:
    import torch
    from slicewire.torch import Loader

    rng = np.random.default_rng(0)
    episode = np.repeat(np.arange(250), rng.integers(100, 300, 250))
    state, action = rng.standard_normal((2, len(episode), 14), np.float32)
    context: Any = {"offsets": {"state": [-1, 0], "action": range(16)}, "within": "episode"}
    windows: Any = _Windows(state, action, episode)

    def totals(batches: Iterable[Any]) -> list[float]:
        names = ["state", "action", "state_is_pad", "action_is_pad"]
        return list(np.sum([[batch[name].double().sum() for name in names] for batch in batches], 0))

    for _round in range(report.rounds):
        with serving(SLICEWIRE) as server, slicewire.connect(server.url) as client:
            client.put("d", {"state": state, "action": action, "episode": episode})
            loaders: dict[str, Iterable[Any]] = {
                "slicewire": Loader(client["d"], 256, shuffle=True, context=context, columns=["state", "action"]),
                "DataLoader": torch.utils.data.DataLoader(windows, 256, shuffle=True),
                "DataLoader, 2 workers": torch.utils.data.DataLoader(
                    windows, 256, shuffle=True, num_workers=2, persistent_workers=True
                ),
            }
            if not np.allclose(totals(loaders["slicewire"]), totals(loaders["DataLoader"])):
                raise ValueError("the windows differ")
            for name, loader in loaders.items():
                seconds = median_seconds(partial(_count_batches, loader))
                report.add(name, {"rows/s": len(episode) / seconds})
    for peer in ["DataLoader", "DataLoader, 2 workers"]:
        report.ratio("rows/s", "slicewire", peer, "at least", 10)
