"""The action `summarize`, against NumPy."""

import decimal
import itertools

import numpy as np
import pyarrow as pa
import pytest
import slicewire
from harness import Server, refused, tensors
from photos import encoded, photo

RNG = np.random.default_rng(0)
CUBE = np.where(RNG.random((3_000, 3, 5, 7)) < 0.1, np.nan, RNG.standard_normal((3_000, 3, 5, 7))).astype("f4")


@pytest.fixture(scope="module")
def client():
    with Server() as server:
        nested = pa.array(CUBE.ravel())
        for length in CUBE.shape[:0:-1]:
            nested = pa.FixedSizeListArray.from_arrays(nested, length)
        table = pa.table({"id": range(len(CUBE)), "flat": tensors(CUBE), "nested": nested, "text": ["a"] * len(CUBE)})
        server.put_in_blocks("d", table, RNG)
        client = slicewire.connect(server.url)
        client.server = server
        yield client


def assert_summary(got, values, keep=()):
    over = tuple(axis for axis in range(values.ndim) if axis - 1 not in keep)
    values = values.astype("f8")
    assert got["count"] == (~np.isnan(values)).sum(over).tolist()
    for name, reduce in {"mean": np.nanmean, "std": np.nanstd, "min": np.nanmin, "max": np.nanmax}.items():
        np.testing.assert_allclose(np.float64(got[name]), reduce(values, over), 1e-9, 1e-12, strict=True)


@pytest.mark.parametrize("keep", [keep for count in range(4) for keep in itertools.combinations(range(3), count)])
def test_over_all_axes_but_the_kept(client, keep):
    got = client["d"].summarize({"flat": keep, "nested": [axis - 3 for axis in keep]})
    assert list(got) == ["id", "flat", "nested"]
    assert_summary(got["id"], np.arange(len(CUBE)))
    assert_summary(got["flat"], CUBE, keep)
    assert_summary(got["nested"], CUBE, keep)


def test_it_is_of_the_rows_that_the_ticket_gives(client):
    ticket = {"dataset": "d", "where": "id % 2 = 1", "columns": ["flat"], "crop": {"flat": [[1, 3]]}}
    answer = client.server.act("summarize", **{"from": ticket}, keep_axes={"flat": [0]})
    assert answer["rows"] == 1_500
    assert_summary(answer["columns"]["flat"], CUBE[1::2, 1:3], [0])
    nothing = {"count": 0, "mean": None, "std": None, "min": None, "max": None}
    assert client["d"].summarize({"flat": [0]}, stop=0)["flat"] == {name: [it] * 3 for name, it in nothing.items()}
    assert client["d"].summarize(columns=["text"]) == {}
    mixed = slicewire.mix([(client["d"].select(where="id < 2"), 3), (client["d"].select(where="id = 8"), 1)], 800)
    assert mixed.summarize()["id"]["mean"] == pytest.approx(0.75 * 0.5 + 0.25 * 8)


def test_any_type_of_number_without_its_nulls(client):
    under_null = pa.FixedSizeListArray.from_arrays(
        pa.array([1, 3, 99, 99, None, 2]), 2, mask=pa.array([False, True, False])
    )
    columns = {
        "half": pa.array(np.array([1, 2, 3], "f2")),
        "decimal": pa.array(map(decimal.Decimal, ["1.0", "2.0", "3.0"])),
        "keys": pa.array([3, 1, 2]).dictionary_encode(),
        "lists": pa.array([[[1, None], None], None, [[], [2, 3]]]),
        "under_null": under_null,
        "large": pa.array([2**64 - 1, None, 2**64 - 3], pa.uint64()),
        "far": pa.array([1e12 + 1, 1e12 + 2, 1e12 + 3]),
        "infinite": pa.array([np.inf, 1, np.nan]),
        "flag": pa.array([True, False, True]),
    }
    client.put("types", pa.table(columns))
    got = client["types"].summarize()
    for name in ["half", "decimal", "keys", "lists", "under_null"]:
        assert_summary(got[name], np.array([1, 2, 3]))
    assert (got["large"]["min"], got["large"]["max"], "flag" in got) == (2**64 - 3, 2**64 - 1, False)
    assert got["far"]["std"] == pytest.approx(np.std([1, 2, 3]))
    assert got["infinite"] == {"count": 2, "mean": None, "std": None, "min": 1, "max": None}


def test_the_channels_of_images_of_any_size(client):
    pictures = [photo(20 + at, 31 - at, at) for at in range(6)]
    client.put("photos", {"image": [encoded(picture, "PNG") for picture in pictures]})
    pixels = np.concatenate([np.reshape(picture, (-1, 3)) for picture in pictures])
    assert_summary(client["photos"].summarize({"image": [0]}, decode={"image": {}})["image"], pixels, [0])
    with pytest.raises(slicewire.InvalidRequest, match="differs between rows"):
        client["photos"].summarize({"image": [1]}, decode={"image": {}})


@pytest.mark.parametrize(
    ("body", "tag", "words"),
    [
        ({"keep_axes": {"flat": [3]}}, "out_of_range", ["flat", "axis 3"]),
        ({"keep_axes": {"flat": [2, -1]}}, "invalid_request", ["twice"]),
        ({"keep_axes": {"text": []}}, "not_found", ["numeric", "text"]),
        ({"from": {"dataset": "nothing"}}, "not_found", ["nothing"]),
        ({"from": {"dataset": "d", "partitions": 2}}, "invalid_request", ["partitions"]),
        ({"axes": []}, "invalid_request", ["axes"]),
    ],
)
def test_a_mistake_is_named(client, body, tag, words):
    with refused(tag, *words):
        client.server.act("summarize", **{"from": {"dataset": "d"}} | body)


def test_the_answer_has_a_limit(client):
    client.put("maps", {"x": np.zeros((1, 2_000, 2_000), "u1")})
    with pytest.raises(slicewire.TooLarge, match="4000000 places"):
        client["maps"].summarize({"x": [0, 1]})
