"""A small store on loopback that misbehaves to order. It speaks as S3, Google, Azure, the Hub and a web server do."""

import functools
import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

PAGE = 7
MODIFIED, HTTP_DATE = "2026-01-01T00:00:00Z", "Thu, 01 Jan 2026 00:00:00 GMT"
COMMIT = "c0ffee" * 6 + "0000"
FAILURE = b"<?xml version='1.0'?><Error><Code>Nope</Code><Message>a &amp; b</Message></Error>"


@functools.lru_cache(256)
def tag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class Bucket(BaseHTTPRequestHandler):
    """It ignores If-Match, as some stores do. `server.before` may give a status to answer with, and headers."""

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content_Length": len(body), **headers}.items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

    def do_GET(self):
        url = urlsplit(self.path)
        path, query = unquote(url.path), {name: value for name, [value] in parse_qs(url.query).items()}
        if failure := self.server.before(self):
            status, headers = failure if isinstance(failure, tuple) else (failure, {})
            return self.answer(status, FAILURE, **headers)
        if "/datasets/" in path:
            return self.as_the_hub(path, query)
        if query.get("comp") == "list":
            return self.list_as_azure(query)
        return self.list_as_s3(query) if "list-type" in query else self.send_object(path.removeprefix("/data/"))

    do_HEAD = do_GET

    def page(self, prefix, after):
        """Its objects, and the last key if there are more."""
        keys = [key for key in sorted(self.server.objects) if key.startswith(prefix) and key > after]
        return {key: self.server.objects[key] for key in keys[:PAGE]}, keys[PAGE - 1] if keys[PAGE:] else ""

    def list_as_s3(self, query):
        objects, last = self.page(query.get("prefix", ""), query.get("continuation-token", ""))
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(content)}</Size><ETag>{tag(content)}</ETag>"
            f"<LastModified>{MODIFIED}</LastModified></Contents>"
            for key, content in objects.items()
        )
        more = last and f"<NextContinuationToken>{last}</NextContinuationToken>"
        self.answer(200, f"<ListBucketResult>{entries}{more}</ListBucketResult>".encode())

    def list_as_azure(self, query):
        """Its listings have entity tags without quotes, and end with an empty marker."""
        objects, last = self.page(query.get("prefix", ""), query.get("marker", ""))
        entries = "".join(
            f"<Blob><Name>{key}</Name><Properties><Last-Modified>{HTTP_DATE}</Last-Modified>"
            f"<Etag>{tag(content)[1:-1]}</Etag><Content-Length>{len(content)}</Content-Length>"
            "<Content-Type>application/octet-stream</Content-Type></Properties></Blob>"
            for key, content in objects.items()
        )
        listing = f"<EnumerationResults><Blobs>{entries}</Blobs><NextMarker>{last}</NextMarker></EnumerationResults>"
        self.answer(200, listing.encode())

    def as_the_hub(self, path, query):
        """The repository is owner/name. Its files are sent from `server.downloads`, as from a content network."""
        if re.fullmatch("/api/datasets/owner/name/revision/(main|refs/convert/parquet)", path):
            return self.answer(200, json.dumps({"sha": COMMIT}).encode())
        if found := re.fullmatch(f"/datasets/owner/name/resolve/{COMMIT}/(.*)", path):
            return self.answer(302, Location=f"{self.server.downloads}/data/{quote(found[1])}")
        if not (found := re.fullmatch(f"/api/datasets/owner/name/tree/{COMMIT}/?(.*)", path)):
            return self.answer(404, X_Error_Code="RevisionNotFound", X_Error_Message="no such revision")
        objects, last = self.page(found[1], query.get("cursor", ""))
        files = [{"type": "file", "path": key, "size": len(it), "oid": tag(it)[1:-1]} for key, it in objects.items()]
        more = {"Link": f'<{self.server.url}{path}?recursive=true&cursor={quote(last)}>; rel="next"'} if last else {}
        self.answer(200, json.dumps([{"type": "directory", "path": "d", "size": 0}, *files]).encode(), **more)

    def send_object(self, key):
        if (content := self.server.objects.get(key)) is None:
            return self.answer(404)
        state = {"ETag": tag(content), "Last_Modified": HTTP_DATE}
        if self.command == "HEAD":
            return self.answer(200, content, **state)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        if first > (last := min(last, len(content) - 1)):
            return self.answer(416)
        self.server.sent.append(last + 1 - first)
        self.answer(206, content[first : last + 1], Content_Range=f"bytes {first}-{last}/{len(content)}", **state)


@contextmanager
def mock_store(objects):
    """Its bucket is `data`. `sent` has the size of each range that it has sent."""
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.before, server.sent = objects, lambda _: None, []
        server.url = server.downloads = f"http://127.0.0.1:{server.server_port}"
        endpoints = ["AWS_ENDPOINT_URL", "GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT", "HF_ENDPOINT"]
        server.variables = dict.fromkeys(endpoints, server.url)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def objects_of(folder, prefix):
    return {f"{prefix}/{file.relative_to(folder)}": file.read_bytes() for file in folder.rglob("*") if file.is_file()}
