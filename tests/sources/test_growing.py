"""A folder that gains files loads only those, and keeps its earlier versions as prefixes."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from grids import weather
from harness import MB, Server, assert_same_rows, images, refused, write_ipc
from photos import encoded, photo, write_tar
from stores import mock_store, objects_of


def at(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def rows(number):
    return pa.table({"id": np.arange(3) + 10 * number, "word": [f"w{number}"] * 3})


def columns(folder, number):
    for name in "xy":
        np.save(at(folder / f"{name}/part-{number}.npy"), np.full((4, 2), number + ord(name)))


def splits(folder, number):
    for split in ["train", "test"][: 1 if number else 2]:
        pq.write_table(rows(number), at(folder / f"{split}/{number}.parquet"))


# Each adds the files of that number.
WRITERS = {
    "parquet": lambda folder, number: pq.write_table(rows(number), at(folder / f"{number}.parquet")),
    "arrow": lambda folder, number: write_ipc(at(folder / f"{number}.arrow"), images(30, seed=number)),
    "npy": lambda folder, number: np.save(at(folder / f"part-{number}.npy"), np.full((5, 3), number)),
    "columns": columns,
    "splits": splits,
    "hive": lambda folder, number: pq.write_table(rows(number), at(folder / f"day={number // 2}/{number}.parquet")),
    "csv": lambda folder, number: at(folder / f"{number}.csv").write_text(f"id,word\n{number},a\n7,b\n"),
    "jsonl": lambda folder, number: at(folder / f"{number}.jsonl").write_text(f'{{"id": {number}}}\n' * 2),
    "tar": lambda folder, number: write_tar(
        at(folder / f"{number}.tar"), [(f"{number}.txt", b"a"), (f"{number}.cls", b"1")]
    ),
    "images": lambda folder, number: at(folder / f"{number}.jpg").write_bytes(encoded(photo(9, 9, number))),
    "netcdf": lambda folder, number: weather(4, f"2020-0{number + 1}-01", seed=number).to_netcdf(
        at(folder / f"{number}.nc")
    ),
    "zarr": lambda folder, number: weather(4, f"2020-0{number + 1}-01", seed=number).to_zarr(
        at(folder / f"{number}.zarr"), consolidated=False, zarr_format=2
    ),
}


@pytest.mark.parametrize("options", [[], ["--on-demand"]], ids=["loaded", "on demand"])
@pytest.mark.parametrize("kind", WRITERS)
def test_earlier_versions_stay_readable_after_a_restart_too(tmp_path, kind, options):
    folder, name, earlier = tmp_path / "d", "d/train" if kind == "splits" else "d", {}
    WRITERS[kind](folder, 0)
    with Server(folder, *options) as server:
        for number in range(1, 4):
            earlier[server.describe(name)["version"]] = server.get(name)
            WRITERS[kind](folder, number)
            assert server.reload() == {"changed": [name]}
        with Server(folder, *options) as restarted:
            assert restarted.describe(name)["version"] == server.describe(name)["version"]
            assert len(server.get(name)) == 4 * len(next(iter(earlier.values())))
            for version, table in (earlier | {None: restarted.get(name)}).items():
                for either in [server, restarted]:
                    got = either.get(name, version=version)
                    assert got.schema == table.schema and str(got.to_pylist()) == str(table.to_pylist())


@pytest.mark.parametrize("kind", ["parquet", "arrow", "columns", "splits", "hive", "csv", "tar", "images"])
@pytest.mark.parametrize("new", [9, 2], ids=["last", "between"])
def test_only_the_new_files_are_fetched(tmp_path, kind, new):
    fetched = set()
    for number in [0, 1, 3]:
        WRITERS[kind](tmp_path, number)
    with mock_store(objects_of(tmp_path, "d")) as store, Server("s3://data/d/", env=store.variables) as server:
        store.before = lambda request: (
            fetched.add(request.path.removeprefix("/data/")) if "Range" in request.headers else None
        )
        old = set(store.objects)
        assert server.reload() == {} and not fetched
        WRITERS[kind](tmp_path, new)
        store.objects = objects_of(tmp_path, "d")
        [name] = server.reload()["changed"]
        assert {path.replace("%3D", "=") for path in fetched} == store.objects.keys() - old
        with Server(f"d={tmp_path}") as fresh:
            assert fresh.describe(name)["version"] == server.describe(name)["version"]
            assert_same_rows(server.get(name), fresh.get(name))


def test_a_gain_needs_no_room_for_the_old_rows_and_a_loss_frees_them(tmp_path):
    for number in range(4):
        write_ipc(at(tmp_path / f"d/{number}.arrow"), images(2_000, seed=number), 500)
    with Server(tmp_path / "d", "--memory-limit=48MB") as server:
        for number in [4, 5]:
            write_ipc(tmp_path / f"d/{number}.arrow", images(2_000, seed=number), 500)
            assert server.reload() == {"changed": ["d"]}
        assert server.memory_used() < 38 * MB and server.get("d", start=10_000) == images(2_000, seed=5)
        for number in range(1, 6):
            (tmp_path / f"d/{number}.arrow").unlink()
        assert server.reload() == {"changed": ["d"]} and server.memory_used() < 7 * MB


def test_a_new_class_moves_the_labels(tmp_path):
    for number, name in enumerate(["b", "d", "b"]):
        WRITERS["images"](tmp_path / name, number)
    with Server(f"d={tmp_path}") as server:
        old = server.describe("d")["version"]
        WRITERS["images"](tmp_path / "c", 5)
        server.reload()
        assert server.get("d")["label"].to_pylist() == [0, 0, 1, 2] and json.loads(
            server.get("d").schema.metadata[b"classes"]
        ) == list("bcd")
        with refused("stale_version"):
            server.get("d", version=old)


def parquet_of(values, kind):
    return lambda path: pq.write_table(pa.table({"x": pa.array(values, kind)}), path)


def text(content):
    return lambda path: path.write_text(content)


ONE = parquet_of(["a"], pa.string())


@pytest.mark.parametrize(
    "files",
    [
        {"1.parquet": ONE, "2.parquet": ONE, "0.parquet": parquet_of(["b"], pa.string())},
        {"0.parquet": ONE, "1.parquet": ONE, "2.parquet": parquet_of(["b"], pa.large_string())},
        {"0.csv": text("x,y\n1,a\n"), "1.csv": text("x,y\n2,b\n"), "2.csv": text("x,y\n007,c\n")},
        {"0.jsonl": text('{"x": 1}\n'), "1.jsonl": text('{"x": 2}\n'), "2.jsonl": text('{"x": 0.5}\n')},
        {"0.jsonl": text('{"x": 1}\n'), "1.jsonl": text('{"x": 2}\n'), "2.jsonl": text('{"y": 3}\n')},
        {"k=1/0.parquet": ONE, "k=2/0.parquet": ONE, "k=a/0.parquet": ONE},
    ],
    ids=["sorts first", "wider", "csv", "jsonl", "new key", "hive"],
)
def test_a_gain_that_changes_earlier_rows_ends_their_versions(tmp_path, files):
    (first, *later), earlier = files, []
    files[first](at(tmp_path / first))
    with Server(f"d={tmp_path}") as server:
        for name in later:
            earlier.append(server.describe("d")["version"])
            files[name](at(tmp_path / name))
            assert server.reload() == {"changed": ["d"]}
        with Server(f"d={tmp_path}") as restarted:
            assert restarted.describe("d")["version"] == server.describe("d")["version"]
            assert_same_rows(server.get("d"), restarted.get("d"))
            for either, version in [(either, version) for either in [server, restarted] for version in earlier]:
                with refused("stale_version"):
                    either.get("d", version=version)


def test_the_chunks_of_a_source_that_is_gone_are_freed(tmp_path):
    write_ipc(at(tmp_path / "d/0.arrow"), images(1_000), 100)
    with Server(tmp_path / "d", "--on-demand") as server:
        old = server.describe("d")["version"]
        server.act("hold", dataset="d", version=old, seconds=60)
        assert len(server.get("d")) == 1_000 and server.memory()["datasets"]["d"]["chunk_bytes"] > 3 * MB
        write_ipc(tmp_path / "d/0.arrow", images(999, seed=1), 100)
        assert server.reload() == {"changed": ["d"]} and server.stats()["chunk_bytes"] == 0
        with refused("stale_version", "changed"):
            server.get("d", version=old)
