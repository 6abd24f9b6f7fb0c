"""Gridded data as xarray holds it, and what a server makes of it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}


def weather(steps=12, start="2020-01-01", shape=(6, 10), seed=0):
    rng = np.random.default_rng(seed)
    t2m = (280 + 10 * rng.standard_normal((steps, *shape))).astype("f4")
    t2m[1, 2, 3] = np.nan
    return xr.Dataset(
        {
            "t2m": (("time", "lat", "lon"), t2m, {"units": "K", "long_name": "2 metre temperature"}),
            "wind": (("time", "level", "lat", "lon"), rng.standard_normal((steps, 2, *shape))),
            "station": ("time", rng.integers(0, 9, steps, "i4")),
            "land": (("lat", "lon"), np.indices(shape).sum(0) % 3 == 0),
        },
        {
            "time": pd.date_range(start, periods=steps, freq="6h"),
            "lat": np.linspace(50, 40, shape[0]),
            "lon": np.arange(shape[1], dtype="f4"),
        },
        {"title": "weather"},
    )


def as_numpy(column):
    array = column.combine_chunks()
    if isinstance(array.type, pa.FixedShapeTensorType):
        return array.storage.flatten().to_numpy(zero_copy_only=False).reshape(len(array), *array.type.shape)
    return array.to_numpy(zero_copy_only=False)


def assert_same_values(got, expected, name=""):
    """To the last bit, and of the same type unless they are strings."""
    expected = np.asarray(expected)
    if expected.dtype.kind in "OSUT":
        assert got.tolist() == expected.tolist(), name
    elif expected.dtype.kind in "Mm":
        assert got.dtype.kind == expected.dtype.kind, name
        np.testing.assert_array_equal(got, expected, name)
    else:
        np.testing.assert_array_equal(got, expected.astype(expected.dtype.newbyteorder("=")), name, strict=True)


def assert_serves(server, name, dataset, along="time"):
    """That the datasets under `name` hold each variable of an xarray dataset, and no other."""
    on = {key for key, it in dataset.variables.items() if along in it.dims}
    off = {f"{name}/{key}" for key in dataset.variables if key not in on}
    assert {it for it in server.names() if it.split("/")[0] == name} == {name, *off}
    table = server.get(name)
    assert set(table.column_names) == on
    for key, variable in dataset.variables.items():
        if key in on:
            assert_same_values(as_numpy(table[key]), variable.transpose(along, ...).values, key)
        else:
            assert_same_values(as_numpy(server.get(f"{name}/{key}")[key]), np.atleast_1d(variable.values), key)
