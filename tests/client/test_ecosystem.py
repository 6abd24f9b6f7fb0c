"""A dataset in the hands of other libraries, and their data in `put`."""

import html
import tracemalloc

import duckdb
import h5py
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import slicewire
import torch
import xarray as xr
import zarr
from grids import weather
from harness import MB, Server, tensors

COUNT = 1_000
ODD_NAME = '<b onclick="x">it\'s</b>'
TABLE = pa.table(
    {
        "id": np.arange(COUNT),
        "single": np.where(np.arange(COUNT) % 9 == 0, np.nan, np.arange(COUNT) / 10).astype("f4"),
        "double": [None if at % 7 == 0 else float("nan") if at % 11 == 0 else at / 10 for at in range(COUNT)],
        ODD_NAME: [["it's", "<script>", "Zoë", None][at % 4] for at in range(COUNT)],
        "flag": np.arange(COUNT) % 3 == 0,
        "image": tensors(np.arange(COUNT * 6).reshape(COUNT, 2, 3)),
    }
)


@pytest.fixture(scope="module")
def client(either_path):
    with Server() as server:
        server.put("d", TABLE, 100)
        client = slicewire.connect(server.url)
        client.server = server
        yield client


def test_duckdb_polars_and_pyarrow_take_a_dataset_as_it_is(client):
    dataset = client["d"].select(where="id >= 10", columns=["id", "flag", "image"])
    expected = TABLE[10:].select(dataset.columns)
    assert pa.table(dataset).equals(expected) and pa.RecordBatchReader.from_stream(dataset).read_all().equals(expected)
    assert pl.DataFrame(dataset)["id"].to_list() == list(range(10, COUNT))
    assert duckdb.sql("select count(*) from dataset a join dataset b using (id) where a.flag").fetchall() == [(330,)]
    assert pa.table(dataset.select(where="id < 0")).schema == expected.schema
    client.put("again", dataset, mode="replace")
    assert client["again"].table().equals(expected)


def test_head_and_pandas(client):
    dataset = client["d"]
    assert dataset.columns == TABLE.column_names and dataset.head(3)["id"].to_pylist() == [0, 1, 2]
    frame = dataset.to_pandas(start=1)
    pd.testing.assert_frame_equal(frame.drop(columns="image"), TABLE[1:].drop_columns("image").to_pandas())
    assert list(frame) == dataset.columns and frame["image"][0].tolist() == [[6, 7, 8], [9, 10, 11]]
    assert dataset.to_pandas(stop=0).shape == (0, 6) and dataset.to_pandas(columns=["image"]).shape == (COUNT, 1)


def test_a_notebook_gets_names_and_values_as_text(client):
    page = client["d"]._repr_html_()
    assert html.escape(ODD_NAME) in page and "&lt;script&gt;" in page and "1,000 rows" in page
    assert "<script>" not in page and "<b onclick" not in page


@pytest.mark.parametrize(
    ("predicate", "is_pushed"),
    [
        (pl.col("id") < 10, True),
        (pl.col("id").is_between(5, 9, "left") | (pl.col("id") == 500), True),
        (pl.col("single") <= 0.3, True),
        (pl.col("single") > 90.1, True),
        (pl.col("double") >= 90.1, True),
        (pl.col("double").is_null() & pl.col("flag"), True),
        (pl.col(ODD_NAME) == "it's", True),
        (pl.col(ODD_NAME) > "Z", True),
        (pl.col("id").is_in([3, 5, 700]), True),
        (pl.col("id") % 2 == 0, False),
        ((pl.col("id") < 10) | (pl.col("id") % 2 == 0), False),
        (~(pl.col("double") > 5), True),
        (pl.col(ODD_NAME).is_in(["Zoë", None], nulls_equal=True), False),
    ],
)
def test_a_polars_scan_has_the_server_choose_columns_and_rows(client, predicate, is_pushed):
    expected, frame = pl.DataFrame(TABLE).filter(predicate).select("id"), client["d"].scan_polars()
    with client.server.span() as span:
        assert frame.filter(predicate).select("id").collect().equals(expected)
    assert (
        span["rows"] == (len(expected) if is_pushed else COUNT)
        and span["bytes_copied"] + span["bytes_shared"] < 20 * COUNT
    )


def test_a_polars_scan_with_limits_counts_and_shaped_rows(client):
    frame, whole = client["d"].scan_polars(), pl.DataFrame(TABLE).lazy()
    queries = [
        lambda it: it.head(7).select("id"),
        lambda it: it.head(7).filter(pl.col("flag")).select("id"),
        lambda it: it.filter(pl.col("flag")).head(7).select("id"),
        lambda it: it.select(pl.len()),
        lambda it: it.filter(pl.col("id") > 5).select(pl.len()),
        lambda it: it.filter(pl.col("id") < 0).select("flag", "id"),
    ]
    for query in queries:
        assert query(frame).collect().equals(query(whole).collect())
    mixed = slicewire.mix([(client["d"], 1), (client["d"], 3)], 100).select(row_number="row")
    for dataset in [mixed, client["d"].select(row_number="row")]:
        query = dataset.scan_polars().filter(pl.col("id") < 30, pl.col("row") > 3).select("row")
        assert query.collect()["row"].to_list() == [row for row in dataset["row"] if 3 < row < 30]


class OnlyAnArray:
    def __array__(self, dtype=None, copy=None):
        return np.arange(6).reshape(3, 2)


@pytest.mark.filterwarnings("ignore")
def test_put_takes_any_array(client, tmp_path):
    values = np.asarray(OnlyAnArray())
    with h5py.File(tmp_path / "d.h5", "w") as file, netCDF4.Dataset(tmp_path / "d.nc", "w") as netcdf:
        file["data"] = values.astype(">i8")
        netcdf.createDimension("row", 3), netcdf.createDimension("x", 2)
        netcdf.createVariable("data", "i8", ["row", "x"])[:] = values
        zarr.save_group(tmp_path / "d.zarr", data=values)
        group = zarr.open_group(tmp_path / "d.zarr")
        arrays = [values, OnlyAnArray(), torch.tensor(values), xr.DataArray(values), file["data"], group["data"]]
        for data in [
            *arrays,
            netcdf["data"],
            *({"data": array} for array in arrays),
            file,
            group,
            iter([values[:1], values[1:]]),
        ]:
            client.put("up", data, mode="replace")
            assert np.array_equal(client["up"]["data"], values), data
        client.put("up", {"data": file["data"]}, mode="append")
        assert len(client["up"]) == 6
        for wrong in [{"data": file["data"], "y": [1]}, np.float32(1), {"data": file.create_dataset("one", data=1)}]:
            with pytest.raises(slicewire.InvalidRequest):
                client.put("up", wrong, mode="replace")
    client.put("up", pd.Series([1, None], dtype="Int64"), mode="replace")
    assert client["up"].table().to_pydict() == {"data": [1, None]}


def test_put_takes_xarray_along_its_time(client):
    data = weather().transpose("lon", "time", ...)
    with pytest.raises(slicewire.InvalidRequest, match="land"):
        client.put("up", data, mode="replace")
    client.put("up", data.drop_vars("land"), mode="replace")
    got = client["up"][:]
    assert list(got) == ["t2m", "wind", "station", "time"]
    for name, values in got.items():
        np.testing.assert_array_equal(values, data[name].transpose("time", ...).values)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("library", ["h5py", "zarr", "xarray"])
def test_put_never_holds_a_stored_array_whole(client, tmp_path, library):
    shape = {"shape": (300, 1_000, 1_000), "chunks": (4, 1_000, 1_000), "dtype": "u1"}
    with h5py.File(tmp_path / "d.h5", "w") as file:
        array = file.create_dataset("x", **shape)
        if library != "h5py":
            array = zarr.open_group(tmp_path / "d.zarr").create_array("x", **shape, dimension_names=["time", "y", "z"])
        array[299, 5, 5] = 9
        data = xr.open_dataset(tmp_path / "d.zarr") if library == "xarray" else {"x": array}
        tracemalloc.start()
        client.put("up", data, mode="replace")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert 10 * MB < peak < 150 * MB and client["up"][299]["x"][5, 5] == 9
    client.drop("up")


def test_put_takes_a_hugging_face_dataset_in_its_present_order(client):
    import datasets

    dataset = datasets.Dataset.from_dict({"id": range(2_500), "tokens": [[at] * (at % 3) for at in range(2_500)]})
    chosen = dataset.shuffle(0).select(range(2_100)).with_format("torch")
    for data in [chosen, chosen.with_format(None).to_iterable_dataset(), chosen.select([])]:
        client.put("up", data, mode="replace")
        assert client["up"].table().to_pylist() == list(data.with_format(None))
