"""The client commands, and the demo's snippet."""

import json
import os
import pty
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import BINARY, FIXTURES, Server, assert_same_rows, environment, run, write_ipc


def test_the_demos_snippet_runs_as_printed():
    with Server("--demo") as server:
        snippet = "".join(iter(server.process.stdout.readline, "table = client.do_get(ticket).read_all()\n"))
        snippet += "table = client.do_get(ticket).read_all()\n" + server.process.stdout.readline()
        assert subprocess.check_output([sys.executable, "-c", snippet], text=True) == "(32, 8, 8)\n"


def test_ls_and_info(server):
    assert "digits       1797   126.4 KiB  image: uint8[8, 8], label: int64" in server.cli("ls").stdout
    assert json.loads(server.cli("ls", "dig", "--json").stdout) == [server.describe("digits")]
    assert json.loads(server.cli("info", "one", "--json").stdout) == server.describe("one")
    assert "image   uint8[32, 32, 3]" in server.cli("info", "one").stdout
    assert "memory_limit" in server.cli("info").stdout


def test_a_preview_shows_ten_rows(server):
    lines = server.cli("get", "digits", "--start", 5).stdout.splitlines()
    assert "image: uint8[8, 8]" in lines[0]
    assert [line.split()[0] for line in lines[1:]] == [str(row) for row in range(5, 15)]
    [row] = json.loads(server.cli("get", "digits", "--stop", 1, "--json").stdout)
    assert (row["label"], row["image"][0]) == (0, [0, 0, 5, 13, 9, 1, 0, 0])


def test_a_preview_shows_any_type_and_no_control_characters(tmp_path):
    hostile = write_ipc(tmp_path / "hostile.arrow", pa.table({"\x1b[2J": ["\x1b[31m\n"]}))
    with Server(FIXTURES / "arrow/mixed.arrow", hostile) as server:
        assert len(server.cli("get", "mixed").stdout.splitlines()) == 11
        assert len(json.loads(server.cli("get", "mixed", "--json").stdout)) == 10
        shown = "".join(server.cli(*command).stdout for command in [["get", "hostile"], ["ls"], ["info", "hostile"]])
        assert "[31m" in shown and "\x1b" not in shown


READERS = {
    "arrow": lambda path: pa.ipc.open_file(path).read_all(),
    "arrows": lambda path: pa.ipc.open_stream(path).read_all(),
    "PARQUET": pq.read_table,
}


@pytest.mark.parametrize("extension", READERS)
def test_get_saves_tables(server, pictures, tmp_path, extension):
    path = tmp_path / f"out.{extension}"
    saved = json.loads(server.cli("get", "many", "--start", 90, "--stop", 700, "-o", path, "--json").stdout)
    assert (saved["rows"], saved["bytes"], saved["cost"]["blocks"]) == (610, path.stat().st_size, 7)
    assert READERS[extension](path).equals(pictures[90:700])


def test_get_joins_replaced_dictionaries_for_an_arrow_file(tmp_path):
    with Server(f"d={FIXTURES / 'arrow/dictionary_replaced.arrows'}") as server:
        whole = '{"dataset": "d", "start": 1, "batch_rows": 4, "max_message_bytes": 1500, "columns": ["label", "id"]}'
        assert server.cli("get", whole, "-o", tmp_path / "d.arrow").returncode == 0
        assert_same_rows(READERS["arrow"](tmp_path / "d.arrow"), server.get("d", start=1, columns=["label", "id"]))


@pytest.mark.parametrize(
    ("fixture", "column", "shape", "dtype"),
    [
        ("arrow/fixed.arrow", "tensor", (2, 3, 4), "f4"),
        ("arrow/fixed_float16.arrow", "tensor", (2, 3, 4), "f2"),
        ("ray/2.61.0/v2.arrow", "tensor", (2, 3, 4), "f4"),
        ("frames/polars.arrow", "tensor", (2, 3, 4), "f4"),
        ("frames/duckdb.parquet", "matrix", (2, 3), "f4"),
        ("arrow/fixed.arrow", "id", (), "i8"),
    ],
)
def test_get_saves_a_column_as_npy(tmp_path, fixture, column, shape, dtype):
    with Server(f"d={FIXTURES / fixture}") as server:
        assert server.cli("get", "d", "--start", 3, "--columns", column, "-o", "d.npy", cwd=tmp_path).returncode == 0
    saved = np.load(tmp_path / "d.npy")
    assert saved.dtype == dtype
    assert np.array_equal(saved, np.arange(37 * int(np.prod(shape))).reshape(37, *shape)[3:])


@pytest.mark.parametrize(
    ("fixture", "arguments", "cause"),
    [
        ("arrow/fixed.arrow", ["-o", "d.npy"], "--columns"),
        ("arrow/fixed_nulls.arrow", ["--columns", "tensor", "-o", "d.npy"], "nulls"),
        ("frames/pandas.parquet", ["--columns", "ragged", "-o", "d.npy"], "differ in shape"),
        ("arrow/mixed.arrow", ["-o", "d.parquet"], ".arrow"),
        ("arrow/fixed.arrow", ["-o", "d.csv"], ".parquet"),
        ("arrow/fixed.arrow", ["--start", "99", "-o", "d.arrow"], "out_of_range"),
    ],
)
def test_a_failed_get_says_why_and_leaves_no_file(tmp_path, fixture, arguments, cause):
    with Server(f"d={FIXTURES / fixture}") as server:
        done = server.cli("get", "d", *arguments, cwd=tmp_path)
    assert done.returncode == 1 and cause in done.stderr and "panicked" not in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_an_absent_server_is_named():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        done = run("ls", "--server", f"grpc://{address}")
        assert done.returncode == 1 and address in done.stderr and "refused" in done.stderr
        assert run("ready", "--http", address).returncode == 1


def test_progress_shows_only_on_a_terminal(server, tmp_path):
    arguments = ["get", "one", "-o", str(tmp_path / "d.arrow")]
    assert server.cli(*arguments).stderr == ""
    screen, terminal = pty.openpty()
    env = environment({"SLICEWIRE_SERVER": server.url, "TERM": "xterm"})
    with subprocess.Popen([BINARY, *arguments], env=env, stderr=terminal, stdout=subprocess.DEVNULL):
        shown = b""
        while b"10,000 rows" not in shown:
            shown += os.read(screen, 65_536)
    assert b"saving" in shown


def test_get_saves_times_that_other_parquet_readers_understand(tmp_path):
    kinds = [pa.timestamp("s", "UTC"), pa.date64(), pa.list_(pa.timestamp("s"))]
    table = pa.table([pa.array([[5]] if pa.types.is_list(kind) else [86_400_000], kind) for kind in kinds], list("abc"))
    with Server(write_ipc(tmp_path / "d.arrow", table)) as server:
        assert server.cli("get", "d", "-o", tmp_path / "d.parquet").returncode == 0
    assert pq.read_table(tmp_path / "d.parquet").to_pylist() == table.to_pylist()


def test_put_maps_its_files_only_when_asked(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(1_000_000))
    for flags in [[], ["--mmap"]]:
        # It loads the file, and then waits for an answer that never comes.
        with socket.create_server(("127.0.0.1", 0)) as silent:
            command = [BINARY, "put", tmp_path / "x.npy", f"--server=127.0.0.1:{silent.getsockname()[1]}", *flags]
            with subprocess.Popen(command, env=environment()) as put, silent.accept()[0] as link:
                link.sendall(b"\0\0\0\x04\0\0\0\0\0")
                sent = b""
                while b'"mode"' not in sent:
                    sent += link.recv(4_096)
                maps = Path(f"/proc/{put.pid}/maps").read_text()
                put.kill()
        assert ("x.npy" in maps) == bool(flags)
