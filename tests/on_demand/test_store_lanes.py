"""How lanes keep the requests to a store few, and make them before the rows are needed."""

import itertools
import re
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import slicewire
from harness import MB, Server, images
from large import ROW_BYTES, checked_ids, expected_pixels
from stores import mock_store

GROUP_ROWS, GROUPS = 1_000, 100
ROWS = GROUP_ROWS * GROUPS
LIMIT = "--memory-limit=48MiB"


@pytest.fixture(scope="module")
def content():
    """52 MB. A row group has four pages of pixels."""
    ids = np.arange(ROWS)
    pixels = pa.Array.from_buffers(pa.binary(ROW_BYTES), ROWS, [None, pa.py_buffer(expected_pixels(ids))])
    options = {"data_page_size": 125_000, "write_batch_size": 50, "use_dictionary": False, "compression": "none"}
    table = pa.table({"id": ids, "pixels": pixels})
    pq.write_table(table, sink := pa.BufferOutputStream(), GROUP_ROWS, write_statistics=False, **options)
    return sink.getvalue().to_pybytes()


@pytest.fixture
def store(content):
    with mock_store({"d.parquet": content}) as store:
        yield store


@pytest.fixture
def server(store):
    with Server(f"d={store.url}/data/d.parquet", "--on-demand", LIMIT, env=store.variables) as server:
        store.sent.clear()
        yield server


def shuffled(server, lanes, **fields):
    return slicewire.connect(server.url)["d"].batches(500, shuffle={"seed": 1, "lanes": lanes}, **fields)


def header_reads(store):
    return sum(size <= 256 for size in store.sent)


def test_a_small_row_group_takes_one_request(server, store, content):
    assert checked_ids(shuffled(server, 5)) == reference.in_lanes(1, 0, ROWS, 5, range(ROWS))
    assert len(store.sent) <= 1.1 * GROUPS and sum(store.sent) <= 1.1 * len(content)


def test_lanes_that_would_waste_much_of_their_row_groups_fetch_pages(server, store, content):
    assert checked_ids(shuffled(server, 20)) == reference.in_lanes(1, 0, ROWS, 20, range(ROWS))
    assert header_reads(store) == pytest.approx(4 * GROUPS, rel=0.1) and sum(store.sent) <= 1.1 * len(content)


def test_lanes_go_over_to_pages_when_an_upload_takes_their_memory(server, store):
    batches = shuffled(server, 5)
    ids = checked_ids(itertools.islice(batches, 10))
    assert header_reads(store) == 0
    server.put("own", images(42 * MB // 3_072), 200)
    ids += checked_ids(batches)
    assert ids == reference.in_lanes(1, 0, ROWS, 5, range(ROWS)) and header_reads(store) > 0


def test_the_pages_of_a_row_group_are_found_before_a_lane_comes_to_it(server, store, content):
    footer = pq.read_metadata(pa.BufferReader(content))
    starts = [footer.row_group(group).column(1).data_page_offset for group in range(GROUPS)]
    searched, fetched = set(), set()

    def record(request):
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        group = np.searchsorted(starts, first, "right") - 1
        if last - first < 256:
            searched.add(group)
        elif last - first > 100_000:
            fetched.add(group)

    store.before = record
    # The client takes no more, so the server comes to rest a few windows into the epoch.
    batches = shuffled(server, 10)
    next(batches)
    requests = 0
    while requests < (requests := len(store.sent)):
        time.sleep(1)
    assert len(searched - fetched) >= 3
