"""Mapped sources take no memory, and so may be larger than it."""

import numpy as np
import pyarrow as pa
from harness import FIXTURES, Server, images, write_ipc


def test_uncompressed_files_are_mapped_and_keep_their_version(tmp_path):
    table = images(3_000)
    pixels = table["image"].chunk(0).to_numpy_ndarray()
    np.save(tmp_path / "array.npy", pixels)
    pixels.tofile(tmp_path / "raw.bin")
    files = [write_ipc(tmp_path / "file.arrow", table, 500), write_ipc(tmp_path / "stream.arrows", table, 7)]
    files += [tmp_path / "array.npy", tmp_path / "raw.bin", FIXTURES / "safetensors/differing_rows.safetensors"]
    with (
        Server(*files, "--dtype=uint8", "--mmap", "--memory-limit=1MB") as mapped,
        Server(*files, "--dtype=uint8") as read,
    ):
        stats = mapped.stats()
        assert (stats["memory_used"], stats["memory_mapped"]) == (0, sum(file.stat().st_size for file in files))
        for name in read.names():
            assert mapped.get(name, version=read.describe(name)["version"]).equals(read.get(name))
        assert mapped.cost("array")["bytes_copied"] == 0


def test_what_cannot_be_mapped_is_read(tmp_path):
    table = images(100)
    with Server(write_ipc(tmp_path / "d.arrow", table, compression="zstd"), "--mmap") as server:
        assert server.get("d").equals(table)
        assert server.stats()["memory_mapped"] == 0


def test_the_last_row_of_more_than_four_billion_values(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "d.npy", "w+", np.uint8, (5 << 20, 32, 32))
    array[-1] = 7
    array.flush()
    (tmp_path / "s.toml").write_text('[[sources]]\npath = "d.npy"\nmmap = true\nversion = "unhashed"')
    with Server("--config", "s.toml", "--memory-limit=1MB", cwd=tmp_path) as server:
        got = server.get("d", start=len(array) - 2)["d"].combine_chunks()
        assert isinstance(got.type, pa.FixedShapeTensorType)
        assert np.array_equal(got.to_numpy_ndarray(), array[-2:])
