"""Builds docker/Dockerfile with podman, runs it and reads from it."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import slicewire
from clients import is_shared
from harness import FIXTURES, ROOT, free_address, images, numbers, ticket, wait_for
from pyarrow import flight

pytestmark = pytest.mark.timeout(3_600)
IMAGE = "localhost/slicewire-test"
LIMITS = ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024", "--read-only"]
RUN = ["run", "--network=host", *LIMITS]


def podman(*arguments, check=True):
    done = subprocess.run(["podman", "--runtime", "runc", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module", autouse=True)
def image():
    subprocess.run([ROOT / "tests/slow/stand_in_images"], check=True)
    bases = ["BUILD_IMAGE=localhost/slicewire-build-base", "RUN_IMAGE=localhost/slicewire-run-base"]
    options = ["--format=docker", "--network=host", "--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
    build = [ROOT / "scripts/package", "image", *options, *(f"--build-arg={base}" for base in bases), "--tag", IMAGE]
    subprocess.run(build, env=os.environ | {"ENGINE": "podman --runtime runc"}, check=True)


@contextmanager
def container(options, arguments):
    """The container shares this machine's network, so it is told to keep to loopback."""
    listen = free_address()
    addresses = ["-e", f"SLICEWIRE_LISTEN={listen}", "-e", f"SLICEWIRE_HTTP={free_address()}"]
    name = podman(*RUN, "--detach", *addresses, *options, IMAGE, *arguments).stdout.strip()
    try:
        wait_for(lambda: podman("healthcheck", "run", name, check=False).returncode == 0)
        yield name, f"grpc://{listen}"
    finally:
        podman("rm", "--force", name)


def test_the_image_serves_as_a_plain_user_within_its_memory_and_stops_cleanly():
    options = ["--memory=512m", "-v", f"{FIXTURES / 'npy'}:/data:ro"]
    with container(options, ["serve", "--demo", "c_order.npy", "--anonymous", "read"]) as (name, url):
        client = flight.connect(url)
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


def test_uploads_outlive_the_container_in_its_volume():
    volume = podman("volume", "create").stdout.strip()
    settings = (
        ["-v", f"{volume}:/var/lib/slicewire", "-e", "SLICEWIRE_TOKEN=t"],
        ["serve", "--data-dir=/var/lib/slicewire"],
    )
    try:
        with container(*settings) as (_, url):
            slicewire.connect(url, token="t").put("d", numbers(1, 2))
        with container(*settings) as (_, url):
            assert slicewire.connect(url, token="t")["d"].table() == numbers(1, 2)
    finally:
        podman("volume", "rm", volume)


def test_a_volume_carries_shared_memory_out_of_the_containers_network():
    """Only the published port and the volume lead in, and the reader is another user."""
    # A socket's path has at most 107 bytes, and podman's own names are long.
    volume, address = podman("volume", "create", f"socket-{os.getpid()}").stdout.strip(), free_address()
    socket = Path(podman("volume", "inspect", "--format={{.Mountpoint}}", volume).stdout.strip(), "socket")
    options = ["--network=slirp4netns", "-p", f"{address}:8815", "-v", f"{volume}:/run/slicewire", "--cap-drop=ALL"]
    arguments = ["serve", "--anonymous=write", "--local-socket=/run/slicewire/socket"]
    name = podman("run", "--detach", *LIMITS, *options, IMAGE, *arguments).stdout.strip()
    try:
        wait_for(lambda: podman("healthcheck", "run", name, check=False).returncode == 0)
        table = images(5_000)
        slicewire.connect(address).put("d", table)
        for setting, is_mapped in [("auto", False), (socket, True)]:
            rows = slicewire.connect(address, local_socket=setting)["d"][:100]["image"]
            assert is_shared(rows) == is_mapped
            assert np.array_equal(rows, table["image"].chunk(0).to_numpy_ndarray()[:100])
    finally:
        podman("rm", "--force", name)
        podman("volume", "rm", volume)
