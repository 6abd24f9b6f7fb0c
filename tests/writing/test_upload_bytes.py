"""Uploads written byte by byte: odd ones that are valid, and invalid ones that must be refused."""

import random
import struct
import threading

import grpc
import numpy as np
import pyarrow as pa
import pytest
from arbitrary import NESTINGS, nested_type, random_array
from harness import MB, Server, length_delimited, numbers, wait_for
from pyarrow import flight

DESCRIPTOR = length_delimited(b"\x0a", flight.FlightDescriptor.for_path("d").serialize())
TEXT = pa.table({"text": ["abc", "defg"]})


@pytest.fixture(scope="module")
def small():
    with Server("--memory-limit=64MB") as server, grpc.insecure_channel(server.url.removeprefix("grpc://")) as channel:
        server.do_put = channel.stream_stream("/arrow.flight.protocol.FlightService/DoPut")
        yield server


def parts(table, **options):
    """The header and body of each IPC message."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table)
    return [
        (bytes(message.metadata), bytes(message.body)) for message in pa.ipc.MessageReader.open_stream(sink.getvalue())
    ]


def header_field(header):
    return length_delimited(b"\x12", header)


def body_field(body):
    return length_delimited(b"\xc2\x3e", body)


def messages(*headers_and_bodies):
    first, *rest = (header_field(header) + body_field(body) for header, body in headers_and_bodies)
    return [DESCRIPTOR + first, *rest]


def invalid_uploads():
    schema, (header, body) = parts(TEXT)
    offsets = struct.pack("<3i", 0, 3, 7)
    zeros_schema, (zeros_header, zeros_body) = parts(pa.table({"x": np.zeros(1_000, np.int8)}), compression="zstd")
    keys = parts(pa.table({"x": pa.DictionaryArray.from_arrays(pa.array([0, 9], pa.int8()), ["a"], safe=False)}))
    bomb = parts(pa.table({"x": np.zeros(100 * MB, np.int8)}), compression="zstd")
    invalid = "invalid_request"
    return {
        "no messages": ([], invalid, "no messages"),
        "no descriptor": ([header_field(schema[0])], invalid, "descriptor"),
        "no schema": ([DESCRIPTOR], "incomplete_upload", "schema"),
        "batch first": (messages((header, body)), invalid, "not a schema"),
        "two schemas": (messages(schema, schema), invalid, "Schema"),
        "no header": ([*messages(schema), body_field(body)], invalid, "no IPC header"),
        "bad header": (messages(schema, (b"\xff" * 64, body)), invalid, "corrupt"),
        "offsets past the end": (
            messages(schema, (header, body.replace(offsets, struct.pack("<3i", 0, 3, 99)))),
            invalid,
            "99",
        ),
        "falling offsets": (
            messages(schema, (header, body.replace(offsets, struct.pack("<3i", 0, 7, 3)))),
            invalid,
            "ffset",
        ),
        "bad UTF-8": (messages(schema, (header, body.replace(b"abc", b"a\xffc"))), invalid, "UTF"),
        "short body": (messages(schema, (header, body[:8])), invalid, "claims"),
        "false field length": ([*messages(schema), header_field(header) + body_field(body)[:-4]], invalid, "claims"),
        "false row count": (
            messages(schema, (header.replace(struct.pack("<q", 2), struct.pack("<q", 2**40)), body)),
            invalid,
            "corrupt",
        ),
        "key past its dictionary": (messages(*keys), invalid, "corrupt"),
        "false compressed length": (
            messages(zeros_schema, (zeros_header, struct.pack("<q", 999) + zeros_body[8:])),
            invalid,
            "more than",
        ),
        "absurd compressed length": (
            messages(zeros_schema, (zeros_header, struct.pack("<q", 2**62) + zeros_body[8:])),
            "memory_limit",
            "limit",
        ),
        "bomb": (messages(*bomb), "memory_limit", "100000000"),
    }


INVALID = invalid_uploads()


@pytest.mark.parametrize("case", INVALID)
def test_invalid_ipc_is_refused_and_its_memory_returned(small, case):
    upload, tag, cause = INVALID[case]
    with pytest.raises(grpc.RpcError) as caught:
        list(small.do_put(iter(upload)))
    assert caught.value.details().startswith(f"{tag}: ") and cause in caught.value.details()
    assert (small.names(), small.memory_used()) == ([], 0)
    assert small.peak_resident() < 64 * MB


def test_fields_may_come_in_any_order_beside_unknown_ones(small):
    (schema, _), (header, body) = parts(TEXT)
    unknown = b"\x28\x96\x01" + length_delimited(b"\x32", b"future")
    list(small.do_put(iter([DESCRIPTOR, header_field(schema), body_field(body) + unknown + header_field(header)])))
    assert small.get("d") == TEXT
    small.drop("d")


def test_a_cancelled_upload_commits_nothing(small):
    cancelled = threading.Event()

    def upload():
        yield from messages(*parts(numbers(1, 2, 3)))
        cancelled.wait()

    call = small.do_put(upload())
    wait_for(small.memory_used)
    call.cancel()
    cancelled.set()
    wait_for(lambda: small.stats()["active_streams"] == 0)
    assert (small.names(), small.memory_used()) == ([], 0)


def test_a_damaged_upload_is_refused_or_is_valid_for_every_reader(small):
    rng, accepted = random.Random(0), 0
    for attempt in range(600):
        kind = nested_type(
            rng, NESTINGS[attempt % len(NESTINGS)], lambda: rng.choice([pa.string(), pa.string_view(), pa.int8()])
        )
        damaged = [list(map(bytearray, part)) for part in parts(pa.table({"x": random_array(rng, kind, 9)}))]
        target = rng.choice([piece for part in damaged[1:] for piece in part if piece])
        target[rng.randrange(len(target))] = rng.choice([0, 1, 9, 127, 255])
        try:
            list(small.do_put(iter(messages(*(map(bytes, part) for part in damaged)))))
        except grpc.RpcError as error:
            assert error.details().split(":")[0] in ("invalid_request", "memory_limit"), error.details()
            continue
        accepted += 1
        small.get("d", batch_rows=4).validate(full=True)
        small.drop("d")
    assert 100 < accepted < 550 and small.memory_used() == 0
