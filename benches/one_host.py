"""Batches as torch tensors, beside what a single machine can do without a server."""

import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import slicewire
from data import Array, Data, as_table
from report import Report
from same_host import EPOCHS, Epoch, race
from servers import SLICEWIRE, serving


def shuffled(take: Callable[[Array], Array], rows: int, batch_rows: int) -> Iterator[Array]:
    order = np.random.default_rng(next(EPOCHS)).permutation(rows)
    return (take(order[at : at + batch_rows]) for at in range(0, rows, batch_rows))


def from_loader(dataset: slicewire.Dataset, batch_rows: int) -> Epoch:
    """Imported here, since torch's threads would sit in the other suites' client."""
    from slicewire.torch import Loader

    batches: Iterable[Any] = Loader(dataset, batch_rows, shuffle=True)
    return lambda: (batch["tensor"].numpy() for batch in batches)


def loader(data: Data, report: Report) -> None:
    values, batch_rows = data.large_rows, 64
    targets = [np.empty_like(values[:batch_rows]) for _ in range(2)]

    def copied(buffers: int) -> Iterator[Array]:
        for at, target in zip(range(0, len(values), batch_rows), itertools.cycle(targets[:buffers])):
            rows = values[at : at + batch_rows]
            np.copyto(target[: len(rows)], rows)
            yield target[: len(rows)]

    for _ in range(report.rounds):
        with serving(SLICEWIRE, data.arrow("large", values)) as server, slicewire.connect(server.url) as client:
            epochs: dict[str, Epoch] = {"slicewire": from_loader(client["d"], batch_rows), "memcpy": partial(copied, 1)}
            epochs["memcpy into two buffers in turn"] = partial(copied, 2)
            race(report, values, epochs, "GB/s", values.nbytes / 1e9)
    report.ratio("GB/s", "slicewire", "memcpy", "at least", 0.8)
    report.ratio("GB/s", "slicewire", "memcpy into two buffers in turn")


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


def beside_files(data: Data, report: Report) -> None:
    cases = {"3 KB rows": ("small", data.small_rows, 256), "150 KB rows": ("large", data.large_rows, 64)}
    for case, (file, values, batch_rows) in cases.items():
        own, peers = f"{case}, slicewire", from_files(data, file, values)
        epochs: dict[str, Epoch] = {
            f"{case}, {name}": partial(shuffled, take, len(values), batch_rows) for name, take in peers.items()
        }
        for _ in range(report.rounds):
            with serving(SLICEWIRE, data.arrow(file, values)) as server, slicewire.connect(server.url) as client:
                race(report, values, {own: from_loader(client["d"], batch_rows)} | epochs, "GB/s", values.nbytes / 1e9)
        for peer in epochs:
            report.ratio("GB/s", own, peer)
