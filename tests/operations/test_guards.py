"""What a client can make the server show, hold or promise."""

import json
import re
import shutil
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import numpy as np
import pyarrow as pa
import pytest
import slicewire
from clients import is_shared
from harness import (
    MB,
    Server,
    command,
    failed_start,
    images,
    length_delimited,
    numbers,
    refused,
    ticket,
    wait_for,
    write_ipc,
)

FLIGHT = "/arrow.flight.protocol.FlightService/"


def secrets(rows, ordered):
    words = pa.array([f"{'shown' if row % 1_000 < 3 else 'SECRET'} {row:030}" for row in range(rows)])
    column = pa.DictionaryArray.from_arrays(np.arange(rows, dtype="i4"), words, ordered=ordered)
    of_views = pa.DictionaryArray.from_arrays(column.indices, words.cast(pa.string_view()))
    in_struct = pa.StructArray.from_arrays([column], ["word"])
    return pa.table(
        {
            "flat": column,
            "of_views": of_views,
            "in_list": pa.ListArray.from_arrays(np.arange(rows + 1, dtype="i4"), column),
            "in_dictionary": pa.DictionaryArray.from_arrays(column.indices, in_struct),
        }
    )


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("rows", [8, 3_000])
@pytest.mark.parametrize("copy", [False, True])
def test_a_derived_dataset_holds_no_entry_of_the_rows_that_it_left_out(tmp_path, copy, rows, ordered):
    table = secrets(rows, ordered)
    with Server(write_ipc(tmp_path / "d.arrow", table, 700), "--data-dir", tmp_path / "data") as server:
        parts = [{"dataset": "d", "start": start, "stop": start + 3} for start in range(0, rows, 1_000)]
        server.derive("part", *parts, copy=copy)
        assert server.get("part").to_pylist() == [row for row in table.to_pylist() if "shown" in row["flat"]]
        for fields in [{}, {"max_message_bytes": 2**30}, {"stop": 0}, {"shuffle": {"seed": 1}}]:
            sent = b"".join(server.call("DoGet", length_delimited(b"\x0a", ticket("part", **fields).ticket)))
            assert b"SECRET" not in sent and (b"shown" in sent or fields == {"stop": 0})
    assert all(b"SECRET" not in file.read_bytes() for file in (tmp_path / "data").rglob("*.arrows"))


def test_the_memory_of_a_copy_that_clients_may_map_holds_no_other_entry(tmp_path):
    table = secrets(60_000, False).append_column("bulk", images(60_000, (200,))["image"])
    with Server(write_ipc(tmp_path / "d.arrow", table)) as server:
        server.derive("part", {"dataset": "d", "rows": [0, 1, 2] * 20_000}, copy=True)
        read = slicewire.connect(server.url)["part"].table()
        with open("/proc/self/maps") as maps, open("/proc/self/mem", "rb", 0) as memory:
            ranges = [[int(edge, 16) for edge in line.split()[0].split("-")] for line in maps if "memfd:slicew" in line]
            mapped = [(memory.seek(start), memory.read(end - start))[1] for start, end in ranges]
        assert len(read) and mapped and not any(b"SECRET" in segment for segment in mapped)


@pytest.mark.parametrize("copy", [False, True])
def test_the_last_byte_of_a_bitmap_tells_nothing_of_later_rows(blank, copy):
    blank.put("d", pa.table({"flag": [False, None, False, *[True] * 13]}))
    blank.derive("part", {"dataset": "d", "stop": 3}, copy=copy)
    validity, values = blank.get("part")["flag"].chunk(0).buffers()
    assert (validity[0], values[0]) == (0b101, 0)


def test_long_requests_are_charged_before_they_are_parsed():
    rows = json.dumps({"dataset": "digits", "rows": [0] * 8_000_000}, separators=",:").encode()
    bodies = [rows, rows.replace(b'"rows"', b'"columns"').replace(b"0,0", b'""')]
    calls = [
        (method, b"\x08\x02" + length_delimited(b"\x12", body))
        for method in ["GetFlightInfo", "GetSchema"]
        for body in bodies
    ]
    for tickets in [rows, b",".join([b'{"dataset":"digits"}'] * 700_000)]:
        derive = b'{"dataset": "new", "copy": true, "from": [%s]}' % tickets
        calls.append(("DoAction", length_delimited(b"\x0a", b"derive") + length_delimited(b"\x12", derive)))
    calls.append(("GetFlightInfo", b"\x08\x01" + b"\x1a\x00" * 8_000_000))
    with Server("--demo", "--memory-limit=64MiB") as server, ThreadPoolExecutor(8) as pool:
        idle = server.peak_resident()
        for outcome in [pool.submit(server.call, *call) for call in calls]:
            assert outcome.exception().details().startswith("memory_limit")
        assert server.peak_resident() - idle < 130 * MB
        assert server.client.get_flight_info(command("digits", rows=[0] * 500_000)).total_records == 500_000
        assert server.peak_resident() - idle < 130 * MB


@pytest.mark.parametrize("what", ["metadata", "views"])
def test_schemas_and_lists_of_blocks_count_against_the_limit(what):
    with Server("--memory-limit=64MiB") as server:
        server.put("wide", pa.table({f"c{at}": [0, 1] for at in range(1_000)}))
        idle, used, made = server.resident(), server.memory_used(), 0
        with refused("memory_limit"):
            for made in range(500):
                if what == "views":
                    server.derive(f"d{made}", {"dataset": "wide", "stop": 1})
                else:
                    server.put(f"d{made}", numbers(1).replace_schema_metadata({"notes": "x" * 900_000}))
        assert made > 40 and len(server.names()) == made + 1 and server.resident() - idle < 100 * MB
        for number in range(made):
            server.drop(f"d{number}")
        assert server.memory_used() == used


def test_a_cancelled_derive_stops_and_commits_nothing(blank):
    blank.put("d", numbers(*range(200_000)))
    body = {"dataset": "new", "copy": True, "from": [{"dataset": "d", "shuffle": {"seed": 1}}] * 3_000}
    request = length_delimited(b"\x0a", b"derive") + length_delimited(b"\x12", json.dumps(body).encode())
    with grpc.insecure_channel(blank.url.removeprefix("grpc://")) as link:
        call = link.unary_stream(f"{FLIGHT}DoAction")(request)
        wait_for(lambda: blank.memory_used() > 20 * MB)
        call.cancel()
    most = 0
    while blank.stats()["active_streams"]:
        most = max(most, blank.memory_used())
    assert "new" not in blank.names() and most < 500 * MB


@pytest.mark.parametrize("appends", [1, 80])
@pytest.mark.parametrize("lost", ["*.log", "*.arrows", "manifest.json"])
def test_an_append_to_files_that_were_removed_is_refused_and_a_replace_mends_them(tmp_path, lost, appends):
    with Server("--data-dir", tmp_path) as server:
        server.put("d", numbers(1))
        for _ in range(appends):
            server.put("d", numbers(1), mode="append")
        server.log_lines("committed")
        next(tmp_path.rglob(lost)).unlink()
        with refused("internal", "not be durable"):
            server.put("d", numbers(2), mode="append")
        assert "ERROR" in server.log_lines("changed from outside")[0]
        server.put("d", numbers(3), mode="replace")
    with Server("--data-dir", tmp_path) as server:
        assert server.get("d") == numbers(3)


def test_a_directory_that_is_now_another_servers_is_left_alone(tmp_path):
    with Server("--data-dir", tmp_path / "data") as first:
        first.put("d", numbers(1))
        shutil.rmtree(tmp_path / "data")
        with Server("--data-dir", tmp_path / "data") as second:
            second.put("d", numbers(2))
            for write in [
                lambda: first.put("e", numbers(3)),
                lambda: first.put("d", numbers(3), mode="replace"),
                lambda: first.drop("d"),
            ]:
                with refused("internal", "removed or replaced"):
                    write()
    with Server("--data-dir", tmp_path / "data") as server:
        assert server.names() == ["d"] and server.get("d") == numbers(2)


@pytest.mark.parametrize("appends", [1, 42])
def test_appends_take_their_own_size_and_come_to_be_mapped(appends):
    table = images(42 * 5, (100_000,))
    with Server() as server:
        server.put("d", table[:0])
        for start in range(0, len(table), len(table) // appends):
            server.put("d", table[start : start + len(table) // appends], 5, mode="append")
        assert server.memory_used() < 1.03 * table.nbytes
        batches = list(slicewire.connect(server.url)["d"].batches(5))
        assert np.mean([is_shared(batch["image"]) for batch in batches]) > 0.75
        assert server.get("d") == table


def test_mmap_leaves_what_is_loaded_anyway_in_shared_memory(tmp_path):
    np.save(tmp_path / "y.npy", np.arange(3_000))
    write_ipc(tmp_path / "x.arrow", images(3_000), compression="lz4")
    with Server("x.arrow", "both=x.arrow,y.npy", "--mmap", cwd=tmp_path) as server:
        client = slicewire.connect(server.url)
        assert all(is_shared(client[name][:500]["image"]) for name in ["x", "both"])
        assert client["both"][:500]["y"].tolist() == list(range(500))


def test_the_host_is_checked_for_callers_without_a_token():
    with Server("--demo", "--anonymous=READ", env={"SLICEWIRE_TOKEN": "abc"}) as server:
        foreign = {"Host": "page.example"}
        assert [server.http_get(path, foreign)[0] for path in ["/status/now", "/v1/local", "/healthz"]] == [
            403,
            403,
            200,
        ]
        assert server.http_get("/status/now", foreign | {"authorization": "Bearer abc"})[0] == 200


def test_a_connection_that_keeps_provoking_resets_is_closed(server):
    def frame(kind, flags, stream, payload=b""):
        return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload

    host, port = server.url.removeprefix("grpc://").split(":")
    with socket.create_connection((host, int(port)), 30) as link, link.makefile("rb") as answers:
        link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0))
        resets = 0
        with suppress(ConnectionError):
            for first in range(1, 100_000, 1_000):
                # A request with only a method is malformed.
                link.sendall(b"".join(frame(1, 5, stream, b"\x82") for stream in range(first, first + 1_000, 2)))
                while resets < (first + 999) // 2:
                    head = answers.read(9)
                    if len(head) < 9 or head[3] == 7:
                        raise ConnectionError
                    answers.read(int.from_bytes(head[:3]))
                    resets += head[3] == 3
    assert 10_000 < resets <= 20_000 and len(server.get("digits", stop=1)) == 1


@pytest.mark.parametrize("form", ["Text", "JSON"])
def test_a_reads_log_line_has_the_time_that_it_kept_the_server_busy(form):
    with Server("--demo", env={"SLICEWIRE_LOG_FORMAT": form}) as server:
        server.get("digits", shuffle={"seed": 1})
        [line] = server.log_lines("do_get")
    number, unit = re.search(r"time.busy\W+([\d.]+)([nµm]?)s", line).groups()
    slice_ns = int(re.search(r"slice_ns\W+(\d+)", line)[1])
    assert 0 < slice_ns < float(number) * {"n": 1, "µ": 1e3, "m": 1e6, "": 1e9}[unit] * 1.01


@pytest.mark.parametrize("method", ["DoGet", "DoPut", "GetFlightInfo", "Handshake"])
def test_a_compressed_request_hears_what_is_accepted(server, method):
    channel = grpc.insecure_channel(server.url.removeprefix("grpc://"), compression=grpc.Compression.Gzip)
    with channel as link, pytest.raises(grpc.RpcError) as caught:
        list(link.unary_stream(FLIGHT + method)(length_delimited(b"\x0a", b" " * 1_000)))
    assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED
    # grpcio keeps this header to itself, so it is read off the socket, where HPACK has `identity` in Huffman code.
    host, port = server.url.removeprefix("grpc://").split(":")
    path, kind = (FLIGHT + method).encode(), b"application/grpc"
    headers = b"\x83\x86\x04" + bytes([len(path)]) + path + b"\x0f\x10" + bytes([len(kind)]) + kind
    frames = [(4, 0, 0, b""), (1, 4, 1, headers), (0, 1, 1, b"\x01\0\0\0\x01x")]
    with socket.create_connection((host, int(port)), 30) as link:
        link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        for code, flags, stream, payload in frames:
            link.sendall(len(payload).to_bytes(3) + struct.pack(">BBI", code, flags, stream) + payload)
        answer = b""
        while bytes.fromhex("3485a9264faf") not in answer:
            answer += (more := link.recv(4_096))
            assert more


def test_a_wrong_choice_lists_the_right_ones():
    assert '"yaml" is not one of text, json' in failed_start(env={"SLICEWIRE_LOG_FORMAT": "yaml"})
    with Server("--local-socket=OFF", "--dtype=UInt16", "--metrics=False", "--log-level=WARN") as server:
        assert "local" not in server.stats()["features"]
        assert slicewire.connect(server.url, local_socket="Off").names() == []
