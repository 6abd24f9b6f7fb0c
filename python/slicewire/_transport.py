"""Reads over Flight, or over HTTP in a forked process, where gRPC hangs."""

import http.client
import json
import os
import ssl
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import flight

from ._errors import InvalidRequest, Unimplemented, from_message, translated

Fields = Mapping[str, Any]
File = str | os.PathLike[str]
Chunks = Generator[tuple[pa.RecordBatch, bytes], None, None]

_DEFAULT_PORT = 8815
_SILENCE_SECONDS = 120
_CHANNEL = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.keepalive_time_ms", _SILENCE_SECONDS * 500),
    ("grpc.keepalive_timeout_ms", _SILENCE_SECONDS * 500),
    ("grpc.http2.max_pings_without_data", 0),
]
_IMPORTED_IN = os.getpid()
# Closing a parent's channel hangs a child too, so none is ever collected there.
_inherited: list[flight.FlightClient] = []


def is_forked() -> bool:
    return os.getpid() != _IMPORTED_IN


def to_json(fields: Fields) -> bytes:
    def plain(value: Any) -> Any:
        """NumPy's and torch's numbers and arrays, and ranges."""
        return value.tolist() if hasattr(value, "tolist") else list(value)

    return json.dumps(fields, separators=(",", ":"), default=plain).encode()


@dataclass(frozen=True)
class Credentials:
    token: str | None = field(repr=False)
    tls_ca: File | None
    tls_cert: File | None
    tls_key: File | None


class Transport:
    """One server. It connects when first used, and again after it is pickled or forked."""

    def __init__(self, url: str, credentials: Credentials) -> None:
        self._credentials = credentials
        self._headers = {"authorization": f"Bearer {credentials.token}"} if credentials.token else {}
        self.url = url if "://" in url else f"grpc://{url}"
        self._flight: flight.FlightClient | None = None
        self._idle: dict[int, list[http.client.HTTPConnection]] = {}
        parts = urlsplit(self.url)
        if parts.scheme not in ("grpc", "grpc+tcp", "grpc+tls") or not parts.hostname:
            raise InvalidRequest(
                f"invalid_request: {url!r} is not an address; give grpc://HOST:PORT or grpc+tls://HOST:PORT"
            )
        self._host, self._port = parts.hostname, parts.port or _DEFAULT_PORT
        self._has_tls = parts.scheme == "grpc+tls"
        self._location = f"{parts.scheme}://{parts.netloc}" + ("" if parts.port else f":{_DEFAULT_PORT}")

    def __reduce__(self) -> tuple[type["Transport"], tuple[str, Credentials]]:
        return Transport, (self.url, self._credentials)

    def __del__(self) -> None:
        if self._flight is not None and is_forked():
            _inherited.append(self._flight)

    @property
    def flight(self) -> flight.FlightClient:
        if is_forked():
            raise Unimplemented("unimplemented: a forked process can only read; write from its parent, or use spawn")
        if self._flight is None:
            files = self._credentials
            paths = {"tls_root_certs": files.tls_ca, "cert_chain": files.tls_cert, "private_key": files.tls_key}
            pems = {name: Path(path).read_bytes() for name, path in paths.items() if path and self._has_tls}
            self._flight = flight.connect(self._location, generic_options=_CHANNEL, **pems)
        return self._flight

    @property
    def call(self) -> Any:
        """The options for each Flight call."""
        headers = [(name.encode(), value.encode()) for name, value in self._headers.items()]
        return flight.FlightCallOptions(headers=headers)

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), []):
            connection.close()
        if self._flight is not None and not is_forked():
            self._flight.close()
            self._flight = None

    def chunks(self, ticket: Fields) -> Chunks:
        """Each batch with its metadata. Closing the generator cancels the read."""
        return self._over_http(to_json(ticket)) if is_forked() else self._over_flight(to_json(ticket))

    def outline(self, ticket: Fields) -> tuple[pa.Schema, str, int]:
        """The schema, version and row count of a ticket's stream."""
        if is_forked():
            with closing(self.chunks({"batch_rows": 1, **ticket})) as chunks:
                batch, metadata = next(chunks)
            return batch.schema, json.loads(metadata)["version"], json.loads(metadata)["rows"]
        with translated(self.url):
            info = self.flight.get_flight_info(flight.FlightDescriptor.for_command(to_json(ticket)), self.call)
        return info.schema, json.loads(info.app_metadata)["version"], info.total_records

    def _over_flight(self, ticket: bytes) -> Chunks:
        with translated(self.url):
            reader = self.flight.do_get(flight.Ticket(ticket), self.call)
            try:
                for batch, metadata in reader:
                    yield batch, metadata.to_pybytes() if metadata else b""
                    if is_forked():
                        raise Unimplemented("unimplemented: a read cannot go on after a fork; start another")
            except GeneratorExit:
                if not is_forked():
                    reader.cancel()
                raise

    def _over_http(self, ticket: bytes) -> Chunks:
        idle = self._idle.setdefault(os.getpid(), [])
        connection = None
        try:
            connection, response = self._post(ticket, idle)
            if response.status != http.HTTPStatus.OK:
                raise from_message(response.read().decode(errors="replace"), self.url)
            for batch, metadata in pa.ipc.open_stream(response).iter_batches_with_custom_metadata():
                yield batch, metadata[b"app_metadata"] if metadata else b""
            response.read()
            idle.append(connection)
            connection = None
        except http.client.IncompleteRead as error:
            # A stream that fails ends with the server's reason.
            raise from_message(
                error.partial[-2_000:].decode(errors="replace") or "the stream broke", self.url
            ) from None
        except (OSError, http.client.HTTPException, pa.ArrowException) as error:
            raise from_message(str(error), self.url) from None
        finally:
            if connection:
                connection.close()

    def _post(
        self, ticket: bytes, idle: list[http.client.HTTPConnection]
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        while True:
            try:
                connection, is_reused = idle.pop(), True
            except IndexError:
                connection, is_reused = self._new_connection(), False
            try:
                connection.request("POST", "/v1/get", ticket, self._headers)
                return connection, connection.getresponse()
            except (ConnectionError, ssl.SSLEOFError):
                connection.close()
                # The server closes a connection that has been idle for long.
                if not is_reused:
                    raise

    def _new_connection(self) -> http.client.HTTPConnection:
        if not self._has_tls:
            return http.client.HTTPConnection(self._host, self._port, _SILENCE_SECONDS)
        context = ssl.create_default_context(cafile=self._credentials.tls_ca)
        if self._credentials.tls_cert:
            context.load_cert_chain(self._credentials.tls_cert, self._credentials.tls_key)
        return http.client.HTTPSConnection(self._host, self._port, timeout=_SILENCE_SECONDS, context=context)
