"""Builds docker/Dockerfile with podman, runs it and reads from it."""

import json
import socket
import subprocess
from contextlib import contextmanager

import pytest
from harness import FIXTURES, ROOT, ticket, wait_for
from pyarrow import flight

pytestmark = pytest.mark.timeout(3_600)
IMAGE = "localhost/slicewire-test"
RUN = ["run", "--network=host", "--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024", "--read-only"]


def podman(*arguments, check=True):
    done = subprocess.run(["podman", "--runtime", "runc", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module", autouse=True)
def image():
    subprocess.run([ROOT / "tests/slow/stand_in_images"], check=True)
    bases = ["BUILD_IMAGE=localhost/slicewire-build-base", "RUN_IMAGE=localhost/slicewire-run-base"]
    options = ["--format=docker", "--network=host", "--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
    podman(
        "build",
        *options,
        *(f"--build-arg={base}" for base in bases),
        "-f",
        ROOT / "docker/Dockerfile",
        "-t",
        IMAGE,
        ROOT,
    )


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def container(options, arguments):
    """The container shares this machine's network, so it is told to keep to loopback."""
    listen = free_address()
    addresses = ["-e", f"SLICEWIRE_LISTEN={listen}", "-e", f"SLICEWIRE_HTTP={free_address()}"]
    name = podman(*RUN, "--detach", *addresses, *options, IMAGE, *arguments).stdout.strip()
    try:
        wait_for(lambda: podman("healthcheck", "run", name, check=False).returncode == 0)
        with flight.connect(f"grpc://{listen}") as client:
            yield name, client
    finally:
        podman("rm", "--force", name)


def test_the_image_serves_as_a_plain_user_within_its_memory_and_stops_cleanly():
    options = ["--memory=512m", "-v", f"{FIXTURES / 'npy'}:/data:ro"]
    with container(options, ["serve", "--demo", "c_order.npy", "--anonymous", "read"]) as (name, client):
        assert client.do_get(ticket("digits")).read_all()["label"].to_numpy().sum() == 8_070
        assert len(client.do_get(ticket("c_order")).read_all()) == 37
        [stats] = client.do_action("stats")
        assert 256 << 20 < json.loads(stats.body.to_pybytes())["memory_limit"] < 450 << 20
        assert podman("exec", name, "id", "-u").stdout.strip() == "10001"
        podman("stop", name)
        assert podman("inspect", "--format={{.State.ExitCode}}", name).stdout.strip() == "0"


def test_the_image_does_not_open_itself_unasked():
    done = podman(*RUN, "--rm", IMAGE, check=False)
    assert done.returncode == 1 and "--anonymous" in done.stderr
