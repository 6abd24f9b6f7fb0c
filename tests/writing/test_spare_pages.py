"""The pages of freed data are reused, counted and given back, and none of their old bytes can be found again."""

import ctypes
import resource
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import slicewire
from clients import is_shared, post, shared_ranges
from harness import MB, Server, refused, ticket, wait_for
from slicewire._local.connection import FrameKind

PR_SET_THP_DISABLE = 41
SECRET_BYTE = 0xA5
# The gap after a buffer may be a single byte, so no row of the later datasets has this byte at all.
SECRET = pa.table({"x": np.full(48 * MB, SECRET_BYTE, np.uint8)})
# Spare pages expire within a second, so a test that must meet them has this many tries on a busy machine.
TRIES = 5


def server_with_small_pages(*arguments):
    """Each page that this server gets from the kernel costs it one fault."""
    return Server(*arguments, preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0))


def fresh_bytes(server, work):
    """The size of the pages that the server faults in during `work`."""

    def faults():
        return int(Path(f"/proc/{server.process.pid}/stat").read_text().rsplit(")", 1)[1].split()[7])

    before = faults()
    work()
    return (faults() - before) * resource.getpagesize()


def drop_a_secret(server, message_rows=1_500_000):
    server.put("secret", SECRET, message_rows)
    server.drop("secret")


def put_over_a_secret(server, table, message_rows, secret_rows):
    """Uploads `table` as "d", into pages that held the secret."""
    for _ in range(TRIES):
        drop_a_secret(server, secret_rows)
        if fresh_bytes(server, lambda: server.put("d", table, message_rows)) < table.nbytes / 2:
            return
        server.drop("d")
    pytest.fail("no pages were reused")


def spare_bytes(server):
    return server.stats()["memory_spare"]


@pytest.mark.parametrize("message_rows", [1_500_000, None])
def test_a_repeated_upload_takes_few_fresh_pages(message_rows):
    with server_with_small_pages() as server:
        sizes = [fresh_bytes(server, lambda: drop_a_secret(server, message_rows)) for _ in range(TRIES)]
    assert sizes[0] > SECRET.nbytes and min(sizes) < SECRET.nbytes / 3


def test_a_scan_on_demand_reuses_the_pages_of_the_chunks_that_it_evicts(tmp_path):
    np.save(tmp_path / "d.npy", values := np.ones((3_000, 100_000), np.uint8))
    with server_with_small_pages(tmp_path / "d.npy", "--on-demand", "--memory-limit=64MB") as server:

        def scan():
            assert sum(len(chunk.data) for chunk in server.client.do_get(ticket("d"))) == len(values)

        scan()
        assert fresh_bytes(server, scan) < 0.7 * values.nbytes


def test_spare_pages_are_counted_apart_and_given_back():
    with Server() as server:
        idle = server.resident()
        for _ in range(TRIES):
            drop_a_secret(server)
            if (stats := server.stats())["memory_spare"] >= SECRET.nbytes:
                break
        assert stats["memory_spare"] == pytest.approx(SECRET.nbytes, rel=0.05) and stats["memory_used"] == 0
        wait_for(lambda: spare_bytes(server) == 0 and server.resident() - idle < 20 * MB, seconds=5)


def test_spare_pages_make_way_for_data_that_cannot_use_them():
    with Server("--memory-limit=60MB") as server:
        drop_a_secret(server)
        slicewire.connect(server.url).put("d", SECRET)
        stats = server.stats()
        assert SECRET.nbytes <= stats["memory_used"] <= stats["memory_limit"] - stats["memory_spare"]


@pytest.mark.parametrize(("message_rows", "secret_rows"), [(50_001, 1_500_000), (None, None)])
def test_no_old_byte_is_mapped_sent_or_stored(tmp_path, message_rows, secret_rows):
    rows = np.arange(2_000_003)
    small = (rows % 100).astype(np.uint8)
    table = pa.table(
        {
            "wide": np.repeat(small, 8).view(np.int64),
            "with nulls": pa.array(np.repeat(small, 8).view(np.int64), mask=rows % 8 == 0),
            "narrow": small,
            "flags": small > 50,
        }
    )
    with server_with_small_pages("--data-dir", tmp_path) as server:
        put_over_a_secret(server, table, message_rows, secret_rows)

        before = shared_ranges()
        mapped = slicewire.connect(server.url)["d"].table()
        segments = [ctypes.string_at(it.start, len(it)) for it in shared_ranges() if it not in before]
        assert mapped == table and sum(map(len, segments)) > table.nbytes * 0.8
        assert not any(SECRET_BYTE in segment for segment in segments)

        # Headers hold lengths and ids, in which any one byte may occur.
        old_bytes = bytes([SECRET_BYTE] * 4)
        request = b"\x0a\x10" + ticket("d").ticket
        assert not any(old_bytes in message for message in server.call("DoGet", request))
        stored = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
        stored_rows = [contents for contents in stored if b"with nulls" in contents]
        assert sum(map(len, stored_rows)) > table.nbytes and not any(old_bytes in it for it in stored_rows)


def test_a_local_uploader_is_handed_only_zeros():
    batch = pa.record_batch({"x": np.ones(SECRET.nbytes, np.uint8)})
    message = pa.ipc.read_message(serialized := batch.serialize())
    with Server() as server:
        connection = slicewire.connect(server.url)._transport.writer().local_upload()
        connection.send(b"SEND")
        assert connection.receive_frame()[0] == FrameKind.ROOM
        command = b'{"dataset": "d"}'
        connection.send(struct.pack("<I", len(command)) + command + batch.schema.serialize().to_pybytes())
        drop_a_secret(server, None)
        connection.send(serialized[: -message.body.size].to_pybytes())
        assert connection.receive_frame()[0] == FrameKind.ROOM
        contents = np.fromfile(f"/proc/self/fd/{connection.descriptors[0]}", np.uint8)
        assert len(contents) >= SECRET.nbytes and not contents.any()
        connection.close()


def test_pages_that_a_client_has_mapped_are_never_reused():
    with Server() as server:
        server.put("secret", SECRET)
        kept = slicewire.connect(server.url)["secret"][: 5 * MB]["x"]
        server.drop("secret")
        server.put("d", pa.table({"x": np.zeros(SECRET.nbytes, np.uint8)}))
        assert is_shared(kept) and (kept == SECRET_BYTE).all()


def test_pages_that_a_socket_still_holds_are_never_reused():
    """The answer fits the socket's buffers, so the server is done with its rows before they are read."""
    with Server() as server:
        server.put("secret", SECRET)
        with post(server.http, {"dataset": "secret", "start": 20 * MB, "stop": 20 * MB + 200_000}) as answer:
            server.drop("secret")
            wait_for(lambda: server.memory_used() == 0)
            server.put("d", pa.table({"x": np.zeros(SECRET.nbytes, np.uint8)}))
            assert pa.ipc.open_stream(answer.read()).read_all() == SECRET[:200_000]


def test_uploads_that_crowd_a_server_stay_within_its_limit():
    table, limit = SECRET[: 9 * MB], 100 * MB

    def upload_until_refused(client_number):
        with refused("memory_limit"):
            for number in range(20):
                server.put(f"{client_number}/{number}", table, 1_500_000 if number % 2 else None)

    with Server(f"--memory-limit={limit}") as server, ThreadPoolExecutor(8) as pool:
        drop_a_secret(server)
        list(pool.map(upload_until_refused, range(8)))
        # Uploads that were refused together have left room, which a single one must be able to use.
        upload_until_refused("last")
        assert len(server.names()) == limit * 15 // 16 // table.nbytes
        assert server.peak_resident() < 1.15 * limit + 64 * MB
