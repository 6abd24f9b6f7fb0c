"""Data that is several times a small memory limit."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS, GROUP_ROWS, ROW_BYTES = 200_000, 500, 512
LIMIT = "--memory-limit=24MiB"


def expected_pixels(ids):
    """Each row can be told from every other, all along its length."""
    return np.asarray(ids, np.uint64)[:, None] * np.arange(1, 2 * ROW_BYTES // 8, 2, np.uint64)


def write_shards(folder, files=4):
    """102 MB in 400 row groups, sorted by `label`."""
    folder.mkdir()
    for number, ids in enumerate(np.array_split(np.arange(ROWS), files)):
        # A debug build would take many times as long to decode lists.
        pixels = pa.Array.from_buffers(pa.binary(ROW_BYTES), len(ids), [None, pa.py_buffer(expected_pixels(ids))])
        table = pa.table({"id": ids, "label": ids * 10 // ROWS, "pixels": pixels})
        options = {
            "write_statistics": ["id", "label"],
            "row_group_size": GROUP_ROWS,
            "use_dictionary": False,
            "write_page_checksum": True,
        }
        pq.write_table(table, folder / f"part-{number}.parquet", compression="none", **options)
    return folder


def stored_bytes(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def checked_ids(batches):
    """Of NumPy or torch batches, whose pixels it checks."""
    ids = []
    for batch in batches:
        ids += (own := np.asarray(batch["id"])).tolist()
        assert b"".join(batch["pixels"]) == expected_pixels(own).tobytes()
    return ids
