"""Single files: Arrow, Parquet and .npy, whole or damaged."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import FIXTURES, Server, assert_same_rows, failed_start, images, write_ipc


def test_a_name_comes_from_the_stem_or_is_given(tmp_path):
    odd = shutil.copy(FIXTURES / "npy/one_dim.npy", tmp_path / "a=b, ü.NPY")
    with Server(odd, f"train/x={FIXTURES / 'npy/c_order.npy'}") as server:
        assert server.names() == ["a=b, ü", "train/x"]
        assert server.get("train/x").column_names == ["c_order"]
    assert "two datasets" in failed_start(FIXTURES / "arrow/fixed.arrow", FIXTURES / "arrow/fixed.arrows")


def test_a_version_follows_the_contents_and_not_the_place(tmp_path):
    def version(path):
        with Server(f"d={path}") as server:
            return server.describe("d")["version"]

    (tmp_path / "moved").mkdir()
    for name, last in [("x.npy", 1), ("moved/x.npy", 1), ("y.npy", 1)]:
        np.save(tmp_path / name, [0, last])
    first = version(tmp_path / "x.npy")
    assert first == version(tmp_path / "moved/x.npy") != version(tmp_path / "y.npy")
    np.save(tmp_path / "x.npy", [0, 2])
    assert first != version(tmp_path / "x.npy")


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_parquet_in_every_codec(tmp_path, codec):
    table = images(300)
    pq.write_table(table, tmp_path / "d.parquet", compression=codec, row_group_size=128)
    with Server(tmp_path / "d.parquet") as server:
        assert server.get("d").equals(table)


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_one_large_batch_is_never_held_twice(tmp_path, codec):
    table = pa.table({"zeros": np.zeros(12_500_000)})
    with Server(write_ipc(tmp_path / "d.arrow", table, compression=codec), "--memory-limit", "110MB") as server:
        assert server.peak_resident() < 160e6
        assert_same_rows(server.get("d", start=12_499_000), table[12_499_000:])


@pytest.mark.parametrize(
    "name", ["arrow/fixed.arrow", "arrow/fixed.arrows", "arrow/fixed_zstd.parquet", "npy/c_order.npy"]
)
@pytest.mark.parametrize("kept", [0, 3, 20, 1_001, -3])
def test_a_truncated_file_ends_the_start(tmp_path, name, kept):
    path = tmp_path / os.path.basename(name)
    path.write_bytes((FIXTURES / name).read_bytes()[:kept])
    message = failed_start(path)
    assert str(path) in message and any(cause in message for cause in ["truncated", "corrupt", "empty"])


def test_what_is_no_data_file_is_named(tmp_path):
    assert "No such file" in failed_start(tmp_path / "missing.npy")
    (tmp_path / "notes.txt").write_text("hello")
    assert "format is unknown" in failed_start(tmp_path / "notes.txt")
    os.mkfifo(tmp_path / "pipe.arrows")
    assert "regular file" in failed_start(tmp_path / "pipe.arrows")
