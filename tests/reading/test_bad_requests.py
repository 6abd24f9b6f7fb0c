"""Each bad request gets its tag, its code and its cause, and the server goes on."""

import socket

import grpc
import pyarrow as pa
import pytest
from grpc import StatusCode
from harness import Server, length_delimited, refused, write_ipc

INVALID = ("invalid_request", StatusCode.INVALID_ARGUMENT)
NOT_FOUND = ("not_found", StatusCode.NOT_FOUND)
STALE = ("stale_version", StatusCode.FAILED_PRECONDITION)

TICKETS = [
    (b"", INVALID, "JSON object"),
    (b"one", INVALID, "JSON object"),
    (b'["one"]', INVALID, "JSON object"),
    (b'{"dataset": "one"', INVALID, "EOF"),
    (b'{"dataset": "one"} {}', INVALID, "trailing"),
    (b'{"dataset": "\xff"}', INVALID, "unicode"),
    (b"{}", INVALID, "dataset"),
    (b'{"dataset": ""}', INVALID, "1 to 255 bytes"),
    (b'{"dataset": "a\\nb"}', INVALID, "control characters"),
    (b'{"dataset": "one", "strat": 1}', INVALID, "strat"),
    (b'{"dataset": "one", "start": 1, "start": 2}', INVALID, "duplicate"),
    (b'{"dataset": "one", "start": -1}', INVALID, "start"),
    (b'{"dataset": "one", "start": "1"}', INVALID, "start"),
    (b'{"dataset": "one", "stop": 1.5}', INVALID, "stop"),
    (b'{"dataset": "one", "stop": 1e400}', INVALID, "stop"),
    (b'{"dataset": "one", "start": 20001, "stop": 20000}', INVALID, "20001"),
    (b'{"dataset": "one", "batch_rows": 0}', INVALID, "batch_rows"),
    (b'{"dataset": "one", "max_message_bytes": 0}', INVALID, "max_message_bytes"),
    (b'{"dataset": "one", "compression": "gzip"}', INVALID, "zstd"),
    (b'{"dataset": "one", "partitions": 2}', INVALID, "GetFlightInfo"),
    (b'{"dataset": "one", "columns": []}', INVALID, "empty"),
    (b'{"dataset": "one", "columns": ["id", "id"]}', INVALID, "repeated"),
    (b'{"dataset": "one", "columns": ' + b"[" * 1_000_000, INVALID, "columns"),
    (b'{"dataset": "one", "' + "ü".encode() * 100_000 + b'": 1}', INVALID, "unknown field"),
    (b'{"dataset": "one", "columns": ["img"]}', NOT_FOUND, '"image"'),
    (b'{"dataset": "../one"}', NOT_FOUND, '"digits"'),
    (b'{"dataset": "one", "start": 10001}', ("out_of_range", StatusCode.OUT_OF_RANGE), "10000 rows"),
    (b'{"dataset": "one", "version": "old"}', STALE, "current"),
    (b'{"dataset": "gone", "version": "old"}', STALE, "gone"),
    (b'{"dataset": "one"}' + b" " * 20_000_000, ("too_large", StatusCode.RESOURCE_EXHAUSTED), "16777216"),
]


@pytest.mark.parametrize(("ticket", "error", "cause"), TICKETS, ids=range(len(TICKETS)))
def test_a_bad_ticket_is_refused_by_name(server, ticket, error, cause):
    with pytest.raises(grpc.RpcError) as caught:
        server.call("DoGet", length_delimited(b"\x0a", ticket))
    message = caught.value.details()
    assert (message.split(":")[0], caught.value.code()) == error
    assert cause in message and len(message.encode()) < 2_000
    assert len(server.get("one", stop=1)) == 1


@pytest.mark.parametrize(
    ("method", "message", "tag"),
    [("DoGet", b"\xff\xff", "invalid_request"), ("DoExchange", b"", "unimplemented"), ("Nope", b"", "unimplemented")],
)
def test_a_bad_call_is_refused_by_name(server, method, message, tag):
    with pytest.raises(grpc.RpcError) as caught:
        server.call(method, message)
    assert caught.value.details().startswith(f"{tag}: ")


def test_bytes_that_are_no_protocol_close_only_their_connection(server):
    host, port = server.url.removeprefix("grpc://").split(":")
    with socket.create_connection((host, port), timeout=10) as raw:
        raw.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 64)
        while raw.recv(4096):
            pass
    assert len(server.get("one", stop=1)) == 1


def test_duplicate_and_empty_column_names_are_served_but_an_ambiguous_one_cannot_be_asked_for(tmp_path):
    table = pa.table([[1], [2], [3]], names=["a", "a", ""])
    with Server(write_ipc(tmp_path / "d.arrow", table)) as server:
        assert server.get("d").equals(table)
        assert server.get("d", columns=[""]).to_pydict() == {"": [3]}
        with refused("invalid_request", "ambiguous"):
            server.get("d", columns=["a"])
