"""The crate and the wheel, built and installed outside the checkout, run the docs' examples."""

import os
import subprocess
import sys
import tarfile

import harness
import pytest
from harness import ROOT, Server
from test_docs import blocks

pytestmark = pytest.mark.timeout(3_600)
TARGET = ROOT / "target/packages"
OLDEST = ["numpy==1.26.*", "pyarrow==19.*"]


def run(*command, cwd):
    own = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, check=True, cwd=cwd, env=own | {"CARGO_TARGET_DIR": str(TARGET)})


def built(folder):
    run("cargo", "package", "--locked", "--allow-dirty", "--no-verify", cwd=ROOT)
    with tarfile.open(max(TARGET.glob("package/*.crate"), key=os.path.getmtime)) as crate:
        crate.extractall(folder / "crate", filter="data")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT / "python", cwd=folder)
    return ["--path", *folder.glob("crate/*")], [*folder.glob("*.whl"), *OLDEST]


def committed(_):
    return ["--git", ROOT.as_uri(), "slicewire"], [f"git+{ROOT.as_uri()}#subdirectory=python"]


@pytest.mark.parametrize("packages", [built, committed])
def test_installed_packages_run_the_examples(tmp_path, monkeypatch, packages):
    crate, wheel = packages(tmp_path)
    run("cargo", "install", "--locked", "--debug", "--root", tmp_path, *crate, cwd=tmp_path)
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--quiet", *wheel, cwd=tmp_path)

    monkeypatch.setattr(harness, "BINARY", str(tmp_path / "bin/slicewire"))
    with Server("--demo", cwd=tmp_path) as server:
        for page in ["README.md", "docs/training.md", "docs/same-host.md", "docs/scaling.md"]:
            program = blocks(ROOT / page, "python")[0].replace("grpc://127.0.0.1:8815", server.url)
            run("venv/bin/python", "-c", program, cwd=tmp_path)
