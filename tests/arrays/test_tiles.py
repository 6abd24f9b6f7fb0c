"""On demand, a crop or a patch fetches only the stored chunks that it touches."""

import itertools
import json

import h5py
import numpy as np
import pytest
import slicewire
import zarr
from grids import as_numpy, assert_same_values
from harness import MB, Server, refused
from pyarrow import flight
from slicewire.torch import Loader

SHAPE, CHUNKS = (24, 2, 200, 300), (4, 1, 50, 64)
CHUNK_BYTES = 4 * int(np.prod(CHUNKS))
VALUES = np.arange(np.prod(SHAPE), dtype="f4").reshape(SHAPE)


@pytest.fixture(scope="module", params=["zarr", "sharded", "h5"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("tiles") / ("d.h5" if request.param == "h5" else "d.zarr")
    if request.param == "h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("d", data=VALUES, chunks=CHUNKS)
    else:
        shards = (8, 2, 100, 128) if request.param == "sharded" else None
        zarr.create_array(path, data=VALUES, chunks=CHUNKS, shards=shards, compressors=None)
    return path


def chunks_touched(*places):
    return set(itertools.product(*({at // side for at in axis} for axis, side in zip(places, CHUNKS))))


def test_a_crop_fetches_its_chunks_once(path):
    with Server(path, "--on-demand") as server:
        fields = {"start": 3, "stop": 6, "crop": {"d": [[1, 2], [49, 51], [0, None, 130]]}}
        touched = chunks_touched(range(3, 6), [1], [49, 50], [0, 130, 260])
        assert server.cost("d", **fields)["bytes_fetched"] == len(touched) * CHUNK_BYTES
        assert server.cost("d", **fields)["bytes_fetched"] == 0
        assert_same_values(as_numpy(server.get("d", **fields)["d"]), VALUES[3:6, 1:2, 49:51, ::130])


def test_patches_with_a_context_fetch_their_chunks_once(path):
    fields = {
        "context": {"offsets": {"d": [-1, 0, 1]}, "edge": "drop"},
        "sample": {"seed": 1, "rows": 5},
        "patch": {"size": {"d": [20, 30]}, "origin": "corner"},
        "row_number": "row",
    }
    with Server(path, "--on-demand") as server:
        table, touched = server.get("d", **fields), set()
        for got, (y, x), row in zip(*(as_numpy(table[name]) for name in ["d", "corner", "row"]), strict=True):
            assert_same_values(got, VALUES[row - 1 : row + 2, :, y : y + 20, x : x + 30])
            touched |= chunks_touched(range(row - 1, row + 2), [0, 1], range(y, y + 20), range(x, x + 30))
        assert server.stats()["bytes_fetched"] == len(touched) * CHUNK_BYTES


@pytest.mark.parametrize("limit", ["6MiB", "1GiB"])
def test_the_rows_are_those_of_the_loaded_array(path, limit):
    patch = {"patch": {"size": {"d": [1, 33, 70]}, "origin": "corner"}}
    tickets = [
        patch | {"shuffle": {"seed": 1}, "batch_rows": 5},
        patch
        | {
            "shuffle": {"seed": 1, "lanes": 2 if limit == "1GiB" else None},
            "crop": {"d": [None, [3, 190, 2], [60, None, 3]]},
        },
        patch | {"sample": {"seed": 2, "rows": 300}},
        {"window": {"size": 9, "stride": 2}, "patch": {"size": {"d": [3, None, 5, 5]}}, "crop": {"d": [[1, None, 2]]}},
        {"context": {"offsets": {"d": [-9, 0, 9]}}, "crop": {"d": [[0, None, 2], None, [199, 200]]}},
        {"crop": {"d": [None, [5, 5]]}},
        patch | {"stop": 0},
    ]
    with Server(path) as loaded, Server(path, "--on-demand", f"--memory-limit={limit}") as server:
        for fields in tickets:
            assert server.get("d", **fields).equals(loaded.get("d", **fields)), fields
        ours, theirs = (slicewire.connect(it.url)["d"] for it in (server, loaded))
        mixed = [slicewire.mix([(it, 1), (it.select(crop=None), 2)], 40).select(**patch) for it in (ours, theirs)]
        assert mixed[0].table().equals(mixed[1].table())
        assert ours.summarize(**patch) == theirs.summarize(**patch)


def test_a_row_that_is_larger_than_memory_gives_its_patches(tmp_path):
    array = zarr.create_array(
        tmp_path / "d.zarr", shape=(2, 30_000, 30_000), chunks=(1, 500, 500), dtype="u2", fill_value=7
    )
    array[1, 15_000:15_010, 20_000:20_010] = 9
    with Server(tmp_path / "d.zarr", "--on-demand", "--memory-limit=64MiB") as server:
        got = as_numpy(server.get("d", crop={"d": [[14_995, 15_005], [19_995, 20_005]]})["d"])
        assert_same_values(got, array[:, 14_995:15_005, 19_995:20_005])
        patches = server.get("d", sample={"seed": 0, "rows": 100}, patch={"size": {"d": [64, 64]}})
        assert as_numpy(patches["d"]).shape == (100, 64, 64) and server.peak_resident() < 200 * MB
        with refused("memory_limit", "lower `batch_rows`"):
            server.get("d", sample={"seed": 0, "rows": 200}, patch={"size": {"d": [64, 64]}}, batch_rows=200)


def test_a_loader_shuffles_rows_that_are_too_large_for_a_lane(path):
    with Server(path, "--on-demand", "--memory-limit=6MiB") as server:
        loader = Loader(
            slicewire.connect(server.url)["d"], 4, shuffle=True, patch={"size": {"d": [8, 8]}}, row_number="row"
        )
        assert sorted(row for batch in loader for row in batch["row"].tolist()) == list(range(24))


def test_patches_of_more_data_than_fits_share_their_fetches(tmp_path):
    values = np.arange(40 * 400 * 500, dtype="f4").reshape(40, 400, 500)
    zarr.create_array(path := tmp_path / "d.zarr", data=values, chunks=(4, 128, 128), compressors=None)
    fields = {
        "context": {"offsets": {"d": [-1, 0]}, "edge": "drop"},
        "sample": {"seed": 1, "rows": 3_000},
        "patch": {"size": {"d": [16, 24]}, "origin": "corner"},
        "row_number": "row",
        "batch_rows": 50,
    }
    with Server(path, "--on-demand", "--memory-limit=16MiB") as server:
        table = server.get("d", **fields)
        for got, (y, x), row in zip(*(as_numpy(table[name]) for name in ["d", "corner", "row"]), strict=True):
            assert np.array_equal(got, values[row - 1 : row + 1, y : y + 16, x : x + 24])
        # A cache of whole chunks would fetch the data about twenty times.
        assert len(table) == 3_000 and server.stats()["bytes_fetched"] < 10 * values.nbytes

    # Two crops of the same tiles are copied side by side.
    mix = [{"dataset": "d", "weight": seed, "shuffle": {"seed": seed}} for seed in (1, 2)]
    request = flight.Ticket(json.dumps({"mix": mix, "stop": 1_000, "patch": fields["patch"], "batch_rows": 50}))
    with Server(path) as loaded, Server(path, "--on-demand", "--memory-limit=16MiB") as server:
        assert server.client.do_get(request).read_all().equals(loaded.client.do_get(request).read_all())
