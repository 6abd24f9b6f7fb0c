"""`POST /v1/get`."""

import http.client
import json
from contextlib import closing

import pyarrow as pa
import pytest
from clients import post
from harness import FIXTURES, MB, Server, assert_same_rows, length_delimited, write_ipc


@pytest.mark.parametrize("port", ["url", "http"])
def test_both_ports_give_the_rows_metadata_and_span_of_do_get(server, port):
    fields = {"shuffle": {"seed": 3}, "limit": 700, "batch_rows": 300, "compression": "lz4"}
    with server.span() as span, post(getattr(server, port), {"dataset": "many", "cost": True, **fields}) as response:
        assert response.headers["content-type"] == "application/vnd.apache.arrow.stream"
        body = response.read()
    batches, metadata = zip(*pa.ipc.open_stream(body).iter_batches_with_custom_metadata())
    assert list(batches) == [batch for batch, _ in server.chunks("many", **fields)]
    assert (
        json.loads(metadata[0]["app_metadata"])["rows"]
        == json.loads(metadata[-1]["app_metadata"])["cost"]["rows"]
        == 700
    )
    assert (span["status"], span["rows"], span["bytes_sent"]) == ("ok", 700, len(body) - 8)


def test_every_type_travels():
    with (
        Server(FIXTURES / "arrow/mixed.arrow") as server,
        post(server.http, {"dataset": "mixed", "rows": [9, 2]}) as response,
    ):
        assert_same_rows(pa.ipc.open_stream(response.read()).read_all(), server.get("mixed", rows=[9, 2]))


@pytest.mark.parametrize(
    ("ticket", "status", "tag"),
    [
        (b"<script>", 400, "invalid_request"),
        ({"dataset": "one", "start": 10_001}, 400, "out_of_range"),
        ({"dataset": "nope"}, 404, "not_found"),
        ({"dataset": "one", "version": "old"}, 409, "stale_version"),
        ({"dataset": "one", "max_message_bytes": 2_000}, 413, "too_large"),
    ],
)
def test_errors_keep_their_tags(server, ticket, status, tag):
    with server.span() as span, post(server.http, ticket) as response:
        assert (response.status, response.read().decode().split(":")[0]) == (status, tag)
    assert span["status"] == tag


def test_a_huge_ticket_is_refused_before_it_is_sent(server):
    with post(server.http, b"", **{"Content-Length": str(100 * MB)}) as response:
        assert response.status == 413


def test_a_stream_that_fails_part_way_never_looks_complete(tmp_path):
    table = pa.table({"blob": [bytes(size) for size in [50_000] * 4 + [500_000]]})
    with Server(write_ipc(tmp_path / "d.arrow", table)) as server:
        with post(server.http, {"dataset": "d", "max_message_bytes": 60_000}) as response:
            with pytest.raises(http.client.IncompleteRead) as caught:
                response.read()
            saved = caught.value.partial
        assert b"too_large: row 4" in saved
        with pytest.raises(pa.ArrowInvalid):
            pa.ipc.open_stream(saved).read_all()


def test_a_loopback_listener_refuses_a_foreign_host(server):
    hosts = {"localhost:1": 200, "[::1]:1": 200, "attacker.example": 403, "127.0.0.1.attacker.example": 403}
    for host, status in hosts.items():
        with post(server.http, {"dataset": "one", "stop": 1}, Host=host) as response:
            assert response.status == status, host


def test_cors_is_opt_in(server):
    def allowed(server, origin, method):
        with post(server.http, {"dataset": "digits"}, method, Origin=origin) as response:
            return response.headers["access-control-allow-origin"]

    assert allowed(server, "http://a.example", "POST") is None
    with Server("--demo", "--cors-origin", "http://a.example, http://b.example/") as inviting:
        for method in ["OPTIONS", "POST"]:
            assert allowed(inviting, "http://b.example", method) == "http://b.example"
            assert allowed(inviting, "http://c.example", method) is None


def test_a_web_page_cannot_pose_as_a_grpc_client(server):
    message = length_delimited(b"\x0a", b'{"dataset": "digits"}')
    headers = {"Host": "attacker.example", "Content-Type": "application/grpc"}
    with closing(http.client.HTTPConnection(server.url.removeprefix("grpc://"))) as connection:
        body = len(message).to_bytes(5, "big") + message
        connection.request("POST", "/arrow.flight.protocol.FlightService/DoGet", body, headers)
        assert connection.getresponse().status == 403
