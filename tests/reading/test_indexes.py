"""An index is built once, is charged to the limit, leaves when its room is needed, and stops when nobody waits."""

import http.client
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from harness import MB, Server, command, refused, ticket, wait_for
from pyarrow import flight

ROWS = 2_000_000
# It takes minutes.
ENDLESS = " OR ".join(f"x * {factor} = -1" for factor in range(20_000))


def zeros(rows):
    return pa.table({"x": np.zeros(rows, np.uint8)})


def rows_without_bytes(server, name, rows):
    server.put(name, pa.table({"nothing": pa.nulls(rows)}))


@pytest.fixture
def own():
    with Server("--memory-limit", "32MB") as server:
        server.put("d", zeros(ROWS))
        yield server


def test_readers_share_one_build_and_the_span_says_who_waited(own):
    where = {"where": "x + row_number() % 3 = 0", "limit": 1}
    with ThreadPoolExecutor(8) as pool:
        costs = list(pool.map(lambda seed: own.cost("d", **where, shuffle={"seed": seed}), range(8)))
    assert own.stats()["indexes_built"] == 1 and max(cost["index_ns"] for cost in costs) > 0
    with own.span() as again:
        own.get("d", **where, row_number="n")
    with own.span() as new:
        cost = own.cost("d", where="x = 0", limit=1)
    assert again["index_ns"] == 0 and new["index_ns"] == cost["index_ns"] > 0


def test_an_index_is_small_and_goes_with_its_dataset():
    with Server() as server:
        idle = server.memory_used()
        documents = pa.ListArray.from_arrays(np.arange(200_001, dtype=np.int32), np.zeros(200_000, np.int8))
        server.put("d", pa.table({"ids": documents}))
        before = server.memory_used()
        server.get("d", where="row_number() % 2 = 0", limit=0)
        filter_bytes = server.stats()["index_bytes"]
        assert 200_000 / 8 < filter_bytes < 200_000 * 2 / 8
        server.get("d", pack={"columns": ["ids"], "size": 8, "seed": 1}, limit=0)
        assert 200_000 < server.stats()["index_bytes"] - filter_bytes < 200_000 * 16
        wait_for(lambda: server.memory_used() == before + server.stats()["index_bytes"])
        server.drop("d")
        wait_for(lambda: server.memory_used() == idle)


def test_an_append_keeps_the_index_of_a_pinned_version(own):
    pinned = {"where": "x = 0", "version": own.describe("d")["version"]}
    own.get("d", **pinned, limit=0)
    own.put("d", zeros(5), mode="append")
    assert own.client.get_flight_info(command("d", **pinned)).total_records == ROWS
    assert own.stats()["indexes_built"] == 1
    assert own.client.get_flight_info(command("d", where="x = 0")).total_records == ROWS + 5
    own.put("d", pa.table({"x": np.ones(ROWS, np.uint8)}), mode="replace")
    assert len(own.get("d", where="x = 0")) == 0


def test_unused_indexes_make_room_and_one_that_cannot_fit_is_refused(own):
    rows_without_bytes(own, "long", 40_000_000)
    for number in range(8):
        assert len(own.get("long", where=f"row_number() = {number}")) == 1
    stats = own.stats()
    assert stats["indexes_built"] == 8 and 18 * MB < stats["index_bytes"] < 30 * MB
    assert own.cost("long", where="row_number() = 7")["index_ns"] == 0
    own.put("large", zeros(20 * MB), chunk_rows=MB)
    assert own.stats()["index_bytes"] < 10 * MB

    rows_without_bytes(own, "longer", 2**31 - 1)
    with refused("memory_limit", "index", "--memory-limit"):
        own.get("longer", fraction={"seed": 0})
    assert len(own.get("d", where="x = 0", limit=3)) == 3


def over_flight(server):
    client = flight.connect(server.url)
    with pytest.raises(flight.FlightTimedOutError):
        client.do_get(ticket("d", where=ENDLESS), flight.FlightCallOptions(timeout=2)).read_all()


def for_its_count(server):
    with pytest.raises(flight.FlightTimedOutError):
        server.client.get_flight_info(command("d", where=ENDLESS), flight.FlightCallOptions(timeout=2))


def in_a_derive(server):
    body = json.dumps({"dataset": "new", "from": [{"dataset": "d", "where": ENDLESS}], "copy": True}).encode()
    with pytest.raises(flight.FlightTimedOutError):
        list(server.client.do_action(flight.Action("derive", body), flight.FlightCallOptions(timeout=2)))


def over_http(server):
    connection = http.client.HTTPConnection(server.url.removeprefix("grpc://"))
    connection.request("POST", "/v1/get", json.dumps({"dataset": "d", "where": ENDLESS}))
    # The test builds its own index once it has seen this build, which must not end before that.
    wait_for(lambda: server.stats()["indexes_built"])
    connection.close()


def through_shared_memory(server):
    program = f"import slicewire, sys; slicewire.connect({server.url!r})['d'].table(where=sys.stdin.read())"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, text=True) as reader:
        reader.stdin.write(ENDLESS)
        reader.stdin.close()
        wait_for(lambda: server.stats()["indexes_built"])
        reader.kill()
    wait_for(lambda: server.requests("local"))


@pytest.mark.parametrize("give_up", [over_flight, for_its_count, in_a_derive, over_http, through_shared_memory])
def test_a_build_that_nobody_waits_for_stops(give_up):
    with Server() as server, ThreadPoolExecutor(1) as pool:
        server.put("d", zeros(ROWS))
        before, giving_up = server.memory_used(), pool.submit(give_up, server)
        wait_for(lambda: server.stats()["indexes_building"])
        assert len(server.get("d", where="row_number() < 3")) == 3
        giving_up.result()
        wait_for(lambda: not server.stats()["indexes_building"])
        wait_for(lambda: server.memory_used() == before + server.stats()["index_bytes"])
        assert server.stats()["indexes_built"] == 1


def test_a_build_goes_on_for_those_who_still_wait(own):
    where = " OR ".join(f"x * {factor} = 1" for factor in range(8))
    first = http.client.HTTPConnection(own.url.removeprefix("grpc://"))
    first.request("POST", "/v1/get", json.dumps({"dataset": "d", "where": where}))
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(own.get, "d", where=where)
        wait_for(lambda: second.done() or own.stats()["active_streams"] == 2)
        first.close()
        assert len(second.result()) == 0
    assert own.stats()["indexes_built"] == 1
