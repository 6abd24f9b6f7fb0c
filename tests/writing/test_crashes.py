"""Kills the real server at random points under concurrent writes. CRASHES sets how often."""

import itertools
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from harness import Server
from pyarrow import flight

CRASHES = int(os.environ.get("CRASHES", 100))
UPLOADS = itertools.count(1)


def rows_of(upload):
    rows = 1 + upload % 5
    filler = bytes([upload % 256]) * (70_000 if upload % 9 == 0 else 50)
    return pa.table({"upload": np.full(rows, upload), "row": np.arange(rows), "filler": [filler] * rows})


def uploads_in(server, name):
    """The uploads that a dataset is made of, each of which must be whole."""
    if name not in server.names():
        return None
    table = server.get(name)
    uploads = [upload for upload, _ in itertools.groupby(table["upload"].to_pylist())]
    assert table.equals(pa.concat_tables(map(rows_of, uploads)))
    return uploads


def until_killed(write):
    try:
        while True:
            write()
    except (flight.FlightUnavailableError, flight.FlightInternalError, flight.FlightCancelledError) as error:
        assert "internal: " not in str(error)


class Owner:
    """The only writer of its dataset, which after a crash is as last acknowledged or as then attempted."""

    def __init__(self, name, seed):
        self.name, self.rng, self.acknowledged, self.attempted, self.version = (
            name,
            random.Random(seed),
            None,
            None,
            None,
        )

    def write(self, server):
        upload, before = next(UPLOADS), self.acknowledged
        change = self.rng.choice(["append", "append", "replace", "derive", "drop"]) if before else "create"
        self.attempted = {"append": [*(before or []), upload], "derive": before and before[:1], "drop": None}.get(
            change, [upload]
        )
        if change == "drop":
            result = server.drop(self.name)
        elif change == "derive":
            result = server.derive(self.name, {"dataset": self.name, "stop": len(rows_of(before[0]))}, mode="replace")
        else:
            result = server.put(self.name, rows_of(upload), 2, mode=change)
        self.acknowledged, self.version = self.attempted, result.get("version")

    def check(self, server):
        found = uploads_in(server, self.name)
        assert found in (self.acknowledged, self.attempted)
        if found and found != self.attempted:
            assert server.describe(self.name)["version"] == self.version
        self.acknowledged = self.attempted = found
        self.version = found and server.describe(self.name)["version"]


@pytest.mark.timeout(60 + 3 * CRASHES)
def test_every_acknowledged_write_survives_and_no_partial_one(tmp_path):
    rng, owners, shared, writes = random.Random(0), [Owner(f"own/{at}", at) for at in range(2)], {}, 0

    def append(server):
        upload = next(UPLOADS)
        shared[upload] = server.put("shared", rows_of(upload), 2, mode="append")

    for crash in range(CRASHES):
        with Server("--data-dir", tmp_path) as server, ThreadPoolExecutor(4) as pool:
            assert '"ERROR"' not in server.log() and not any((tmp_path / "unfinished").iterdir())
            for owner in owners:
                owner.check(server)
            found = uploads_in(server, "shared") or []
            first_rows = dict(zip(found, itertools.accumulate((len(rows_of(upload)) for upload in found), initial=0)))
            assert all(first_rows[upload] == result["first_row"] for upload, result in shared.items())
            for result in list(shared.values())[-3:]:
                assert len(server.get("shared", version=result["version"], columns=["row"])) == result["rows"]
            if crash % 10 == 0:
                writes, shared = writes + len(shared), {}
                server.put("shared", rows_of(next(UPLOADS)), mode="replace")

            writers = [owner.write for owner in owners] + [append] * 2
            running = [pool.submit(until_killed, lambda write=write, server=server: write(server)) for write in writers]
            time.sleep(rng.uniform(0.005, 0.12))
            server.process.kill()
            for writer in running:
                writer.result()
    assert writes > CRASHES / 2
