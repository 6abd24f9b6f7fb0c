"""slicewire.ray, on a real local Ray."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import slicewire
from engines import local_ray
from harness import FIXTURES, ROOT, Server, documents, images, numbers, wait_for
from pages import blocks as examples

ROWS = 5_000


@pytest.fixture(scope="module")
def ray():
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "-r", ROOT / "benches/requirements.txt"], check=True
    )
    with local_ray() as running:
        import slicewire.ray  # noqa: F401

        running.data.DataContext.get_current().execution_options.preserve_order = True
        yield running


@pytest.fixture(scope="module")
def table():
    return images(ROWS)


@pytest.fixture
def own_server():
    with Server() as server:
        yield server


@pytest.fixture
def client(ray, table, own_server, either_path):
    with slicewire.connect(own_server.url) as connected:
        connected.put("d", table)
        yield connected


@pytest.mark.parametrize("batch_rows", [4, 17, 32])
def test_tensors_come_through_iter_batches_with_their_shape(client, table, batch_rows):
    batches = list(slicewire.ray.read(client["d"], override_num_blocks=7).iter_batches(batch_size=batch_rows))
    assert {(batch["image"].shape, str(batch["image"].dtype)) for batch in batches[:-1]} == {
        ((batch_rows, 32, 32, 3), "uint8")
    }
    assert np.array_equal(
        np.concatenate([batch["image"] for batch in batches]), table["image"].chunk(0).to_numpy_ndarray()
    )


def test_tasks_read_partitions_of_one_version_and_only_the_columns_in_use(client, own_server):
    data = slicewire.ray.read(client["d"], override_num_blocks=5, shuffle=3, limit=1_000)
    expected = client["d"].table(shuffle=3, limit=1_000)["id"].to_pylist()
    client.put("d", images(10), mode="append")
    assert [row["id"] for row in data.select_columns(["id"]).take_all()] == expected
    parts = wait_for(lambda: (spans := [span for span in own_server.spans() if span["rows"] == 200])[4:] and spans)
    assert [span["bytes_shared"] + span["bytes_copied"] for span in parts] == [1_600] * 5
    assert (data.count(), data.select_columns(["id"]).count(), len(data.limit(7).take_all())) == (1_000, 1_000, 7)
    client.put("d", images(10), mode="replace")
    with pytest.raises(Exception, match="stale_version"):
        data.take_all()


def test_ticket_fields_apply_and_a_mistake_shows_at_once(client):
    cropped = slicewire.ray.read(client["d"], stop=9, crop={"image": [[0, 2]]})
    assert cropped.take_batch(9)["image"].shape == (9, 2, 32, 3)
    assert cropped.select_columns(["id"]).take_batch(9)["id"].tolist() == list(range(9))
    assert slicewire.ray.read(client["d"], stop=0).take_all() == []
    with pytest.raises(slicewire.NotFound):
        slicewire.ray.read(client["d"], columns=["nope"])
    with pytest.raises(Exception, match="image"):
        slicewire.ray.read(client["d"], columns=["id"]).select_columns(["image"]).take_all()


def test_filters_packs_and_mixes_come_in_order_with_any_projection(client):
    client.put("texts", documents(200))
    packed = client["texts"].select(where="score > 0.5", pack={"columns": ["input_ids"], "size": 32})
    mixed = slicewire.mix([(packed, 2), (packed.select(where="score > 0.9"), 1)], 90, component_number="source")
    windows = client["d"].select(where="id % 50 = 49", context={"offsets": {"id": [0, 1]}}, row_number="row")
    client.put("days", {"day": np.arange(20).astype("M8[D]").astype("M8[s]")})
    for dataset in [packed, mixed, windows, client["days"].select(context={"offsets": {"day": [-1, 0]}})]:
        data, expected = slicewire.ray.read(dataset, override_num_blocks=4), dataset[:]
        assert data.count() == len(dataset)
        for name in dataset.schema.names:
            got = data.select_columns([name]).take_batch(len(dataset))
            assert list(got) == [name] and np.array_equal(got[name], expected[name])


@pytest.mark.parametrize("name", ["v1.arrow", "v2.parquet", "variable.arrow"])
def test_rays_own_tensor_types_go_out_and_in_intact(ray, name):
    with Server(f"d={FIXTURES / 'ray/2.61.0' / name}") as server, slicewire.connect(server.url) as client:
        expected = client["d"][:]["tensor"]
        data = slicewire.ray.read(client["d"], override_num_blocks=3)
        slicewire.ray.write(data, client, "back")
        assert client["back"].schema.types == client["d"].schema.types
        for got in [data.take_batch(100)["tensor"], client["back"][:]["tensor"]]:
            assert all(np.array_equal(*rows) for rows in zip(got, expected, strict=True))


def test_a_write_is_one_commit_in_order_and_in_shared_memory(ray, client, own_server):
    data = ray.data.range(2_000, override_num_blocks=4).map_batches(
        lambda batch: {
            **batch,
            "x": np.ones((len(batch["id"]), 50, 100), "f4") * batch["id"][:, None, None].astype("f4"),
        }
    )
    first = slicewire.ray.write(data, client, "new")
    second = slicewire.ray.write(data.limit(3), client, "new", mode="append", if_version=first["version"])
    assert (first["rows"], second["rows"], client.names()) == (2_000, 2_003, ["d", "new"])
    with own_server.span() as span:
        got = slicewire.connect(own_server.url, local_socket="auto")["new"][:]
    assert got["id"].tolist() == got["x"][:, 49, 99].tolist() == [*range(2_000), 0, 1, 2]
    assert span["bytes_sent"] < span["bytes_shared"] / 2
    with pytest.raises(slicewire.AlreadyExists):
        slicewire.ray.write(data, client, "new")
    with pytest.raises(slicewire.StaleVersion):
        slicewire.ray.write(data.limit(3), client, "new", mode="replace", if_version=first["version"])
    assert (len(client["new"]), client.names()) == (2_003, ["d", "new"])


def test_a_task_that_dies_after_its_upload_adds_no_row_twice(ray, client, tmp_path):
    class Dying(slicewire.ray.Datasink):
        def write(self, blocks, ctx):
            part = super().write(blocks, ctx)
            if ctx.task_idx % 2 and not (mark := tmp_path / str(ctx.task_idx)).exists():
                mark.touch()
                os._exit(1)
            return part

    ray.data.range(100, override_num_blocks=4).write_datasink(Dying(client, "new"))
    assert len(list(tmp_path.iterdir())) == 2
    assert (client["new"]["id"].tolist(), client.names()) == (list(range(100)), ["d", "new"])


def test_a_failed_write_leaves_nothing(ray, client, own_server):
    def fail_late(batch):
        return batch if batch["id"][0] < 90 else 1 / 0

    client.put("new", numbers(-1))
    before = client.stats()["memory_used"]
    with pytest.raises(Exception, match="ZeroDivisionError"):
        slicewire.ray.write(
            ray.data.range(100, override_num_blocks=10).map_batches(fail_late), client, "new", mode="replace"
        )
    wait_for(lambda: client.names() == ["d", "new"] and client.stats()["memory_used"] == before)
    assert client["new"]["id"].tolist() == [-1] and own_server.requests("DoPut") > 5


def test_blocks_get_back_the_types_that_ray_inferred_anew(ray, client, table):
    mapped = slicewire.ray.read(client["d"], stop=50, override_num_blocks=2).map_batches(lambda batch: batch)
    slicewire.ray.write(mapped, client, "d", mode="append")
    slicewire.ray.write(mapped.filter(lambda row: False), client, "d", mode="append")
    assert client["d"].table(start=ROWS) == table[:50]

    rows = [{"text": None, "tags": []}, {"text": "a", "tags": []}, {"text": None, "tags": [1]}]
    slicewire.ray.write(ray.data.from_arrow([pa.Table.from_pylist([row]) for row in rows]), client, "new")
    assert client["new"].table() == pa.Table.from_pylist(rows)

    shapes = ray.data.range(2, override_num_blocks=2).map(lambda row: {"x": np.ones((2, 2 + row["id"]))})
    with pytest.raises(slicewire.SchemaMismatch, match="repartition"):
        slicewire.ray.write(shapes, client, "shapes")
    slicewire.ray.write(shapes.repartition(1), client, "shapes")
    assert [row.shape for row in client["shapes"]["x"]] == [(2, 2), (2, 3)]
    with pytest.raises(slicewire.InvalidRequest, match="replace"):
        slicewire.ray.Datasink(client, "new", mode="overwrite")
    assert client.names() == ["d", "new", "shapes"]


def test_pandas_blocks_and_no_rows(ray, client):
    slicewire.ray.write(ray.data.from_pandas(numbers(1, 2).to_pandas()), client, "pandas")
    slicewire.ray.write(ray.data.from_arrow(numbers()), client, "none")
    assert client["pandas"]["id"].tolist() == [1, 2]
    assert (len(client["none"]), client["none"].schema.types) == (0, [pa.int64()])


def test_the_example_in_the_docs(ray):
    with Server("--demo") as server:
        [program] = examples(ROOT / "docs/scaling.md", "py")
        exec(program.replace("grpc://127.0.0.1:8815", server.url), {})
        assert server.get("scaled")["image"].combine_chunks().to_numpy_ndarray().max() == 1
