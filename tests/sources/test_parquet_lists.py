"""Lists of numbers, which have a decoder of their own, come out as pyarrow reads them."""

import itertools
import random

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import Server, assert_same_rows, run, tensors

DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
ROWS = 700


def column(rng, dtype, kind):
    lengths = np.full(ROWS, 130) if kind == "fixed" else rng.choice([1, 1, 2, 7, 8, 9, 300, 900], ROWS)
    entries = np.frombuffer(rng.bytes(8 * rng.choice([1, 2, 300, 70_000])), dtype)
    entries = np.nan_to_num(entries[: max(1, len(entries) // 8 * entries.itemsize)])
    # Long runs of one value among those that never repeat
    values = np.repeat(rng.choice(entries, lengths.sum()), rng.choice([1] * 40 + [30], lengths.sum()))[: lengths.sum()]
    if kind == "fixed":
        return tensors(values.reshape(ROWS, 13, 10))
    return getattr(pa, kind).from_arrays(np.cumsum([0, *lengths]), values)


@pytest.mark.parametrize("seed", range(6))
def test_every_type_and_way_of_writing(tmp_path, seed):
    rng, choose = np.random.default_rng(seed), random.Random(seed).choice
    columns = {
        f"{dtype} {kind}": column(rng, dtype, kind)
        for dtype, kind in itertools.product(DTYPES, ["fixed", "ListArray", "LargeListArray"])
    }
    order = rng.permutation([*columns, "id", "text"])
    table = pa.table(columns | {"id": np.arange(ROWS), "text": [str(at) for at in range(ROWS)]}).select(order)
    options = {
        "data_page_version": ["1.0", "2.0"][seed % 2],
        "use_dictionary": seed % 3 > 0,
        "dictionary_pagesize_limit": choose([2_000, 1 << 20]),
        "data_page_size": choose([700, 50_000, 1 << 20]),
        "compression": choose(["none", "snappy", "zstd"]),
        "row_group_size": choose([650, None]),
    }
    pq.write_table(table, tmp_path / "d.parquet", **options)
    for flags in [[], ["--on-demand"]]:
        with Server(tmp_path / "d.parquet", "--memory-limit=150MB", *flags) as server:
            assert_same_rows(server.get("d"), pq.read_table(tmp_path / "d.parquet"))


def test_other_writers_nulls_and_required_items(tmp_path):
    rng = np.random.default_rng(0)
    table = pa.table({"tokens": column(rng, "i4", "ListArray"), "vector": column(rng, "f4", "fixed").storage})
    pl.from_arrow(table).write_parquet(tmp_path / "polars.parquet")
    duckdb.from_arrow(table).write_parquet(str(tmp_path / "duckdb.parquet"))
    required = [
        pa.field(name, pa.list_(pa.field("element", kind, False)), False)
        for name, kind in [("tokens", pa.int32()), ("vector", pa.float32())]
    ]
    pq.write_table(table.cast(pa.schema(required)), tmp_path / "required.parquet")
    for name, odd in {"null": None, "empty": [], "null item": [1, None]}.items():
        pq.write_table(
            pa.table({"tokens": pa.array([*table["tokens"].to_pylist(), odd], pa.list_(pa.int32()))}),
            tmp_path / f"{name}.parquet",
        )
    with Server(*tmp_path.iterdir()) as server:
        for file in tmp_path.iterdir():
            assert server.get(file.stem).to_pydict() == pq.read_table(file).to_pydict(), file.stem


def test_damaged_levels_and_keys_give_the_rows_that_pyarrow_reads_or_an_error(tmp_path):
    table = pa.table({"x": tensors(np.random.default_rng(0).integers(0, 5, (130, 130), "i4"))})
    pq.write_table(table, file := tmp_path / "d.parquet", compression="none")
    whole, first = file.read_bytes(), pq.read_metadata(file).row_group(0).column(0).data_page_offset
    rng, outcomes = random.Random(0), set()
    with Server() as server:
        for _ in range(40):
            damaged = bytearray(whole)
            damaged[first + 60 + rng.randrange(1_200)] ^= 1 << rng.randrange(8)
            file.write_bytes(damaged)
            done = run("put", file, "--mode=replace", f"--server={server.url}")
            assert server.get("d").equals(pq.read_table(file)) if done.returncode == 0 else "corrupt" in done.stderr
            outcomes.add(done.returncode)
    assert outcomes == {0, 1}
