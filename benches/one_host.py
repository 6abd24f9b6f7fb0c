"""Batches as torch tensors, beside what a single machine can do without a server."""

import importlib
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicewire
from data import Array, Data, as_table
from report import Report
from same_host import EPOCHS, LATER_EPOCHS, Epoch, checksum, require_rows, require_sum
from servers import SLICEWIRE, serving
from uploads import timed

SPEED = "GB/s"
READING_SPEED = "GB/s if the loop reads every byte"
LOOP_CPU = "CPU seconds of the loop's process for each GB"


def shuffled(take: Callable[[Array], Array], rows: int, batch_rows: int) -> Iterator[Array]:
    order = np.random.default_rng(next(EPOCHS)).permutation(rows)
    return (take(order[at : at + batch_rows]) for at in range(0, rows, batch_rows))


def from_loader(dataset: slicewire.Dataset, batch_rows: int) -> Epoch:
    """Imported here, since torch's threads would sit in the other suites' client."""
    from slicewire.torch import Loader

    batches: Iterable[Any] = Loader(dataset, batch_rows, shuffle=True)
    return lambda: (batch["tensor"].numpy() for batch in batches)


def from_files(data: Data, name: str, values: Array) -> dict[str, Callable[[Array], Array]]:
    """Each peer's way to take rows from its own format, which lies in the page cache."""
    torch, lance, tensordict = map(importlib.import_module, ["torch", "lance", "tensordict"])

    def write_tensordict(folder: Path) -> None:
        tensordict.TensorDict({"tensor": torch.from_numpy(values)}, [len(values)]).memmap(folder)

    # Indexing the plain array spares the work of the `memmap` subclass, and `take` is the faster way.
    mapped = np.asarray(np.load(data.file(f"{name}.npy", partial(np.save, arr=values)), mmap_mode="r"))
    saved = tensordict.TensorDict.load_memmap(data.file(f"{name}.tensordict", write_tensordict))
    table = lance.dataset(data.file(f"{name}.lance", lambda path: lance.write_dataset(as_table(values), path)))
    return {
        "np.memmap": partial(mapped.take, axis=0),
        "TensorDict": lambda rows: saved[torch.from_numpy(rows)]["tensor"].numpy(),
        # It reads rows in order faster, and the order within a batch does not matter to a model.
        "Lance": lambda rows: table.take(np.sort(rows))["tensor"].combine_chunks().to_numpy_ndarray(),
    }


def measure_epoch(epoch: Epoch, values: Array, expected_sum: int) -> dict[str, float]:
    """Times an epoch that only takes its batches, and one that also reads every byte of them."""
    gigabytes = values.nbytes / 1e9
    cpu_before = time.process_time()
    seconds = timed(partial(require_rows, epoch, len(values)))
    cpu_seconds = time.process_time() - cpu_before
    reading_seconds = timed(partial(require_sum, epoch, expected_sum))
    return {SPEED: gigabytes / seconds, READING_SPEED: gigabytes / reading_seconds, LOOP_CPU: cpu_seconds / gigabytes}


def race(report: Report, values: Array, epochs: dict[str, Epoch]) -> None:
    """After an epoch that warms up, the contestants take turns."""
    expected_sum = checksum([values])
    for epoch in epochs.values():
        require_sum(epoch, expected_sum)
    measured: dict[str, list[dict[str, float]]] = {name: [] for name in epochs}
    for _ in range(LATER_EPOCHS):
        for name, epoch in epochs.items():
            measured[name].append(measure_epoch(epoch, values, expected_sum))
    for name, turns in measured.items():
        report.add(name, {figure: statistics.median(turn[figure] for turn in turns) for figure in turns[0]})


def beside_files(data: Data, report: Report) -> None:
    cases = {"3 KB rows": ("small", data.small_rows, 256), "150 KB rows": ("large", data.large_rows, 64)}
    for case, (file, values, batch_rows) in cases.items():
        own = f"{case}, slicewire"
        peers: dict[str, Epoch] = {
            f"{case}, {name}": partial(shuffled, take, len(values), batch_rows)
            for name, take in from_files(data, file, values).items()
        }
        for _ in range(report.rounds):
            with serving(SLICEWIRE, data.arrow(file, values)) as server, slicewire.connect(server.url) as client:
                race(report, values, {own: from_loader(client["d"], batch_rows)} | peers)
        memory_map, *others = peers
        report.ratio(SPEED, own, memory_map, "at least", 1.2)
        report.ratio(READING_SPEED, own, memory_map, "at least", 0.9)
        report.ratio(LOOP_CPU, own, memory_map, "at most", 0.3)
        for peer in others:
            report.ratio(SPEED, own, peer)
