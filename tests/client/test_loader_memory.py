"""A loader copies its rows once, into memory that it reuses, and from there to a device."""

import collections
import dataclasses
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import slicewire
import torch
from harness import Server
from slicewire._loader import memory
from slicewire.torch import Loader
from slicewire.torch._nesting import find_leaves

ROWS = np.random.default_rng(0).integers(0, 256, (192, 150_001), np.uint8).view(np.int8)


@pytest.fixture(scope="module")
def client():
    with Server() as server:
        client = slicewire.connect(server.url)
        columns = {"id": np.arange(len(ROWS)), "x": ROWS, "name": [str(at) for at in range(len(ROWS))]}
        client.put("one", columns)
        client.put("many", ({name: it[at : at + 48] for name, it in columns.items()} for at in range(0, 192, 48)))
        yield client


@pytest.mark.parametrize("name", ["one", "many"])
@pytest.mark.parametrize("shuffle", [True, False])
def test_one_copy_into_memory_that_is_reused_only_once_it_is_free(client, name, shuffle):
    loader, addresses = Loader(client[name], 16, shuffle=shuffle, prefetch=1), set()
    kept = [(batch["id"], batch["x"][1:].numpy()) for batch in loader]
    assert all((rows == ROWS[ids[1:]]).all() for ids, rows in kept) and len(kept) == 12

    tracemalloc.start()
    for batch in loader:
        addresses.add(batch["x"].data_ptr())
        assert batch["x"].mul_(0).dtype == torch.int8
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {address % 4_096 for address in addresses} == {0}
    assert len(addresses) <= 4 and peak < (len(addresses) + 0.7) * 16 * ROWS[0].nbytes
    assert all((rows == ROWS[ids[1:]]).all() for ids, rows in kept) and (client[name][:]["x"] == ROWS).all()


def bytes_kept(make):
    """What is still allocated of all that `make` allocates, and its result."""
    tracemalloc.start()
    made = make()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return kept, made


@pytest.mark.parametrize("fields", [{}, {"crop": {"x": [None, [0, 96]]}}], ids=["whole rows", "crops"])
def test_small_batches_are_not_copied_again_and_labels_keep_no_rows(client, monkeypatch, fields):
    rows = np.random.default_rng(0).integers(0, 256, (4_096, 16, 192), np.uint8)
    client.put("small", {"id": np.arange(len(rows)), "x": rows}, mode="replace" if "small" in client else "create")
    loader, copied = Loader(client["small"], 256, shuffle=True, **fields), []
    writable_copy = memory.writable_copy
    monkeypatch.setattr(memory, "writable_copy", lambda values: copied.append(values.ndim) or writable_copy(values))
    for _ in range(2):
        batches = list(loader)
        for batch in batches:
            assert (batch["x"].numpy() == rows[batch["id"], :, : batch["x"].shape[2]]).all()
            batch["x"].zero_()
    assert len(batches) == 16 and 3 not in copied

    kept, ids = bytes_kept(lambda: [batch["id"] for batch in loader])
    assert len(ids) == 16 and kept < rows.nbytes / 16
    plain = client["small"].batches(256, shuffle=1, **fields)
    assert not any(array.flags.writeable for batch in plain for array in batch.values())


Pair = collections.namedtuple("Pair", "rows names")


@pytest.mark.parametrize("workers", [0, 1])
def test_every_tensor_goes_to_the_device(client, workers):
    loader = Loader(
        client["one"], 64, device="meta", workers=workers, transform=lambda it: {"pair": Pair([it["x"]], it["name"])}
    )
    [first, *others] = [batch["pair"] for batch in loader]
    assert first.rows[0].is_meta and first.rows[0].shape == (64, 150_001) and first.names[1] == "1" and len(others) == 2
    with pytest.raises(ValueError, match="GPUs"):
        Loader(client["one"], 64, device="cuda:99")


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    rows: torch.Tensor
    extras: SimpleNamespace


class MovesItself:
    def __init__(self, rows):
        self.rows = rows

    def to(self, device):
        self.rows = self.rows.to(device)


def test_tensors_in_objects_of_any_class_are_moved_and_are_found_to_be_recorded(client):
    def transform(batch):
        extras = SimpleNamespace(own=MovesItself(batch["id"] + 1), names=batch["name"])
        extras.cycle = [extras.own, extras.names]
        return Example(batch["id"], extras)

    batch = next(iter(Loader(client["one"], 2, device="meta", transform=transform)))
    assert batch.rows.is_meta and batch.extras.own.rows.is_meta and batch.extras.names == ["0", "1"]
    assert set(map(id, find_leaves(batch, "record_stream"))) == {id(batch.rows), id(batch.extras.own.rows)}


def test_a_copy_begins_one_step_ahead_and_the_step_waits_for_it(client, monkeypatch):
    """Against a stand-in for CUDA, which notes what it is asked."""
    calls, streams = [], ["main"]

    class OnGpu:
        def __init__(self, step):
            self.step = step

        def to(self, device, non_blocking):
            calls.append(("copy", self.step, streams[-1], non_blocking))
            return self

        def record_stream(self, stream):
            calls.append(("used by", self.step, stream.name))

    @contextmanager
    def on_stream(stream):
        streams.append(stream.name)
        yield
        streams.pop()

    def transform(batch):
        if (step := int(batch["id"][0]) // 64) == 2:
            raise KeyError("in its turn")
        return OnGpu(step)

    side = SimpleNamespace(name="side", device="gpu", record_event=lambda: calls[-1][1])
    main = SimpleNamespace(name="main", wait_event=lambda step: calls.append(("wait for", step)))
    for name, value in {
        "device_count": lambda: 1,
        "Stream": lambda _: side,
        "current_stream": lambda _: main,
        "stream": on_stream,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    loader = Loader(client["one"], 64, device="cuda", transform=transform)
    with pytest.raises(KeyError):
        for batch in loader:
            calls.append(("step", batch.step, loader.state_dict()["rows_consumed"]))
    assert calls == [
        *[("copy", 0, "side", True), ("copy", 1, "side", True)],
        *[("wait for", 0), ("used by", 0, "main"), ("step", 0, 64)],
        *[("wait for", 1), ("used by", 1, "main"), ("step", 1, 128)],
    ]


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_large_column_is_a_view_of_the_one_pinned_tensor_that_was_made_for_it(client, monkeypatch, shuffle):
    """Against a stand-in for CUDA. torch tracks a copy to the GPU only through the storage that it allocated."""
    real_empty, pinned = torch.empty, []

    def empty(*arguments, pin_memory=False, **options):
        tensor = real_empty(*arguments, **options)
        if pin_memory:
            pinned.append(tensor)
        return tensor

    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    for name, value in {
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "set_device": lambda _: None,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)
    batches = list(Loader(client["many"], 64, shuffle=shuffle, pin_memory=True))
    assert len(batches) == len(pinned) == 3
    for batch, tensor in zip(batches, pinned):
        assert batch["x"].untyped_storage() is tensor.untyped_storage()
        assert (batch["x"].numpy() == ROWS[batch["id"]]).all()
