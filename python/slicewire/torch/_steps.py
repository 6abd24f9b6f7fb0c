"""One rank's steps of one epoch, through any break in the stream."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import torch.utils.data

from .._dataset import Dataset
from .._errors import MemoryLimit, Unavailable
from .._tickets import Fields, count_steps, rest_of
from .._to_numpy import converter
from ._tensors import Transform, to_torch

_MAX_PAUSE_SECONDS = 2


@dataclass(frozen=True)
class Steps(torch.utils.data.IterableDataset[Any]):
    dataset: Dataset
    ticket: Fields
    """With its `skip`, `limit` and `shard`."""
    transform: Transform | None
    retry_seconds: float

    def __iter__(self) -> Iterator[Any]:
        """In a `DataLoader`'s worker, every `workers`-th step."""
        worker = torch.utils.data.get_worker_info()
        share = {"worker": worker.id, "workers": worker.num_workers} if worker else {}
        return replace(self, ticket={**self.ticket, "shard": self.ticket["shard"] | share}).batches()

    def batches(self) -> Generator[Any, None, None]:
        convert = None
        with closing(self._record_batches()) as record_batches:
            for record_batch in record_batches:
                convert = convert or converter(record_batch.schema)
                batch = to_torch(convert(record_batch))
                yield self.transform(batch) if self.transform else batch

    def _record_batches(self) -> Generator[Any, None, None]:
        ticket = self.ticket
        steps, done = count_steps(ticket, ticket["limit"]), 0
        failing_since = None
        while done < steps:
            try:
                with closing(self.dataset._transport.chunks(rest_of(ticket, done, 0))) as chunks:
                    for batch, _ in chunks:
                        done, failing_since = done + 1, None
                        yield batch
                if done < steps:
                    raise Unavailable(f"unavailable: the stream ended after {done} of {steps} steps")
            except (Unavailable, MemoryLimit):
                failing_since = failing_since or time.monotonic()
                waited = time.monotonic() - failing_since
                if done < steps and waited >= self.retry_seconds:
                    raise
                time.sleep(min(0.05 + waited / 2, _MAX_PAUSE_SECONDS))
