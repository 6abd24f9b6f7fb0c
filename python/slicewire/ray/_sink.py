"""Writes a Ray dataset whole, or not at all.

Each attempt of each task uploads datasets of its own. One `derive` then joins those of the attempts
that Ray accepted, without a copy, and so a retried task adds no row twice.
"""

import itertools
import secrets
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from typing import Any, get_args

import pyarrow as pa
import ray.data
from ray.data.block import BlockAccessor

from .._client import Client, Mode, Result
from .._errors import AlreadyExists, Error, InvalidRequest, NotFound, SchemaMismatch
from ._types import common_schema, conformed

# A task's number, and the datasets that it uploaded: one for each run of blocks of the same types.
_Parts = tuple[int, list[str]]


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


class Datasink(ray.data.Datasink[_Parts]):
    """For `write_datasink`. It serves one write, after which `result` is what `Client.put` gives."""

    def __init__(self, client: Client, name: str, *, mode: Mode = "create", if_version: str | None = None) -> None:
        self._client = Client(client._transport.first())
        self._name, self._mode, self._if_version = name, mode, if_version
        # The commit decides. These only spare a long job that is bound to fail.
        if mode not in get_args(Mode):
            raise InvalidRequest(f"invalid_request: `mode` is {mode!r}; give one of {get_args(Mode)}")
        if mode == "create" and name in self._client:
            raise AlreadyExists(f"already_exists: there is a dataset {name!r} already; use `append` or `replace`")
        self._schema = self._client[name].schema if mode == "append" else pa.schema([])
        # A token that may write the name may write these. This one has no rows, and lasts while parts are wanted.
        self._staging = f"{name}/.writing-{secrets.token_hex(6)}"
        self.result: Result = {}

    def get_name(self) -> str:
        return "Slicewire"

    def on_write_start(self, schema: pa.Schema | None = None) -> None:
        columns = schema if isinstance(schema, pa.Schema) else pa.schema([])
        self._client.put(self._staging, pa.RecordBatchReader.from_batches(columns, []), mode="replace")

    def write(self, blocks: Iterable[Any], ctx: Any) -> _Parts:
        # A block without rows may have no columns either.
        tables = filter(len, (BlockAccessor.for_block(block).to_arrow() for block in blocks))
        parts = []
        for _, run in itertools.groupby((conformed(table, self._schema) for table in tables), attrgetter("schema")):
            parts.append(f"{self._staging}/{ctx.task_idx}-{secrets.token_hex(4)}")
            self._client.put(parts[-1], run)
            # An attempt that Ray gave up on may end after the write has.
            if self._staging not in self._client:
                self._drop(parts[-1])
        return ctx.task_idx, parts

    def on_write_complete(self, write_result: Any) -> None:
        parts = [part for _, own in sorted(write_result.write_returns) for part in own]
        if not parts and self._mode == "append":
            self.on_write_start(self._schema)
        if not parts and not (self._staging in self._client and self._client[self._staging].schema.names):
            raise InvalidRequest("invalid_request: the Ray dataset has no rows and no schema, so nothing was written")
        try:
            self._commit(parts or [self._staging])
        except SchemaMismatch:
            self._commit_as_one_type(parts or [self._staging])
        self._clean_up()

    def _commit(self, parts: list[str]) -> None:
        tickets = [{"dataset": part} for part in parts]
        self.result = self._client.derive(self._name, tickets, mode=self._mode, if_version=self._if_version)

    def _commit_as_one_type(self, parts: list[str]) -> None:
        datasets = [self._client[part] for part in parts]
        schema = common_schema(dataset.schema for dataset in datasets)
        for dataset in datasets:
            if conformed(dataset.table(stop=0), schema).schema != dataset.schema:
                self._client.put(dataset.name, conformed(dataset.table(), schema), mode="replace")
        try:
            self._commit(parts)
        except SchemaMismatch as error:
            remedy = "each ticket is one of Ray's blocks: give all one type, or `repartition(1)` to let Ray join them"
            raise SchemaMismatch(f"{error}; {remedy}") from None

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
