"""Views and copies."""

import pyarrow as pa
import pytest
from arbitrary import traps
from harness import MB, Server, assert_same_rows, images, numbers, refused, wait_for


def test_a_view_costs_nothing_and_outlives_its_source(blank, pictures):
    blank.put("d", pictures, 700)
    used = blank.memory_used()
    result = blank.derive(
        "view", {"dataset": "d", "start": 9_000}, {"dataset": "d", "stop": 5, "columns": ["image", "id"]}
    )
    assert (result["rows"], result["first_row"], result["durable"]) == (1_005, 0, blank.durable)
    assert blank.memory_used() == used
    blank.drop("d")
    assert_same_rows(blank.get("view"), pa.concat_tables([pictures[9_000:], pictures[:5]]))
    blank.drop("view")
    assert blank.memory_used() == blank.idle_memory


def test_a_copy_is_a_real_one():
    table = images(2_000, (100_000,))
    with Server() as server:
        idle = server.resident()
        server.put("d", table)
        server.derive("copy", {"dataset": "d", "start": 50, "stop": 150}, copy=True)
        server.drop("d")
        assert 10 * MB < server.memory_used() < 10.1 * MB
        wait_for(lambda: server.resident() - idle < 45 * MB)  # each worker's heap may keep 8 MB
        assert_same_rows(server.get("copy"), table[50:150])


def test_a_copy_of_any_layout_owns_just_its_own_bytes():
    table = traps(20_000)
    with Server() as server:
        server.put("d", table)
        server.derive("copy", {"dataset": "d", "start": 9_000, "stop": 9_004}, copy=True)
        server.drop("d")
        assert server.memory_used() < 20_000
        assert_same_rows(server.get("copy"), table[9_000:9_004])


@pytest.mark.parametrize("copy", [False, True])
def test_columns_join_and_modes_apply(blank, copy):
    blank.put("ids", numbers(*range(1_797)))
    blank.derive("d", {"dataset": "digits", "columns": ["label"]}, {"dataset": "ids"}, join="columns", copy=copy)
    table = blank.get("digits", columns=["label"]).append_column("id", [range(1_797)])
    assert blank.get("d").equals(table)
    appended = blank.derive("d", {"dataset": "d", "stop": 2}, mode="append", copy=copy)
    assert (appended["first_row"], appended["rows"]) == (1_797, 1_799)
    blank.derive("d", {"dataset": "d", "start": 1_796}, mode="replace", if_version=appended["version"], copy=copy)
    assert blank.get("d")["id"].to_pylist() == [1_796, 0, 1]


DIGITS = {"dataset": "digits"}


@pytest.mark.parametrize(
    ("tickets", "fields", "words"),
    [
        ([], {}, ["invalid_request", "empty"]),
        ([DIGITS, {"dataset": "nope"}], {}, ["not_found", "ticket 1"]),
        ([DIGITS | {"strat": 1}], {}, ["invalid_request", "strat"]),
        ([["digits"]], {}, ["invalid_request"]),
        ([DIGITS | {"partitions": 2}], {}, ["invalid_request", "partitions"]),
        ([DIGITS, {"dataset": "one"}], {}, ["schema_mismatch", "ticket 1"]),
        ([DIGITS, {"dataset": "one"}], {"join": "columns"}, ["invalid_request", "lengths"]),
        ([DIGITS, DIGITS], {"join": "columns"}, ["invalid_request", "names must differ"]),
        ([DIGITS], {"mode": "append"}, ["not_found"]),
    ],
)
def test_a_bad_derive_is_refused(server, tickets, fields, words):
    with refused(*words):
        server.derive("new", *tickets, **fields)
    assert "new" not in server.names()


def test_a_source_cannot_be_dropped(server):
    with refused("read_only"):
        server.drop("digits")
