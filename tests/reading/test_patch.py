"""`patch`, and a crop's step, with the other fields of a ticket."""

import numpy as np
import pyarrow as pa
import pytest
import reference
import slicewire
from harness import ROOT, Server, documents, refused, tensors
from photos import encoded, photo
from slicewire.torch import Loader

T2M = np.arange(60 * 2 * 9 * 12, dtype="f4").reshape(60, 2, 9, 12)
MASK = T2M[:, 0] % 7 == 0
PATCH = {"size": {"t2m": [None, 4, 5], "mask": [4, 5]}, "origin": "corner"}


@pytest.fixture(scope="module")
def client(either_path):
    with Server() as server:
        server.put_in_blocks(
            "d", pa.table({"id": range(60), "t2m": tensors(T2M), "mask": tensors(MASK)}), np.random.default_rng(0)
        )
        server.put(
            "wide",
            pa.table(
                {"id": range(100, 130), "t2m": tensors(np.tile(T2M[:30], 2)), "mask": tensors(np.tile(MASK[:30], 2))}
            ),
        )
        server.put("documents", documents(50))
        client = slicewire.connect(server.url)
        client.server = server
        yield client


def test_all_columns_of_a_row_are_cut_at_its_origin(client):
    [batch] = client["d"].batches(60, shuffle={"seed": 3, "epoch": 2}, patch=PATCH, row_number="row")
    assert list(batch) == ["id", "t2m", "mask", "corner", "row"] and batch["corner"].dtype == np.int32
    for position, (row, (level, y, x)) in enumerate(zip(batch["row"].tolist(), batch["corner"])):
        assert [level, y, x] == reference.corner_of([2, 9, 12], [None, 4, 5], 3, 2, row, position)
        assert np.array_equal(batch["t2m"][position], T2M[row, :, y : y + 4, x : x + 5])
        assert np.array_equal(batch["mask"][position], MASK[row, y : y + 4, x : x + 5])


def test_every_offset_that_fits_is_equally_likely(client):
    corners = client["d"].table(sample={"seed": 0, "rows": 24_000}, patch=PATCH)["corner"].to_pylist()
    places, counts = np.unique(corners, axis=0, return_counts=True)
    assert places.tolist() == [[0, y, x] for y in range(6) for x in range(8)]
    assert counts.min() > 420 and counts.max() < 580


@pytest.mark.parametrize("order", [{}, {"start": 7}, {"shuffle": 1}, {"where": "id % 3 = 1"}])
def test_a_rows_patch_is_the_same_however_the_stream_is_divided(client, order):
    dataset, fields = client["d"], order | {"patch": PATCH}
    whole = dataset.table(**fields)
    assert dataset.table(**fields, skip=9, limit=5, batch_rows=2).equals(whole[9:14])
    assert dataset.table(**fields, shard={"rank": 1, "world": 3}, batch_rows=2)[:4].equals(whole.take([2, 3, 8, 9]))
    parts = [client.server.get(**ticket) for ticket in dataset.partitions(4, **fields)]
    assert pa.concat_tables(parts).equals(whole)
    assert not dataset.table(**fields, random={"epoch": 1})["corner"].equals(whole["corner"])


def test_one_ticket_gives_a_forecasting_sample(client):
    samples = client["d"].select(
        where="id < 40",
        context={"offsets": {"t2m": [-1, 0, 4]}, "edge": "drop"},
        patch=PATCH,
    )[:]
    assert samples["id"].tolist() == list(range(1, 40))
    for row, got, (_, y, x) in zip(samples["id"], samples["t2m"], samples["corner"]):
        assert np.array_equal(got, T2M[[row - 1, row, row + 4], :, y : y + 4, x : x + 5])


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize(
    ("name", "shape", "columns"),
    [
        ("d", {"window": {"size": 8, "stride": 2}}, ["id"]),
        ("d", {"window": {"size": 8, "stride": 7}}, ["id"]),
        ("d", {"context": {"offsets": {"id": range(-4, 4)}}}, ["id"]),
        ("documents", {"pack": {"columns": ["input_ids"], "size": 99, "separator": {"input_ids": 100}}}, None),
        ("documents", {"pack": {"columns": ["input_ids"], "size": 99, "mode": "fit"}}, None),
    ],
)
def test_steps_and_patches_along_the_axis_that_a_ticket_makes(client, name, shape, columns, step, size):
    dataset = client[name].select(**shape, columns=columns)
    whole = dataset[:]
    named = [column for column in whole if not column.endswith("_is_pad")]
    patch = {"size": dict.fromkeys(named, (size,)), "origin": "corner"}
    got = dataset.select(crop={column: [[1, None, step]] for column in named}, patch=patch)[:]
    for column, values in whole.items():
        expected = [row[1::step][at:][:size] for row, [at] in zip(values, got["corner"], strict=True)]
        assert np.array_equal(got[column], expected), column
    assert got["corner"].any() == bool(size)


def test_grids_of_different_sizes_mix_as_patches(client):
    mixed = slicewire.mix([(client[name].select(patch=PATCH), 1) for name in ["d", "wide"]], 200)
    batch = mixed[:]
    for row, got, (_, y, x) in zip(batch["id"], batch["t2m"], batch["corner"]):
        assert np.array_equal(got, np.tile(T2M[row % 100], 2)[:, y : y + 4, x : x + 5])
    assert batch["corner"][batch["id"] < 100, 2].max() == 7 < batch["corner"][:, 2].max()
    assert np.array_equal(mixed[50:60]["corner"], batch["corner"][50:60])


def test_a_decoded_image_and_its_mask(client):
    client.put("photos", {"image": [encoded(photo(9, 12, at)) for at in range(5)], "mask": MASK[:5]}, mode="replace")
    decoded = client["photos"].select(decode={"image": {"size": [9, 12]}})
    got = decoded.select(patch={"size": {"image": [4, 5], "mask": [4, 5]}, "origin": "corner"})[:]
    for row, (y, x) in enumerate(got["corner"]):
        assert np.array_equal(got["image"][row], decoded[row]["image"][:, y : y + 4, x : x + 5])
        assert np.array_equal(got["mask"][row], MASK[row, y : y + 4, x : x + 5])


def test_a_loader_draws_anew_in_each_epoch_and_resumes(client):
    dataset = client["d"].select(patch=PATCH)
    loader = Loader(dataset, 10)
    first, second = ([batch["corner"].tolist() for batch in loader] for _ in range(2))
    assert first != second
    stopped, resumed = Loader(dataset, 10), Loader(dataset, 10)
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert [batch["corner"].tolist() for batch in resumed] == first[1:]
    assert np.array_equal(dataset["mask"], dataset[:]["mask"]) and np.array_equal(
        dataset["corner"], dataset[:]["corner"]
    )
    assert dataset["id"].tolist() == list(range(60))


@pytest.mark.parametrize(
    ("fields", "tag", "words"),
    [
        ({"patch": {"size": {"t2m": [10, 5]}}}, "out_of_range", ["t2m", "10", "9"]),
        ({"patch": {"size": {"t2m": [5]}}, "crop": {"t2m": [None, None, [0, None, 3]]}}, "out_of_range", ["length 4"]),
        ({"patch": {"size": {"mask": [1, 1, 1]}}}, "invalid_request", ["mask", "2 axes"]),
        ({"patch": {"size": {"id": [1]}}}, "invalid_request", ["scalar"]),
        ({"patch": {"size": {"t2m": [4, 5], "mask": [4, 6]}}}, "invalid_request", ["5 of 12", "6 of 12"]),
        ({"patch": PATCH, "crop": {"mask": [[1, None]]}}, "invalid_request", ["4 of 9", "4 of 8"]),
        ({"patch": PATCH, "columns": ["t2m"]}, "invalid_request", ["mask", "`patch`", "`columns`"]),
        ({"patch": PATCH | {"origin": "id"}}, "invalid_request", ["taken"]),
        ({"patch": {"size": {"nothing": [1]}}}, "not_found", ["`patch`", "nothing"]),
        ({"patch": {"size": {}}}, "invalid_request", ["empty"]),
        ({"patch": {"size": {"t2m": [0]}}}, "invalid_request", ["t2m", "0"]),
        ({"patch": {"size": {"t2m": [-1]}}}, "invalid_request", ["patch"]),
        ({"crop": {"t2m": [[0, 1, 0]]}}, "invalid_request", ["step"]),
        ({"crop": {"t2m": [[0, 1, -1]]}}, "invalid_request", ["crop"]),
        ({"crop": {"t2m": [[0, 1, 1, 1]]}}, "invalid_request", ["crop"]),
    ],
)
def test_a_mistake_is_named(client, fields, tag, words):
    with refused(tag, *words):
        client.server.get("d", **fields)


def test_a_view_cannot_have_a_patch_but_a_copy_can(client):
    ticket = client["d"].ticket(patch=PATCH)
    with pytest.raises(slicewire.InvalidRequest, match="`patch`"):
        client.derive("patches", [ticket])
    client.derive("patches", [ticket], copy=True)
    assert client["patches"].table().equals(client["d"].table(patch=PATCH))


def test_the_published_offsets(client):
    client.put("maps", {"x": np.zeros((2, 2, 90, 180), "u1")})
    corners = client["maps"].table(patch={"size": {"x": [None, 64, 64]}, "origin": "at"}, random={"seed": 7})["at"]
    assert "begin at `{}`\nand `{}`".format(*corners.to_pylist()) in (ROOT / "docs/shuffle.md").read_text()
