"""Sources, tokens and certificates change while the server runs."""

import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import slicewire
from harness import MB, Server, images, numbers, refused, wait_for, write_ipc


@pytest.fixture
def settings(tmp_path):
    """Writes the settings file, with a source for each keyword."""

    def write(top="", **sources):
        tables = ({"name": name} | (it if isinstance(it, dict) else {"path": str(it)}) for name, it in sources.items())
        text = "".join(
            "[[sources]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in it.items()) for it in tables
        )
        (tmp_path / "s.toml").write_text(f"{top}\n{text}")
        return f"--config={tmp_path / 's.toml'}"

    return write


def token(secret, access="read", **more):
    return "[[tokens]]\n" + "".join(
        f'{key} = "{value}"\n' for key, value in ({"token": secret, "access": access} | more).items()
    )


def test_sources_come_change_and_go(tmp_path, settings):
    a, b, c = (write_ipc(tmp_path / f"{name}.arrow", numbers(at)) for at, name in enumerate("abc"))
    with Server(settings(a=a, b=b)) as server:
        old = server.describe("a")["version"]
        assert server.act("reload") == {"added": [], "changed": [], "removed": [], "failed": {}}
        b.touch()
        assert server.reload() == {}
        write_ipc(a, numbers(7))
        settings("demo = true", a=a, c=c)
        assert server.reload() == {"added": ["c", "digits"], "changed": ["a"], "removed": ["b"]}
        assert (server.names(), server.get("a"), server.get("c")) == (["a", "c", "digits"], numbers(7), numbers(2))
        with refused("stale_version"):
            server.get("a", version=old)
        with refused("read_only"):
            server.drop("c")
        server.put("b", numbers(1))

        settings(a=a, c=b)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: server.get("c") == numbers(1))
        settings(a=a)
        assert server.cli("reload").stdout == "removed c\n"


def test_what_fails_keeps_its_state_and_is_shown(tmp_path, settings):
    a, b = (write_ipc(tmp_path / f"{name}.arrow", numbers(1)) for name in "ab")
    with Server(settings(a=a), b) as server:
        server.put("taken", numbers(5))
        a.write_bytes(a.read_bytes()[:100])
        b.rename(tmp_path / "c.arrow")
        settings(a=a, new=tmp_path / "nowhere", taken=tmp_path / "c.arrow", good=tmp_path / "c.arrow")
        answer = server.reload()
        assert answer.keys() == {"added", "failed"} and answer["added"] == ["good"]
        words = {"a": "a.arrow", "b": "No such file", "new": "nowhere", "taken": "a client has made"}
        assert answer["failed"].keys() == words.keys() and all(
            word in answer["failed"][name] for name, word in words.items()
        )
        assert [server.get(name) for name in ["a", "b", "taken"]] == [numbers(1), numbers(1), numbers(5)]
        with refused("not_found", "nowhere"):
            server.get("new")
        metrics, command = server.http_get("/metrics")[1], server.cli("reload")
        assert "datasets_failed 4" in metrics and 'reloads_total{status="partial"} 1' in metrics
        assert command.returncode == 1 and "failed new" in command.stdout and "nowhere" in server.cli("ls").stdout

        for top in ["sources = [", "unknown = 1", 'token_file = "absent"']:
            settings(top)
            with refused("(invalid_request|not_found)"):
                server.reload()
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: len(server.spans("reload")) == 6)
        assert server.names() == ["a", "b", "good", "taken"]
        write_ipc(b, numbers(1))
        settings("max_streams = 5")
        assert server.reload()["needs_restart"] == ["max_streams"] and server.memory()["failed"] == []


def test_a_given_version_never_names_other_rows(tmp_path, settings):
    file = write_ipc(tmp_path / "d.arrow", numbers(1))
    with Server(settings(d={"path": str(file), "version": "1"})) as server:
        assert server.reload() == {}
        write_ipc(file, numbers(2))
        assert "give it a new one" in server.reload()["failed"]["d"] and server.get("d", version="1") == numbers(1)
        settings(d={"path": str(file), "version": "2"})
        assert server.reload() == {"changed": ["d"]} and server.get("d") == numbers(2)


@pytest.mark.parametrize("local_socket", ["auto", "off"])
def test_a_revoked_token_ends_its_passes_and_its_streams(tmp_path, settings, local_socket):
    file, admin = write_ipc(tmp_path / "d.arrow", images(300)), token("admin", "write")
    with Server(
        settings(admin + token("old") + token("narrowed") + token("team", "write", prefix="d"), d=file)
    ) as server:
        clients = {
            name: slicewire.connect(server.url, token=name, local_socket=local_socket)
            for name in ["admin", "old", "narrowed", "team", "new"]
        }
        datasets = {name: clients[name]["d"] for name in ["admin", "old", "narrowed"]}
        streams = {name: slicewire.mix([(it, 1)], rows=10**12).batches(100) for name, it in datasets.items()}
        assert (
            all(len(next(stream)["id"]) == 100 for stream in streams.values()) and len(datasets["old"][:9]["id"]) == 9
        )
        old_pass = clients["old"]._transport.writer().act("local", {})
        for name in ["old", "team"]:
            with pytest.raises(slicewire.Forbidden):
                clients[name].reload()

        settings(admin + token("new") + token("narrowed", prefix="other"), d=file)
        clients["admin"].reload()
        for name, error in [("old", slicewire.Unauthenticated), ("narrowed", slicewire.Forbidden)]:
            with pytest.raises(error):
                datasets[name][:9]
            with pytest.raises(error):
                for _ in streams[name]:
                    pass
        assert len(clients["new"]["d"][:9]["id"]) == 9 and all(next(streams["admin"]) for _ in range(2_000))
        streams["admin"].close()
        # Even if the token comes back, its pass does not.
        settings(admin + token("old"), d=file)
        clients["admin"].reload()
        assert clients["old"]._transport.writer().act("local", {})["pass"] != old_pass["pass"]


def test_an_open_server_never_loses_its_last_token(settings):
    with Server(settings(token("admin", "write")), "--http=0.0.0.0:0") as server:
        settings()
        with pytest.raises(slicewire.InvalidRequest, match="open to other machines"):
            slicewire.connect(server.url, token="admin").reload()
        with refused("unauthenticated"):
            server.names()


def test_certificates_are_replaced(tmp_path, pems):
    def install(name):
        for suffix in ["pem", "key"]:
            shutil.copy(pems / f"{name}.{suffix}", tmp_path / f"own.{suffix}")

    def trusts(authority):
        return server.cli("ls", f"--tls-ca={pems / authority}").returncode == 0

    install("server")
    with Server("--tls-cert=own.pem", "--tls-key=own.key", cwd=tmp_path) as server:
        client = slicewire.connect(server.url, tls_ca=pems / "ca.pem")
        shutil.copy(pems / "stranger.pem", tmp_path / "own.pem")
        with pytest.raises(slicewire.InvalidRequest, match=r"own\.key"):
            client.reload()
        assert trusts("ca.pem")
        install("stranger")
        client.reload()
        assert trusts("stranger.pem") and not trusts("ca.pem") and client.names() == []


def test_reloads_and_replaces_under_readers_give_no_wrong_row_and_leak_nothing(tmp_path):
    def rows(turn):
        return pa.table({"turn": np.full(300_000, turn)})

    def read(name, local_socket):
        client, reads = slicewire.connect(server.url, local_socket=local_socket), 0
        while not done.is_set():
            version = server.act("hold", dataset=name, seconds=2)["version"]
            [first, last] = (client.dataset(name, version)[at : at + 50_000]["turn"] for at in [0, 250_000])
            assert turns.setdefault(version, first[0]) == first.min() == first.max() == last.min() == last.max()
            reads += 1
        return reads

    file, done, turns = write_ipc(tmp_path / "source.arrow", rows(0)), threading.Event(), {}
    with Server(file) as server, ThreadPoolExecutor(4) as pool:
        server.put("upload", rows(0))
        used = server.memory_used()
        readers = [pool.submit(read, name, path) for name in ["source", "upload"] for path in ["auto", "off"]]
        try:
            for turn in range(1, 1 + int(os.environ.get("RELOADS", 20))):
                write_ipc(file, rows(turn))
                assert server.reload() == {"changed": ["source"]}
                assert turns.setdefault(server.describe("source")["version"], turn) == turn
                assert turns.setdefault(server.put("upload", rows(turn), mode="replace")["version"], turn) == turn
        finally:
            done.set()
        assert all(reader.result() > 3 for reader in readers)
        wait_for(lambda: server.memory_used() == used)
        assert server.resident() < used + 40 * MB
