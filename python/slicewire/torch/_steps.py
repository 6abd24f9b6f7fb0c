"""Produces the steps of one iteration as tensors, on a thread or in a `DataLoader`'s workers."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.utils.data

from .._loader.prefetch import PreparedBatch
from .._loader.seeding import Seeds
from .._loader.steps import Steps
from ._labels import BatchWithoutItsLabels
from ._memory import TensorMemory
from ._worker_batch import WorkerBatch


@dataclass(frozen=True)
class TensorSteps(torch.utils.data.IterableDataset[Any]):
    """Wraps the loader's `Steps` for torch.

    Attributes:
        leaves_out_labels: Whether each batch is marked as a `BatchWithoutItsLabels`.
    """

    steps: Steps
    leaves_out_labels: bool

    def __iter__(self) -> Iterator[WorkerBatch]:
        """Yields the transformed batches of one worker. The `DataLoader` takes one from each worker in turn."""
        info = torch.utils.data.get_worker_info()
        worker = info.id if info else 0
        workers = info.num_workers if info else 1
        share = TensorSteps(self.steps.share_of_worker(worker, workers), self.leaves_out_labels)
        with closing(share.read(TensorMemory())) as batches:
            for step, batch in zip(itertools.count(worker, workers), batches):
                yield WorkerBatch.pack(self.apply_transform(batch.columns, step))

    def read(self, memory: TensorMemory) -> Generator[PreparedBatch, None, None]:
        """Yields each batch as tensors in `memory`, but not yet transformed."""
        with closing(self.steps.read(memory)) as batches:
            for batch in batches:
                if self.leaves_out_labels:
                    batch.columns = BatchWithoutItsLabels(batch.columns)
                yield batch

    def apply_transform(self, batch: dict[str, Any], step: int) -> Any:
        """Does what `Steps.apply_transform` does, and seeds torch as well."""
        if self.steps.transform is None:
            return batch
        with _seed_torch(self.steps.seeds(step)):
            return self.steps.apply_transform(batch, step)


@contextmanager
def _seed_torch(seeds: Seeds) -> Iterator[None]:
    """Seeds torch's default generators for the CPU and the current GPU, and restores their states afterwards."""
    seeded_generators = [(torch.default_generator, seeds.framework_cpu)]
    if torch.cuda.is_initialized():
        gpu_generator = torch.cuda.default_generators[torch.cuda.current_device()]
        seeded_generators.append((gpu_generator, seeds.framework_gpu))
    saved_states = [(generator, generator.get_state()) for generator, _ in seeded_generators]
    try:
        for generator, seed in seeded_generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in saved_states:
            generator.set_state(state)
