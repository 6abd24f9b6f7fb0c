"""HDF5 as h5py writes it, and NetCDF as netCDF4 does."""

import os
import random

import h5py
import netCDF4
import numpy as np
import pytest
import slicewire
from grids import as_numpy, assert_same_values, weather
from harness import Server, failed_start

SHAPE = (40, 7, 5)
VALUES = np.random.default_rng(0).integers(0, 100, SHAPE)
CASES = [
    *({"dtype": dtype} for dtype in ["?", "u1", ">i2", "u8", "f2", ">f8", "S2"]),
    {"chunks": SHAPE},
    {"chunks": SHAPE, "compression": "gzip"},
    {"chunks": (3, 4, 5)},
    {"chunks": (1, 1, 1)},
    {"chunks": (1, 1, 1), "maxshape": (None, 7, 5), "compression": "gzip"},
    {"chunks": (3, 4, 2), "compression": "gzip", "shuffle": True, "fletcher32": True},
    {"chunks": (9, 7, 5), "compression": "lzf", "shuffle": True},
    {"chunks": (1, 1, 2), "compression": "lzf"},
    {"chunks": (3, 4, 2), "maxshape": (None, 7, 5)},
    {"chunks": (3, 4, 2), "maxshape": (40, None, 5)},
    {"chunks": (3, 4, 2), "maxshape": (None, None, 5), "compression": "gzip"},
    {"chunks": (3, 4, 2), "maxshape": (50, 20, 9)},
    {"chunks": (3, 4, 2), "maxshape": (None, 20, 9)},
]


@pytest.mark.parametrize(
    "options", [{}, {"libver": "latest"}, {"libver": "v110", "track_order": True, "userblock_size": 512}]
)
def test_every_layout_filter_and_type(tmp_path, options, flags):
    with h5py.File(tmp_path / "d.h5", "w", **options) as file:
        for at, case in enumerate(CASES):
            file.create_dataset(f"a{at}", data=VALUES.astype(case.get("dtype", "f4")), **case)
        file.create_dataset("partly", SHAPE, "i4", chunks=(8, 4, 5), fillvalue=-3)[9:12, 5:] = 1
        file.create_dataset("never", SHAPE, "f4", fillvalue=2.5)
        file["a0"].attrs.update({f"key{at}": at for at in range(20)} | {"text": "día", "list": [1.5, 2]})
    with Server(tmp_path / "d.h5", *flags) as server, h5py.File(tmp_path / "d.h5") as file:
        table = server.get("d")
        cropped = server.get("d", rows=[39, 0, 4], crop={name: [[2, 6], [1, None, 3]] for name in file})
        assert sorted(table.column_names) == sorted(file)
        for name, array in file.items():
            assert as_numpy(table[name]).tolist() == array[:].tolist(), name
            assert as_numpy(cropped[name]).tolist() == array[:][[39, 0, 4], 2:6, 1::3].tolist(), name
    metadata = table.schema.field("a0").metadata
    assert (metadata[b"text"].decode(), metadata[b"key19"], metadata[b"list"]) == ("día", b"19", b"[1.5,2.0]")


def test_strings_lists_and_records(tmp_path, flags):
    records = np.array(
        [(1, 2.5, [1, 2]), (2, -1, [3, 4]), (3, 0, [5, 6])], [("id", "u2"), ("x", ">f8"), ("v", "i4", 2)]
    )
    with h5py.File(tmp_path / "d.hdf5", "w") as file:
        file["text"] = ["día", "", "x" * 5_000]
        file.create_dataset("tokens", 3, h5py.vlen_dtype("i4"), compression="gzip")[:] = [
            np.arange(n) for n in (2, 0, 3)
        ]
        file["r"] = records
        file["kind"] = np.array([2, 0, 2], h5py.enum_dtype({"cat": 0, "dog": 2}, "u1"))
    with Server(tmp_path / "d.hdf5", *flags) as server:
        assert server.get("d").to_pydict() == {
            "kind": [2, 0, 2],
            "r.id": [1, 2, 3],
            "r.x": [2.5, -1, 0],
            "r.v": [[1, 2], [3, 4], [5, 6]],
            "text": ["día", "", "x" * 5_000],
            "tokens": [[0, 1], [], [0, 1, 2]],
        }


def test_groups_links_and_arrays_of_unequal_length(tmp_path, flags):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update({"train/x": VALUES, "train/y": np.arange(40), "test/x": VALUES[:3], "test/z": np.arange(9), "n": 5})
        file["train/same"], file["train/loop"] = h5py.SoftLink("/train/y"), file["train"]
    with Server(tmp_path / "d.h5", *flags) as server:
        assert sorted(server.names()) == ["d/n", "d/test/x", "d/test/z", "d/train"]
        assert server.get("d/train", columns=["y", "same"], start=39).to_pylist() == [{"y": 39, "same": 39}]
        assert server.get("d/n").to_pylist() == [{"n": 5}]


def test_shards_without_dimension_names_are_joined(tmp_path, flags):
    for part in range(3):
        with h5py.File(tmp_path / f"part-{part}.h5", "w") as file:
            file.update(x=VALUES[part::3], y=np.arange(40)[part::3])
    with Server(f"d={tmp_path}", *flags) as server:
        table = server.get("d")
    assert_same_values(as_numpy(table["x"]), VALUES[as_numpy(table["y"])])
    assert len(table) == 40


@pytest.mark.parametrize("kind", ["external link", "external storage", "virtual"])
def test_no_file_makes_the_server_open_another(tmp_path, kind, flags):
    # Opening a pipe that nobody writes to would hang.
    os.mkfifo(other := tmp_path / "other")
    with h5py.File(tmp_path / "d.h5", "w") as file:
        if kind == "external link":
            file["x"] = h5py.ExternalLink(str(other), "/x")
        elif kind == "external storage":
            file.create_dataset("x", 4, "u1", external=[(str(other), 0, 4)])
        else:
            (layout := h5py.VirtualLayout(4, "u1"))[:] = h5py.VirtualSource(str(other), "x", (4,))
            file.create_virtual_dataset("x", layout)
        file["y"] = np.arange(4)
    assert kind.split()[0] in failed_start(tmp_path / "d.h5", *flags).replace(str(tmp_path), "")
    if kind != "virtual":
        with slicewire.serve({"path": tmp_path / "d.h5", "columns": ["y"]}, on_demand=bool(flags)) as client:
            assert client["d"].table().to_pydict() == {"y": [0, 1, 2, 3]}


@pytest.mark.parametrize(("options", "name"), [({"scaleoffset": 0}, "scaleoffset"), ({"compression": "szip"}, "szip")])
def test_an_unknown_filter_is_refused_by_name(tmp_path, options, name, flags):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("x", data=VALUES, **options)
    assert name in failed_start(tmp_path / "d.h5", *flags)


def test_a_checksum_is_checked(tmp_path):
    with h5py.File(path := tmp_path / "d.h5", "w") as file:
        at = file.create_dataset("x", data=VALUES, chunks=SHAPE, fletcher32=True).id.get_chunk_info(0).byte_offset
    path.write_bytes(path.read_bytes()[:at] + b"\xff" + path.read_bytes()[at + 1 :])
    assert "checksum" in failed_start(path)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("dtypes", [["i1"], ["i2", "i1", "f8"]])
def test_records_that_need_padding_and_were_written_unevenly(tmp_path, kind, dtypes, flags):
    with netCDF4.Dataset(tmp_path / "d.nc", "w", format=kind) as file:
        file.createDimension("step", None), file.createDimension("x", 3)
        for at, dtype in enumerate(dtypes):
            file.createVariable(dtype, dtype, ["step", "x"], fill_value=-1)[: 7 - at] = VALUES[: 7 - at, 0, :3]
    with Server(tmp_path / "d.nc", *flags) as server, netCDF4.Dataset(tmp_path / "d.nc") as file:
        for dtype in dtypes:
            np.testing.assert_array_equal(as_numpy(server.get("d")[dtype]), file[dtype][:].astype(float).filled(np.nan))


@pytest.mark.parametrize("compression", ["zstd", "bzip2", "blosc_lz4"])
def test_netcdfs_other_filters(tmp_path, compression):
    values = np.arange(4_000.0)
    with netCDF4.Dataset(tmp_path / "d.nc", "w") as file:
        file.createDimension("x", len(values))
        file.createVariable("v", "f8", ["x"], compression=compression)[:] = values
    with Server(tmp_path / "d.nc") as server:
        assert_same_values(as_numpy(server.get("d")["v"]), values)


@pytest.mark.parametrize("kind", ["h5py", "NETCDF4", "NETCDF3_CLASSIC"])
def test_damage_never_crashes_or_hangs_and_a_cut_is_noticed(tmp_path, kind):
    path, rng = tmp_path / "d.nc", random.Random(0)
    if kind == "h5py":
        with h5py.File(path, "w") as file:
            file.create_dataset("g/x", data=VALUES[:4], chunks=(2, 4, 5), compression="gzip").attrs["a"] = "b"
            file["g/s"] = ["a", "b", "c", "d"]
    else:
        weather(3, shape=(3, 4)).to_netcdf(path, format=kind, unlimited_dims=["time"])
    whole = path.read_bytes()
    for length in [9, 100, len(whole) // 2, len(whole) - 9]:
        path.write_bytes(whole[:length])
        assert "d.nc" in failed_start(path)
    with Server("--memory-limit=256MiB") as server:
        for _ in range(40):
            damaged = bytearray(whole)
            for _ in range(3):
                damaged[rng.choice([at for at, byte in enumerate(whole[:6_000]) if byte])] = rng.choice(
                    [0, 1, 127, 255]
                )
            path.write_bytes(damaged)
            done = server.cli("put", path, "--mode=replace")
            assert done.returncode in (0, 1) and "panicked" not in done.stderr, done.stderr
