"""Lanes fetch a chunk a section at a time, and get the rows that a whole chunk gives."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import FIXTURES, Server, assert_same_rows, refused, write_ipc
from stores import mock_store, objects_of

ROWS = 6_000
# Under this limit, a section has at least 64 KiB.
LIMIT = "--memory-limit=96MiB"
LANES = {"seed": 3, "lanes": 3}


def make_columns():
    """Each has 1 to 3 MB, so that it is divided."""
    rng = np.random.default_rng(0)
    nulls = pa.array(rng.random(ROWS) < 0.1)

    def ragged(items, rows=ROWS, mask=None, shortest=0):
        lengths = rng.integers(shortest, 2 * len(items) // rows - 1, rows)
        if mask is not None:
            lengths[mask.to_numpy(zero_copy_only=False)] = 0
        offsets = np.minimum(np.r_[0, lengths.cumsum()], len(items))
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=mask)

    def blobs(count, longest, mask=None):
        return pa.array([rng.bytes(rng.integers(longest)) for _ in range(count)], mask=mask)

    floats = pa.array(rng.random(ROWS * 60, np.float32))
    tokens = pa.array(rng.integers(0, 300, ROWS * 60, np.int32))
    some_null_tokens = pa.array(tokens.to_numpy(), mask=rng.random(len(tokens)) < 0.1)
    paths = pa.array([f"folder/{row}.jpg" for row in range(ROWS)])
    return {
        "embedding": pa.FixedSizeListArray.from_arrays(floats, 60),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tokens.to_numpy().reshape(-1, 6, 10)),
        "null_items": pa.FixedSizeListArray.from_arrays(some_null_tokens, 60),
        "null_rows": pa.FixedSizeListArray.from_arrays(floats, 60, mask=nulls),
        "tokens": ragged(tokens, shortest=1),
        "null_lists": ragged(some_null_tokens, mask=nulls),
        "nested": ragged(ragged(tokens, 4 * ROWS), ROWS),
        "bytes": blobs(ROWS, 600, nulls.to_numpy(zero_copy_only=False)),
        "text": pa.array([f"é{row % 50}" * (row % 90) for row in range(ROWS)], pa.large_string()),
        "image": pa.StructArray.from_arrays([blobs(ROWS, 600), paths, nulls], ["bytes", "path", "odd"], mask=nulls),
        "turns": ragged(pa.StructArray.from_arrays([blobs(3 * ROWS, 200), tokens[: 3 * ROWS]], ["text", "role"])),
    }


COLUMNS = make_columns()
SMALL_PAGES = {"data_page_size": 40_000, "dictionary_pagesize_limit": 40_000, "write_batch_size": 100}
WRITERS = {
    "version 2": SMALL_PAGES | {"data_page_version": "2.0"},
    "version 1": SMALL_PAGES | {"data_page_version": "1.0", "compression": "zstd"},
    "page index": SMALL_PAGES | {"data_page_version": "1.0", "write_page_index": True, "use_dictionary": False},
    "ipc": None,
}


def write(folder, writer, names=COLUMNS):
    table = pa.table({name: COLUMNS[name] for name in names})
    if writer == "ipc":
        return write_ipc(folder / "d.arrow", table)
    pq.write_table(table, folder / "d.parquet", **WRITERS[writer])
    return folder / "d.parquet"


def assert_like_loaded(path, names):
    with Server(f"d={path}") as loaded, Server(f"d={path}", "--on-demand", LIMIT) as lazy:
        for name in names:
            fields = {"columns": [name], "shuffle": LANES, "batch_rows": 500}
            assert_same_rows(lazy.get("d", **fields), loaded.get("d", **fields))


@pytest.mark.parametrize("writer", WRITERS)
def test_every_kind_of_column_gives_the_rows_that_it_has_when_loaded(tmp_path, writer):
    assert_like_loaded(write(tmp_path, writer), COLUMNS)


@pytest.mark.parametrize("writer", WRITERS)
def test_one_stretch_fetches_a_small_part_of_its_chunk(tmp_path, writer):
    """Only ragged lists in pages of version 1 must be read once to find their rows, unless they have an index."""
    ragged = {"null_rows", "tokens", "null_lists", "nested", "turns"}
    with Server(write(tmp_path, writer), "--on-demand", LIMIT) as server:
        for name in COLUMNS:

            def fetched(seed, name=name):
                return server.cost("d", columns=[name], shuffle={"seed": seed, "lanes": 1}, limit=256)["bytes_fetched"]

            first, second = fetched(1), fetched(2)
            whole = server.cost("d", columns=[name])["bytes_fetched"]
            assert second < 0.3 * whole, name
            # The headers of tiny pages are not worth a request each.
            if whole > 1_000_000:
                assert (first > whole) if writer == "version 1" and name in ragged else (first < 0.3 * whole), name


def test_rows_that_span_pages_as_earlier_releases_of_pyarrow_write_them():
    path = FIXTURES / "spanning_pages.parquet"
    names = pq.read_schema(path).names
    assert_like_loaded(path, names)
    with Server(f"d={path}", "--on-demand", LIMIT) as server:
        for name in names:
            server.get("d", columns=[name], shuffle={"seed": 1, "lanes": 1}, limit=256)
        assert 0 < server.describe("d")["resident_bytes"] < 0.5 * server.describe("d")["bytes"]


@pytest.mark.parametrize("writer", ["version 1", "ipc"])
def test_a_later_server_finds_the_sections_in_its_disk_cache(tmp_path, writer):
    (folder := tmp_path / "d").mkdir()
    write(folder, writer, ["tokens", "embedding"])
    with mock_store(objects_of(folder, "d")) as store:
        tables = []
        for _ in range(2):
            flags = "--on-demand", LIMIT, f"--cache-dir={tmp_path}/cache"
            with Server("s3://data/d", *flags, env=store.variables) as server:
                store.sent.clear()
                tables.append(server.get("d", shuffle=LANES))
                assert server.stats()["bytes_fetched"] <= sum(store.sent)
        assert tables[0] == tables[1] and len(tables[0]) == ROWS and not store.sent


@pytest.mark.parametrize("writer", ["version 1", "version 2", "ipc"])
def test_damage_where_sections_are_sought_is_an_error_that_names_the_file(tmp_path, writer):
    whole = write(tmp_path, writer, ["tokens"])
    if writer == "ipc":
        start, step = whole.read_bytes().index(COLUMNS["tokens"].offsets.to_numpy()[:8].tobytes()), ROWS // 2
    else:
        start, step = pq.read_metadata(whole).row_group(0).column(0).data_page_offset, 2
    paths = [shutil.copy(whole, tmp_path / f"{number}{whole.suffix}") for number in range(8)]
    for number, path in enumerate(paths):
        with path.open("r+b") as file:
            file.seek(start + number * step)
            file.write(b"\xff" * 40)
    with Server(*paths, "--on-demand", LIMIT) as server:
        for path in paths:
            with refused("internal", path.name):
                server.get(path.stem, shuffle=LANES)


@pytest.mark.parametrize("options", [{"data_page_version": "2.0"}, {"write_page_index": True}])
@pytest.mark.parametrize("damaged", [b"\x03\xee\x40\x01", b"\x03\xfe\x20\x01"], ids=["more rows", "fewer levels"])
def test_a_page_with_other_rows_than_it_declares_is_refused_as_in_a_scan(tmp_path, options, damaged):
    """Each row's repetition levels are a packed 0 and seven 1s, and then a run of 1s."""
    lists = pa.array([range(40 + row % 2) for row in range(ROWS)], pa.list_(pa.int64()))
    path = tmp_path / "d.parquet"
    options = SMALL_PAGES | {"data_page_version": "1.0", "compression": "none", "use_dictionary": False} | options
    pq.write_table(pa.table({"lists": lists}), path, **options)
    content = path.read_bytes()
    path.write_bytes(content.replace(b"\x03\xfe\x40\x01", damaged, 1))
    with Server(path, "--on-demand", LIMIT) as server:
        for fields in [{}, {"shuffle": LANES}]:
            with refused("internal", path.name):
                server.get("d", **fields)
