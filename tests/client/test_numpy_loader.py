"""`slicewire.Loader`, which needs no torch. test_torch.py covers the epochs and states that the two loaders share."""

import inspect
import itertools
import json
import pickle
import random
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import reference
import slicewire
import slicewire.torch
from clients import in_a_fork, is_shared
from harness import Server, images
from large import LIMIT
from slicewire._transport import Transport

ROWS = 103
LARGE = np.random.default_rng(0).integers(0, 256, (96, 150_001), np.uint8)


@pytest.fixture(scope="module")
def client(either_path):
    with Server() as server, slicewire.connect(server.url) as connected:
        connected.put("d", images(ROWS, (2, 2)))
        yield connected


def ids(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


def epoch(number):
    return reference.permuted("shuffle", 5, number, ROWS, range(ROWS))


def arrays_in(value):
    """Yields every array of a batch, at any depth."""
    if isinstance(value, np.ndarray):
        yield value
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        for item in value:
            yield from arrays_in(item)


def test_it_has_the_arguments_of_the_torch_loader_but_for_workers_and_devices():
    def defaults(loader_class):
        return {name: parameter.default for name, parameter in inspect.signature(loader_class).parameters.items()}

    only_in_torch = {"workers": 0, "pin_memory": False, "device": None}
    assert defaults(slicewire.torch.Loader) == defaults(slicewire.Loader) | only_in_torch
    assert defaults(slicewire.Loader).keys().isdisjoint(only_in_torch)


def test_each_epoch_has_its_own_order_and_ranks_share_it(client):
    loader = slicewire.Loader(client["d"], 10, shuffle=True, seed=5)
    assert (len(loader), ids(loader), ids(loader)) == (11, epoch(0), epoch(1))
    assert repr(loader) == "<slicewire.Loader of 'd', 11 batches of 10, rank 0 of 1, epoch 2>"
    assert ids(pickle.loads(pickle.dumps(loader))) == epoch(2)
    ranks = [slicewire.Loader(client["d"], 4, shuffle=True, seed=5, rank=rank, world=3) for rank in range(3)]
    assert ids(batch for step in zip(*ranks) for batch in step) == (epoch(0) * 2)[:105]


@pytest.mark.parametrize(
    ("saving_class", "loading_class"), list(itertools.permutations([slicewire.Loader, slicewire.torch.Loader]))
)
def test_a_state_of_either_loader_loads_in_the_other(client, saving_class, loading_class):
    saving = saving_class(client["d"], 10, shuffle=True, seed=5, where="id >= 0")
    saving.set_epoch(2)
    list(itertools.islice(saving, 3))
    loading = loading_class(client["d"], 7, shuffle=True, where="id >= 0")
    loading.load_state_dict(json.loads(json.dumps(saving.state_dict())))
    assert loading.state_dict() == saving.state_dict()
    assert (ids(loading), ids(loading)) == (epoch(2)[30:], epoch(3))


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_kind_of_column_is_what_indexing_gives_but_writable(client, shuffle):
    turned = pa.fixed_shape_tensor(pa.int8(), [2, 3], permutation=[1, 0])
    columns = {
        "id": np.arange(4),
        "flag": np.array([True, False, True, True]),
        "time": np.arange(4).astype("M8[s]"),
        "text": ["a", "b", None, "d"],
        "masked": np.ma.masked_array([1, 2, 3, 4], [0, 1, 0, 0]),
        "ragged": [np.arange(length) for length in range(4)],
        "pictures": [np.ones((2, length), np.uint8) for length in range(1, 5)],
        "struct": {"x": np.ones((4, 2)), "words": [[1], [2, 3], [], [4]]},
        "turned": turned.wrap_array(pa.array([list(range(6))] * 4, turned.storage_type)),
        "messages": [[{"role": "user"}]] * 4,
    }
    client.put("kinds", columns, mode="replace" if "kinds" in client else "create")
    dataset = client["kinds"]
    before = dataset.table().to_pylist()
    [batch] = slicewire.Loader(dataset, 4, shuffle=shuffle)
    assert repr(batch) == repr(dataset[batch["id"].tolist()])
    for array in arrays_in(batch):
        assert array.flags.writeable and array.flags.c_contiguous
        if array.dtype != object:
            array[...] = 0
    assert dataset.table().to_pylist() == before


@pytest.mark.parametrize("shuffle", [False, True])
def test_large_batches_are_copies_whose_memory_is_reused_only_once_it_is_free(client, shuffle):
    client.put("large", {"id": np.arange(len(LARGE)), "x": LARGE}, mode="replace" if "large" in client else "create")
    loader = slicewire.Loader(client["large"], 16, shuffle=shuffle, prefetch=1)
    kept = [(batch["id"], batch["x"][1:]) for batch in loader]
    addresses = set()
    for batch in loader:
        assert not is_shared(batch["x"])
        addresses.add(batch["x"].ctypes.data)
        batch["x"][...] = 0
    assert len(addresses) <= 4 < len(loader)
    assert all(np.array_equal(rows, LARGE[numbers[1:]]) for numbers, rows in kept)


def test_it_pads(client):
    client.put("prompts", {"tokens": [[1, 2, 3], [4]]})
    [batch] = slicewire.Loader(client["prompts"], 2, pad={"tokens": 0}, pad_multiple=4)
    assert batch["tokens"].tolist() == [[1, 2, 3, 0], [4, 0, 0, 0]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1, 0], [1, 0, 0, 0]]


def test_a_transform_draws_what_it_would_under_torch_and_leaves_the_generators_alone(client):
    def draws(batch):
        return np.random.random(), random.random()

    state_before = random.getstate()
    drawn = list(slicewire.Loader(client["d"], 10, seed=5, transform=draws))
    assert random.getstate() == state_before and len(set(drawn)) == 11
    assert drawn == list(slicewire.torch.Loader(client["d"], 10, seed=5, transform=draws))


def test_it_warns_at_the_users_line_if_it_was_launched_as_one_of_several_without_a_rank(client, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(UserWarning, match="has no `rank` and `world`") as caught:
        iter(slicewire.Loader(client["d"], 10))
        iter(slicewire.Loader(client["d"], 10, rank=1, world=2))
    assert [warning.filename for warning in caught] == [__file__]


WITHOUT_TORCH = """
import itertools, json, sys
sys.modules["torch"] = None  # which makes `import torch` fail
import slicewire

def make():
    dataset = slicewire.connect(sys.argv[1])["d"]
    return slicewire.Loader(dataset, 10, shuffle=True, seed=5, transform=lambda batch: batch["id"].tolist())

first, second = make(), make()
taken = list(itertools.islice(first, 3))
second.load_state_dict(first.state_dict())
print(json.dumps(sum(taken + list(second), [])))
"""


def test_it_works_in_a_process_that_cannot_import_torch(client):
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, client.url], timeout=120)
    assert json.loads(output) == epoch(0)


def test_the_servers_warning_of_few_lanes_reaches_the_user_in_a_forked_process_too(shards):
    def lanes_and_warnings():
        with pytest.warns(UserWarning, match="room for only") as caught:
            loader = slicewire.Loader(dataset, 8, shuffle=True)
        return loader.lanes, [warning.filename for warning in caught]

    with Server(shards, "--on-demand", "--memory-limit=12MiB") as server:
        dataset = slicewire.connect(server.url)["d"]
        lanes, filenames = lanes_and_warnings()
        assert 0 < lanes < 16 and filenames == [__file__]
        assert in_a_fork(lanes_and_warnings) == (lanes, filenames)


def test_it_tries_again_while_the_server_has_no_memory(shards, monkeypatch):
    real_read = Transport.read
    attempts = []

    def read_after_three_refusals(transport, ticket, *usage):
        """Refuses as a server does whose memory is taken by others for a while."""
        if ticket["limit"]:
            attempts.append(ticket)
            if len(attempts) <= 3:
                raise slicewire.MemoryLimit("memory_limit: no room now")
        yield from real_read(transport, ticket, *usage)

    with Server(shards, "--on-demand", LIMIT) as server:
        dataset = slicewire.connect(server.url)["d"]
        monkeypatch.setattr(Transport, "read", read_after_three_refusals)
        assert len(next(iter(slicewire.Loader(dataset, 8, shuffle=True, lanes=4)))["id"]) == 8
        assert len(attempts) == 4
