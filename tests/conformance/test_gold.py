"""Arrow's own conformance streams come back equal, whole and in any range.

ARROW_GOLD is a copy of `data/arrow-ipc-stream/integration/cpp-21.0.0` from apache/arrow-testing.
"""

import os
import random
from pathlib import Path

import pyarrow as pa
import pytest
import slicewire
from harness import Server, assert_same_rows, wait_for

STREAMS = sorted(Path(os.environ["ARROW_GOLD"]).glob("*.stream"))


@pytest.fixture(scope="module", params=[[], ["--mmap"]], ids=["merged", "mapped"])
def gold(request):
    assert len(STREAMS) >= 32
    with Server(*STREAMS, *request.param) as server:
        yield server


@pytest.mark.parametrize("path", STREAMS, ids=lambda path: path.stem)
def test_a_stream_comes_back_equal(gold, path):
    expected, rng = pa.ipc.open_stream(path).read_all(), random.Random(0)
    assert gold.get(path.stem).equals(expected, check_metadata=True)
    for _ in range(20):
        start, stop = sorted(rng.randint(0, len(expected)) for _ in range(2))
        got = gold.get(path.stem, start=start, stop=stop, batch_rows=rng.choice([None, 1, 5]))
        assert_same_rows(got, expected[start:stop])


@pytest.mark.parametrize("path", STREAMS, ids=lambda path: path.stem)
def test_the_same_host_path_gives_what_flight_does(gold, path):
    dataset, before = slicewire.connect(gold.url)[path.stem], gold.requests("local")
    for fields in [{}, {"shuffle": {"seed": 1}, "batch_rows": 5}, {"stop": 0}]:
        assert_same_rows(dataset.table(**fields), gold.get(path.stem, **fields))
    wait_for(lambda: gold.requests("local") >= before + 3)
