"""Random crops of photographs, which Debian's mate-backgrounds provides."""

import importlib
import io
import os
import random
import tarfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import numpy as np
import slicewire
from data import Data
from PIL import Image
from report import Report
from servers import SLICEWIRE, Running, serving
from uploads import keep_busy, small_reads_beside

PHOTOGRAPHS = Path("/usr/share/backgrounds/mate/nature")
SIDE, BATCH_ROWS = 224, 64
DECODE: Any = {"size": [SIDE, SIDE], "fit": "random", "flip": 0.5}
# Each set's width, height and count, and the target for it.
SETS = {"small": (500, 375, 4_096, 1.8), "large": (1_600, 1_200, 1_024, 2.0)}


def _folder(data: Data, name: str) -> Path:
    """Parts of the photographs, scaled down and saved with the quality that ImageNet's files mostly have."""
    width, height, count, _ = SETS[name]

    def write(folder: Path) -> None:
        rng, photographs = (
            random.Random(0),
            [Image.open(path).convert("RGB") for path in sorted(PHOTOGRAPHS.glob("*.jpg"))],
        )
        for number in range(count):
            whole = photographs[number % len(photographs)]
            part = min(whole.width / width, whole.height / height) * rng.uniform(0.6, 1)
            left, top = rng.uniform(0, whole.width - part * width), rng.uniform(0, whole.height - part * height)
            picture = whole.resize(
                (width, height), Image.Resampling.BILINEAR, (left, top, left + part * width, top + part * height)
            )
            (own := folder / str(number % len(photographs))).mkdir(parents=True, exist_ok=True)
            picture.save(own / f"{number}.jpg", quality=90)

    return data.file(f"photographs-{name}", write)


def _shards(data: Data, name: str) -> Path:
    def write(folder: Path) -> None:
        folder.mkdir()
        files = sorted(_folder(data, name).glob("*/*"), key=lambda file: int(file.stem))
        for shard in range(8):
            with tarfile.open(folder / f"{shard}.tar", "w") as archive:
                for file in files[shard::8]:
                    archive.add(file, file.name)
                    (label := tarfile.TarInfo(f"{file.stem}.cls")).size = len(file.parent.name)
                    archive.addfile(label, io.BytesIO(file.parent.name.encode()))

    return data.file(f"tar-{name}", write)


def _epoch(batches: Iterable[Any], count: int, server: Running | None = None) -> dict[str, float]:
    """The CPU time is that of this process, of the workers that end meanwhile, and of the server."""

    def cpu_seconds() -> float:
        return sum(os.times()[:4]) + (server.cpu_seconds() if server else 0)

    began, before = time.perf_counter(), cpu_seconds()
    if sum(images.numel() for images in batches) != count * 3 * SIDE * SIDE:
        raise ValueError("crops are missing")
    return {"crops/s": count / (time.perf_counter() - began), "crops/CPU s": count / (cpu_seconds() - before)}


def _own(path: Path, column: str, label: str, *flags: str) -> dict[str, float]:
    from slicewire.torch import Loader

    with serving(SLICEWIRE, f"d={path}", *flags) as server, slicewire.connect(server.url) as client:
        loader = Loader(client["d"], BATCH_ROWS, shuffle=True, decode={column: DECODE}, columns=[column, label])
        return _epoch((batch[column] for batch in loader), len(client["d"]), server)


def _augmentation() -> Any:
    v2 = importlib.import_module("torchvision.transforms.v2")
    return v2.Compose([v2.RandomResizedCrop(SIDE, antialias=True), v2.RandomHorizontalFlip()])


def _through_workers(dataset: Any, count: int, **options: Any) -> dict[str, float]:
    from torch.utils.data import DataLoader

    loader = DataLoader(dataset, BATCH_ROWS, num_workers=os.cpu_count() or 1, **options)
    return _epoch((images for images, _ in loader), count)


def _torchvision(folder: Path) -> dict[str, float]:
    """Its own decoder and its uint8 resize, which together are faster than Pillow's."""
    torchvision = importlib.import_module("torchvision")
    dataset = torchvision.datasets.ImageFolder(folder, _augmentation(), loader=torchvision.io.decode_image)
    return _through_workers(dataset, len(dataset), shuffle=True)


def _webdataset(folder: Path, count: int) -> dict[str, float]:
    augment, to_tensor = _augmentation(), importlib.import_module("torchvision.transforms.v2.functional").pil_to_tensor
    samples = importlib.import_module("webdataset").WebDataset(sorted(map(str, folder.iterdir())), shardshuffle=8)
    pairs = samples.shuffle(200).decode("pil").to_tuple("jpg", "cls")
    return _through_workers(pairs.map_tuple(lambda picture: to_tensor(augment(picture)), None), count)


def _difference_from_pillow(folder: Path) -> float:
    with serving(SLICEWIRE, f"d={folder}") as server, slicewire.connect(server.url) as client:
        [batch] = client["d"].batches(
            100, shuffle=1, limit=100, decode={"image": DECODE | {"box": "box", "layout": "hwc"}}
        )
        differences = []
        for image, path, (top, left, height, width, is_flipped) in zip(batch["image"], batch["path"], batch["box"]):
            part = Image.open(folder / path).crop((left, top, left + width, top + height))
            expected = np.array(part.resize((SIDE, SIDE), Image.Resampling.BILINEAR), int)
            differences.append(np.abs(expected[:, :: -1 if is_flipped else 1] - image).mean())
    return float(np.mean(differences))


def crops(data: Data, report: Report) -> None:
    for name, (width, height, count, bound) in SETS.items():
        folder, shards, case = _folder(data, name), _shards(data, name), f"{width:,} x {height:,}"
        contestants: dict[str, Callable[[], dict[str, float]]] = {
            f"{case}, slicewire": partial(_own, folder, "image", "label"),
            f"{case}, torchvision": partial(_torchvision, folder),
            f"{case} in tar, slicewire": partial(_own, shards, "jpg", "cls", "--on-demand"),
            f"{case} in tar, webdataset": partial(_webdataset, shards, count),
        }
        for who, measure in report.turns(contestants):
            report.add(who, measure())
        own, peer, own_in_tar, peer_in_tar = contestants
        for figure in ["crops/CPU s", "crops/s"]:
            report.ratio(figure, own, peer, "at least", bound)
            report.ratio(figure, own_in_tar, peer_in_tar, "at least", 2.5)
        report.judge(f"levels from Pillow: {case}", [_difference_from_pillow(folder)], "at most", 1)


def _keep_decoding(url: str, _: bool, started: Event) -> None:
    for _batch in slicewire.connect(url)["photographs"].batches(
        256, sample={"seed": 1, "rows": 10**9}, decode={"image": DECODE}
    ):
        started.set()


def reads_while_decoding(data: Data, report: Report) -> None:
    sources = data.arrow("small", data.small_rows), f"photographs={_folder(data, 'small')}"
    for name, work in report.turns({"during a scan": keep_busy, "while all cores decode": _keep_decoding}):
        with serving(SLICEWIRE, *sources) as server:
            report.add(name, small_reads_beside(work, False, server, data.small_rows))
    report.ratio("p99 µs", "while all cores decode", "during a scan", "at most", 2)
