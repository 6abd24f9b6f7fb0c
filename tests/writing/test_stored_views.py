"""Views of stored data are stored as references."""

import random

import numpy as np
import pyarrow as pa
import pytest
import slicewire
from arbitrary import every_pairing, random_table
from clients import is_shared
from harness import MB, Server, assert_same_rows, disk_bytes, images, numbers, refused


def is_on_disk(folder, image):
    return any(image.as_py() and bytes(image.as_py()) in file.read_bytes() for file in folder.rglob("*.arrows"))


def test_views_take_no_disk_and_no_memory_after_a_restart(tmp_path):
    table, options = images(10_000), ["--data-dir", tmp_path, "--memory-limit=64MiB"]
    with Server(*options) as server:
        server.put("z", table, 1_000)
        size = disk_bytes(tmp_path)
        server.derive("a", {"dataset": "z"})
        server.derive("b", {"dataset": "z", "start": 7}, {"dataset": "a", "stop": 5_000})
        server.derive(
            "c",
            {"dataset": "b", "columns": ["image"], "stop": 10_000},
            {"dataset": "a", "columns": ["id"]},
            join="columns",
        )
        used, before = server.memory_used(), {name: server.get(name) for name in "abcz"}
        assert disk_bytes(tmp_path) < size + 20_000
    with Server(*options) as server:
        assert {name: server.get(name) for name in server.names()} == before
        assert server.memory_used() == pytest.approx(used, rel=0.05)
        assert [one["origin"] for one in server.memory()["datasets"].values()] == ["view"] * 3 + ["upload"]
        server.drop("z")
    with Server(*options) as server:
        assert server.memory_used() == pytest.approx(used, rel=0.05) and server.get("b") == before["b"]
        assert is_shared(slicewire.connect(server.url)["a"][5_000:5_900]["image"])


@pytest.mark.parametrize("leaves", ["drop", "replace", "replace by a view of itself"])
def test_rows_that_nothing_refers_to_leave_the_disk(tmp_path, leaves):
    table = images(3_000)
    with Server("--data-dir", tmp_path) as server:
        server.put("d", table)
        server.derive("first", {"dataset": "d", "stop": 1_000})
        server.derive("second", {"dataset": "d", "start": 500, "stop": 1_500, "columns": ["image"]})
        match leaves:
            case "drop":
                server.drop("d")
            case "replace":
                server.put("d", numbers(1), mode="replace")
            case _:
                server.derive("d", {"dataset": "d", "columns": ["id"]}, mode="replace")
        assert 4.6 * MB < disk_bytes(tmp_path) < 4.7 * MB
        assert is_on_disk(tmp_path, table["image"][1_499]) and not is_on_disk(tmp_path, table["image"][1_500])
    with Server("--data-dir", tmp_path) as server:
        assert server.memory_used() < 4.8 * MB and server.get("first") == table[:1_000]
        server.drop("first")
        assert disk_bytes(tmp_path) < 3.2 * MB and not is_on_disk(tmp_path, table["image"][499])
    with Server("--data-dir", tmp_path) as server:
        assert server.get("second") == table.select(["image"])[500:1_500]
        for name in server.names():
            server.drop(name)
        assert disk_bytes(tmp_path) < 100


def test_a_view_of_any_type_comes_back_the_same_and_shares_its_rows(tmp_path):
    rng = random.Random(0)
    table = random_table(rng, every_pairing(rng), [17, 5, 24])
    shared = [field.name for field in table.schema if "dictionary" not in str(field.type)]
    with Server("--data-dir", tmp_path) as server:
        server.put("d", table)
        files = len(list(tmp_path.rglob("*.arrows")))
        server.derive("whole", {"dataset": "d"})
        server.derive("plain", {"dataset": "d", "start": 3, "stop": 41, "columns": shared})
        server.derive("inner", {"dataset": "plain", "start": 9})
        assert len(list(tmp_path.rglob("*.arrows"))) == files
        server.derive("part", {"dataset": "d", "start": 11, "stop": 30})
    for dropped in ["d", "whole", "plain", "part"]:
        with Server("--data-dir", tmp_path) as server:
            all = {
                "whole": table,
                "plain": table.select(shared)[3:41],
                "inner": table.select(shared)[12:41],
                "part": table[11:30],
            }
            for name in all.keys() & server.names():
                assert_same_rows(server.get(name), all[name])
            assert "inner" in server.names() and '"ERROR"' not in server.log() and '"WARN"' not in server.log()
            server.drop(dropped)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_views_survives_restarts(tmp_path, seed):
    rng, model = random.Random(seed), {}

    def fresh():
        rows = rng.choice([1, 3, 40])
        ids = np.array([rng.randrange(1 << 30) for _ in range(rows)])
        words = pa.array([f"w{id % 5}" for id in ids]).dictionary_encode()
        filler = pa.array([id.tobytes() * 500 for id in ids], rng.choice([pa.binary(), pa.binary(), pa.large_binary()]))
        table = pa.table({"id": ids, "word": words, "filler": filler})
        return table.select(rng.sample(table.column_names, 3))

    def some_rows():
        name = rng.choice(sorted(model))
        start, stop = rng.choice([(0, len(model[name])), sorted(rng.randrange(len(model[name]) + 1) for _ in range(2))])
        return {"dataset": name, "start": start, "stop": stop}, model[name][start:stop]

    def write(server):
        name = rng.choice("abcd")
        mode = rng.choice(["append", "replace"]) if name in model and len(model[name]) < 300 else "replace"
        match rng.choice(["put", "rows", "rows", "columns", "drop"]) if model else "put":
            case "put":
                server.put(name, table := fresh(), mode=mode)
                rows = table.to_pylist()
            case "rows":
                tickets, parts = zip(*(some_rows() for _ in range(rng.choice([1, 2]))))
                server.derive(name, *tickets, mode=mode)
                rows = [row for part in parts for row in part]
            case "columns":
                (one, ours), (other, theirs) = some_rows(), some_rows()
                count = min(len(ours), len(theirs))
                tickets = [
                    it | {"limit": count, "columns": kept} for it, kept in [(one, ["filler"]), (other, ["word", "id"])]
                ]
                server.derive(name, *tickets, mode=mode, join="columns")
                rows = [their | {"filler": our["filler"]} for our, their in zip(ours, theirs)]
            case _:
                return model.pop(name, None) is not None and server.drop(name)
        model[name] = model[name] + rows if mode == "append" else rows

    for _ in range(15):
        with Server("--data-dir", tmp_path) as server:
            assert {name: server.get(name).to_pylist() for name in server.names()} == model
            for _ in range(10):
                write(server)
            assert '"ERROR"' not in server.log() and '"WARN"' not in server.log()
    with Server("--data-dir", tmp_path) as server:
        for name in model:
            server.drop(name)
        assert disk_bytes(tmp_path) < 100


def test_a_damaged_view_keeps_its_rows_on_the_disk_until_it_is_restored(tmp_path):
    with Server("--data-dir", tmp_path) as server:
        server.put("d", numbers(*range(100)))
        server.derive("view", {"dataset": "d", "start": 90})
        server.derive("other", {"dataset": "d", "stop": 1})
    [log] = tmp_path.glob("datasets/view-*/*.log")
    log.rename(tmp_path / "aside")
    with Server("--data-dir", tmp_path) as server:
        server.drop("d")
    (tmp_path / "aside").rename(log)
    with Server("--data-dir", tmp_path) as server:
        assert server.get("view") == numbers(*range(90, 100))
    next(tmp_path.glob("kept/*/*.arrows")).write_bytes(b"")
    with (
        Server("--data-dir", tmp_path) as server,
        refused("internal", "is a view of rows that were not loaded", "damaged"),
    ):
        server.get("view")


def test_what_failed_to_load_is_shown_and_the_server_is_ready(tmp_path):
    with Server("--data-dir", tmp_path) as server:
        server.put("large", images(3_000))
        server.derive("view", {"dataset": "large", "stop": 5})
        server.put("small", numbers(1))
    with Server("--data-dir", tmp_path, "--memory-limit=4MB") as server:
        assert server.names() == ["small"] and server.http_get("/readyz")[0] == 200
        assert "slicewire_datasets_failed 2" in server.http_get("/metrics")[1] and server.stats()["datasets"] == 1
        failed = server.cli("ls").stdout.split("FAILED TO LOAD")[1].split("\n\n")[0]
        assert "large" in failed and "view" in failed and "--memory-limit" in failed
        server.drop("large")
        assert [one["dataset"] for one in server.memory()["failed"]] == ["view"]
    with Server("--data-dir", tmp_path) as server:
        assert server.get("view") == images(3_000)[:5] and disk_bytes(tmp_path) < 30_000
