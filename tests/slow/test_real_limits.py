"""A real full disk and a dead peer, which need root, and an upload of a gigabyte in one message."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from harness import MB, ROOT, Server, images, numbers, refused


@pytest.fixture
def small_disk(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


def test_a_full_disk_fails_writes_until_a_drop_frees_it(small_disk):
    rows = numbers(*range(1_000_000))
    with Server("--data-dir", small_disk) as server:
        server.put("large", images(2_000))
        server.put("d", rows[:500])
        # They are small enough to be merged, so merges meet the full disk too.
        with refused("too_large", "No space"):
            for start in range(500, len(rows), 500):
                server.put("d", rows[start : start + 500], mode="append")
        server.drop("large")
        server.put("d", rows[start : start + 500], mode="append")
    with Server("--data-dir", small_disk) as server:
        assert server.get("d") == rows[: start + 500]


@pytest.mark.timeout(900)
def test_a_gigabyte_in_one_chunk(tmp_path):
    table = pa.table({"x": np.arange(125 * MB)})
    with Server("--data-dir", tmp_path) as server:
        server.put("d", table)
        assert server.peak_resident() < 1.15 * table.nbytes + 64 * MB
    with Server("--data-dir", tmp_path) as server:
        assert server.get("d").equals(table)


DEAD_PEER = """
import subprocess
from harness import Server, numbers, wait_for
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with Server("--keepalive-seconds=1") as server:
    writer, _ = server.begin_put("d", numbers().schema)
    writer.write_table(numbers(1))
    wait_for(server.memory_used)
    subprocess.run(["sh", "-c", "sleep 1; ip link set lo down"], check=True)
    assert server.log_lines("its connection broke")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
"""


def test_keepalive_finds_a_dead_peer():
    """In a network of its own, whose loopback is then switched off."""
    subprocess.run(
        ["unshare", "--net", sys.executable, "-c", DEAD_PEER], cwd=ROOT / "tests/support", check=True, timeout=60
    )
