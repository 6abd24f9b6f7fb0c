"""A real proxy, scraper and browser, and each deployment file's own validator."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import slicewire
from harness import ROOT, Server, free_address, http_get, images, wait_for


@contextmanager
def running(*command):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def test_nginx_passes_reads_writes_and_errors_with_the_documented_settings(tmp_path, pictures):
    [documented] = re.findall(r"(?s)```nginx\n(.*?)```", (ROOT / "docs/operations.md").read_text())
    with Server(env={"SLICEWIRE_TOKEN": "t"}) as server:
        address = free_address()
        site = documented.replace("127.0.0.1:8815", server.url.removeprefix("grpc://")).replace(
            "listen 9000", f"listen {address}"
        )
        temporary = "".join(
            f"{kind}_temp_path {tmp_path};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        )
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; pid {tmp_path}/pid; events {{}} http {{ access_log off; {temporary} {site} }}"
        )
        with running("nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"):
            wait_for((tmp_path / "pid").exists)
            client = slicewire.connect(address, token="t")
            client.put("d", pictures)
            assert client["d"].table().equals(pictures)
            with pytest.raises(slicewire.OutOfRange):
                client["d"].table(start=10_001)


def test_prometheus_scrapes_with_a_token(tmp_path):
    with Server("--demo", env={"SLICEWIRE_TOKEN": "t"}) as server:
        slicewire.connect(server.url, token="t")["digits"][:7]
        target = {"targets": [server.http.removeprefix("http://")]}
        job = {
            "job_name": "s",
            "scrape_interval": "1s",
            "authorization": {"credentials": "t"},
            "static_configs": [target],
        }
        (tmp_path / "p.yaml").write_text(json.dumps({"scrape_configs": [job]}))
        address = free_address()

        def scraped():
            with suppress(OSError, ValueError):
                return json.loads(http_get(f"http://{address}/api/v1/query?query=slicewire_rows_total")[1])["data"][
                    "result"
                ]

        options = [
            f"--config.file={tmp_path}/p.yaml",
            f"--storage.tsdb.path={tmp_path}/db",
            f"--web.listen-address={address}",
        ]
        with running("prometheus", *options):
            assert wait_for(scraped, 60)[0]["value"][1] == "7"


def chromium(url, profile, *options):
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    own = [f"--user-data-dir={profile}", "--virtual-time-budget=2500", *["--no-sandbox"] * (os.geteuid() == 0)]
    return subprocess.run(
        ["chromium", "--headless", *quiet, *own, *options, url], capture_output=True, text=True, check=True
    ).stdout


def test_the_status_page_shows_the_data_and_keeps_a_hostile_name_text(tmp_path):
    hostile = '"><img src=x onerror="document.title=1"></script>&#?'
    with Server("--demo", env={"SLICEWIRE_TOKEN": "t"}) as server:
        client = slicewire.connect(server.url, token="t")
        client.put(hostile, images(3).rename_columns(["<b>id</b>", "image"]))
        client[hostile][:]
        page = chromium(server.http.replace("//", "//anyone:t@"), tmp_path, "--dump-dom")
    assert "<title>slicewire</title>" in page and "<img" not in page and "<b>" not in page
    assert page.count("&lt;img src=x") == 4  # the heading, the snippet and both lists of reads
    assert "image: uint8[8, 8], label: int64" in page and server.url in page and ">ready<" in page
    assert (page.count('<canvas width="8" height="8">'), page.count('<canvas width="32" height="32">')) == (10, 3)


def test_the_deployment_files_are_valid():
    docker, validator = ROOT / "docker", Path(sys.executable).with_name("kubernetes-validate")
    subprocess.run([shutil.which("docker-compose"), "-f", docker / "compose.yaml", "config", "--quiet"], check=True)
    subprocess.run(["promtool", "check", "config", docker / "prometheus.yaml"], check=True)
    subprocess.run([validator, "--strict", docker / "kubernetes.yaml"], check=True)
    subprocess.run(["actionlint", *(ROOT / ".github/workflows").iterdir()], check=True)
