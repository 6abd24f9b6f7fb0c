"""Trains an image classifier through slicewire with DDP, and resumes mid-epoch on any number of ranks.

    python examples/classify.py upload /usr/share/datasets/fashion-mnist
    python examples/classify.py train --ranks 2 --stop-after 700
    python examples/classify.py train --ranks 3

Fashion-MNIST is by Xiao, Rasul and Vollgraf (2017), under the MIT licence; Debian has it as dataset-fashion-mnist.
SLICEWIRE_SERVER names the server.
"""

import argparse
import gzip
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import slicewire
import torch
import torch.distributed as dist
from slicewire.torch import Loader
from torch import nn


def upload(folder: Path) -> None:
    def read(name: str, header_bytes: int) -> Any:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header_bytes)

    for split, prefix in [("train", "train"), ("test", "t10k")]:
        images = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read(f"{prefix}-labels-idx1-ubyte.gz", 8).astype(np.int64)
        columns = {"id": np.arange(len(labels)), "image": images, "label": labels}
        slicewire.connect().put(f"fashion/{split}", columns, mode="replace")


def train(rank: int, options: argparse.Namespace, rendezvous: str) -> None:
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=options.ranks)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    client = slicewire.connect()
    dataset = client[f"{options.dataset}/train"]
    # A step has the same rows on any number of ranks, and "exact" gives each row once an epoch.
    loader = Loader(dataset, options.step_rows // options.ranks, shuffle=True, seed=1, tail="exact")

    pixels = dataset[0]["image"].size
    model = nn.Sequential(nn.Flatten(), nn.LayerNorm(pixels), nn.Linear(pixels, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.Adam(model.parameters())
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
    seen = torch.zeros(len(dataset), dtype=torch.int64)
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        seen += saved["seen"] * (rank == 0)
    parallel = nn.parallel.DistributedDataParallel(model)

    epochs = (batch for _ in range(loader.epoch, options.epochs) for batch in loader)
    for step, batch in enumerate(epochs, 1):
        # A sum, not a mean, since a rank's last batch may be short or empty.
        loss = nn.functional.cross_entropy(parallel(batch["image"].float()), batch["label"], reduction="sum")
        optimizer.zero_grad()
        (loss * options.ranks / options.step_rows).backward()
        optimizer.step()
        seen[batch["id"]] += 1
        if step == options.stop_after:
            break

    dist.all_reduce(seen)
    if rank == 0:
        torch.save({name: part.state_dict() for name, part in parts.items()} | {"seen": seen}, options.checkpoint)
        test = Loader(client[f"{options.dataset}/test"], 1_000, rank=0, world=1)
        with torch.no_grad():
            right = sum(int((model(batch["image"].float()).argmax(1) == batch["label"]).sum()) for batch in test)
        print(f"rows seen {seen.min()} to {seen.max()} times, test accuracy {right / len(test.dataset):.3f}")
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("upload").add_argument("folder", type=Path)
    training = commands.add_parser("train")
    training.add_argument("--dataset", default="fashion", help="has /train and /test, with id, image and label")
    training.add_argument("--ranks", type=int, default=2)
    training.add_argument("--step-rows", type=int, default=120, help="of all ranks together")
    training.add_argument("--epochs", type=int, default=3)
    training.add_argument("--stop-after", type=int, metavar="STEPS")
    training.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    options = parser.parse_args()
    if options.command == "upload":
        upload(options.folder)
        return
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # all ranks are on this machine
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (options, f"file://{folder}/ranks"), options.ranks)  # type: ignore[attr-defined]


if __name__ == "__main__":
    main()
