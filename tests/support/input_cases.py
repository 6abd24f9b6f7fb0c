"""Ordinary files and folders, each with what a server should make of it."""

import json
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Expected:
    args: list[str]
    """For `slicewire serve`."""
    datasets: dict[str, Columns] | None = None
    """Every name that is served. Only the listed columns are compared."""
    classes: list[str] | None = None
    """The class names in each dataset's schema."""
    refusal: str | None = None
    """The start must fail, with this word in its message."""


Case = Callable[[Path], Expected]
CASES: dict[str, Case] = {}


def case(function: Case) -> Case:
    CASES[function.__name__] = function
    return function


# Writers


def write(path: Path, content: bytes | str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def parquet(path: Path, table: pa.Table | Mapping[str, Any]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path)
    return path


def npy(path: Path, array: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


def npy_with_header(path: Path, header: str, array: Any) -> Path:
    """Version 1.0, padded to 16 bytes as it once was."""
    text = (header + " " * (-(len(header) + 11) % 16) + "\n").encode()
    return write(path, b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text + array.tobytes())


def images(folder: Path, *names: str) -> list[bytes]:
    """Gives the bytes of each, which are its name, so that a misplaced row shows."""
    return [write(folder / name, name).read_bytes() for name in names]


def shards(folder: Path, *parts: pa.Array) -> Expected:
    """One shard for each part of a column, and the expectation that they are joined in order."""
    for number, part in enumerate(parts):
        parquet(folder / f"part-{number}.parquet", {"x": part})
    return Expected([f"d={folder}"], {"d": {"x": [row for part in parts for row in part.to_pylist()]}})


def hub(folder: Path, splits: dict[str, Columns]) -> dict[str, Columns]:
    """Writes one shard for each `CONFIG/SPLIT`, and gives them under their served names."""
    for name, columns in splits.items():
        parquet(folder / f"{name}-00000-of-00001.parquet", columns)
    return {f"d/{name}": columns for name, columns in splits.items()}


def hub_card(folder: Path, configs: dict[str, dict[str, str]]) -> None:
    """A README whose front matter gives a glob for each split of each config."""
    lines = ["---", "configs:"]
    for config, splits in configs.items():
        lines += [f"- config_name: {config}", "  data_files:"]
        for split, glob in splits.items():
            lines += [f"  - split: {split}", f"    path: {glob}"]
    write(folder / "README.md", "\n".join([*lines, "---", "", "# A dataset", ""]))


def sink_log(path: Path, *uris: str) -> None:
    """One batch in the log of a Spark streaming sink."""
    entries = [json.dumps({"path": uri, "isDir": False, "action": "add"}) for uri in uris]
    write(path, "\n".join(["v1", *entries]))


def llmc(path: Path, magic: int, version: int, tokens: Any) -> Path:
    header = np.zeros(256, "<i4")
    header[:3] = magic, version, len(tokens)
    return write(path, header.tobytes() + tokens.tobytes())


def megatron(path: Path, dtype: str, sequences: list[list[int]]) -> Path:
    """Writes the tokens, and their `.idx` with one document for each sequence."""
    lengths = np.array([len(sequence) for sequence in sequences], "<i4")
    offsets = ((np.cumsum(lengths) - lengths) * np.dtype(dtype).itemsize).astype("<i8")
    documents = np.arange(len(sequences) + 1, dtype="<i8")
    head = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, {"<u2": 8, "<i4": 4}[dtype], len(lengths), len(documents))
    write(path.with_suffix(".idx"), head + lengths.tobytes() + offsets.tobytes() + documents.tobytes())
    return write(path, b"".join(np.array(sequence, dtype).tobytes() for sequence in sequences))


# Shards that should join


@case
def null_column_shard(folder: Path) -> Expected:
    """pandas and Polars give the type null to a column that is all None in one shard."""
    return shards(folder, pa.nulls(2), pa.array(["a", None, "b"]))


@case
def zero_row_shard(folder: Path) -> Expected:
    """A filter leaves one pandas partition empty, so its object columns have no type."""
    return shards(folder, pa.array(["a", "b"]), pa.nulls(0), pa.array(["c"]))


@case
def empty_list_shard(folder: Path) -> Expected:
    """pyarrow infers list<null> for a shard in which every list is empty."""
    return shards(folder, pa.array([[], []]), pa.array([[1, 2], [3]]))


@case
def large_offsets_shard(folder: Path) -> Expected:
    """Polars writes 64-bit offsets where pyarrow writes 32-bit ones."""
    small = pa.schema({"text": pa.string(), "ids": pa.list_(pa.int64())})
    large = pa.schema({"text": pa.large_string(), "ids": pa.large_list(pa.int64())})
    parquet(folder / "part-0.parquet", pa.table([["a", "b"], [[1], [2, 3]]], schema=small))
    parquet(folder / "part-1.parquet", pa.table([["c"], [[4]]], schema=large))
    return Expected([f"d={folder}"], {"d": {"text": ["a", "b", "c"], "ids": [[1], [2, 3], [4]]}})


@case
def category_width_shard(folder: Path) -> Expected:
    """pandas gives each shard's categories the narrowest keys that fit."""
    few = pa.array(["a", "b", "a"], pa.dictionary(pa.int8(), pa.string()))
    many = pa.array([f"c{number}" for number in range(200)], pa.dictionary(pa.int16(), pa.string()))
    return shards(folder, few, many)


@case
def struct_order_shard(folder: Path) -> Expected:
    """A struct inferred from dicts or JSON has its fields in the order in which they first came."""
    wide, high = ("width", pa.int64()), ("height", pa.int64())
    first = pa.array([{"width": 1, "height": 2}], pa.struct([wide, high]))
    return shards(folder, first, pa.array([{"width": 3, "height": 4}], pa.struct([high, wide])))


@case
def nullable_flag(folder: Path) -> Expected:
    """Spark marks a column as required in one write, and a later write has nulls in it."""
    required = pa.schema([pa.field("x", pa.int64(), nullable=False)])
    parquet(folder / "part-0.parquet", pa.table([[1, 2]], schema=required))
    parquet(folder / "part-1.parquet", {"x": [None, 4]})
    return Expected([f"d={folder}"], {"d": {"x": [1, 2, None, 4]}})


@case
def hive_leading_zeros(folder: Path) -> Expected:
    """A table is partitioned by a string column of postal codes."""
    parquet(folder / "zip=01234/part-0.parquet", {"x": [1]})
    parquet(folder / "zip=1234/part-0.parquet", {"x": [1]})
    parquet(folder / "zip=56789/part-0.parquet", {"x": [2]})
    return Expected([f"d={folder}"], {"d": {"zip": ["01234", "1234", "56789"], "x": [1, 1, 2]}})


@case
def hive_underscore_key(folder: Path) -> Expected:
    """Spark partitions by a column whose name starts with an underscore, and reads such folders back."""
    parquet(folder / "_day=1/part-0.parquet", {"x": [10, 11]})
    parquet(folder / "_day=2/part-0.parquet", {"x": [20]})
    write(folder / "_SUCCESS", "")
    return Expected([f"d={folder}"], {"d": {"x": [10, 11, 20], "_day": [1, 1, 2]}})


@case
def spark_committed(folder: Path) -> Expected:
    """An overwrite on Databricks lists the old parts as removed, and leaves them until a vacuum."""
    removed: list[str] = []
    for transaction, rows in {1001: [1, 2], 1002: [3, 4, 5]}.items():
        name = f"part-00000-tid-{transaction}-00000000-0000-4000-8000-00000000{transaction}-1-1-c000.snappy.parquet"
        parquet(folder / name, {"x": rows})
        write(folder / f"_started_{transaction}", "")
        write(folder / f"_committed_{transaction}", json.dumps({"added": [name], "removed": removed}))
        removed = [name]
    write(folder / "_SUCCESS", "")
    return Expected([f"d={folder}"], {"d": {"x": [3, 4, 5]}})


@case
def spark_metadata(folder: Path) -> Expected:
    """A Spark streaming task is tried again, and its first file stays although the sink's log omits it."""
    for batch, rows in enumerate([[1, 2], [3]]):
        part = parquet(folder / f"part-00000-a{batch}-c000.snappy.parquet", {"x": rows})
        sink_log(folder / f"_spark_metadata/{batch}", part.as_uri())
    parquet(folder / "part-00000-b1-c000.snappy.parquet", {"x": [3]})
    return Expected([f"d={folder}"], {"d": {"x": [1, 2, 3]}})


# The Hub, and splits


@case
def hub_configs(folder: Path) -> Expected:
    """`push_to_hub` gives each config a folder, and two configs may hold the same questions."""
    splits = {
        "main/train": {"question": ["q1", "q2"], "answer": ["a1", "a2"]},
        "main/test": {"question": ["q3"], "answer": ["a3"]},
        "socratic/train": {"question": ["q1", "q2"], "answer": ["why a1", "why a2"]},
        "socratic/test": {"question": ["q3"], "answer": ["why a3"]},
    }
    return Expected([f"d={folder}"], hub(folder, splits))


@case
def hub_configs_differ(folder: Path) -> Expected:
    """A benchmark on the Hub has a config for each task, with columns of its own."""
    splits: dict[str, Columns] = {
        "grammar/train": {"sentence": ["s1", "s2"], "label": [0, 1]},
        "grammar/test": {"sentence": ["s3"], "label": [1]},
        "similarity/train": {"first": ["f1"], "second": ["g1"], "score": [0.5]},
        "similarity/test": {"first": ["f2"], "second": ["g2"], "score": [1.5]},
    }
    return Expected([f"d={folder}"], hub(folder, splits))


@case
def hub_readme_configs(folder: Path) -> Expected:
    """A corpus on the Hub declares in its README a `sample` config, which repeats some of `default`."""
    datasets, cards = {}, {}
    for config, place, train, test in [("default", "data", [1, 2, 3, 4], [5, 6]), ("sample", "sample", [2], [6])]:
        cards[config] = {split: f"{place}/{split}-*" for split in ("train", "test")}
        hub(folder, {f"{place}/train": {"id": train}, f"{place}/test": {"id": test}})
        datasets |= {f"d/{config}/train": {"id": train}, f"d/{config}/test": {"id": test}}
    hub_card(folder, cards)
    return Expected([f"d={folder}"], datasets)


@case
def split_word_in_shard_name(folder: Path) -> Expected:
    """A crawl names each shard for its site or topic, and some of those contain a split's word."""
    for number, name in enumerate(["dev.to", "news", "test-prep"]):
        parquet(folder / f"{name}-0.parquet", {"x": [number]})
    return Expected([f"d={folder}"], refusal="split")


# Images


@case
def image_metadata_csv(folder: Path) -> Expected:
    """Hugging Face's image folders keep captions in `metadata.csv`, in any order."""
    pictures = images(folder, "a.png", "b.png")
    write(folder / "metadata.csv", 'file_name,text\nb.png,"a dog, asleep"\na.png,a cat\n')
    return Expected([f"d={folder}"], {"d": {"text": ["a cat", "a dog, asleep"], "image": pictures}})


@case
def image_tiny_imagenet(folder: Path) -> Expected:
    """Tiny ImageNet keeps all validation images in `val/images`, with their classes in a text file."""
    train = images(folder, "train/n01/images/n01_0.JPEG", "train/n02/images/n02_0.JPEG")
    val = images(folder, "val/images/val_0.JPEG", "val/images/val_1.JPEG")
    for name in ("n01", "n02"):
        write(folder / f"train/{name}/{name}_boxes.txt", f"{name}_0.JPEG\t0\t0\t3\t3\n")
    write(folder / "val/val_annotations.txt", "val_0.JPEG\tn02\t0\t0\t3\t3\nval_1.JPEG\tn01\t0\t0\t3\t3\n")
    write(folder / "wnids.txt", "n02\nn01\n")
    # The annotations are a format of one dataset alone, so no label is asked for, only no wrong one.
    datasets = {"d/train": {"label": [0, 1], "image": train}, "d/val": {"label": [None, None], "image": val}}
    return Expected([f"d={folder}"], datasets, classes=["n01", "n02"])


@case
def image_wrapped_splits(folder: Path) -> Expected:
    """An archive unpacks into one more folder, above its splits."""
    train = images(folder, "data/train/cat/0.png", "data/train/dog/0.png")
    test = images(folder, "data/test/cat/1.png")
    datasets = {"d/train": {"label": [0, 1], "image": train}, "d/test": {"label": [0], "image": test}}
    return Expected([f"d={folder}"], datasets, classes=["cat", "dog"])


@case
def image_coco_years(folder: Path) -> Expected:
    """COCO names its splits with a year, and has no class folders."""
    train, val = images(folder, "train2017/01.jpg", "train2017/02.jpg"), images(folder, "val2017/03.jpg")
    datasets = {"d/train2017": {"label": [None, None], "image": train}, "d/val2017": {"label": [None], "image": val}}
    return Expected([f"d={folder}"], datasets)


@case
def image_prefixed_splits(folder: Path) -> Expected:
    """Many sets on Kaggle put a prefix before the names of their splits."""
    train = images(folder, "seg_train/forest/0.jpg", "seg_train/sea/1.jpg")
    test = images(folder, "seg_test/sea/2.jpg")
    datasets = {"d/seg_train": {"label": [0, 1], "image": train}, "d/seg_test": {"label": [1], "image": test}}
    return Expected([f"d={folder}"], datasets, classes=["forest", "sea"])


@case
def image_underscore_class(folder: Path) -> Expected:
    """Crops made for a detector have a class `__background__`, which torchvision counts like any other."""
    pictures = images(folder, "__background__/0.png", "cat/0.png", "dog/0.png")
    datasets = {"d": {"label": [0, 1, 2], "image": pictures}}
    return Expected([f"d={folder}"], datasets, classes=["__background__", "cat", "dog"])


# Arrays and tokens


@case
def npy_python2_header(folder: Path) -> Expected:
    """NumPy under Python 2 wrote the shape as longs, and NumPy still reads that."""
    header = "{'descr': '<i4', 'fortran_order': False, 'shape': (2L, 3L), }"
    path = npy_with_header(folder / "x.npy", header, np.arange(6, dtype="<i4"))
    return Expected([f"d={path}"], {"d": {"x": [[0, 1, 2], [3, 4, 5]]}})


@case
def npy_column_folders(folder: Path) -> Expected:
    """CLIP embedding tools write a folder of shards for each column, and one for the rows' metadata."""
    vectors, captions = np.arange(6, dtype=np.float32).reshape(3, 2), ["a", "b", "c"]
    for number, rows in enumerate([slice(0, 2), slice(2, 3)]):
        npy(folder / f"img_emb/img_emb_{number}.npy", vectors[rows])
        npy(folder / f"text_emb/text_emb_{number}.npy", vectors[rows] + 10)
        parquet(folder / f"metadata/metadata_{number}.parquet", {"caption": captions[rows]})
    columns = {"img_emb": vectors.tolist(), "text_emb": (vectors + 10).tolist(), "caption": captions}
    return Expected([f"d={folder}"], {"d": columns})


@case
def raw_npy_tokens(folder: Path) -> Expected:
    """Tokenisers that fill an `np.memmap` often name it `.npy`, although it has no header."""
    tokens = [464, 2068, 7586, 21831, 18045, 625, 262, 50256]
    path = write(folder / "tokens.npy", np.array(tokens, "<u2").tobytes())
    return Expected([f"d={path}", "--dtype", "uint16"], {"d": {"tokens": tokens}})


@case
def llmc_header(folder: Path) -> Expected:
    """llm.c puts 256 int32 values before its tokens."""
    tokens = [50256, 464, 2068, 7586]
    path = llmc(folder / "tokens.bin", 20240520, 1, np.array(tokens, "<u2"))
    return Expected([f"d={path}", "--dtype", "uint16"], {"d": {"tokens": tokens}})


@case
def megatron_idx(folder: Path) -> Expected:
    """Megatron keeps the type and the bounds of its sequences in an `.idx` beside the tokens."""
    sequences = [[5, 6, 7], [50256], [8, 9]]
    path = megatron(folder / "corpus_text_document.bin", "<u2", sequences)
    return Expected([f"d={path}"], {"d": {"tokens": sequences}})


@case
def footer_rows_zero(folder: Path) -> Expected:
    """Some Parquet writers leave the file's row count at 0, and pyarrow goes by the row groups."""
    path = parquet(folder / "x.parquet", {"x": [1, 2, 3, 4, 5]})
    data = path.read_bytes()
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    # In compact Thrift: the next field as an i64, five in zigzag form, and the list of row groups.
    write(path, data[:footer] + data[footer:].replace(b"\x16\x0a\x19", b"\x16\x00\x19", 1))
    assert (pq.read_metadata(path).num_rows, len(pq.read_table(path))) == (0, 5)
    return Expected([f"d={path}"], {"d": {"x": [1, 2, 3, 4, 5]}})


@case
def lerobot_v3(folder: Path) -> Expected:
    """LeRobot keeps frames under `data`, and tables of tasks and episodes under `meta`."""
    frames: Columns = {"action": [[0.5, 1.0], [1.5, 2.0], [2.5, 3.0]], "episode_index": [0, 0, 1], "index": [0, 1, 2]}
    info = {
        "codebase_version": "v3.0",
        "total_episodes": 2,
        "total_frames": 3,
        "fps": 30,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    }
    write(folder / "meta/info.json", json.dumps(info))
    parquet(folder / "meta/tasks.parquet", {"task_index": [0], "task": ["lift the cube"]})
    parquet(folder / "meta/episodes/chunk-000/file-000.parquet", {"episode_index": [0, 1], "length": [2, 1]})
    parquet(folder / "data/chunk-000/file-000.parquet", frames)
    return Expected([f"d={folder}"], {"d": frames})
