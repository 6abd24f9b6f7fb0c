"""The programs in examples/clients, each with its client's default settings."""

import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from harness import ROOT

CLIENTS = ROOT / "examples/clients"


def compiled(folder):
    libraries = Path(pa.__file__).parent
    linked = [next(libraries.glob(f"lib{name}.so.*")) for name in ["arrow_flight", "arrow"]]
    options = ["-std=c++20", f"-I{pa.get_include()}", f"-Wl,-rpath,{libraries}"]
    subprocess.run(["g++", *options, CLIENTS / "read.cc", *linked, "-o", folder / "read"], check=True)
    return [folder / "read"]


COMMANDS = {
    "python": lambda _: [sys.executable, CLIENTS / "read.py"],
    "rust": lambda _: ["cargo", "run", "--locked", "--quiet", "--example", "read"],
    "c++": compiled,
    "node": lambda _: ["node", CLIENTS / "node/read.js"],
    "grpcurl": lambda _: [CLIENTS / "read.sh"],
}


@pytest.mark.parametrize("language", COMMANDS)
def test_each_reads_the_same_range(server, tmp_path, language):
    command = [*COMMANDS[language](tmp_path), server.url.removeprefix("grpc://")]
    pixels = server.get("digits", start=2, stop=6)["image"].combine_chunks().to_numpy_ndarray().sum()
    expected = "labels 2 3 4 5" + ("" if language == "grpcurl" else f" pixels {pixels}")
    assert subprocess.check_output(command, cwd=ROOT, text=True).strip() == expected


def test_grpcurl_lists_and_checks_health(server):
    def grpcurl(*arguments):
        return subprocess.check_output(
            ["grpcurl", "-plaintext", server.url.removeprefix("grpc://"), *arguments], text=True
        )

    assert "arrow.flight.protocol.FlightService" in grpcurl("list")
    assert '"SERVING"' in grpcurl("grpc.health.v1.Health/Check")
    assert '"digits"' in grpcurl("arrow.flight.protocol.FlightService/ListFlights")
