"""A server's datasets, and the writes to them."""

import functools
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
from pyarrow import flight
from typing_extensions import Self

from ._credentials import Credentials, File
from ._dataset import Dataset
from ._errors import InvalidRequest, NotFound, SchemaMismatch, translated
from ._local import upload as local
from ._server import Server
from ._tickets import Fields, to_json
from ._to_arrow import record_batches
from ._transport import Transport

Mode = Literal["create", "append", "replace"]
Result = dict[str, Any]


def connect(
    url: str | Sequence[str] | None = None,
    *,
    token: str | None = None,
    tls_ca: File | None = None,
    tls_cert: File | None = None,
    tls_key: File | None = None,
    local_socket: File | Literal[False] | None = None,
) -> "Client":
    """Connects when it is first used.

    Args:
        url: grpc://HOST:PORT or grpc+tls://HOST:PORT. By default SLICEWIRE_SERVER, or else grpc://127.0.0.1:8815.
            Several, in a list or with commas between them, are replicas: reads go to any, and writes to the first.
        token: By default SLICEWIRE_TOKEN, or what the file SLICEWIRE_TOKEN_FILE holds.
        tls_ca: A PEM file of the authorities to trust. By default SLICEWIRE_TLS_CA, or else the system's.
        tls_cert, tls_key: PEM files of this client's identity, for mutual TLS.
        local_socket: "auto" reads from shared memory if the server is on this machine, and "off" never does. A path
            says where the server's socket is mounted here. By default SLICEWIRE_LOCAL_SOCKET, or else "auto".
    """
    token, token_file = token or os.environ.get("SLICEWIRE_TOKEN"), os.environ.get("SLICEWIRE_TOKEN_FILE")
    if not token and token_file:
        token = Path(token_file).read_text("utf-8-sig")
    if token and not re.fullmatch(r"\s*[!-~]+\s*", token):
        raise InvalidRequest("invalid_request: the token has spaces or characters that are not ASCII")
    credentials = Credentials(token and token.strip(), tls_ca or os.environ.get("SLICEWIRE_TLS_CA"), tls_cert, tls_key)
    if not isinstance(url, str | None) and not (url := ",".join(url)):
        raise InvalidRequest("invalid_request: the list of addresses is empty")
    url = url or os.environ.get("SLICEWIRE_SERVER") or "grpc://127.0.0.1:8815"
    return Client(Transport(url, credentials, _socket_setting(local_socket)))


def _socket_setting(given: File | Literal[False] | None) -> str:
    setting = "off" if given is False else given or os.environ.get("SLICEWIRE_LOCAL_SOCKET") or "auto"
    if isinstance(setting, str) and setting.lower() in ("auto", "off"):
        return setting.lower()
    if isinstance(setting, str) and "/" not in setting:
        raise InvalidRequest(f"invalid_request: local_socket is {setting!r}; give auto, off, or a path with a slash")
    return os.fspath(setting)


class Client:
    """It may be shared between threads, pickled and forked. A forked process can only read."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def __repr__(self) -> str:
        return f"<slicewire.Client {self._transport.url}>"

    @property
    def url(self) -> str:
        """What another process gives to `connect`."""
        return self._transport.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def __getitem__(self, name: str) -> Dataset:
        return self.dataset(name)

    def __contains__(self, name: str) -> bool:
        with suppress(NotFound):
            self.dataset(name)
            return True
        return False

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def dataset(self, name: str, version: str | None = None) -> Dataset:
        return Dataset(self._transport, {"dataset": name, "version": version})

    def names(self, prefix: str = "") -> list[str]:
        return self._transport.ask(lambda server: server.names(prefix))

    def put(self, name: str, data: Any, *, mode: Mode = "create", if_version: str | None = None) -> Result:
        """Uploads an array, a dict of arrays, a table, or an iterator of those: all of it, or nothing.

        Arrays that lie in files, such as those of xarray, zarr and h5py, are read a piece at a time.
        An append gives arrays the types of the dataset's columns, wherever no value changes.
        """
        server = self._transport.writer()

        @functools.cache
        def existing_schema() -> pa.Schema | None:
            return server.outline({"dataset": name})[0] if mode == "append" else None

        batches = record_batches(data, existing_schema)
        if (first := next(batches, None)) is None:
            raise InvalidRequest("invalid_request: the iterator is empty, so there is no schema to upload")
        command = to_json({"dataset": name, "mode": mode, "if_version": if_version, "commit": "explicit"})
        # A batch with rows is not kept while the next is made, which may reuse its memory.
        ahead = [first] if len(first) else [first, *itertools.islice(batches, 1)]
        # A later empty one has empty dictionaries, and an ordered one may not change.
        rest = (_conforming(batch, first.schema) for batch in itertools.chain(ahead[1:], batches))
        conforming = itertools.chain([first], filter(len, rest))
        is_large = ahead[-1].get_total_buffer_size() >= local.PLACED_BYTES
        if is_large and local.can_upload(first.schema) and (connection := server.local_upload()):
            return dict(local.upload(connection, server.url, command, first.schema, conforming))
        return _upload_over_flight(server, command, first.schema, conforming)

    def derive(
        self,
        name: str,
        tickets: Iterable[Fields],
        *,
        join: Literal["rows", "columns"] = "rows",
        on: str | None = None,
        copy: bool = False,
        mode: Mode = "create",
        if_version: str | None = None,
    ) -> Result:
        """Makes a dataset on the server from slices of others. `Dataset.ticket` makes the tickets.

        With `join="columns"`, `on` names a column of the later tickets that says where each row belongs in the first.
        """
        options = {"join": join, "copy": copy, "mode": mode, "if_version": if_version} | ({"on": on} if on else {})
        return self._transport.writer().act("derive", {"dataset": name, "from": list(tickets), **options})

    def drop(self, name: str, *, if_version: str | None = None, force: bool = False) -> None:
        """With `force` it also ends the holds on the name's versions."""
        options = {"if_version": if_version} | ({"force": True} if force else {})
        self._transport.writer().act("drop", {"dataset": name, **options})

    def reload(self) -> Result:
        """Has the first server read its settings again. Gives the names `added`, `changed`, `removed` and `failed`."""
        return self._transport.writer().act("reload", {})

    def describe(self, name: str) -> Result:
        return self._transport.ask(lambda server: server.describe(name))

    def stats(self, *, memory: bool = False) -> Result:
        """With `memory` it also says what the memory is used for."""
        return self._transport.ask(lambda server: server.stats(memory))


def _upload_over_flight(server: Server, command: bytes, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Result:
    with translated(url := server.url):
        writer, results = server.flight.do_put(flight.FlightDescriptor.for_command(command), schema, server.call)
    try:
        # The caller's iterator runs outside `translated`, so that its errors stay its own.
        for batch in batches:
            with translated(url):
                writer.write_batch(batch)
    except BaseException:
        with suppress(pa.ArrowException, flight.FlightError):
            writer.close()
        raise
    with translated(url), writer:
        writer.write_metadata(b"commit")
        writer.done_writing()
        result = results.read()
    return dict(json.loads(result.to_pybytes()))


def _conforming(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The order of a dict's keys does not count."""
    if batch.schema.names != schema.names and sorted(batch.schema.names) == sorted(schema.names):
        batch = batch.select(schema.names)
    if not batch.schema.equals(schema):
        raise SchemaMismatch(
            f"schema_mismatch: a later part has the columns\n{batch.schema}\nbut the first has\n{schema}"
        )
    return batch
