"""How many lanes the server chooses, and what they fetch alone, beside other jobs and under pressure."""

import itertools
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import slicewire
from harness import MB, Server, images, write_ipc
from large import ROW_BYTES, ROWS, checked_ids, expected_pixels, stored_bytes

LIMIT = "--memory-limit=64MiB"
GROUP_ROWS, GROUPS = 12_500, 32
LARGE_ROWS = GROUP_ROWS * GROUPS


def table_of(ids):
    pixels = pa.Array.from_buffers(pa.binary(ROW_BYTES), len(ids), [None, pa.py_buffer(expected_pixels(ids))])
    return pa.table({"id": ids, "pixels": pixels})


def write_group(folder, number):
    table = table_of(np.arange(GROUP_ROWS) + number * GROUP_ROWS)
    options = {"data_page_size": 128 << 10, "write_batch_size": 64, "use_dictionary": False, "compression": "none"}
    pq.write_table(table, folder / f"{number:02}.parquet", **options)


@pytest.fixture(scope="module")
def large_groups(tmp_path_factory):
    """208 MB. A quarter of the room would not hold two of its row groups."""
    folder = tmp_path_factory.mktemp("groups")
    for number in range(GROUPS):
        write_group(folder, number)
    return folder


def lanes_of(server, **fields):
    return slicewire.Loader(slicewire.connect(server.url)["d"], 256, shuffle=True, **fields).lanes


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "npy"])
def test_a_batch_has_160_of_1000_sorted_labels_at_eight_times_a_gibibyte(tmp_path, suffix):
    """All files are links to one of 50 MiB, so a row's label comes from its number."""
    values = np.random.default_rng(0).random((17_066, 768), np.float32)
    table = pa.table({"id": range(len(values)), "x": pa.FixedSizeListArray.from_arrays(values.ravel(), 768)})
    first = tmp_path / f"part-000.{suffix}"
    writers = {"parquet": lambda: pq.write_table(table, first), "arrow": lambda: write_ipc(first, table)}
    writers.get(suffix, lambda: np.save(first, values))()
    for number in range(1, 164):
        os.link(first, tmp_path / f"part-{number:03}.{suffix}")
    with Server(f"d={tmp_path}", "--on-demand", "--memory-limit=1GiB") as server:
        dataset = slicewire.connect(server.url)["d"]
        for batch in itertools.islice(slicewire.Loader(dataset, 256, shuffle=True, row_number="row"), 5):
            rows = batch["row"]
            assert len(set(rows * 1_000 // len(dataset))) >= 160
            assert np.array_equal(batch["x" if "x" in batch else dataset.schema.names[0]], values[rows % len(values)])


def test_an_epoch_of_large_row_groups_has_many_lanes_and_fetches_little_twice(large_groups):
    with Server(f"d={large_groups}", "--on-demand", LIMIT) as server:
        loader = slicewire.Loader(slicewire.connect(server.url)["d"], 1_000, shuffle=True)
        assert sorted(checked_ids(loader)) == list(range(LARGE_ROWS)) and loader.lanes > 30
        assert server.stats()["bytes_fetched"] <= 1.1 * stored_bytes(large_groups)


@pytest.mark.parametrize("speeds", [(1, 1, 1, 1), (2, 2, 2, 6)])
def test_four_default_jobs_each_fetch_little_more_than_they_read(large_groups, speeds):
    with Server(f"d={large_groups}", "--on-demand", LIMIT) as server:
        # Under so small a limit, the buffers of local clients would take a quarter of it.
        dataset = slicewire.connect(server.url, local_socket=False)["d"]
        jobs = [iter(slicewire.Loader(dataset, 250, shuffle=True, seed=seed)) for seed in range(4)]
        rows = 0
        for _ in range(3_200 // sum(speeds)):
            for job, speed in zip(jobs, speeds):
                rows += sum(len(batch["id"]) for batch in itertools.islice(job, speed))
        assert server.stats()["bytes_fetched"] <= 1.3 * stored_bytes(large_groups) * rows / LARGE_ROWS
        assert "a read is slow" not in server.log()


def test_a_read_goes_on_when_an_upload_takes_most_of_its_memory(large_groups):
    with Server(f"d={large_groups}", "--on-demand", LIMIT) as server:
        loader = slicewire.Loader(slicewire.connect(server.url)["d"], 500, shuffle=True, limit=20_000, retry_seconds=0)
        batches = iter(loader)
        ids = checked_ids(itertools.islice(batches, 5))
        server.put("own", images(52 * MB // 3_072), 200)
        ids += checked_ids(batches)
        assert ids == reference.in_lanes(0, 0, LARGE_ROWS, loader.lanes, range(20_000))
        assert lanes_of(server) == loader.lanes


def test_far_more_lanes_than_fit_still_give_their_order(large_groups):
    with Server(f"d={large_groups}", "--on-demand", LIMIT) as server:
        batches = slicewire.connect(server.url)["d"].batches(500, shuffle={"seed": 1, "lanes": 700}, limit=5_000)
        assert checked_ids(batches) == reference.in_lanes(1, 0, LARGE_ROWS, 700, range(5_000))
        [line] = server.log_lines("a read is slow")
        assert "fewer `lanes`" in line


def test_loaded_sources_leave_less_room_for_lanes(large_groups, tmp_path):
    loaded = write_ipc(tmp_path / "own.arrow", images(31 * MB // 3_072), 200)
    config = tmp_path / "server.toml"
    config.write_text(
        f'[[sources]]\nname = "d"\npath = "{large_groups}"\non_demand = true\n[[sources]]\npath = "{loaded}"\n'
    )
    with Server(f"d={large_groups}", "--on-demand", LIMIT) as alone, Server(f"--config={config}", LIMIT) as beside:
        assert lanes_of(beside) == pytest.approx(lanes_of(alone) / 2, abs=2)
        loader = slicewire.Loader(slicewire.connect(beside.url)["d"], 1_000, shuffle=True, retry_seconds=0)
        assert len(checked_ids(itertools.islice(loader, 10))) == 10_000 and "a read is slow" not in beside.log()


def test_ranks_get_the_same_lanes_although_a_reload_comes_between_their_starts(large_groups, tmp_path):
    loaded = write_ipc(tmp_path / "own.arrow", images(10), 200)
    config = tmp_path / "server.toml"
    config.write_text(
        f'[[sources]]\nname = "d"\npath = "{large_groups}"\non_demand = true\n[[sources]]\npath = "{loaded}"\n'
    )
    with Server(f"--config={config}", LIMIT) as server:
        first = lanes_of(server, rank=0, world=2)
        os.replace(write_ipc(tmp_path / "new.arrow", images(20 * MB // 3_072), 200), loaded)
        server.reload()
        assert lanes_of(server, rank=1, world=2) == first
        assert lanes_of(server, rank=1, world=2, seed=1) < first


def test_data_that_fits_gets_a_full_shuffle_and_is_fetched_once(shards):
    with Server(shards, "--on-demand", "--memory-limit=124MiB") as server:
        loader = slicewire.Loader(slicewire.connect(server.url)["d"], 2_000, shuffle=True)
        assert loader.lanes == 0 and sum(len(batch["id"]) for batch in loader) == ROWS
        assert server.stats()["bytes_fetched"] <= 1.1 * stored_bytes(shards) and "a read is slow" not in server.log()


def test_only_the_selected_rows_must_fit(large_groups):
    with Server(f"d={large_groups}", "--on-demand", LIMIT) as server:
        assert lanes_of(server, stop=50_000) == lanes_of(server, where="id BETWEEN 100000 AND 150000") == 0
        assert lanes_of(server, where="id >= 100000") == lanes_of(server) > lanes_of(server, where="id % 2 = 0") > 0


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_loader_that_follows_gets_lanes_once_its_data_has_outgrown_the_memory(large_groups, tmp_path, is_resumed):
    files = sorted(large_groups.iterdir())
    (folder := tmp_path / "d").mkdir()
    os.link(files[0], folder / files[0].name)
    with Server(folder, "--on-demand", LIMIT) as server:
        loader = slicewire.Loader(slicewire.connect(server.url)["d"], 1_000, shuffle=True, follow=True)
        assert len(checked_ids(loader)) == GROUP_ROWS and loader.lanes == 0
        if is_resumed:
            loader.load_state_dict(loader.state_dict())
        for file in files[1:10]:
            os.link(file, folder / file.name)
        server.reload()
        assert sum(len(batch["id"]) for batch in loader) == 10 * GROUP_ROWS and loader.lanes >= 16
        assert server.stats()["bytes_fetched"] <= 1.3 * stored_bytes(folder)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_lanes_keep_one_copy_of_a_categoricals_dictionary(tmp_path, suffix):
    rng = np.random.default_rng(0)
    categories = pa.array([rng.bytes(250).hex() for _ in range(2_000)])
    table = pa.table({"c": pa.DictionaryArray.from_arrays(rng.integers(0, 2_000, 500_000, np.int32), categories)})
    path = tmp_path / f"d.{suffix}"
    pq.write_table(table, path) if suffix == "parquet" else write_ipc(path, table)
    with Server(path, "--on-demand", LIMIT) as server:
        got = server.get("d", shuffle={"seed": 1, "lanes": 2}, limit=100)
        assert got.to_pylist() == table.take(reference.in_lanes(1, 0, len(table), 2, range(100))).to_pylist()
        assert server.describe("d")["resident_bytes"] < 2 * table.nbytes


def test_four_default_jobs_have_room_to_fetch_chunks_without_sections(tmp_path):
    """A compressed Arrow batch is fetched whole. These have 5 MB."""
    write_ipc(tmp_path / "00.arrow", table_of(np.arange(10_000)), compression="lz4")
    for number in range(1, 100):
        os.link(tmp_path / "00.arrow", tmp_path / f"{number:02}.arrow")
    with Server(f"d={tmp_path}", "--on-demand", "--memory-limit=96MiB") as server:
        dataset = slicewire.connect(server.url, local_socket=False)["d"]
        with pytest.warns(UserWarning, match="room for only"):
            loaders = [slicewire.Loader(dataset, 1_000, shuffle=True, seed=seed, limit=250_000) for seed in range(4)]
        assert sum(len(batch["id"]) for batches in zip(*loaders) for batch in batches) == len(dataset)
        assert server.stats()["bytes_fetched"] <= 1.3 * stored_bytes(tmp_path)
