import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")
import large  # noqa: E402
from harness import BINARY, Server, images, write_ipc  # noqa: E402

# For `slicewire.serve`.
os.environ["PATH"] = f"{Path(BINARY).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(scope="session")
def pictures():
    """30 MB of 3 KB rows."""
    return images(10_000)


@pytest.fixture(scope="session")
def server(tmp_path_factory, pictures):
    """The demo, and `pictures` as `one` block and as `many` of 100 rows. Tests leave it unchanged."""
    folder = tmp_path_factory.mktemp("shared")
    one, many = write_ipc(folder / "one.arrow", pictures), write_ipc(folder / "many.arrow", pictures, 100)
    with Server("--demo", one, many, f"nested/none={write_ipc(folder / 'none.arrow', pictures[:0])}") as running:
        yield running


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    """Tests leave it unchanged."""
    return large.write_shards(tmp_path_factory.mktemp("large") / "d")


@pytest.fixture(params=["memory", "disk"])
def blank(request, tmp_path):
    """A server of one test's own, with and without a data directory."""
    with Server("--demo", *(["--data-dir", tmp_path / "data"] if request.param == "disk" else [])) as running:
        running.durable, running.idle_memory = request.param == "disk", running.memory_used()
        yield running


@pytest.fixture(scope="module", params=["shared memory", "network"])
def either_path(request):
    """Runs a module twice, with the Python client on each of its paths. Gives the method that reads have."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLICEWIRE_LOCAL_SOCKET", "off" if request.param == "network" else "auto")
        yield "DoGet" if request.param == "network" else "local"


@pytest.fixture(scope="session")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")

    def make(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    leaf = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]
    make("ca")
    make("stranger", *leaf)
    for name in ["server", "client"]:
        make(name, "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    return folder
