"""A dataset's partitions as Ray's read tasks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata
from typing_extensions import Unpack

from .._dataset import Dataset
from .._errors import NotFound
from .._fields import Ticket
from .._selection import narrowest_column
from .._server import as_arrow
from .._tickets import Fields
from .._transport import Transport
from ._types import for_ray

_SAMPLE_ROWS = 16


def read(
    dataset: Dataset,
    *,
    override_num_blocks: int | None = None,
    concurrency: int | None = None,
    **fields: Unpack[Ticket],
) -> ray.data.Dataset:
    """The rows of a ticket. The two named options are Ray's, and the others are ticket fields."""
    source = Datasource(dataset, **fields)
    data: ray.data.Dataset = ray.data.read_datasource(
        source, override_num_blocks=override_num_blocks, concurrency=concurrency
    )
    return data


class Datasource(ray.data.Datasource):
    """For `ray.data.read_datasource`. Every task reads the version that `dataset` is on."""

    def __init__(self, dataset: Dataset, **fields: Unpack[Ticket]) -> None:
        super().__init__()
        # So that a mistake shows now, and not in a task.
        dataset.partitions(1, **fields)
        self._slice = Dataset(dataset._transport, dataset.ticket(**fields))
        self._projection_map: dict[str, str] | None = None

    def get_name(self) -> str:
        return "Slicewire"

    def supports_projection_pushdown(self) -> bool:
        return True

    def estimate_inmemory_data_size(self) -> int:
        return int(len(self._slice) * self._outline(self._projected())[1])

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ray.data.ReadTask]:
        ticket, transport = self._projected(), self._slice._transport
        schema, row_bytes = self._outline(ticket)
        tasks = []
        for part in transport.ask(lambda server: server.partitions(ticket, parallelism)):
            rows = min(_rows_of(part), per_task_row_limit or _rows_of(part))
            metadata = BlockMetadata(num_rows=rows, size_bytes=int(rows * row_bytes), input_files=None, exec_stats=None)
            blocks = partial(_blocks, transport, {**part, "limit": rows}, self._wanted())
            tasks.append(ray.data.ReadTask(blocks, metadata, schema))
        return tasks

    def _wanted(self) -> list[str] | None:
        """The columns that Ray asks for, unless it wants all."""
        return None if self._projection_map is None else list(self._projection_map)

    def _projected(self) -> Fields:
        """A ticket has a column at least, even where Ray only counts rows, and keeps those that it adds."""
        if (wanted := self._wanted()) is None:
            return self._slice.ticket()
        if absent := set(wanted) - set(self._slice.schema.names):
            raise NotFound(f"not_found: the columns {sorted(absent)} are not among those that are read")
        return self._slice.ticket(columns=wanted or [narrowest_column(self._slice.ticket(), self._slice.schema)])

    def _outline(self, ticket: Fields) -> tuple[pa.Schema, float]:
        """The schema, and the mean size of the first few rows."""
        first_rows = {**ticket, "limit": min(len(self._slice), _SAMPLE_ROWS)}
        blocks = list(_blocks(self._slice._transport, first_rows, self._wanted()))
        return blocks[0].schema, sum(block.nbytes for block in blocks) / max(1, first_rows["limit"])


def _rows_of(partition: Fields) -> int:
    return int(partition["limit"] if "limit" in partition else partition["stop"] - partition["start"])


def _blocks(transport: Transport, ticket: Fields, columns: list[str] | None) -> Iterator[pa.Table]:
    for batch, _ in transport.chunks(ticket):
        table = pa.Table.from_batches([as_arrow(batch)])
        yield for_ray(table if columns is None else table.select(columns))
