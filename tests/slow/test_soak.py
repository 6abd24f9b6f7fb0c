"""A long mix of reads, writes and killed clients. SOAK_MINUTES sets how long."""

import itertools
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import slicewire
from harness import MB, Server, images, wait_for, write_ipc

MINUTES = float(os.environ.get("SOAK_MINUTES", 30))
PAUSE_SECONDS = 0.01
DOOMED_CLIENT = """
import sys, time, numpy, pyarrow as pa
from pyarrow import flight
client, table = flight.connect(sys.argv[1]), pa.table({"x": numpy.zeros(500_000)})
reader = client.do_get(flight.Ticket('{"dataset": "source", "shuffle": {"seed": 1}, "compression": "lz4"}'))
reader.read_chunk()
writer, _ = client.do_put(flight.FlightDescriptor.for_path("doomed"), table.schema)
writer.write_table(table)
print(flush=True)
time.sleep(60)
"""


@pytest.mark.timeout(MINUTES * 60 + 900)
def test_no_wrong_byte_and_no_leak(tmp_path):
    table, rng, done = images(20_000), random.Random(0), itertools.count()
    pixels = table["image"].chunk(0).to_numpy_ndarray()

    def check(batch):
        assert np.array_equal(batch["image"], pixels[batch["id"]])

    def read(client):
        order = rng.choice([{}, {"shuffle": rng.randrange(99)}, {"compression": "lz4"}])
        batches = client["source"].batches(rng.choice([4, 32, 256]), skip=rng.randrange(20_000), **order)
        for batch in itertools.islice(batches, rng.choice([1, 5])):
            check(batch)

    def write(client):
        start = rng.randrange(19_000)
        client.put("written", table[start : start + 1_000], mode="replace")
        client.put("written", table[:3], mode="append")
        client.derive("derived", [client["written"].ticket(skip=900)], copy=rng.random() < 0.5)
        client.drop("written")
        check(batch := client["derived"][:])
        assert batch["id"].tolist() == [*range(start + 900, start + 1_000), 0, 1, 2]
        client.drop("derived")
        time.sleep(0.5)

    def die(_):
        with subprocess.Popen([sys.executable, "-c", DOOMED_CLIENT, server.url], stdout=subprocess.PIPE) as doomed:
            assert doomed.stdout.readline()
            doomed.kill()
        time.sleep(5)

    def repeat(work, until):
        with slicewire.connect(server.url) as client:
            while time.monotonic() < until:
                work(client)
                next(done)
                time.sleep(PAUSE_SECONDS)

    def at_rest_after(minutes):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(repeat, [read, read, write, die], [time.monotonic() + minutes * 60] * 4))
        wait_for(lambda: (stats := server.stats())["active_streams"] == 0 and stats["connections"] == 1)
        assert (server.names(), server.memory_used()) == (["source"], idle)
        return server.resident(), psutil.Process(server.process.pid).num_fds()

    with Server(write_ipc(tmp_path / "source.arrow", table, 700), "--data-dir", tmp_path / "data") as server:
        idle = server.memory_used()
        early, late = at_rest_after(MINUTES / 6), at_rest_after(MINUTES * 5 / 6)
    print(f"{next(done)} operations; resident bytes and descriptors went from {early} to {late}")
    assert abs(late[0] - early[0]) < 32 * MB and late[1] == early[1]
