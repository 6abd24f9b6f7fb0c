"""`mix`, against the second implementation in `reference`."""

import json

import numpy as np
import pyarrow as pa
import pytest
import reference
from harness import Server, command, images, refused, tensors
from pyarrow import flight

SIZES = {"a": 50, "b": 7, "c": 1}


@pytest.fixture(scope="module")
def own():
    with Server() as server:
        for name, count in SIZES.items():
            table = pa.table({"id": np.arange(count), "text": [f"{name}{row}" for row in range(count)]})
            server.put_in_blocks(name, table, np.random.default_rng(count))
        yield server


def row_of(component, position):
    """Where the component's own ticket, with its epoch moved on, has that row."""
    rows = [row for row in range(SIZES[component["dataset"]]) if "where" not in component or row % 3 == 0]
    epoch, at = divmod(position, component.get("sample", {}).get("rows", len(rows)))
    if shuffle := component.get("shuffle"):
        [at] = reference.permuted("shuffle", shuffle["seed"], shuffle["epoch"] + epoch, len(rows), [at])
    if sample := component.get("sample"):
        [at] = reference.sampled(sample["seed"], epoch, len(rows), [at])
    return rows[at]


@pytest.mark.parametrize("seed", range(25))
def test_the_order_is_as_published_wherever_a_read_begins(own, seed):
    rng = np.random.default_rng(seed)
    orders = [{}, {"shuffle": {"seed": seed, "epoch": 2}}, {"sample": {"seed": 1, "rows": 5}}, {"where": "id % 3 = 0"}]
    weights = [0.7, *rng.choice([0, 0.001, 0.1, 0.3, 1 / 3, 2, 7], rng.integers(0, 7)).tolist()]
    mix = [{"weight": it, "dataset": str(rng.choice(list(SIZES))), **orders[rng.integers(4)]} for it in weights]
    start = [0, 10**12, 2**53 - 200][seed % 3]
    fields = {"batch_rows": 16, "skip": 5} | ({"shard": {"rank": 1, "world": 3}} if seed % 2 else {})
    outer = {"mix": mix, "start": start, "stop": start + 150, "row_number": "row", "component_number": "source"}

    def expected(position):
        number, before = reference.mixed(weights, start + position)
        row = row_of(mix[number], before)
        return {"id": row, "text": f"{mix[number]['dataset']}{row}", "row": row, "source": number}

    batches = [list(map(expected, batch)) for batch in reference.batches(150, fields)[0]]
    assert [batch.to_pylist() for batch, _ in own.chunks(None, **outer, **fields)] == batches
    if "shard" not in fields:
        parts = own.client.get_flight_info(command(None, partitions=3, **outer, **fields)).endpoints
        joined = [row for part in parts for row in own.client.do_get(part.ticket).read_all().to_pylist()]
        assert joined == [row for batch in batches for row in batch]


def sources(server, weights, stop):
    mix = [{"weight": weight, "dataset": "a"} for weight in weights]
    return server.get(None, mix=mix, stop=stop, columns=["id"], component_number="source")["source"].to_numpy()


def test_weights_are_decimals_and_every_prefix_has_its_shares(own):
    assert all(
        np.array_equal(sources(own, [7, 2, 1], 999), sources(own, it, 999)) for it in ([0.7, 0.2, 0.1], [21, 6, 3])
    )
    weights = np.random.default_rng(0).random(1_000)
    counts = np.cumsum(sources(own, weights.tolist(), 5_000)[:, None] == np.arange(1_000), 0)
    assert np.abs(counts - np.arange(1, 5_001)[:, None] * weights / weights.sum()).max() <= np.log2(1_000)


def test_endpoints_pin_every_version(own):
    versions = [own.put(name, pa.table({"id": [number]}))["version"] for number, name in enumerate("xy")]
    mix = [{"weight": 1, "dataset": "x"}, {"weight": 0, "dataset": "gone"}, {"weight": 1, "dataset": "y"}]
    info = own.client.get_flight_info(command(None, mix=mix, stop=4))
    assert json.loads(info.app_metadata) == {"versions": [versions[0], None, versions[1]]}
    with own.span() as span:
        assert own.chunks(None, mix=mix, stop=4)[0][1]["versions"] == [versions[0], None, versions[1]]
    assert span["dataset"] == "x, gone, y"
    own.put("y", pa.table({"id": [9]}), mode="append")
    assert own.client.do_get(info.endpoints[0].ticket).read_all()["id"].to_pylist() == [0, 1, 0, 1]
    own.drop("y")
    with refused("stale_version", "component 2"):
        own.client.do_get(info.endpoints[0].ticket).read_all()


def test_rows_of_all_components_stay_shared(own):
    own.put("cats", images(100, seed=1))
    own.put("dogs", images(30, seed=2))
    mix = [{"weight": 1, "dataset": name, "shuffle": {"seed": 0}} for name in ("cats", "dogs")]
    cost = own.cost(None, mix=mix, stop=200, columns=["image"])
    assert (cost["bytes_shared"], cost["bytes_copied"]) == (200 * 3072, 0)


def test_packs_windows_and_stored_tensors_mix_and_crop(own):
    own.put("docs", pa.table({"t": [[1, 2, 3], [4, 5, 6, 7, 8]]}))
    own.put("flat", pa.table({"t": np.arange(10, 18)}))
    own.put("rows", pa.table({"t": tensors(np.arange(20, 24).reshape(1, 4))}))
    mix = [
        {"weight": 1, "dataset": "docs", "pack": {"columns": ["t"], "size": 4}, "columns": ["t"]},
        {"weight": 1, "dataset": "flat", "window": {"size": 4}},
        {"weight": 1, "dataset": "rows"},
    ]
    rows = [np.arange(first, first + 8).reshape(2, 4) for first in (1, 10)] + [np.arange(20, 24)[None]]
    for count in (2, 3):
        picks = [reference.mixed([1] * count, position) for position in range(9)]
        expected = np.array([rows[number][before % len(rows[number])] for number, before in picks])
        for crop, box in [(None, np.s_[:]), ([[1, 3]], np.s_[:, 1:3])]:
            got = own.get(None, mix=mix[:count], stop=9, crop={"t": crop})["t"].combine_chunks()
            assert np.array_equal(got.to_numpy_ndarray(), expected[box])


@pytest.mark.parametrize("batch_rows", [1, 5])
def test_schemas_that_differ_as_writers_make_them_agree(own, batch_rows):
    one = pa.table({"l": [[1], []], "s": ["a", None], "d": pa.array(["x", "y"]).dictionary_encode(), "n": [1, 2]})
    other = pa.table(
        {
            "n": pa.nulls(2),
            "d": pa.array(["z", "x"]).dictionary_encode(),
            "s": pa.array(["b", "c"]).dictionary_encode(),
            "l": pa.array([None, [2, 3]], pa.large_list(pa.int64())),
        }
    )
    own.put("one", one, mode="replace")
    own.put("other", other, mode="replace")
    mix = [{"weight": 1, "dataset": "one"}, {"weight": 1, "dataset": "other"}]
    got = own.get(None, mix=mix, stop=8, batch_rows=batch_rows)
    got.validate(full=True)
    assert got.to_pylist() == [row for pair in zip(one.to_pylist(), other.to_pylist()) for row in pair] * 2
    assert own.get(None, mix=mix, stop=0).schema == got.schema


def test_a_prefix_token_needs_the_right_to_each_component(tmp_path):
    settings = tmp_path / "settings.toml"
    settings.write_text('[[tokens]]\ntoken = "own-0123456789"\naccess = "read"\nprefix = "dig"\n')
    with Server("--demo", "--config", settings) as server:
        options = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer own-0123456789")])

        def read(name, weight):
            mix = [{"weight": 1, "dataset": "digits"}, {"weight": weight, "dataset": name}]
            return server.client.do_get(flight.Ticket(json.dumps({"mix": mix, "stop": 3})), options).read_all()

        assert len(read("digits", 1)) == 3
        for weight in (0, 1):
            with refused("forbidden", "component 1"):
                read("secret", weight)


A = {"weight": 1, "dataset": "a"}


@pytest.mark.parametrize(
    ("fields", "tag", "words"),
    [
        ({"mix": [A], "stop": None}, "invalid_request", ["`stop`"]),
        ({"mix": []}, "invalid_request", ["above 0"]),
        ({"mix": [A | {"weight": 0}]}, "invalid_request", ["above 0"]),
        ({"mix": [A, A | {"weight": -1}]}, "invalid_request", ["component 1", "negative"]),
        ({"mix": [{"dataset": "a"}]}, "invalid_request", ["component 0", "`weight`"]),
        ({"mix": [{"weight": 1}]}, "invalid_request", ["component 0", "`dataset`"]),
        ({"mix": [A] * 1_001}, "invalid_request", ["1000"]),
        ({"mix": [{"weight": 1, "mix": [A]}]}, "invalid_request", ["cannot be a component"]),
        ({"mix": [A | {"skip": 1}]}, "invalid_request", ["`skip`", "beside `mix`"]),
        ({"mix": [A], "shuffle": {"seed": 0}}, "invalid_request", ["`shuffle`", "each component"]),
        ({"mix": [A], "dataset": "a"}, "invalid_request", ["`dataset`"]),
        ({"mix": [A, A | {"where": "false"}]}, "invalid_request", ["component 1", "no rows"]),
        ({"mix": [A, A | {"dataset": "nothing"}]}, "not_found", ["component 1", '"nothing"']),
        ({"mix": [A, A | {"columns": ["id"]}]}, "schema_mismatch", ["component 1", '"text"']),
        ({"mix": [A | {"columns": ["id"]}], "columns": ["text"]}, "not_found", ["component 0", '"text"']),
        ({"mix": [A], "component_number": "id"}, "invalid_request", ['"id"', "taken"]),
        ({"mix": [A | {"window": {"size": 2}}], "row_number": "n"}, "invalid_request", ["`row_number`"]),
    ],
)
def test_mistakes_name_their_field(own, fields, tag, words):
    with refused(tag, *words):
        own.get(**{"dataset": None, "stop": 10} | fields)
