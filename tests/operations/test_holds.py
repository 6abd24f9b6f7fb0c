"""Held versions, and who uses the memory."""

import gc
import os
import pickle
import time

import pytest
import slicewire
from clients import in_a_fork, post
from harness import MB, Server, images, numbers, refused, wait_for, write_ipc
from slicewire.torch import Loader, MapDataset


def hold(server, name, seconds=60, **fields):
    version = server.describe(name)["version"]
    server.act("hold", dataset=name, version=version, seconds=seconds, **fields)
    return version


def is_readable(server, name, version):
    try:
        return len(slicewire.connect(server.url).dataset(name, version)) > 0
    except slicewire.StaleVersion:
        return False


def test_a_held_version_outlasts_replaces_and_drops_until_a_forced_one(blank):
    first = blank.put("d", numbers(1))["version"]
    unheld = blank.put("d", numbers(2), mode="append")["version"]
    assert blank.act("hold", dataset="d", version=first, seconds=10**9)["seconds"] == 600
    assert blank.act("hold", dataset="d", version=first, seconds=0)["seconds"] == 0
    blank.put("d", numbers(3), mode="replace")
    weak = hold(blank, "d", weak=True)
    blank.put("d", numbers(4), mode="replace")
    assert (blank.get("d", version=first), blank.get("d", version=weak)) == (numbers(1), numbers(3))
    with refused("stale_version"):
        blank.act("hold", dataset="d", version=unheld, seconds=1)
    blank.drop("d")
    assert blank.names() == ["digits"] and is_readable(blank, "d", first) and not is_readable(blank, "d", weak)
    with refused("not_found"):
        blank.drop("d")
    assert blank.cli("drop", "d", "--force").returncode == 0
    assert not is_readable(blank, "d", first) and blank.memory_used() == blank.idle_memory


def test_a_hold_ends_when_its_time_is_up_and_outlasts_a_reload(tmp_path):
    with Server(file := write_ipc(tmp_path / "d.arrow", images(1_000)), "--max-hold-seconds=6") as server:
        used, dataset = server.memory_used(), slicewire.connect(server.url)["d"]
        assert dataset.hold(60) == 6
        write_ipc(file, images(1_000, seed=1))
        server.reload()
        assert dataset.table() == images(1_000) and "versions_held 1" in server.http_get("/metrics")[1]
        wait_for(lambda: server.memory_used() == used)
        assert not is_readable(server, "d", dataset.version)
        for bad in [{"seconds": -1}, {"seconds": "1"}, {}, {"seconds": 1, "strong": True}]:
            with refused("invalid_request"):
                server.act("hold", dataset="d", **bad)
        with post(server.http, {"dataset": "d", "seconds": 1}, route="/v1/hold") as from_a_form:
            assert from_a_form.status == 400


def test_weak_holds_make_way_and_a_write_that_does_not_fit_names_the_others(tmp_path):
    (tmp_path / "s.toml").write_text('[[tokens]]\nname = "trainer"\ntoken = "secret"\naccess = "read"')
    table = images(3_000)
    with Server(f"--config={tmp_path}/s.toml", "--anonymous=write", "--memory-limit=32MB") as server:
        server.put("d", table)
        weak = hold(server, "d", weak=True)
        server.put("d", table, mode="replace")
        (firm := slicewire.connect(server.url, token="secret")["d"]).hold(60)
        server.put("d", table, mode="replace")
        assert is_readable(server, "d", weak)
        server.put("e", table)
        assert not is_readable(server, "d", weak)
        with refused("memory_limit", firm.version, "held for", "trainer (127.0.0.1:"):
            server.put("f", table)
        with refused("memory_limit", firm.version):
            server.derive("f", {"dataset": "e"}, copy=True)
        [held] = server.memory()["held"]
        assert (held["version"], held["weak"]) == (firm.version, False) and held["own_bytes"] >= table.nbytes
        assert "trainer" in server.cli("ls").stdout and "secret" not in server.log()


@pytest.mark.parametrize("reader", [lambda it: Loader(it, 2), MapDataset], ids=["Loader", "MapDataset"])
def test_a_reader_holds_its_version_while_it_or_a_copy_lives(reader):
    with Server("--max-hold-seconds=2") as server:
        version = server.put("d", numbers(1, 2))["version"]
        made = reader(slicewire.connect(server.url)["d"])
        server.put("d", numbers(3), mode="replace")
        copy = pickle.loads(pickle.dumps(made))
        del made
        time.sleep(3)
        assert next(iter(copy))["id"].reshape(-1)[0] == 1 and server.memory()["held"][0]["weak"]
        del copy
        gc.collect()
        wait_for(lambda: not is_readable(server, "d", version))


def test_a_forked_process_holds_too():
    with Server() as server:
        version, client = server.put("d", numbers(1))["version"], slicewire.connect(server.url)
        assert in_a_fork(lambda: len(MapDataset(client["d"]))) == 1
        server.put("d", numbers(3), mode="replace")
        assert is_readable(server, "d", version)


def test_the_report_says_whose_the_memory_is():
    table = images(3_000)
    with Server("--demo", "--memory-limit=40MB") as server:
        for name in ["alone", "parent", "mapped"]:
            server.put(name, table)
        server.derive("view", {"dataset": "parent", "stop": 9})
        client, began = slicewire.connect(server.url), int(time.time())
        client["alone"].select(where="id > 5")[0]
        kept = client["mapped"][:]["image"]
        server.drop("mapped")
        report = wait_for(lambda: (report := server.memory())["dropped"] and report)
        alone, digits, parent, view = report["datasets"].values()
        assert [it["origin"] for it in (alone, digits, view)] == ["upload", "source", "view"]
        assert (
            alone["own_bytes"]
            == pytest.approx(table.nbytes, rel=0.01)
            == parent["shared_bytes"]
            == view["shared_bytes"]
        )
        assert alone["shared_bytes"] == parent["own_bytes"] == view["own_bytes"] == 0
        assert (
            alone["index_bytes"] == report["totals"]["index_bytes"] > 0 and report["totals"]["other_bytes"] < 0.01 * MB
        )
        assert began <= alone["last_read"] <= time.time() and parent["last_read"] is None
        mapped_by = [{"process": os.getpid(), "token_name": None}]
        assert report["dropped"] == [{"dataset": "mapped", "bytes": alone["own_bytes"], "mapped_by": mapped_by}]
        with refused("memory_limit", f'"mapped" had is mapped by process {os.getpid()}'):
            server.put("more", images(4_000))
        listed = server.cli("ls").stdout
        assert f"process {os.getpid()}" in listed and "never" in listed and "s ago" in listed
        assert "memory" not in server.stats() and in_a_fork(lambda: client.stats(memory=True)["memory"]["dropped"])
        del kept
        wait_for(lambda: not server.memory()["dropped"])
