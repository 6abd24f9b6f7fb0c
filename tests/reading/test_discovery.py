"""Listing, flight info, partitions and the read-only actions."""

import json

import pyarrow as pa
import pytest
from harness import command, length_delimited, refused
from pyarrow import flight


def test_listing_goes_by_name_prefix(server):
    assert server.names() == ["digits", "many", "nested/none", "one"]
    assert [info.descriptor.path for info in server.client.list_flights(b"nested/")] == [[b"nested/none"]]
    assert list(server.client.list_flights(b"\xff")) == []


def test_flight_info_has_one_endpoint_that_pins_the_version(server, pictures):
    version = server.describe("many")["version"]
    for info in [
        server.client.get_flight_info(flight.FlightDescriptor.for_path("many")),
        *server.client.list_flights(b"many"),
    ]:
        [endpoint] = info.endpoints
        assert (info.total_records, info.ordered, endpoint.locations) == (10_000, True, [])
        assert json.loads(info.app_metadata) == {"version": version}
        assert json.loads(endpoint.ticket.ticket) == {"dataset": "many", "version": version}
        assert info.schema == pictures.schema
        assert server.client.do_get(endpoint.ticket).read_all().equals(pictures)


def test_a_path_joins_its_parts_and_a_command_is_a_ticket(server, pictures):
    assert server.client.get_schema(flight.FlightDescriptor.for_path("nested", "none")).schema == pictures.schema
    asked = command("one", start=5, stop=9, columns=["image"])
    assert server.client.get_schema(asked).schema == pictures.select(["image"]).schema
    assert server.client.get_flight_info(asked).total_records == 4
    with refused("out_of_range"):
        server.client.get_flight_info(command("one", start=10_001))
    with refused("not_found", "nope"):
        server.client.get_schema(flight.FlightDescriptor.for_path("nope"))


def test_the_first_poll_is_complete(server):
    asked = command("one", stop=9)
    [poll] = server.call("PollFlightInfo", asked.serialize())
    [info] = server.call("GetFlightInfo", asked.serialize())
    progress_of_one = b"\x19" + bytes(6) + b"\xf0\x3f"
    assert poll == length_delimited(b"\x0a", info) + progress_of_one


@pytest.mark.parametrize(
    ("fields", "sizes"),
    [
        ({"start": 10, "stop": 110, "partitions": 3}, [34, 33, 33]),
        ({"start": 10, "stop": 110, "partitions": 3, "batch_rows": 16}, [48, 32, 20]),
        ({"stop": 2, "partitions": 2**60}, [1, 1]),
        ({"stop": 0, "partitions": 4}, [0]),
    ],
)
def test_partitions_join_to_the_one_stream(server, fields, sizes):
    endpoints = server.client.get_flight_info(command("many", **fields)).endpoints
    parts = [server.client.do_get(endpoint.ticket).read_all() for endpoint in endpoints]
    assert [len(part) for part in parts] == sizes
    whole = server.get("many", **fields | {"partitions": None})
    assert pa.concat_tables(parts).equals(whole)
    if "batch_rows" in fields:
        assert pa.concat_tables(parts).to_batches() == whole.to_batches()


def test_describe_gives_dtypes_and_shapes(server):
    described = server.describe("many")
    assert len(described.pop("version")) == 32
    columns = [{"name": "id", "dtype": "int64", "shape": []}, {"name": "image", "dtype": "uint8", "shape": [32, 32, 3]}]
    whole = {"dataset": "many", "rows": 10_000, "blocks": 100, "bytes": 30_800_000, "columns": columns}
    where = {"on_demand": False, "resident_bytes": 30_800_000, "chunks": 100, "largest_chunk_bytes": 308_000}
    assert described == whole | where


def test_stats_count_the_data_once(server):
    stats = server.stats()
    held = sum(server.describe(name)["bytes"] for name in server.names())
    assert held <= stats["memory_used"] < 1.01 * held < stats["memory_limit"]
    assert (stats["datasets"], stats["active_streams"], stats["memory_mapped"]) == (4, 0, 0)
    assert stats["server_version"] and "partitions" in stats["features"]


def test_actions_are_listed_and_checked(server):
    assert {"describe", "stats"} <= {action.type for action in server.client.list_actions() if action.description}
    with refused("not_found", "explode", "describe"):
        server.act("explode")
    with refused("invalid_request", "name"):
        server.act("describe", name="one")
