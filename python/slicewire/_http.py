"""Requests over plain HTTP, for a forked process, where gRPC hangs."""

import http.client
import os
import ssl
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import pyarrow as pa

from ._credentials import Credentials
from ._errors import Error, Unavailable, from_http, from_message

SILENCE_SECONDS = 120
_MAX_ERROR_BYTES = 2_000


class Http:
    def __init__(self, url: str, host: str, port: int, has_tls: bool, credentials: Credentials) -> None:
        self._url, self._host, self._port, self._has_tls, self._credentials = url, host, port, has_tls, credentials
        self._idle: dict[int, list[http.client.HTTPConnection]] = {}

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), []):
            connection.close()

    def get(self, path: str) -> bytes:
        with self._answer("GET", path, None) as response:
            return response.read()

    def post(self, path: str, json: bytes) -> bytes:
        with self._answer("POST", path, json) as response:
            return response.read()

    def chunks(self, ticket: bytes) -> Generator[tuple[pa.RecordBatch, bytes], None, None]:
        with self._answer("POST", "/v1/get", ticket) as response:
            for batch, metadata in pa.ipc.open_stream(response).iter_batches_with_custom_metadata():
                yield batch, metadata[b"app_metadata"] if metadata else b""

    @contextmanager
    def _answer(self, method: str, path: str, body: bytes | None) -> Iterator[http.client.HTTPResponse]:
        idle = self._idle.setdefault(os.getpid(), [])
        connection = None
        try:
            connection, response = self._send(method, path, body, idle)
            if response.status != http.HTTPStatus.OK:
                raise from_http(response.status, response.read(_MAX_ERROR_BYTES).decode(errors="replace"), self._url)
            yield response
            response.read()
            idle.append(connection)
            connection = None
        except http.client.IncompleteRead as error:
            # A stream that fails ends with the server's reason.
            reason = error.partial[-_MAX_ERROR_BYTES:].decode(errors="replace")
            raise from_message(reason or "the stream broke", self._url, Unavailable) from None
        except Error:
            raise
        except (OSError, http.client.HTTPException) as error:
            raise from_message(str(error), self._url, Unavailable) from None
        except pa.ArrowException as error:
            raise from_message(str(error), self._url) from None
        finally:
            if connection:
                connection.close()

    def _send(
        self, method: str, path: str, body: bytes | None, idle: list[http.client.HTTPConnection]
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        while True:
            try:
                connection, is_reused = idle.pop(), True
            except IndexError:
                connection, is_reused = self._new_connection(), False
            try:
                connection.request(
                    method, path, body, {**self._credentials.headers, "content-type": "application/json"}
                )
                return connection, connection.getresponse()
            except (ConnectionError, ssl.SSLEOFError):
                connection.close()
                # The server closes a connection that has been idle for long.
                if not is_reused:
                    raise

    def _new_connection(self) -> http.client.HTTPConnection:
        if not self._has_tls:
            return http.client.HTTPConnection(self._host, self._port, SILENCE_SECONDS)
        context = ssl.create_default_context(cafile=self._credentials.tls_ca)
        # From Python 3.13 the default refuses certificates that gRPC takes, such as those of a plain `openssl req`.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self._credentials.tls_cert:
            context.load_cert_chain(self._credentials.tls_cert, self._credentials.tls_key)
        return http.client.HTTPSConnection(self._host, self._port, timeout=SILENCE_SECONDS, context=context)
