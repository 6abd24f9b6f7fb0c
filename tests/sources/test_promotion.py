"""Shards and appends whose types differ only as writers make them differ."""

import datetime
import decimal
import itertools
import random

import numpy as np
import pyarrow as pa
import pytest
import slicewire
from arbitrary import every_pairing, random_table
from harness import FIXTURES, MB, Server, assert_same_rows, refused, write_ipc

WORDS = ["a", None, "a word too long for a view to hold", "a"]
LISTS = [[1, None], None, [], [4]]
POINTS = [{"x": 1, "s": "a"}, None, {"x": None, "s": "b"}, {"x": 3, "s": None}]


def words(key, value=None, **options):
    return pa.array(WORDS, value).dictionary_encode().cast(pa.dictionary(key, value or pa.string(), **options))


def lists_of(items, kind=pa.ListArray):
    return kind.from_arrays([0, 1, 1, 3, 4], items)


TEXTS = [pa.array(WORDS, kind) for kind in [pa.string(), pa.large_string(), pa.string_view()]]
TEXTS += [words(pa.int8()), words(pa.uint16(), pa.large_string()), pa.nulls(4)]
FAMILIES = {
    "text": TEXTS,
    "bytes": [pa.array(WORDS, kind) for kind in [pa.binary(), pa.large_binary(), pa.binary_view()]],
    "lists": [
        *(pa.array(LISTS, kind(pa.int64())) for kind in [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]),
        pa.array([[], [], None, [None]]),
    ],
    "structs": [
        pa.array(POINTS, pa.struct([("x", pa.int64()), ("s", pa.string())])),
        pa.array(POINTS, pa.struct([("s", pa.large_string()), ("x", pa.int64())])),
        pa.array([{"s": None, "x": None}] * 4),
        pa.nulls(4),
    ],
    "nested": [lists_of(text, kind) for text, kind in zip(TEXTS, itertools.cycle([pa.ListArray, pa.LargeListArray]))],
    "maps": [
        pa.array([[("k", "v")], None, [], [("l", None)]], pa.map_(kind, kind))
        for kind in [pa.string(), pa.large_string()]
    ],
    "numbers": [pa.array([1, None, 1, 2]), pa.array([5, 5, None, 6]).dictionary_encode(), pa.nulls(4)],
}
PAIRS = {
    f"{family} {i} {j}": (first, second)
    for family, arrays in FAMILIES.items()
    for (i, first), (j, second) in itertools.permutations(enumerate(arrays), 2)
}


def test_shards_and_derives_join_in_a_type_that_holds_both(tmp_path):
    first, second = (pa.table({name: pair[at] for name, pair in PAIRS.items()}) for at in range(2))
    (tmp_path / "d").mkdir()
    files = [write_ipc(tmp_path / f"d/{at}.arrow", table) for at, table in enumerate([first, second, first])]
    with Server(tmp_path / "d", *files[:2]) as server:
        for copy in [False, True]:
            server.derive(f"{copy}", {"dataset": "0"}, {"dataset": "1", "start": 1}, {"dataset": "0"}, copy=copy)
        for name, skipped in [("d", 0), ("False", 1), ("True", 1)]:
            got = server.get(name, batch_rows=5)
            got.validate(full=True)
            for column, (one, other) in PAIRS.items():
                assert got[column].to_pylist() == one.to_pylist() + other.to_pylist()[skipped:] + one.to_pylist(), (
                    column
                )


def test_an_append_takes_its_datasets_type_and_keeps_it_through_a_restart(tmp_path):
    pairs = {name: pair for name, pair in PAIRS.items() if "null" not in str(pair[0].type)}
    first, second = (pa.table({name: pair[at] for name, pair in pairs.items()}) for at in range(2))
    for is_restart in [False, True]:
        with Server("--data-dir", tmp_path) as server:
            if not is_restart:
                server.put("d", first)
                server.put("d", second, mode="append")
            got = server.get("d")
            got.validate(full=True)
            assert got.schema == first.schema and got.to_pylist() == first.to_pylist() + second.to_pylist()
    assert all(pa.ipc.open_stream(file).schema == first.schema for file in tmp_path.rglob("*.arrows"))


@pytest.mark.parametrize(
    ("stored", "appended", "cause"),
    [
        (pa.array([1]), pa.array([1.0]), "Float64"),
        (pa.array([1]), pa.array([1], pa.int32()), "Int32"),
        (pa.array(["a"]), pa.array([b"a"]), "Binary"),
        (pa.nulls(1), pa.array([1]), "type is null"),
        (pa.array([{"a": 1}]), pa.array([{"b": 1}]), '"b"'),
        (words(pa.int8(), ordered=True), pa.array(["new"]), "ordered dictionary"),
    ],
)
def test_an_append_that_would_change_a_value_is_refused(blank, stored, appended, cause):
    blank.put("d", pa.table({"x": stored}))
    with refused("schema_mismatch", cause):
        blank.put("d", pa.table({"x": appended}), mode="append")
    assert len(blank.get("d")) == len(stored)


def test_more_words_than_the_keys_can_number_are_appended_in_several_blocks(blank):
    blank.put("d", pa.table({"x": words(pa.int8())}))
    many = [f"w{row}" for row in range(1_000)]
    for given in [pa.array(many), pa.array(many).dictionary_encode()]:
        blank.put("d", pa.table({"x": given}), mode="append")
    assert blank.get("d")["x"].to_pylist() == WORDS + 2 * many


def test_a_dictionary_is_not_decoded_past_the_memory_limit():
    with Server("--memory-limit=64MiB") as server:
        server.put("d", pa.table({"x": ["a"]}))
        for bomb in [
            pa.DictionaryArray.from_arrays([0] * 10_000, ["x" * MB]),
            pa.Array.from_buffers(pa.null(), 2**30, [None]),
        ]:
            with refused("memory_limit"):
                server.put("d", pa.table({"x": bomb}), mode="append")
        assert server.peak_resident() < 200 * MB


def test_an_ordered_dictionary_is_sent_once_whatever_the_shards(tmp_path):
    levels = pa.array([f"{level:050}" for level in range(2_000)])
    keys = np.arange(1_000, dtype="i2")
    write_ipc(tmp_path / "0.arrow", pa.table({"x": pa.nulls(3)}))
    for shard in range(1, 20):
        write_ipc(
            tmp_path / f"{shard}.arrow", pa.table({"x": pa.DictionaryArray.from_arrays(keys, levels, ordered=True)})
        )
    with Server(f"d={tmp_path}") as server:
        assert sum(server.message_sizes("d", shuffle={"seed": 1}, batch_rows=4, limit=400)) < 1.5 * levels.nbytes
        assert server.get("d", stop=1)["x"].chunk(0).dictionary == levels
        assert server.memory_used() < 3 * levels.nbytes


def test_any_type_can_be_appended_to_itself_and_derived_in_part(blank):
    rng = random.Random(4)
    table = random_table(rng, every_pairing(rng), [9, 8])
    blank.put("d", table)
    blank.put("d", blank.get("d", start=3, stop=12), mode="append")
    assert blank.get("d", start=17).to_pylist() == table.to_pylist()[3:12]
    for copy in [False, True]:
        blank.derive(f"{copy}", {"dataset": "d", "start": 5, "stop": 11}, copy=copy)
        assert_same_rows(blank.get(f"{copy}"), table[5:11])


ODD = {
    "zoned": pa.array([1, None, 3], pa.timestamp("us", "Europe/Oslo")),
    "date64": pa.array([0, 86_400_000, None], pa.date64()),
    "time": pa.array([datetime.time(1), None, None], pa.time32("s")),
    "money": pa.array([decimal.Decimal("1.50"), None, None], pa.decimal128(12, 2)),
    "pairs": pa.array([[1, 2], None, [3, None]], pa.list_(pa.int16(), 2)),
    "boxes": pa.array([[{"xy": [1.0], "s": "a"}], None, []]),
    "deep": pa.array([[[1], []], [None], []], pa.large_list(pa.list_(pa.uint8()))),
    "level": pa.DictionaryArray.from_arrays([1, 0, None], ["low", "high"], ordered=True),
    "none": pa.array([None] * 3, pa.string()),
}


def test_what_a_dataset_gives_can_be_appended_to_it():
    names = [
        "arrow/fixed*.arrow",
        "arrow/variable.arrow",
        "frames/*",
        "hf/*.parquet",
        "ray/2.61.0/*.arrow",
        "ray_edge/*",
    ]
    with Server() as server, slicewire.connect(server.url) as client:
        client.put("odd", pa.table(ODD))
        for path in (path for name in names for path in FIXTURES.glob(name)):
            assert server.cli("put", f"{path.relative_to(FIXTURES)}={path}").returncode == 0
        for name in client.names():
            dataset = client[name]
            client.put(name, dataset[:5], mode="append")
            assert_same_rows(client[name].table(start=len(dataset)), dataset.table(stop=5))
        with pytest.raises(slicewire.SchemaMismatch, match="pairs"):
            client.put("odd", client["odd"][:1] | {"pairs": np.ones((1, 2))}, mode="append")
