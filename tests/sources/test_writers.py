"""What real writers store is served whole and unchanged."""

import datetime
import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import FIXTURES, Server, assert_same_rows, failed_start, write_ipc

NAME, METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"
TABLES = [
    path
    for folder in ["arrow", "frames", "hf", "ray/2.61.0", "ray_edge"]
    for path in sorted((FIXTURES / folder).glob("*.*"))
]
PICKLED = [path for release in ["2.50.0", "2.7.1"] for path in sorted((FIXTURES / "ray" / release).iterdir())]
REFUSED = {"complex64": "complex", "bfloat16": "V2", "scalar": "row axis", "object": "pickle"}
ARRAYS = [path for path in sorted((FIXTURES / "npy").iterdir()) if path.stem not in REFUSED]
MEMBERS = [*sorted((FIXTURES / "npz").iterdir()), *sorted((FIXTURES / "safetensors").iterdir())]


def name_of(path):
    return str(path.relative_to(FIXTURES))


@pytest.fixture(scope="module", params=[[], ["--mmap"]], ids=["read", "mapped"])
def served(request):
    with Server(*(f"{name_of(path)}={path}" for path in TABLES + PICKLED + ARRAYS + MEMBERS), *request.param) as server:
        yield server


def read_with_pyarrow(path):
    if path.suffix == ".parquet":
        return pq.ParquetFile(path).read()
    return (pa.ipc.open_stream if path.suffix == ".arrows" else pa.ipc.open_file)(path).read_all()


def as_numpy(column):
    if isinstance(column.type, pa.FixedShapeTensorType):
        values = column.combine_chunks().storage.flatten().to_numpy(zero_copy_only=False)
        return values.reshape(len(column), *column.type.shape)
    return column.to_numpy()


def assert_same_arrays(table, arrays):
    assert table.column_names == list(arrays)
    for name, expected in arrays.items():
        got = as_numpy(table[name])
        assert got.shape == expected.shape and np.array_equal(got, expected, equal_nan=expected.dtype.kind in "Mm")
        assert expected.dtype.kind in "USMm" or got.dtype == expected.dtype.newbyteorder("=")


@pytest.mark.parametrize("path", TABLES, ids=name_of)
def test_a_table_is_what_pyarrow_reads(served, path):
    expected, got = read_with_pyarrow(path), served.get(name_of(path))
    got.validate(full=True)
    if name_of(path) == "frames/polars.parquet":  # pyarrow narrows the dictionary that the file declares
        declared = expected.field("kind").with_type(pa.dictionary(pa.uint32(), pa.large_string()))
        expected = expected.cast(expected.schema.set(4, declared))
    # Parquet's readers name list items as they like, so only an IPC schema can be compared to the letter.
    assert got.schema.equals(expected.schema, check_metadata=path.suffix != ".parquet")
    assert [field.metadata or {} for field in got.schema] == [field.metadata or {} for field in expected.schema]
    assert (got.schema.metadata or {}) == (expected.schema.metadata or {})
    assert got.to_pylist() == expected.to_pylist()
    assert served.get(name_of(path), start=min(3, len(got)), stop=26).to_pylist() == expected[3:26].to_pylist()


@pytest.mark.parametrize("path", PICKLED, ids=name_of)
def test_pickled_ray_shapes_are_served_as_current_ray_writes_them(served, path):
    got, current = served.get(name_of(path)), served.get(f"ray/2.61.0/{path.name}")
    assert got.to_pylist() == current.to_pylist()
    for mine, theirs in zip(got.schema, current.schema):
        if (path.parent.name, path.stem) == ("2.7.1", "wide_dims") and mine.name != "id":
            assert mine.metadata == theirs.metadata | {NAME: b"ray.data.arrow_tensor"}
        else:
            assert (mine.metadata, mine.type) == (theirs.metadata, theirs.type)


def test_any_other_pickle_is_refused_and_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    field = pa.field("x", pa.int8(), metadata={NAME: b"ray.data.arrow_tensor", METADATA: pickle.dumps(Touch())})
    assert "pickle" in failed_start(write_ipc(tmp_path / "d.arrow", pa.table([[1]], pa.schema([field]))))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "column", "dtype", "shape"),
    [
        ("arrow/fixed_permutation.parquet", "tensor", "float32", [2, 3, 4]),
        ("arrow/fixed_bool.arrow", "tensor", "bool", [5, 7]),
        ("arrow/variable.arrow", "tensor", "float32", [None, 3]),
        ("arrow/embeddings.parquet", "embedding", "float32", [16]),
        ("arrow/fixed_no_arrow_schema.parquet", "tensor", "float32", [None]),
        ("arrow/mixed.arrow", "string", "string", []),
        ("ray/2.7.1/v1.parquet", "tensor", "float32", [2, 3, 4]),
        ("ray/2.50.0/wide_dims.arrow", "tensor", "uint8", [1, 224, 2, 1]),
        ("ray/2.61.0/variable.parquet", "tensor", "float32", [None, None]),
        ("hf/arrays.parquet", "cube", "uint8", [2, 3, 4]),
        ("hf/arrays.parquet", "dynamic", "float32", [None, 3]),
        ("frames/polars.arrow", "tensor", "float32", [2, 3, 4]),
        ("npy/zero_width.npy", "zero_width", "float32", [0, 4]),
    ],
)
def test_describe_knows_each_encoding(served, name, column, dtype, shape):
    assert {"name": column, "dtype": dtype, "shape": shape} in served.describe(name)["columns"]


@pytest.mark.parametrize("path", ARRAYS, ids=name_of)
def test_an_array_is_what_numpy_reads(served, path):
    array = np.load(path)
    columns = {name: array[name] for name in array.dtype.names} if array.dtype.names else {path.stem: array}
    assert_same_arrays(served.get(name_of(path)), columns)


@pytest.mark.parametrize("name", REFUSED)
def test_what_arrow_cannot_hold_is_refused(name):
    message = failed_start(FIXTURES / f"npy/{name}.npy")
    assert f"{name}.npy" in message and REFUSED[name] in message


def test_awkward_arrays(tmp_path):
    ramp = np.arange(7 * 30).reshape(7, 2, 3, 5)
    padded = np.zeros((7, 2), np.dtype([("é", "u1"), ("b", ">f8", (3,)), ("c", [("d", "?")])], align=True), order="F")
    padded["b"], padded["c"]["d"] = ramp[:, :, :, 0], ramp[:, :, 0, 0] % 2
    arrays = {
        "fortran_bool": np.asfortranarray(ramp % 3 == 0),
        "fortran_big": np.asfortranarray(ramp.astype(">u2")),
        "fortran_tall": np.asfortranarray(np.arange(600_000).reshape(-1, 2)),
        "text": ramp.astype(">U3"),
        "bytes": np.array([b"a\0b", b"", b"\xff"]),
        "months": np.array(["2021-10", "NaT", "1900-02"], "M8[M]"),
        "minutes": np.array([5, -7], "m8[m]"),
    }
    for name, array in {**arrays, "padded": padded}.items():
        np.save(tmp_path / name, array)
    with Server(*tmp_path.iterdir()) as server:
        for name, array in arrays.items():
            assert_same_arrays(server.get(name), {name: array})
        assert_same_arrays(server.get("padded"), {"é": padded["é"], "b": padded["b"], "c.d": padded["c"]["d"]})


def test_npz_members_are_columns_or_datasets(served):
    for name in ["stored", "compressed", "positional"]:
        assert_same_arrays(served.get(f"npz/{name}.npz"), dict(np.load(FIXTURES / f"npz/{name}.npz")))
    for member, array in np.load(FIXTURES / "npz/mnist_style.npz").items():
        assert_same_arrays(served.get(f"npz/mnist_style.npz/{member}"), {member: array})


def test_safetensors_members_are_columns_or_datasets(served):
    def ramp(dtype, *shape):
        return np.arange(np.prod(shape)).reshape(shape).astype(dtype)

    floats = {"f32": ramp("f4", 37, 2, 3, 4), "f16": ramp("f2", 37, 2, 3, 4)}
    table = served.get("safetensors/same_rows.safetensors")
    assert_same_arrays(table, {"id": ramp("i8", 37), **floats, "mask": ramp("i8", 37, 5, 7) % 3 == 0})
    assert table.schema.metadata == {b"format": b"np"}
    widened = served.get("safetensors/bfloat16.safetensors")
    assert_same_arrays(widened, {"id": ramp("i8", 37), "bf16": ramp("f4", 37, 2, 3)})
    weights = {"embed.weight": ramp("f4", 37, 16), "head.bias": ramp("f4", 11), "scale": np.array([7], "f4")}
    for member, array in weights.items():
        assert_same_arrays(served.get(f"safetensors/differing_rows.safetensors/{member}"), {member: array})


def test_a_token_file_needs_its_dtype(tmp_path):
    tokens = np.array([0xFFFF, 0xFFFF, 50_256, 7], "<u2")
    (path := tmp_path / "train.bin").write_bytes(b"head" + tokens.tobytes())
    with Server(path, "--dtype", "uint16", "--header-bytes", 4) as server:
        assert_same_arrays(server.get("train"), {"train": tokens})
        version = server.describe("train")["version"]
    with Server(path, "--dtype", "int16", "--header-bytes", 4) as server:
        assert server.describe("train")["version"] != version
    assert "--dtype" in failed_start(path)
    assert "whole number" in failed_start(path, "--dtype", "uint64")
    assert "--header-bytes 99" in failed_start(path, "--dtype", "uint16", "--header-bytes", 99)


@pytest.mark.parametrize("suffix", [".arrow", ".arrows"])
@pytest.mark.parametrize("legacy", [False, True])
def test_old_ipc_versions(tmp_path, suffix, legacy):
    table = read_with_pyarrow(FIXTURES / "arrow/mixed.arrow").drop_columns(["run_end"])
    options = {"metadata_version": pa.ipc.MetadataVersion.V4, "use_legacy_format": legacy}
    with Server(write_ipc(tmp_path / f"d{suffix}", table, **options)) as server:
        assert_same_rows(server.get("d"), table)


@pytest.mark.parametrize("suffix", [".arrow", ".arrows"])
def test_dictionary_deltas_take_no_more_than_their_rows(tmp_path, suffix):
    words = pa.array([f"{at:01000}" for at in range(1_000)])
    parts = [pa.DictionaryArray.from_arrays(pa.array([0, end - 1]), words[:end]) for end in range(5, 1_001, 5)]
    table = pa.table({"word": pa.chunked_array(parts)})
    with Server(write_ipc(tmp_path / f"d{suffix}", table, emit_dictionary_deltas=True), "--memory-limit=9MB") as server:
        assert_same_rows(server.get("d"), table)


def test_columns_that_share_one_dictionary(tmp_path):
    words = pa.array(["x", "y", "z"])
    table = pa.table(
        {name: pa.DictionaryArray.from_arrays(keys, words) for name, keys in {"a": [0, 1], "b": [2, 0]}.items()}
    )
    stream = write_ipc(tmp_path / "d.arrows", table).read_bytes()
    schema, first, _second, batch = (bytes(message.serialize()) for message in pa.ipc.MessageReader.open_stream(stream))
    shared = schema.replace((1).to_bytes(8, "little"), bytes(8), 1) + first + batch
    assert pa.ipc.open_stream(io.BytesIO(shared)).read_all().equals(table)
    (tmp_path / "d.arrows").write_bytes(shared)
    with Server(tmp_path / "d.arrows") as server:
        assert server.get("d").equals(table)
        assert "d.arrows" in server.log_lines("no end marker")[0]


def test_parquet_types_that_are_easily_misread(tmp_path):
    def categories(*values):
        return pa.DictionaryArray.from_arrays([1, 0], list(values), ordered=True)

    times = pa.array([0, 86_400], pa.timestamp("s", "Asia/Tokyo"))
    pandas = pa.table(
        {
            "stars": categories(1, 2),
            "flag": categories(False, True),
            "at": times,
            "ats": pa.ListArray.from_arrays([0, 1, 2], times),
        }
    )
    pq.write_table(pandas, tmp_path / "pandas.parquet")
    spark = pa.table({"until": [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)]})
    pq.write_table(spark, tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    duckdb = FIXTURES / "duckdb_types.parquet"
    with Server(*tmp_path.iterdir(), duckdb) as server:
        assert server.get("pandas").equals(pq.read_table(tmp_path / "pandas.parquet"))
        assert server.get("spark").equals(spark)
        assert server.get("duckdb_types").equals(pq.read_table(duckdb))
