"""A read costs what it returns, however long or wide its dataset is."""

import pyarrow as pa
from harness import Server


def test_a_shuffle_begins_and_resumes_without_listing_its_rows():
    """No server could list so many rows. A column of nulls takes no memory."""
    rows = 10**12
    with Server() as server:
        server.put("d", pa.table({"x": pa.Array.from_buffers(pa.null(), rows, [None])}), 2**30)
        for skip in [0, rows // 2]:
            numbers = server.get("d", shuffle={"seed": 1}, skip=skip, limit=8, row_number="row")["row"].to_pylist()
            assert len(set(numbers)) == 8 and numbers != sorted(numbers)
