"""The shuffle that reads the data once, and the loader's choice of it."""

import random
import re
from contextlib import ExitStack

import numpy as np
import pyarrow.parquet as pq
import pytest
import reference
import slicewire
from clients import in_a_fork
from harness import ROOT, Server, free_address, numbers, refused
from large import ROWS, checked_ids, stored_bytes
from slicewire.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def lazy(shards):
    with Server(shards, "--on-demand", "--memory-limit=64MiB") as server, slicewire.connect(server.url) as client:
        server.dataset = client["d"]
        server.share_fetched = lambda: server.stats()["bytes_fetched"] / stored_bytes(shards)
        yield server


def test_the_order_is_the_published_one():
    rng, page = random.Random(0), (ROOT / "docs/shuffle.md").read_text()
    vectors = re.findall(r"(?m)^\| lanes (\d+)" + r" \| (\d+)" * 4 + r" \| (.*) \|$", page)
    vectors = [(*map(int, counts), [int(row) for row in rows.split(",")]) for *counts, rows in vectors]
    assert len(vectors) >= 4
    with Server() as server:
        server.put("d", numbers(*range(100_000)))
        for lanes, seed, epoch, n, first, rows in vectors:
            got = server.get(
                "d", stop=n, shuffle={"seed": seed, "epoch": epoch, "lanes": lanes}, skip=first, limit=len(rows)
            )
            assert (
                got["id"].to_pylist()
                == rows
                == reference.in_lanes(seed, epoch, n, lanes, range(first, first + len(rows)))
            )
        for _ in range(30):
            n = rng.choice([0, 1, 2, 257, 513, rng.randrange(1_500)])
            shuffle = {
                "seed": rng.randrange(2**53),
                "epoch": rng.randrange(9),
                "lanes": rng.choice([1, 2, 5, 64, 10**9]),
            }
            got = server.get("d", start=9, stop=9 + n, shuffle=shuffle, batch_rows=rng.choice([50, 999]))["id"]
            assert got.to_pylist() == [9 + row for row in reference.shuffled(n, **shuffle)]
        for fields, word in [({"shuffle": {"seed": 1, "lanes": 0}}, "lanes"), ({"split": {"seed": 1}}, "fraction")]:
            with refused("invalid_request", word):
                server.get("d", **{"shuffle": {"seed": 1, "lanes": 2}} | fields)


def test_a_loader_reads_an_epoch_once_with_every_label_in_each_batch(lazy, either_path):
    loader = Loader(lazy.dataset, 200, shuffle=True)
    ids = np.array(checked_ids(loader))
    assert loader.lanes == 20 and np.array_equal(np.sort(ids), np.arange(ROWS))
    assert all(len(set(batch)) == 10 for batch in (ids * 10 // ROWS).reshape(-1, 200))
    assert lazy.share_fetched() <= 1.1 and "a read is slow" not in lazy.log()


def test_a_loader_has_no_lanes_where_they_would_not_help_or_cannot_be(lazy):
    def lanes(dataset=lazy.dataset, **options):
        return Loader(dataset, 8, **{"shuffle": True} | options).lanes

    assert (
        lanes(shuffle=False)
        == lanes(columns=["id"])
        == lanes(stop=ROWS, split={"seed": 1})
        == lanes(sample={})
        == lanes(lanes=0)
        == 0
    )
    assert (lanes(), in_a_fork(lanes), lanes(lanes=3), lanes(rank=0, world=2)) == (20, 20, 3, 16)
    lazy.derive("kept", {"dataset": "d", "stop": 99}, copy=True)
    kept = slicewire.connect(lazy.url)["kept"]
    assert lanes(kept) == 0 and "lanes" not in Loader(kept, 8, shuffle=True).state_dict()
    mixed = Loader(slicewire.mix([(lazy.dataset, 1), (kept, 1)], 4_000), 8, shuffle=True)
    assert mixed.lanes == [20, 0] and len(checked_ids(mixed)) == 4_000
    with pytest.raises(ValueError, match="shuffle=True"):
        Loader(lazy.dataset, 8, lanes=4)


def test_a_resume_keeps_its_lanes_on_any_server_and_fetches_only_the_rest(lazy, shards):
    first = Loader(lazy.dataset, 10, shuffle=True, seed=5, lanes=10)
    state = first.state_dict() | {"rows_consumed": ROWS * 9 // 10}
    rest = reference.in_lanes(5, 0, ROWS, 10, range(ROWS * 9 // 10, ROWS))
    with Server(shards, "--on-demand") as roomy:
        for server in [lazy, roomy]:
            ranks = [Loader(slicewire.connect(server.url)["d"], 500, shuffle=True, rank=at, world=2) for at in range(2)]
            for loader in ranks:
                loader.load_state_dict(state)
            assert checked_ids(batch for step in zip(*ranks) for batch in step) == rest
    assert lazy.share_fetched() < 0.1 + 10 / 400 + 0.02
    first.load_state_dict({name: value for name, value in state.items() if name != "lanes"})
    assert first.lanes == 0


def test_a_refused_state_leaves_the_loader_as_it_was(lazy):
    loader = Loader(lazy.dataset, 10, shuffle=True, seed=5, lanes=10)
    before = loader.state_dict()
    with pytest.raises(slicewire.StaleVersion):
        loader.load_state_dict(before | {"version": "0" * len(before["version"]), "lanes": 3, "seed": 6})
    assert loader.state_dict() == before


def test_a_full_shuffle_gives_right_rows_and_the_log_says_once_why_it_is_slow(lazy):
    for epoch in range(2):
        ids = checked_ids(lazy.dataset.batches(500, shuffle={"seed": 1, "epoch": epoch}, limit=1_500))
        assert ids == reference.permuted("shuffle", 1, epoch, ROWS, range(1_500))
    [line] = lazy.log_lines("a read is slow")
    assert "lanes" in line


@pytest.mark.parametrize("alive", [4, 3])
def test_each_replica_fetches_only_its_ranks_share_through_a_failover_too(tmp_path, alive):
    pq.write_table(numbers(*range(8_000)), path := tmp_path / "d.parquet", row_group_size=100)
    with ExitStack() as stack:
        servers = [stack.enter_context(Server(path, "--on-demand")) for _ in range(alive + 1)]
        whole = servers.pop().cost("d")["bytes_fetched"]
        dataset = slicewire.connect([*(server.url for server in servers), free_address()][:4])["d"]
        ranks = [Loader(dataset, 2, shuffle=True, lanes=8, rank=rank, world=4) for rank in range(4)]
        assert sorted(row for loader in ranks for batch in loader for row in batch["id"].tolist()) == list(range(8_000))
        assert sorted(server.stats()["bytes_fetched"] / whole for server in servers) == pytest.approx(
            [0.25] * 4 if alive == 4 else [0.25, 0.25, 0.5], abs=0.01
        )
