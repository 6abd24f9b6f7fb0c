"""Reads through shared memory: by the Python client, and by hand, as docs/same-host.md describes them."""

import ctypes
import fcntl
import gc
import json
import mmap
import os
import random
import resource
import socket
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

import numpy as np
import psutil
import pyarrow as pa
import pytest
import slicewire
from arbitrary import every_pairing, random_table
from clients import in_a_fork, is_shared, shared_ranges
from harness import MB, Server, assert_same_rows, failed_start, free_address, images, tensors, wait_for, write_ipc

END, ERROR, SCHEMA, SEGMENT, DICTIONARY, BATCH = range(6)
ADMIN, READER = "admin-4f1c", "reader-9a7e"


@pytest.fixture(scope="module")
def pixels(pictures):
    return pictures["image"].chunk(0).to_numpy_ndarray()


def invitation(server, token=None):
    status, text = server.http_get("/v1/local", {"authorization": f"Bearer {token}"} if token else {})
    assert status == 200, text
    return json.loads(text)


@contextmanager
def greeted(invited, key=None, version=2):
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(20)
        link.connect(invited["sockets"][0].replace("@", "\0"))
        link.sendall(b"slicew\0" + bytes([version]) + (key or bytes.fromhex(invited["pass"])))
        yield link


def by_hand(server, token=None, **ticket):
    """A read's frames, and its segments as open files."""
    invited, encoded, frames, files = invitation(server, token), json.dumps(ticket).encode(), [], []
    with greeted(invited) as link:

        def receive(size):
            received = b""
            while len(received) < size:
                more, descriptors, *_ = socket.recv_fds(link, size - len(received), 1)
                assert more
                received += more
                files.extend(os.fdopen(descriptor, "rb") for descriptor in descriptors)
            return received

        assert receive(16).hex() == invited["proof"]
        link.sendall(struct.pack("<II", len(encoded), 0) + encoded)
        while not frames or frames[-1][0] not in (END, ERROR):
            kind, size = struct.unpack("<QQ", receive(16))
            frames.append((kind, receive(size)))
    return frames, files


def test_a_range_is_a_view_of_the_servers_memory_and_has_its_span(server, pixels):
    dataset = slicewire.connect(server.url)["one"]
    with server.span() as span:
        first = dataset[1_000:2_000]["image"]
    assert np.array_equal(first, pixels[1_000:2_000]) and is_shared(first)
    assert np.shares_memory(first, dataset[1_500:2_500]["image"])
    assert (span["status"], span["rows"], span["bytes_shared"], span["bytes_copied"]) == ("ok", 1_000, 3_080_000, 0)
    assert span["bytes_sent"] < 1_000
    with pytest.raises(ValueError, match="WRITEABLE"):
        first.setflags(write=True)


def test_a_range_of_many_batches_is_one_view_too(pictures, pixels):
    names = pa.array(map(str, range(len(pictures))))
    with Server() as server, slicewire.connect(server.url) as client:
        client.put("d", pictures.append_column("name", names))
        rows = client["d"][7:]
    gc.collect()
    assert is_shared(rows["image"]) and np.array_equal(rows["image"], pixels[7:])
    assert rows["name"].tolist() == names[7:].to_pylist() and not rows["image"].flags.writeable


@pytest.mark.parametrize("name", ["one", "many"])
def test_a_shuffle_does_not_go_through_the_socket(server, pixels, name):
    expected = server.get(name, shuffle={"seed": 3}, columns=["id"])["id"].to_numpy()
    with server.span() as span:
        batches = list(slicewire.connect(server.url)[name].batches(256, shuffle=3))
    assert np.array_equal(np.concatenate([batch["id"] for batch in batches]), expected)
    assert np.array_equal(np.concatenate([batch["image"] for batch in batches]), pixels[expected])
    assert span["bytes_sent"] < pixels.nbytes / 5


@pytest.mark.parametrize("seed", range(2))
def test_any_ticket_of_any_type_gives_what_flight_does(tmp_path, seed):
    rng = random.Random(seed)
    table = random_table(rng, every_pairing(rng), [40, 31, 33])
    wide = tensors(np.random.default_rng(seed).integers(0, 256, (len(table), 40, 2_000), np.uint8))
    with Server(write_ipc(tmp_path / "any.arrows", table.append_column("wide", wide))) as server:
        dataset = slicewire.connect(server.url)["any"]
        for _ in range(15):
            fields = {
                "columns": [*rng.sample(table.column_names, 60), "wide"],
                "start": rng.randrange(50),
                "shuffle": rng.choice([None, {"seed": 1}]),
                "crop": rng.choice([None, {"wide": [[1, 30], [100, 1_900]]}]),
                "batch_rows": rng.choice([None, 1, 7, 40]),
                "compression": rng.choice([None, "lz4"]),
            }
            with server.span() as span:
                got = dataset.table(**fields)
            assert span["bytes_sent"] < span["bytes_shared"] or fields["batch_rows"] == 1
            assert_same_rows(got, server.get("any", **fields))


@pytest.mark.parametrize(
    "fields",
    [
        {"strat": 1},
        {"start": 10**6},
        {"columns": ["nope"]},
        {"version": "old"},
        {"max_message_bytes": 2_000},
        {"batch_rows": 100, "max_message_bytes": 300_000},
        {"rows": [0] * 9_000_000},
        {"partitions": 2},
    ],
    ids=lambda fields: ", ".join(fields),
)
def test_errors_are_the_same_by_both_paths(server, fields):
    errors = []
    for setting in ["auto", "off"]:
        dataset = slicewire.connect(server.url, local_socket=setting)["one"]
        with pytest.raises(slicewire.Error) as caught:
            dataset.table(**fields)
        errors.append(repr(caught.value))
        assert dataset[7]["id"] == 7
    assert errors[0] == errors[1]


def test_the_documented_frames_lead_to_the_rows(server, pixels):
    frames, [file] = by_hand(server, dataset="one", start=5, stop=505, columns=["image"])
    assert [kind for kind, _ in frames] == [SEGMENT, SCHEMA, BATCH, END]
    assert pa.ipc.read_schema(pa.py_buffer(frames[1][1])).names == ["image"]
    words = struct.unpack_from("<18q", frames[2][1])
    assert (words[1], words[3:8], words[8:12], words[12:15]) == (
        500,
        (0, 2, 0, 3, 1),
        (500, 0, 1_536_000, 0),
        (0, 0, 1),
    )
    assert json.loads(frames[2][1][144:][: words[2]])["rows"] == 500
    segment, offset, size = words[15:]
    assert segment == 1 and os.pread(file.fileno(), size, offset) == pixels[5:505].tobytes()


def test_a_client_cannot_change_a_segment(server, pixels):
    _, [file] = by_hand(server, dataset="one")
    libc, size = ctypes.CDLL(None), os.fstat(file.fileno()).st_size
    # Opening it again for writing is allowed, so the seals are what counts.
    with open(f"/proc/self/fd/{file.fileno()}", "r+b", buffering=0) as again:
        for descriptor in [file.fileno(), again.fileno()]:
            for change in [
                lambda at: os.pwrite(at, b"x", 100_000),
                lambda at: os.ftruncate(at, 0),
                lambda at: os.ftruncate(at, 2 * size),
                lambda at: mmap.mmap(at, size),
                lambda at: fcntl.fcntl(at, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE),
            ]:
                with pytest.raises(OSError):
                    change(descriptor)
            punch_hole = 3
            assert libc.fallocate(descriptor, punch_hole, ctypes.c_long(0), ctypes.c_long(size)) == -1
            mapped = mmap.mmap(descriptor, size, prot=mmap.PROT_READ)
            address = ctypes.c_void_p(np.frombuffer(mapped, np.uint8).ctypes.data)
            assert libc.mprotect(address, ctypes.c_size_t(size), mmap.PROT_READ | mmap.PROT_WRITE) == -1
    assert np.array_equal(server.get("one")["image"].combine_chunks().to_numpy_ndarray(), pixels)


@pytest.fixture
def guarded(tmp_path, pictures):
    for split in ["train", "test"]:
        (tmp_path / "splits").mkdir(exist_ok=True)
        write_ipc(tmp_path / f"splits/{split}.arrow", pictures, 100)
    (tmp_path / "s.toml").write_text(
        "".join(
            f'[[tokens]]\ntoken = "{READER}"\naccess = "read"\nprefix = "{prefix}"\n'
            for prefix in ["team/", "splits/test"]
        )
    )
    with Server("splits", "--config=s.toml", env={"SLICEWIRE_TOKEN": ADMIN}, cwd=tmp_path) as server:
        yield server


def test_only_segments_that_a_token_may_read_whole_are_lent(guarded, pictures, pixels):
    admin, reader = (slicewire.connect(guarded.url, token=token) for token in [ADMIN, READER])

    def who_maps(name, rows):
        assert np.array_equal(reader[name][:]["image"], pixels[:rows])
        return [token for token in [ADMIN, READER] if by_hand(guarded, token, dataset=name)[1]]

    for name in ["secret", "team/own"]:
        admin.put(name, pictures)
        admin.derive(f"team/part of {name}", [{"dataset": name, "stop": 5_000}])
    admin.derive("team/copy", [{"dataset": "secret", "stop": 5_000}], copy=True)
    admin.derive("team/whole", [{"dataset": "team/own"}])
    assert who_maps("team/own", 10_000) == who_maps("team/part of team/own", 5_000) == [ADMIN, READER]
    assert who_maps("team/copy", 5_000) == [ADMIN, READER]
    assert who_maps("team/part of secret", 5_000) == who_maps("splits/test", 10_000) == [ADMIN]
    # Rows that were dropped are nobody's to read.
    admin.drop("secret")
    admin.drop("team/own")
    assert (who_maps("team/part of secret", 5_000), who_maps("team/whole", 10_000)) == ([], [ADMIN, READER])
    admin.drop("team/whole")
    assert who_maps("team/part of team/own", 5_000) == []
    [(kind, message)], files = by_hand(guarded, READER, dataset="splits/train")
    assert (kind, message.split(b":")[0], files) == (ERROR, b"forbidden", [])


def test_a_column_that_the_operator_left_out_is_in_no_lent_segment(tmp_path, pixels):
    secret = np.frombuffer(b"a secret" * len(pixels), "i8")
    np.save(tmp_path / "image.npy", pixels[:, :2])
    np.save(tmp_path / "more.npy", pixels[:, :2])
    np.save(tmp_path / "other.npy", pixels[:, :2])
    np.save(tmp_path / "label.npy", secret)
    write_ipc(tmp_path / "all.arrow", pa.table({"image": tensors(pixels), "label": secret}), 1_000)
    (tmp_path / "s.toml").write_text(
        '[[sources]]\nname = "beside"\npath = ["image.npy", "more.npy", "other.npy", "label.npy"]\n'
        'columns = ["image", "more", "other"]\n[[sources]]\npath = "all.arrow"\ncolumns = ["image"]\n'
    )
    with Server("--config=s.toml", cwd=tmp_path) as server:
        files = by_hand(server, dataset="all")[1] + by_hand(server, dataset="beside")[1]
        assert files and not any(b"a secret" in file.read() for file in files)


def test_the_socket_wants_a_pass_which_wants_a_token(guarded):
    assert guarded.http_get("/v1/local")[0] == 401
    invited = invitation(guarded, READER)
    assert invited["pass"] != invitation(guarded, ADMIN)["pass"] and READER not in str(invited)
    with greeted(invited, bytes(16)) as link:
        assert link.recv(1) == b""
    for lengths in [(2**32 - 1, 0), (2, 2**32 - 1)]:
        with greeted(invited) as link:
            link.sendall(struct.pack("<II", *lengths))
            assert link.makefile("rb").read().hex() == invited["proof"]


@pytest.mark.parametrize("version", [1, 3])
def test_another_version_of_the_protocol_gets_no_proof(server, version):
    with greeted(invitation(server), version=version) as link:
        assert link.recv(1) == b""


def test_a_client_of_version_1_reads_and_uploads_over_the_network(monkeypatch, pictures, pixels):
    send, greetings = socket.socket.sendall, []

    def send_as_version_1(link, data, *flags):
        if bytes(data[:8]) == b"slicew\0\2":
            data = b"slicew\0\1" + data[8:]
            greetings.append(data)
        return send(link, data, *flags)

    monkeypatch.setattr(socket.socket, "sendall", send_as_version_1)
    with Server() as server, slicewire.connect(server.url) as client:
        client.put("d", pictures)
        rows = client["d"][1_000:2_000]["image"]
        assert greetings and np.array_equal(rows, pixels[1_000:2_000]) and not is_shared(rows)


def test_another_program_on_the_socket_gets_no_token_and_is_not_believed(guarded, tmp_path, pixels):
    heard = []

    def impersonate():
        with impostor.accept()[0] as link:
            heard.append(link.recv(100))
            link.sendall(bytes(16))
            heard.append(link.recv(100))

    with socket.create_server(str(tmp_path / "socket"), family=socket.AF_UNIX) as impostor:
        (thread := threading.Thread(target=impersonate)).start()
        client = slicewire.connect(guarded.url, token=READER, local_socket=tmp_path / "socket")
        assert np.array_equal(client["splits/test"][:9]["image"], pixels[:9])
        thread.join()
    assert len(heard[0]) == 24 and heard[1] == b""


def test_arrays_outlive_a_drop_and_the_server_and_count_while_they_are_held(pictures, pixels):
    with Server("--memory-limit=50MB") as server, slicewire.connect(server.url) as client:
        client.put("d", pictures)
        first, held = client["d"][5_000:5_100]["image"], server.memory_used()
        client.drop("d")
        assert is_shared(first) and np.array_equal(first, pixels[5_000:5_100])
        assert held - 4 * MB < server.memory_used() <= held
        with pytest.raises(slicewire.MemoryLimit, match="clients on this machine keep arrays"):
            client.put("d", pictures)
        del first
        wait_for(lambda: server.memory_used() == 0)
        client.put("d", pictures)
        second = client["d"][5_000:5_100]["image"]
    assert is_shared(second) and np.array_equal(second, pixels[5_000:5_100])


def test_reads_leave_no_descriptor_and_no_mapping(server):
    dataset = slicewire.connect(server.url)["one"]
    dataset[0], gc.collect()
    before = psutil.Process().num_fds(), len(shared_ranges())
    kept = [dataset[at : at + 100] for at in range(200)]
    # Connections of earlier tests may close meanwhile.
    assert psutil.Process().num_fds() <= before[0] and len(shared_ranges()) <= before[1] + 1
    del kept
    assert len(shared_ranges()) == before[1]


def test_small_writes_take_no_descriptors_and_large_ones_leave_some_for_connections():
    with Server(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))) as server:
        process, client, large = psutil.Process(server.process.pid), slicewire.connect(server.url), images(1_000)
        server.put("small", large[:30])
        before = process.num_fds()
        for _ in range(100):
            server.put("small", large[:30], mode="append")
        assert process.num_fds() == before
        for number in range(40):
            server.put(f"large {number}", large)
        assert process.num_fds() == before + 16
        assert client["large 0"].table() == client["large 39"].table() == large


def test_a_client_without_descriptors_to_spare_reads_over_the_network(server):
    program = """import os, sys, resource, slicewire
dataset = slicewire.connect(sys.argv[1])["one"]
dataset[0], dataset.table(stop=1), slicewire.connect(sys.argv[1], local_socket="off")["one"][0]
resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
print(dataset[:]["id"].sum())"""
    assert subprocess.check_output([sys.executable, "-c", program, server.url], text=True) == "49995000\n"


def test_a_forked_process_maps_too(server):
    dataset = slicewire.connect(server.url)["one"]
    assert in_a_fork(lambda: is_shared(dataset[:1_000]["image"])) is True


def test_stored_data_is_shared_after_a_restart_with_the_same_client(tmp_path, pictures):
    arguments = ["--data-dir", tmp_path, f"--listen={free_address()}"]
    with Server(*arguments) as server:
        server.put("d", pictures, 500)
        dataset = slicewire.connect(server.url)["d"]
        assert is_shared(dataset[5_000:5_100]["image"])
    with Server(*arguments):
        # The first read finds its connection dead, and goes by the network.
        wait_for(lambda: reads(dataset))
        assert is_shared(dataset[5_000:5_100]["image"])


def reads(dataset):
    try:
        return dataset[0]
    except slicewire.Unavailable:
        return None


def test_a_socket_in_a_folder_is_made_replaced_and_removed(tmp_path):
    path = tmp_path / "socket"
    with Server("--local-socket", path):
        assert str(path) in failed_start("--local-socket", path)
    assert path.is_socket()
    with Server("--demo", "--local-socket", path) as server:
        invited = invitation(server)
        assert invited["sockets"][1:] == [str(path)] and "local" in server.stats()["features"]
        with greeted(invited | {"sockets": [str(path)]}) as link:
            assert link.recv(16).hex() == invited["proof"]
            server.process.terminate()
            assert server.process.wait(5) == 0 and not path.exists()
    path.write_text("not a socket")
    assert "--local-socket" in failed_start("--local-socket", path) and path.read_text() == "not a socket"


@pytest.mark.parametrize("flag", ["--local-socket=off", "--mmap"])
def test_what_is_not_in_shared_memory_is_read_all_the_same(tmp_path, pictures, flag):
    with Server(write_ipc(tmp_path / "d.arrow", pictures), flag) as server:
        dataset = slicewire.connect(server.url)["d"]
        assert dataset.table() == pictures and not is_shared(dataset[:1_000]["image"])


def test_a_stalled_reader_costs_little_and_counts_among_the_connections(tmp_path, pictures):
    with Server(write_ipc(tmp_path / "d.arrow", pictures), "--max-connections=60") as server, ExitStack() as stack:
        invited, before = invitation(server), server.resident()
        ticket = json.dumps({"dataset": "d", "batch_rows": 1, "shuffle": {"seed": 1}}).encode()
        for _ in range(50):
            stack.enter_context(greeted(invited)).sendall(struct.pack("<II", len(ticket), 0) + ticket)
        wait_for(lambda: server.stats()["active_streams"] == 50)
        assert server.stats()["connections"] > 50 and server.resident() - before < 32 * MB
        stack.close()
        wait_for(lambda: server.stats()["active_streams"] == 0)


@pytest.mark.parametrize("setting", ["false", "none", "0"])
def test_another_word_for_off_is_refused_and_not_taken_for_a_path(setting):
    assert "give auto, off" in failed_start("--local-socket", setting)
    with pytest.raises(slicewire.InvalidRequest, match="give auto, off"):
        slicewire.connect(local_socket=setting)
