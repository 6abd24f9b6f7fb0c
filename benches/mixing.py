"""How well a shuffle in lanes mixes data that is sorted by label, and what it fetches for that."""

import gzip
import os
from concurrent.futures import ThreadPoolExecutor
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

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
EPOCHS = 3
LANES = {"full shuffle": 0, "8 lanes": 8, "16 lanes": 16, "32 lanes": 32}

LABELS, BATCH_ROWS, WIDTH = 1_000, 256, 768
GROUP_ROWS = (50 << 20) // (4 * WIDTH)


def _write_sorted(groups: int, folder: Path) -> None:
    """Writes with pyarrow's defaults. Only counts are measured, so the files of embeddings are links to one."""
    (folder / "x").mkdir(parents=True)
    values = np.random.default_rng(0).standard_normal(GROUP_ROWS * WIDTH, np.float32)
    first = folder / "x/0000.parquet"
    pq.write_table(pa.table({"x": pa.FixedSizeListArray.from_arrays(values, WIDTH)}), first)
    for number in range(1, groups):
        os.link(first, folder / f"x/{number:04}.parquet")
    ids = np.arange(groups * GROUP_ROWS)
    pq.write_table(pa.table({"id": ids, "label": ids * LABELS // len(ids)}), folder / "labels.parquet", GROUP_ROWS)


def _labels_in_a_batch(url: str, seed: int) -> float:
    """Returns the mean over a default loader's epoch."""
    with slicewire.connect(url) as client:
        seen, counts = np.zeros(len(client["d"]), np.uint8), []
        for batch in slicewire.Loader(client["d"], BATCH_ROWS, shuffle=True, seed=seed):
            seen[batch["id"]] += 1
            counts.append(len(np.unique(batch["label"])))
    if not (seen == 1).all():
        raise ValueError("rows are missing or repeated")
    return float(np.mean(counts))


def default_jobs(data: Data, report: Report) -> None:
    """These are counts, so one round says all."""
    limit = int(data.size / 1e9 * 2**30)
    folder = data.file("sorted", partial(_write_sorted, -(-8 * limit // (GROUP_ROWS * 4 * WIDTH))))
    stored_bytes = sum(file.stat().st_size for file in folder.rglob("*.parquet"))
    flags = f"d={folder}/x,{folder}/labels.parquet", "--on-demand", f"--memory-limit={limit}"
    for who, jobs in {"one job": 1, "four jobs": 4}.items():
        with serving(SLICEWIRE, *flags) as server, slicewire.connect(server.url) as client:
            lanes = slicewire.Loader(client["d"], BATCH_ROWS, shuffle=True).lanes
            with ThreadPoolExecutor(jobs) as threads:
                labels = min(threads.map(partial(_labels_in_a_batch, server.url), range(jobs)))
            fetched = client.stats()["bytes_fetched"] / stored_bytes / jobs
            report.add(who, {"lanes": np.max(lanes), "labels in a batch": labels, "fetched by each": fetched})
    report.bound("labels in a batch", "one job", "at least", 160)
    report.bound("fetched by each", "one job", "at most", 1.25)
    report.bound("fetched by each", "four jobs", "at most", 1.3)


def _part(name: str) -> dict[str, Array]:
    def read(kind: str, header_bytes: int) -> Array:
        return np.frombuffer(
            gzip.decompress((FASHION_MNIST / f"{name}-{kind}-ubyte.gz").read_bytes()), np.uint8, offset=header_bytes
        )

    images, labels = read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8).astype(np.int64)
    by_label = labels.argsort(kind="stable")
    return {"image": images[by_label], "label": labels[by_label]}


def _accuracy(train: slicewire.Dataset, test: dict[str, Array], lanes: int, seed: int) -> float:
    import torch
    from slicewire.torch import Loader

    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(784, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    loader, optimizer = (
        Loader(train, 256, shuffle=True, seed=seed, lanes=lanes),
        torch.optim.Adam(model.parameters(), 3e-3),
    )
    schedule: Any = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, EPOCHS * len(loader))
    for batch in (batch for _ in range(EPOCHS) for batch in loader):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["image"] / 255), batch["label"]).backward()
        optimizer.step()
        schedule.step()
    return float(100 * (model(torch.tensor(test["image"]) / 255).argmax(1).numpy() == test["label"]).mean())


def accuracy(_: Data, report: Report) -> None:
    """An order is the same whether or not its data is resident. Each round has another seed."""
    test = _part("t10k")
    with serving(SLICEWIRE) as server, slicewire.connect(server.url) as client:
        client.put("train", _part("train"))
        for seed in range(report.rounds):
            for name, lanes in LANES.items():
                report.add(name, {"% right": _accuracy(client["train"], test, lanes, seed)})
    full = report.figures["full shuffle"]["% right"]
    for name in ["16 lanes", "32 lanes"]:
        report.judge(f"points lost: {name}", list(np.subtract(full, report.figures[name]["% right"])), "at most", 0.5)
