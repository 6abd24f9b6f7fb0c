"""Limits, stalled and paused clients, and a server short of descriptors or of a reader for its log."""

import json
import resource
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import psutil
import pyarrow as pa
import pytest
import slicewire
from clients import post
from harness import (
    BINARY,
    MB,
    SMALL_WINDOW,
    Server,
    environment,
    images,
    length_delimited,
    refused,
    ticket,
    wait_for,
    write_ipc,
)
from pyarrow import flight


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """60 MB of rows so small that a shuffle copies them."""
    return write_ipc(tmp_path_factory.mktemp("large") / "d.arrow", images(60_000, (1_000,)))


def stall(stack, server, **fields):
    client = stack.enter_context(flight.connect(server.url, generic_options=SMALL_WINDOW))
    reader = client.do_get(ticket("d", **fields))
    stack.callback(reader.cancel)
    reader.read_chunk()


def test_reads_past_the_limit_are_unavailable_until_one_ends(large):
    with Server(large, "--max-streams=2") as server:
        with ExitStack() as stack:
            stall(stack, server), stall(stack, server)
            with refused("unavailable", "--max-streams"):
                server.get("d", stop=1)
        wait_for(lambda: server.stats()["active_streams"] == 0)
        assert len(server.get("d", stop=1)) == 1


def test_connections_past_the_limit_are_told_so_and_health_still_answers(large):
    with Server(large, "--max-connections=2") as server, ExitStack() as stack:
        server.stats()
        stall(stack, server)
        with refused("unavailable", "--max-connections"):
            stall(stack, server)
        assert server.http_get("/healthz")[0] == 200
        assert len(server.get("d", stop=1)) == 1


def test_many_connections_each_get_their_own_rows():
    with Server() as server, ExitStack() as stack, ThreadPoolExecutor(32) as pool:
        server.put("d", pa.table({"id": range(300)}))
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        clients = [stack.enter_context(flight.connect(server.url, generic_options=own_connection)) for _ in range(300)]

        def read(row):
            return clients[row].do_get(ticket("d", rows=[row])).read_all()["id"][0].as_py()

        assert list(pool.map(read, range(300))) == list(range(300))
        assert len(psutil.Process(server.process.pid).net_connections()) > 300


def test_stalled_readers_cost_little_and_starve_nobody(large):
    with Server(large) as server, ExitStack() as stack:
        before = server.resident()
        for seed in range(20):
            stall(stack, server, shuffle={"seed": seed})
        assert len(server.get("d")) == 60_000
        assert server.resident() - before < 20 * 4 * MB
    with Server(large, "--memory-limit=70MB") as server, ExitStack() as stack:
        for seed in range(20):
            stall(stack, server, shuffle={"seed": seed}, batch_rows=2_000 >> seed // 4)
        assert len(server.get("d", rows=list(range(0, 64, 2)))) == 32


@pytest.mark.parametrize("path", ["shared memory", "flight", "http"])
@pytest.mark.parametrize("limit", ["--memory-limit=24MiB --on-demand", "--memory-limit=80MB"])
def test_paused_readers_leave_room_and_go_on_with_their_own_rows(tmp_path, path, limit):
    """Their waiting batches are together several times the memory that is free."""
    pixels = np.random.default_rng(0).integers(0, 256, (240_000, 256), np.uint8)
    np.save(tmp_path / "d.npy", pixels)

    def batches(stack, server, fields):
        if path == "shared memory":
            client = stack.enter_context(slicewire.connect(server.url, local_socket="auto"))
            return (batch["d"] for batch in client["d"].batches(**fields))
        if path == "http":
            reader = pa.ipc.open_stream(stack.enter_context(post(server.url, {"dataset": "d", **fields})))
        else:
            client = stack.enter_context(flight.connect(server.url, generic_options=SMALL_WINDOW))
            reader = client.do_get(ticket("d", **fields)).to_reader()
        return (batch["d"].to_numpy_ndarray() for batch in reader)

    with Server(tmp_path / "d.npy", *limit.split()) as server, ExitStack() as stack:
        paused = []
        for start in range(0, 16 * 12_000, 12_000):
            # Rows in reverse are copied even when they are loaded.
            rows = np.arange(start, start + 36_000)[::-1]
            stream = batches(stack, server, {"rows": rows.tolist(), "batch_rows": 12_000})
            assert np.array_equal(next(stream), pixels[rows[:12_000]])
            paused.append((stream, rows[12_000:]))
        for stream, rows in paused:
            assert np.array_equal(np.concatenate(list(stream)), pixels[rows])


def test_a_stalled_readers_long_ticket_counts_against_the_limit(large):
    with Server(large) as server:
        idle = server.memory_used()
        with ExitStack() as stack:
            stall(stack, server, rows=[0] * 1_000_000)
            assert server.memory_used() > idle + 8 * MB
        wait_for(lambda: server.memory_used() == idle)


PAUSING_CLIENT = """
import os, signal, sys
from pyarrow import flight
reader = flight.connect(sys.argv[1]).do_get(flight.Ticket('{"dataset": "d"}'))
rows = len(reader.read_chunk().data)
os.kill(os.getpid(), signal.SIGSTOP)
print(rows + len(reader.read_all()))
"""


def test_a_paused_process_outlasts_keepalive(large):
    with Server(large, "--keepalive-seconds=1") as server:
        client = psutil.Popen([sys.executable, "-c", PAUSING_CLIENT, server.url], stdout=subprocess.PIPE)
        wait_for(lambda: client.status() == psutil.STATUS_STOPPED)
        time.sleep(7)  # a dead peer is dropped after five
        client.send_signal(signal.SIGCONT)
        assert client.communicate()[0] == b"60000\n"


def test_cancelled_streams_leave_their_connection_working(large):
    request = length_delimited(b"\x0a", ticket("d", batch_rows=1).ticket)
    with Server(large) as server, grpc.insecure_channel(server.url.removeprefix("grpc://"), SMALL_WINDOW) as channel:
        do_get = channel.unary_stream("/arrow.flight.protocol.FlightService/DoGet")

        def ports():
            next(do_get(request))
            return {link.raddr for link in psutil.Process(server.process.pid).net_connections() if link.raddr}

        before = ports()
        for _ in range(2_000):
            do_get(request).cancel()
        assert ports() == before
        wait_for(lambda: server.stats()["active_streams"] == 0)


def test_running_out_of_descriptors_passes():
    with Server("--demo", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))) as server:
        server.stats()
        with ExitStack() as stack:
            for _ in range(60):
                stack.enter_context(socket.create_connection(server.url.removeprefix("grpc://").split(":")))
            assert server.log_lines("Too many open files")
            assert len(server.get("digits")) == 1_797
        assert server.http_get("/readyz")[0] == 200


def test_a_log_pipe_that_nobody_drains_stops_neither_requests_nor_the_exit():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([BINARY, "serve", "--demo"], env=environment(), text=True, **pipes) as process:
        try:
            with flight.connect(process.stdout.readline().split()[-1]) as client:
                for _ in range(1_000):
                    assert len(client.do_get(ticket("digits", stop=1)).read_all()) == 1
            process.terminate()
            assert process.wait(20) == 0
        finally:
            process.kill()
        assert process.stderr.read().count("do_get") < 1_000


def test_bench_measures_a_server(server):
    results = json.loads(server.cli("bench", "one", "--seconds=0.1", "--connections=2", "--json").stdout)
    assert len(results) == 3 and all(
        one["bytes_per_second"] > 0 and one["p99_ms"] >= one["p50_ms"] > 0 for one in results
    )
    assert "no rows" in server.cli("bench", "nested/none").stderr
