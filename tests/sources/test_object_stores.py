"""s3:// sources, on a small store that misbehaves to order. tests/slow has them on a real one."""

import hashlib
import io
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import Server, failed_start, run
from input_cases import megatron

PAGE = 7
MODIFIED = "2026-01-01T00:00:00Z"


def tag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class Bucket(BaseHTTPRequestHandler):
    """It ignores If-Match, as some stores do."""

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        if status := self.server.before(self):
            return self.answer(
                status, b"<?xml version='1.0'?><Error><Code>Nope</Code><Message>a &amp; b</Message></Error>"
            )
        if query := {name: value for name, [value] in parse_qs(url.query).items()}:
            keys = [key for key in sorted(objects) if key.startswith(query.get("prefix", ""))]
            keys = [key for key in keys if key > query.get("continuation-token", "")]
            entries = [
                f"<Contents><Key>{key}</Key><Size>{len(objects[key])}</Size><ETag>{tag(objects[key])}</ETag>"
                f"<LastModified>{MODIFIED}</LastModified></Contents>"
                for key in keys[:PAGE]
            ]
            more = f"<NextContinuationToken>{keys[PAGE - 1]}</NextContinuationToken>" if keys[PAGE:] else ""
            return self.answer(200, f"<ListBucketResult>{''.join(entries)}{more}</ListBucketResult>".encode())
        if (content := objects.get(unquote(url.path).removeprefix("/data/"))) is None:
            return self.answer(404)
        if self.command == "HEAD":
            return self.answer(200, content, ETag=tag(content))
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        self.server.sent.append(last + 1 - first)
        self.answer(
            206, content[first : last + 1], ETag=tag(content), Content_Range=f"bytes {first}-{last}/{len(content)}"
        )

    do_HEAD = do_GET


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


@pytest.fixture
def store():
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects = {f"d/x_{shard}.npy": npy(np.arange(3) + 3 * shard) for shard in range(30)}
        server.objects |= {"d/": b"", "large.npy": npy(np.arange(2_000_000))}
        server.before, server.sent = lambda _: None, []
        server.variables = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_prefixes_globs_and_objects_are_downloaded_once_through_passing_failures(store, tmp_path):
    failures = [500, None, 503, None] * 5
    store.before = lambda _: failures and failures.pop()
    (tmp_path / "large.npy").write_bytes(store.objects["large.npy"])
    with Server("s3://data/d", "s3://data/large.npy", f"copy={tmp_path}/large.npy", env=store.variables) as server:
        assert server.get("d")["x"].to_pylist() == list(range(90))
        assert server.get("large") == server.get("copy")
        assert server.describe("large")["version"] == server.describe("copy")["version"]
        assert not failures and sum(store.sent) == sum(map(len, store.objects.values()))
    with Server("s3://data/d/x_1?.npy", env=store.variables) as server:
        assert server.get("d")["x"].to_pylist() == list(range(30, 60))


def test_shards_with_footers_are_downloaded_once(store):
    values = np.random.default_rng(0).integers(0, 2**62, 3_000_000)
    pq.write_table(pa.table({"x": values}), file := io.BytesIO(), compression="none", use_dictionary=False)
    store.objects = {f"d/part-{shard}.parquet": file.getvalue() for shard in range(6)}
    with Server("s3://data/d", "--memory-limit=500MB", env=store.variables | {"RAYON_NUM_THREADS": "1"}) as server:
        assert np.array_equal(server.get("d", start=5 * len(values))["x"], values)
    # Each footer's block may come twice.
    assert sum(store.sent) < 6 * (len(file.getvalue()) + (4 << 20))


def test_small_objects_are_asked_for_many_at_a_time(store):
    together = threading.Barrier(15, timeout=20)
    store.before = lambda request: request.headers["Range"] and together.wait() and None
    with Server("s3://data/d", env=store.variables) as server:
        assert len(server.get("d")) == 90 and not together.broken


@pytest.mark.parametrize(
    ("interfere", "words"),
    [
        (
            lambda objects: objects.update({"large.npy": npy(-np.arange(2_000_000))}),
            "changed or removed while it was being read",
        ),
        (lambda objects: objects.clear(), "removed while it was being read"),
        (lambda _: 403, "403 Forbidden: Nope: a & b; check"),
    ],
)
def test_trouble_part_way_ends_the_start_and_names_its_cause(store, interfere, words):
    store.before = lambda request: "=8388608-" in request.headers.get("Range", "") and interfere(store.objects)
    message = failed_start("s3://data/large.npy", env=store.variables)
    assert "s3://data/large.npy" in message and words in message


@pytest.mark.parametrize(
    ("source", "variables", "words"),
    [
        ("s3://", {}, "s3://BUCKET/KEY"),
        ("s3://data/nope", {}, "no such object"),
        ("s3://data/d/x_0.npy,s3://data/large.npy", {}, "need a name"),
        ("s3://data/d", {"AWS_ENDPOINT_URL": "127.0.0.1"}, "http://HOST:PORT"),
        ("gs://data/d", {}, "only local files and s3://"),
    ],
)
def test_a_mistake_is_named(store, source, variables, words):
    assert words in failed_start(source, env=store.variables | variables)


def test_a_user_who_may_only_list_a_prefix_can_serve_it(store):
    store.before = lambda request: request.command == "HEAD" and 403
    with Server("s3://data/d", env=store.variables) as server:
        assert len(server.get("d")) == 90
    assert "403 Forbidden" in failed_start("s3://data/large.npy", env=store.variables)


def test_folder_markers_and_odd_keys(store):
    store.objects = {"p/cat/1.jpg": b"1", "p/dog//2.jpg": b"2", "p//": b"", "p/./x": b"x", "p/logs//a.txt": b"x"}
    store.objects |= {f"p{name}_$folder$": b"" for name in ["", "/cat", "/dog", "/emu"]}
    with Server("s3://data/p", "--dtype=uint8", "one=s3://data/p/logs//a.txt", env=store.variables) as server:
        assert server.get("p").to_pydict() == {
            "image": [b"1", b"2"],
            "label": [0, 1],
            "path": ["cat/1.jpg", "dog/2.jpg"],
        }
        assert server.get("p").schema.metadata[b"classes"] == b'["cat","dog","emu","logs"]'
        assert len(server.get("one")) == 1
    store.objects["p/dog/2.jpg"] = b"3"
    assert "differ only in their slashes" in failed_start("s3://data/p", env=store.variables)


def test_what_lies_beside_a_picked_object_is_found(store, tmp_path):
    tokens = megatron(tmp_path / "t.bin", "<u2", [[1], [2, 3]])
    store.objects = {"t.bin": tokens.read_bytes(), "t.idx": tokens.with_suffix(".idx").read_bytes()}
    store.objects |= {"d/part-tid-1-.npy": npy([1]), "d/part-tid-2-.npy": npy([2]), "d/_started_2": b""}
    with Server("s3://data/t.bin", "s3://data/d/part-*", env=store.variables) as server:
        assert server.get("t")["tokens"].to_pylist() == [[1], [2, 3]] and len(server.get("d")) == 1
    assert "rows     2" in run("serve", "--dry-run", "s3://data/t.bin", env=store.variables).stdout
