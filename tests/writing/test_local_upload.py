"""Uploads from the server's own machine, whose large batches the client writes into the server's memory."""

import json
import mmap
import os
import random
import resource
import struct
import time

import numpy as np
import pyarrow as pa
import pytest
import slicewire
from arbitrary import every_pairing, random_table
from clients import is_shared
from harness import MB, Server, assert_same_rows, images, tensors, wait_for
from slicewire._local.connection import FrameKind


def socket_bytes(monkeypatch):
    """The size of all that is sent through a socket from now on."""
    sizes, connection = [], slicewire._local.connection.Connection
    send = connection.send
    monkeypatch.setattr(connection, "send", lambda self, data: (sizes.append(len(data)), send(self, data)))
    return sizes


def test_the_rows_go_through_no_socket(blank, pictures, monkeypatch):
    client, sent = slicewire.connect(blank.url), socket_bytes(monkeypatch)
    receipt = client.put("d", [pictures[3:9_000], pictures[:2], pictures])
    assert (receipt["rows"], receipt["durable"]) == (18_999, blank.durable) and sum(sent) < 10_000
    assert (blank.requests("local_put"), blank.requests("DoPut")) == (1, 0)
    assert client["d"].table() == pa.concat_tables([pictures[3:9_000], pictures[:2], pictures])
    assert is_shared(client["d"][:900]["image"]) and wait_for(lambda: blank.spans("do_put"))[0]["transport"] == "local"
    assert blank.memory()["datasets"]["d"]["own_bytes"] == pytest.approx(18_999 * 3_080, rel=0.01)
    client.drop("d")
    wait_for(lambda: blank.memory_used() == blank.idle_memory)


def test_any_type_and_a_server_without_descriptors_to_spare():
    rng = random.Random(0)
    table = random_table(
        rng, [kind for kind in every_pairing(rng) if "dictionary" not in str(kind)], [40]
    ).combine_chunks()
    table = table.append_column("large", tensors(np.ones((40, 60_001), np.uint8)))
    with Server(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))) as server:
        client = slicewire.connect(server.url)
        client.put("any", table[1:])
        assert_same_rows(server.get("any"), table[1:])
        client.put("many", [part := images(700)] * 15)
        assert server.get("many") == pa.concat_tables([part] * 15) and server.requests("DoPut") == 0


def test_refusals_have_their_cause_and_commit_nothing(pictures):
    def breaking():
        yield pictures
        raise BrokenPipeError("the caller's own")

    with Server("--demo", "--memory-limit=50MB", "--anonymous=read", env={"SLICEWIRE_TOKEN": "t"}) as server:
        client, used = slicewire.connect(server.url, token="t"), server.memory_used()
        for error, put in {
            slicewire.Unauthenticated: lambda: slicewire.connect(server.url).put("d", pictures),
            slicewire.AlreadyExists: lambda: client.put("digits", pictures),
            slicewire.MemoryLimit: lambda: client.put("d", [pictures, pictures]),
            BrokenPipeError: lambda: client.put("d", breaking()),
        }.items():
            with pytest.raises(error):
                put()
            wait_for(lambda: server.memory_used() == used)
        assert server.names() == ["digits"] and wait_for(lambda: server.requests("local_put") == 4)


def upload_up_to_the_body(server, batch):
    """Returns the connection, and the file that the body has been written to."""
    message = pa.ipc.read_message(serialized := batch.serialize())
    connection = slicewire.connect(server.url)._transport.writer().local_upload()
    connection.send(b"SEND")
    assert connection.receive_frame()[0] == FrameKind.ROOM
    command = b'{"dataset": "d"}'
    connection.send(struct.pack("<I", len(command)) + command + batch.schema.serialize().to_pybytes())
    connection.send(serialized[: -message.body.size].to_pybytes())
    assert connection.receive_frame()[0] == FrameKind.ROOM
    os.write(file := connection.descriptors[0], message.body)
    return connection, file


def test_an_upload_waits_for_pages_that_the_kernel_is_using():
    """A pipe keeps a reference to a page that was spliced into it, as the kernel does to one that it moves."""
    batch = pa.record_batch({"text": ["a" * 1_000] * 3_000})
    with Server() as server:
        connection, file = upload_up_to_the_body(server, batch)
        pipe_out, pipe_in = os.pipe()
        with open(f"/proc/self/fd/{file}", "rb") as again, open(pipe_out, "rb"), open(pipe_in, "wb"):
            os.splice(again.fileno(), pipe_in, 4_096)
            connection.send(bytes(4) + b"\xff" * 4 + bytes(4))
            time.sleep(0.6)
        kind, answer = connection.receive_frame()
        assert kind == FrameKind.END, answer
        assert server.get("d") == pa.table(batch)
        connection.close()


@pytest.mark.parametrize("trick", ["keeps a mapping", "bad offsets", "writes later"])
def test_the_bytes_are_sealed_before_they_are_validated(trick):
    batch = pa.record_batch({"text": ["a" * 1_000] * 3_000})
    with Server() as server:
        connection, file = upload_up_to_the_body(server, batch)
        with pytest.raises(PermissionError):
            os.ftruncate(file, 0)
        with open(f"/proc/self/fd/{file}", "r+b") as again, mmap.mmap(again.fileno(), 0) as mapping:
            if trick == "bad offsets":
                mapping[4:8] = struct.pack("<i", 9 * MB)
            if trick != "keeps a mapping":
                mapping.close()
            connection.send(bytes(4) + b"\xff" * 4 + bytes(4))
            kind, answer = connection.receive_frame()
        if trick == "writes later":
            with pytest.raises(PermissionError):
                os.pwrite(file, b"b", 20_000)
            assert (
                json.loads(answer)["rows"] == 3_000
                and server.get("d").to_batches()[0]["text"][9].as_py() == "a" * 1_000
            )
        else:
            assert (
                kind == FrameKind.ERROR
                and (b"unmap" if trick == "keeps a mapping" else b"corrupt") in answer
                and not server.names()
            )
        connection.close()
