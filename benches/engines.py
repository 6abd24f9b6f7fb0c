"""Ray and an S3 store on loopback, for the benchmark and the slow tests. Neither may call out of this machine."""

import importlib
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow.fs

SEAWEEDFS = Path(__file__).parent.parent / ".peers-s3"
KEY, SECRET, REGION = "test-key", "test-secret", "us-east-1"


@contextmanager
def local_ray() -> Iterator[Any]:
    """Without that file in its home, Ray asks the clouds' metadata addresses where it is."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        quiet = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with mock.patch.dict(os.environ, quiet):
            ray = importlib.import_module("ray")
            options = {"object_store_memory": 3 << 30, "include_dashboard": False, "log_to_driver": False}
            ray.init("local", num_cpus=2, logging_level="error", _temp_dir=home, **options)
            try:
                importlib.import_module("ray.data").DataContext.get_current().enable_progress_bars = False
                yield ray
            finally:
                ray.shutdown()


@dataclass
class Store:
    port: int

    def variables(self) -> dict[str, str]:
        """With no credentials, an S3 client would ask a metadata address for some."""
        own = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "REGION": REGION, "EC2_METADATA_DISABLED": "true"}
        own["ENDPOINT_URL"] = f"http://127.0.0.1:{self.port}"
        return {f"AWS_{name}": value for name, value in own.items()} | {"NO_PROXY": "127.0.0.1"}

    def options(self) -> dict[str, str]:
        """For pyarrow's `S3FileSystem`."""
        return {
            "access_key": KEY,
            "secret_key": SECRET,
            "region": REGION,
            "endpoint_override": f"http://127.0.0.1:{self.port}",
        }

    def files(self) -> Any:
        with mock.patch.dict(os.environ, self.variables()):
            return pyarrow.fs.S3FileSystem(**self.options(), allow_bucket_creation=True)

    def upload(self, path: Path, key: str) -> None:
        """A file or a folder, to the bucket `data`."""
        files = self.files()
        for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
            with files.open_output_stream(str("data" / (key / file.relative_to(path))), compression=None) as out:
                out.write(file.read_bytes())


@contextmanager
def seaweedfs() -> Iterator[Store]:
    if not SEAWEEDFS.exists():
        install = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "seaweedfs"]
        subprocess.run([*install, "--prefix", SEAWEEDFS], check=True, stdout=subprocess.DEVNULL)
    with ExitStack() as probes:
        names = [f"{part}.port{kind}" for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]
        ports = {name: probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "users.json").write_text(json.dumps({"identities": [user]}))
        flags = ports | {"dir": ".", "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false"}
        flags |= {"s3": "true", "s3.config": "users.json", "s3.port.iceberg": 0, "volume.max": 64}
        flags |= {"master.volumeSizeLimitMB": 1_024, "filer.localSocket": "filer", "s3.localSocket": "s3"}
        command = [str(SEAWEEDFS / "bin/weed"), "server", *(f"-{name}={value}" for name, value in flags.items())]
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
            try:
                yield _with_bucket(Store(ports["s3.port"]), Path(log.name))
            finally:
                process.kill()


def _with_bucket(store: Store, log: Path) -> Store:
    for _ in range(120):
        try:
            socket.create_connection(("127.0.0.1", store.port)).close()
            store.files().create_dir("data")
            return store
        except OSError:
            time.sleep(0.5)
    raise RuntimeError(f"SeaweedFS did not start: {log.read_text()[-3_000:]}")
