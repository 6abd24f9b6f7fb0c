"""`DoPut`: its modes, its versions, and all the ways in which an upload commits nothing."""

import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
from arbitrary import every_pairing, random_table
from harness import FIXTURES, MB, Server, assert_same_rows, images, numbers, refused, ticket, wait_for
from pyarrow import flight


def assert_untouched(server):
    wait_for(lambda: server.stats()["active_streams"] == 0)
    assert (server.names(), server.memory_used()) == (["digits"], server.idle_memory)


def test_a_path_creates_a_dataset_as_people_call_it(blank):
    table = images(3_000)[7:].replace_schema_metadata({"note": "kept"})
    writer, results = blank.client.do_put(flight.FlightDescriptor.for_path("a", "b"), table.schema)
    writer.write_metadata(b"before")
    writer.write_batch(table.to_batches()[0][:0])
    writer.write_table(table)
    writer.write_metadata(b"after" * 1_000)
    writer.done_writing()
    result = json.loads(results.read().to_pybytes())
    assert results.read() is None
    writer.close()
    version = blank.describe("a/b")["version"]
    assert result == {"dataset": "a/b", "version": version, "rows": 2_993, "first_row": 0, "durable": blank.durable}
    assert_same_rows(blank.get("a/b"), table)


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_any_type_survives_an_upload_an_append_a_view_a_copy_and_a_restart(tmp_path, codec):
    rng = random.Random(7)
    table = random_table(rng, every_pairing(rng), [17, 1, 0, 20])
    options = flight.FlightCallOptions(write_options=pa.ipc.IpcWriteOptions(compression=codec))
    expected = {"d": pa.concat_tables([table, table]), "view": table[3:30], "copy": table[3:30]}
    with Server("--data-dir", tmp_path) as server:
        writer, _ = server.client.do_put(flight.FlightDescriptor.for_path("d"), table.schema, options)
        with writer:
            writer.write_table(table)
        server.put("d", table, mode="append")
        for name in ["view", "copy"]:
            server.derive(name, {"dataset": "d", "start": 3, "stop": 30}, copy=name == "copy")
            assert_same_rows(server.get(name), expected[name])
    with Server("--data-dir", tmp_path) as server:
        for name, rows in expected.items():
            assert_same_rows(server.get(name), rows)


def test_appends_keep_earlier_versions_as_prefixes_and_a_replace_ends_them(blank):
    created = blank.put("d", numbers(0, 1))
    appended = blank.put("d", numbers(2), mode="append", if_version=created["version"])
    empty = blank.put("d", numbers(), mode="append")
    assert (appended["first_row"], appended["rows"], empty["first_row"], empty["rows"]) == (2, 3, 3, 3)
    assert len({result["version"] for result in (created, appended, empty)}) == 3
    assert blank.get("d", version=created["version"], stop=99) == numbers(0, 1)
    assert blank.act("describe", dataset="d", version=created["version"])["bytes"] == 16
    with refused("out_of_range"):
        blank.get("d", version=created["version"], start=3)
    with refused("stale_version", "if_version"):
        blank.put("d", numbers(2), mode="append", if_version=created["version"])

    assert blank.put("d", pa.table({"other": ["x"]}), mode="replace", if_version=empty["version"])["rows"] == 1
    with refused("stale_version"):
        blank.get("d", version=created["version"])


@pytest.mark.parametrize(
    ("dataset", "fields", "tag"),
    [
        ("d", {}, "already_exists"),
        ("digits", {}, "already_exists"),
        ("digits", {"mode": "append"}, "read_only"),
        ("digits", {"mode": "replace"}, "read_only"),
        ("new", {"mode": "append"}, "not_found"),
        ("new", {"mode": "replace", "if_version": "v"}, "stale_version"),
        ("d", {"mode": "append"}, "schema_mismatch"),
        ("d", {"mode": "replace", "rows": None}, "invalid_request"),
        ("d", {"mode": "upsert"}, "invalid_request"),
        ("new", {"commit": "maybe"}, "invalid_request"),
        ("new", {"row": 1}, "invalid_request"),
        ("", {}, "invalid_request"),
        ("new", {"rows": 1}, "incomplete_upload"),
        ("new", {"rows": 10_001}, "incomplete_upload"),
        ("new", {"commit": "explicit"}, "incomplete_upload"),
    ],
)
def test_a_refused_upload_says_why_even_while_the_client_is_sending(blank, pictures, dataset, fields, tag):
    version = blank.put("d", numbers(1))["version"]
    with refused(tag):
        blank.put(dataset, pictures, 500, **fields)
    assert blank.drop("d", if_version=version) == {"dataset": "d"}
    assert_untouched(blank)


def test_an_explicit_commit_must_be_the_last_message(blank):
    [batch] = numbers(1).to_batches()
    with refused("incomplete_upload"), blank.begin_put("d", batch.schema, commit="explicit")[0] as writer:
        writer.write_metadata(b"commit")
        writer.write_batch(batch)
    with blank.begin_put("d", batch.schema, mode="replace", commit="explicit")[0] as writer:
        writer.write_with_metadata(batch, b"commit")
    with blank.begin_put("d", batch.schema, mode="append", commit="explicit")[0] as writer:
        writer.write_batch(batch)
        writer.write_metadata(b"commit")
    assert blank.get("d") == numbers(1, 1)


def test_an_upload_is_unseen_until_it_commits_and_is_checked_again_then(blank, pictures):
    writer, _ = blank.begin_put("d", pictures.schema)
    writer.write_table(pictures, 500)
    wait_for(lambda: blank.memory_used() > pictures.nbytes)
    assert (blank.names(), blank.stats()["active_streams"]) == (["digits"], 1)
    blank.put("d", numbers(1))
    with refused("already_exists"):
        writer.close()
    assert blank.get("d") == numbers(1)


def test_concurrent_appends_all_land_each_at_its_first_row(blank):
    blank.put("d", numbers())
    parts = [numbers(*range(100 * at, 100 * at + 1 + at % 7)) for at in range(120)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda part: blank.put("d", part, 2, mode="append"), parts))
    table = blank.get("d")
    assert len(table) == sum(map(len, parts))
    assert all(table[result["first_row"] : result["rows"]] == part for result, part in zip(results, parts))
    assert blank.describe("d")["blocks"] <= 32


def test_one_of_many_writers_with_the_same_if_version_wins(blank):
    version = blank.put("d", numbers())["version"]

    def attempt(value):
        with suppress(pa.ArrowException, flight.FlightError):
            return blank.put("d", numbers(value), mode="append", if_version=version) and value

    with ThreadPoolExecutor(8) as pool:
        [winner] = filter(None, pool.map(attempt, range(1, 17)))
    assert blank.get("d") == numbers(winner)


def test_a_stream_finishes_on_its_version_and_its_memory_goes_with_it(blank):
    table = images(600, (100_000,))
    blank.put("d", table)
    with flight.connect(blank.url, generic_options=[("grpc.http2.bdp_probe", 0)]) as client:
        reader = client.do_get(ticket("d"))
        first = reader.read_chunk().data
        blank.put("d", numbers(1), mode="replace")
        blank.drop("d")
        assert blank.memory_used() > table.nbytes
        assert pa.concat_tables([pa.table(first), reader.read_all()]).equals(table)
    wait_for(lambda: blank.memory_used() == blank.idle_memory)


STALLING_CLIENT = """
import sys, time, numpy, pyarrow as pa
from pyarrow import flight
table = pa.table({"x": numpy.zeros(2_000_000)})
writer, _ = flight.connect(sys.argv[1]).do_put(flight.FlightDescriptor.for_path("d"), table.schema)
writer.write_table(table)
time.sleep(60)
"""


def test_a_killed_client_commits_nothing(blank):
    with subprocess.Popen([sys.executable, "-c", STALLING_CLIENT, blank.url]) as client:
        wait_for(lambda: blank.memory_used() > 16 * MB)
        client.kill()
    assert_untouched(blank)


def test_a_stalled_client_is_cut_off():
    with Server("--upload-idle-seconds=1") as server:
        writer, results = server.begin_put("d", numbers().schema)
        writer.write_table(numbers(1))
        wait_for(lambda: server.log_lines("sent nothing"))
        with refused("incomplete_upload", "--upload-idle-seconds"):
            results.read()
            writer.close()
        assert (server.names(), server.memory_used()) == ([], 0)


def test_at_the_limit_writes_are_refused_and_reads_go_on_until_a_drop_makes_room():
    table = pa.table({"text": pa.array([f"{row:01000}" for row in range(20_000)], pa.string_view())})
    with Server("--memory-limit=50MB") as server:
        server.put("a", table, 4_000)  # pyarrow sends each slice with all 20 MB of its parent
        server.put("b", table)
        used = server.memory_used()
        for write in [
            lambda: server.put("c", table),
            lambda: server.put("a", table, mode="replace"),
            lambda: server.derive("c", {"dataset": "a"}, copy=True),
        ]:
            with refused("memory_limit", "50000000 bytes"):
                write()
            assert server.memory_used() == used
        assert server.get("a", compression="lz4").equals(table)
        server.drop("b")
        assert server.put("c", table)["rows"] == 20_000


def test_one_huge_message_is_never_held_twice():
    table = pa.table({"x": np.ones(25_000_000)})
    with Server() as server:
        server.put("d", table)
        assert server.peak_resident() < 1.15 * table.nbytes + 32 * MB


def test_anonymous_read_forbids_every_write():
    with Server("--demo", "--anonymous=read") as server:
        for write in [
            lambda: server.put("d", numbers(1)),
            lambda: server.derive("d", {"dataset": "digits"}),
            lambda: server.drop("d"),
        ]:
            with refused("forbidden", "--anonymous write"):
                write()
        assert len(server.get("digits")) == 1_797


def test_put_and_drop_from_the_command_line(blank):
    sources = [FIXTURES / "hf/saved_splits", f"mixed={FIXTURES / 'arrow/mixed.arrow'}", FIXTURES / "npy/zero_rows.npy"]
    done = blank.cli("put", *sources, "--json", "--compression=lz4")
    assert [json.loads(line)["rows"] for line in done.stdout.splitlines()] == [30, 7, 37, 0]
    with Server(*sources) as direct:
        for name in direct.names():
            assert_same_rows(blank.get(name), direct.get(name))
    assert "already_exists" in blank.cli("put", sources[1]).stderr
    assert "wrote 37 rows, and it now has 74" in blank.cli("put", sources[1], "--mode=append").stdout
    assert "stale_version" in blank.cli("drop", "mixed", "--if-version=old").stderr
    assert blank.cli("drop", "mixed").stdout == "dropped mixed\n"
    assert "not_found" in blank.cli("drop", "mixed").stderr


def test_an_ordered_dictionary_never_changes(blank):
    low, high = (
        pa.table({"x": pa.DictionaryArray.from_arrays([0], words, ordered=True)}) for words in [["a", "b"], ["b", "a"]]
    )
    with refused("schema_mismatch", "ordered"):
        blank.put("d", pa.concat_tables([low, high]))
    blank.put("d", pa.concat_tables([low, low]))
    with refused("schema_mismatch", "ordered"):
        blank.put("d", high, mode="append")
