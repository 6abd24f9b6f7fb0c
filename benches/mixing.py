"""What a shuffle in lanes costs a model, on data that is sorted by label."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import slicewire
from data import Array, Data
from report import Report
from servers import SLICEWIRE, serving

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
EPOCHS = 3
LANES = {"full shuffle": 0, "8 lanes": 8, "16 lanes": 16, "32 lanes": 32, "256 lanes": 256}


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
    for name in ["16 lanes", "32 lanes", "256 lanes"]:
        report.judge(f"points lost: {name}", list(np.subtract(full, report.figures[name]["% right"])), "at most", 0.5)
