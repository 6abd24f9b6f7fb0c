"""Writes a Ray dataset whole, or not at all.

Each attempt of each task uploads a dataset of its own. One `derive` then joins those of the attempts
that Ray accepted, without a copy, and so a retried task adds no row twice.
"""

import itertools
import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockAccessor

from .._client import Client, Mode, Result
from .._errors import AlreadyExists, Error, InvalidRequest, NotFound

# A task's number, and the dataset that it uploaded.
_Part = tuple[int, str] | None


def write(
    data: ray.data.Dataset,
    client: Client,
    name: str,
    *,
    mode: Mode = "create",
    if_version: str | None = None,
    **options: Any,
) -> Result:
    """Gives what `Client.put` does. `options` are those of `write_datasink`, such as `concurrency`."""
    sink = Datasink(client, name, mode=mode, if_version=if_version)
    data.write_datasink(sink, **options)
    return sink.result


class Datasink(ray.data.Datasink[_Part]):
    """For `write_datasink`. It serves one write, after which `result` is what `Client.put` gives."""

    def __init__(self, client: Client, name: str, *, mode: Mode = "create", if_version: str | None = None) -> None:
        # The commit decides. This only spares a long job that is bound to fail.
        if mode == "create" and name in client:
            raise AlreadyExists(f"already_exists: there is a dataset {name!r} already; use `append` or `replace`")
        if mode == "append":
            client.describe(name)
        self._client, self._name, self._mode, self._if_version = client, name, mode, if_version
        # A token that may write the name may write these. This one has no rows, and lasts while parts are wanted.
        self._staging = f"{name}/.writing-{secrets.token_hex(6)}"
        self.result: Result = {}

    def get_name(self) -> str:
        return "Slicewire"

    def on_write_start(self, schema: pa.Schema | None = None) -> None:
        columns = schema if isinstance(schema, pa.Schema) else pa.schema([])
        self._client.put(self._staging, pa.RecordBatchReader.from_batches(columns, []), mode="replace")

    def write(self, blocks: Iterable[Any], ctx: Any) -> _Part:
        # A block without rows may have no columns either.
        tables = filter(len, (BlockAccessor.for_block(block).to_arrow() for block in blocks))
        if (first := next(tables, None)) is None:
            return None
        part = f"{self._staging}/{ctx.task_idx}-{secrets.token_hex(4)}"
        self._client.put(part, itertools.chain([first], tables))
        # An attempt that Ray gave up on may end after the write has.
        if self._staging not in self._client:
            self._drop(part)
        return ctx.task_idx, part

    def on_write_complete(self, write_result: Any) -> None:
        parts = [name for _, name in sorted(filter(None, write_result.write_returns))]
        if not parts and not (self._staging in self._client and self._client[self._staging].schema.names):
            raise InvalidRequest("invalid_request: the Ray dataset has no rows and no schema, so nothing was written")
        tickets = [{"dataset": part} for part in parts or [self._staging]]
        self.result = self._client.derive(self._name, tickets, mode=self._mode, if_version=self._if_version)
        self._clean_up()

    def on_write_failed(self, error: Exception) -> None:
        self._clean_up()

    def _clean_up(self) -> None:
        """Its own failure must neither hide the write's, nor make a committed write look failed."""
        with suppress(Error):
            self._drop(self._staging)
            for part in self._client.names(f"{self._staging}/"):
                self._drop(part)

    def _drop(self, name: str) -> None:
        with suppress(NotFound):
            self._client.drop(name)
