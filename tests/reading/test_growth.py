"""A read costs what it returns, however long or wide its dataset is."""

import numpy as np
import pyarrow as pa
import pytest
import slicewire
from harness import Server


def test_a_shuffle_begins_and_resumes_without_listing_its_rows():
    """No server could list so many rows. A column of nulls takes no memory."""
    rows = 10**12
    with Server() as server:
        server.put("d", pa.table({"x": pa.Array.from_buffers(pa.null(), rows, [None])}), 2**30)
        for skip in [0, rows // 2]:
            numbers = server.get("d", shuffle={"seed": 1}, skip=skip, limit=8, row_number="row")["row"].to_pylist()
            assert len(set(numbers)) == 8 and numbers != sorted(numbers)


@pytest.mark.parametrize("limit", [None, 64 << 20], ids=["shared memory", "Flight with a larger limit"])
def test_ten_times_the_columns_take_no_more_batches(limit):
    """Each column of each batch has a fixed cost, so more batches would make a scan quadratic."""
    values, counts = np.arange(6_000, dtype="f4"), []
    with Server("--memory-limit=4GiB") as server, slicewire.connect(server.url) as client:
        for columns in [500, 5_000]:
            client.put("d", pa.table({f"c{at}": values for at in range(columns)}), mode="replace")
            if limit:
                parts = [batch["c7"] for batch, _ in server.chunks("d", max_message_bytes=limit)]
            else:
                parts = [batch["c7"] for batch in client["d"].batches()]
            assert np.array_equal(np.concatenate(parts), values)
            counts.append(len(parts))
    assert counts[1] <= counts[0] + 1
