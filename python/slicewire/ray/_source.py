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
from .._server import as_arrow
from .._tickets import Fields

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
        self._dataset, self._ticket = dataset, dataset.ticket(**fields)
        self._projection_map: dict[str, str] | None = None
        # So that a mistake shows now, and not in a task.
        dataset.partitions(1, **fields)

    def get_name(self) -> str:
        return "Slicewire"

    def supports_projection_pushdown(self) -> bool:
        return True

    def estimate_inmemory_data_size(self) -> int:
        _, rows, row_bytes = self._outline(self._projected())
        return int(rows * row_bytes)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ray.data.ReadTask]:
        ticket = self._projected()
        schema, _, row_bytes = self._outline(ticket)
        has_columns = self._projection_map != {}
        tasks = []
        for part in self._dataset.partitions(parallelism, **ticket):
            rows = min(_rows_of(part), per_task_row_limit or _rows_of(part))
            metadata = BlockMetadata(num_rows=rows, size_bytes=int(rows * row_bytes), input_files=None, exec_stats=None)
            blocks = partial(_blocks, self._dataset, {**part, "limit": rows}, has_columns)
            tasks.append(ray.data.ReadTask(blocks, metadata, schema if has_columns else pa.schema([])))
        return tasks

    def _projected(self) -> Fields:
        """A ticket has a column at least, even where Ray only counts rows."""
        if self._projection_map is None:
            return self._ticket
        columns = list(self._projection_map) or (self._ticket.get("columns") or self._dataset.schema.names)[:1]
        if absent := set(columns) - set(self._ticket.get("columns") or columns):
            raise NotFound(f"not_found: the columns {sorted(absent)} are not among those that are read")
        crop = {name: axes for name, axes in self._ticket.get("crop", {}).items() if name in columns}
        return {**self._ticket, "columns": columns, "crop": crop}

    def _outline(self, ticket: Fields) -> tuple[pa.Schema, int, float]:
        """The schema, the number of rows, and the mean size of the first few."""
        rows = self._dataset._count(ticket)
        sample = self._dataset.table(**{**ticket, "limit": min(rows, _SAMPLE_ROWS)})
        return sample.schema, rows, sample.nbytes / max(1, len(sample))


def _rows_of(partition: Fields) -> int:
    return int(partition["limit"] if "limit" in partition else partition["stop"] - partition["start"])


def _blocks(dataset: Dataset, ticket: Fields, has_columns: bool) -> Iterator[pa.Table]:
    for batch, _ in dataset._transport.chunks(ticket):
        table = pa.Table.from_batches([as_arrow(batch)])
        yield table if has_columns else table.select([])
