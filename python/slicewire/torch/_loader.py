"""A data loader whose place in an epoch is one number, which holds on any number of ranks."""

import json
import warnings
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.utils.data
from typing_extensions import Unpack

from .._dataset import Dataset
from .._fields import LoaderFields
from .._tickets import count_steps, to_json
from . import _ranks
from ._prefetch import prefetched
from ._steps import Steps
from ._tensors import Transform, pinned

# With the seed and the version, these decide which row stands where.
_ORDER_FIELDS = ("window", "start", "stop", "rows", "split", "skip", "limit")


class Loader:
    """Yields dicts of tensors, `batch_rows` at a time, for one rank.

    It is neither a `DataLoader` nor an `IterableDataset`, so that nothing shards it a second time.

    Args:
        shuffle: Whether each epoch is a new permutation of all rows. `seed` must be the same on every rank.
        rank, world: This data-parallel rank, and their number. By default they come from `torch.distributed`,
            even if its group starts after the loader is made. Every rank must then make and iterate the loader,
            since they agree on a version.
        tail: What becomes of a last, short step: "pad" repeats rows, "drop" leaves them out, and "exact"
            gives each row once, even if that leaves a rank an empty batch.
        transform: Takes each batch, in a worker process if there are `workers`, and otherwise on the loop's thread.
            torch, NumPy and `random` are seeded for each call from the seed, the epoch and the batch's position.
        prefetch: How many batches the thread, or each worker, reads ahead.
        retry_seconds: How long a broken stream is tried again.
        fields: Other ticket fields, such as `columns`, `split`, `window` and `crop`.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_rows: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world: int | None = None,
        tail: Literal["pad", "drop", "exact"] = "pad",
        transform: Transform | None = None,
        workers: int = 0,
        prefetch: int = 4,
        pin_memory: bool = False,
        retry_seconds: float = 60,
        **fields: Unpack[LoaderFields],
    ) -> None:
        if (rank is None) != (world is None):
            raise ValueError("give both `rank` and `world`, or neither")
        if not isinstance(shuffle, bool) or "shard" in fields or prefetch < 1:
            raise ValueError(
                "`shuffle` is a bool, with `seed`; `rank`, `world` and `tail` make the shard; `prefetch` is at least 1"
            )
        version = fields.pop("version", None) or dataset.version
        # None until the process group has settled it.
        self._place = None if rank is None or world is None else (rank, world)
        if self._place is None and _ranks.has_group():
            self._place, version = _ranks.rank_and_world(), _ranks.version_of_rank_0(version)
        if pin_memory and not torch.cuda.is_available():
            warnings.warn("`pin_memory` has no effect without a GPU", stacklevel=2)

        self.batch_rows, self.shuffle, self.seed = batch_rows, shuffle, seed
        self.tail = tail
        self.transform, self.workers, self.prefetch = transform, workers, prefetch
        self.pin_memory, self.retry_seconds = pin_memory and torch.cuda.is_available(), retry_seconds
        self._fields = fields
        self._epoch = 0
        # Rows of this epoch that all ranks together have consumed: now, and where an iteration begins.
        self._consumed = self._start = 0
        self._is_finished = False
        self._iteration = _Iteration()
        self._pin_version(dataset, version)

    @property
    def rank(self) -> int:
        return (self._place or _ranks.rank_and_world())[0]

    @rank.setter
    def rank(self, rank: int) -> None:
        self._place = rank, self.world

    @property
    def world(self) -> int:
        return (self._place or _ranks.rank_and_world())[1]

    @world.setter
    def world(self, world: int) -> None:
        self._place = self.rank, world

    @property
    def epoch(self) -> int:
        """The epoch in progress or, after its last batch, the next one."""
        return self._epoch + self._is_finished

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next iteration's order. Without this, each iteration of two or more batches moves on by one."""
        # The shortened epoch of a resume is whole again once it has been read to its end.
        if epoch != self._epoch or (self._is_finished and self._iteration.is_more_than_a_look):
            self._epoch, self._start = epoch, 0
        self._consumed, self._is_finished, self._iteration = self._start, False, _Iteration()

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        return count_steps(self._ticket(0), self._rows)

    def __repr__(self) -> str:
        batches, place = f"{len(self):,} batches of {self.batch_rows}", f"rank {self.rank} of {self.world}"
        return f"<slicewire.torch.Loader of {self.dataset.name!r}, {batches}, {place}, epoch {self.epoch}>"

    def __iter__(self) -> Iterator[Any]:
        if self._place is None and _ranks.has_group():
            self._place = _ranks.rank_and_world()
            self._pin_version(self.dataset, _ranks.version_of_rank_0(self.dataset.version))
        elif self._place is None:
            _ranks.warn_if_launched_without_group()
        # A look at one batch costs no epoch, even if that batch is the epoch's last.
        moves_on = self._iteration.is_more_than_a_look or (self._is_finished and not self._iteration.batches)
        self.set_epoch(self._epoch + moves_on)
        steps = Steps(
            self.dataset, self._ticket(self._start), self.transform, self.retry_seconds, self.seed, self._epoch
        )
        return self._counted(steps, self._iteration)

    def state_dict(self) -> dict[str, Any]:
        """Counts the batches that the loop has taken, not those read ahead. It is the same on every rank."""
        position = {"epoch": self._epoch, "rows_consumed": self._consumed, "finished": self._is_finished}
        return {
            "dataset": self.dataset.name,
            "version": self.dataset.version,
            "seed": self.seed,
            "order": self._order(),
            **position,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on after the last batch that was taken, with any `world`, `batch_rows` and `workers`."""
        if (state["dataset"], state["order"]) != (self.dataset.name, self._order()):
            theirs, ours = f"{state['dataset']!r} {state['order']:.200}", f"{self.dataset.name!r} {self._order():.200}"
            raise ValueError(f"the state is of {theirs}, but this loader reads {ours}")
        self._pin_version(self.dataset, state["version"])
        self.seed, self._epoch, self._is_finished = state["seed"], state["epoch"], state["finished"]
        self._consumed = self._start = state["rows_consumed"]
        self._iteration = _Iteration()

    def _pin_version(self, dataset: Dataset, version: str) -> None:
        """Also has the server check the whole ticket, so that a mistake shows now and not in a worker."""
        pinned_dataset = dataset if version == dataset.version else dataset.select(version=version)
        self._rows = pinned_dataset._count(pinned_dataset.ticket(**self._fields))
        self.dataset = pinned_dataset
        self.dataset._transport.outline(self._ticket(0))

    def _order(self) -> str:
        ticket = self.dataset.ticket(**self._fields)
        order = {"shuffle": self.shuffle} | {name: ticket[name] for name in _ORDER_FIELDS if name in ticket}
        return json.dumps(json.loads(to_json(order)), sort_keys=True)

    def _ticket(self, consumed: int) -> dict[str, Any]:
        return self.dataset.ticket(**self._fields) | {
            "shuffle": {"seed": self.seed, "epoch": self._epoch} if self.shuffle else None,
            "skip": (self._fields.get("skip") or 0) + consumed,
            "limit": self._rows - consumed,
            "shard": {"rank": self.rank, "world": self.world, "tail": self.tail},
            "batch_rows": self.batch_rows,
        }

    def _counted(self, steps: Steps, iteration: "_Iteration") -> Iterator[Any]:
        """Only this process knows what the loop has taken, so the counting is here."""
        count = count_steps(steps.ticket, steps.ticket["limit"])
        if not count:
            iteration.has_ended = True
            self._finish()
            return
        with closing(self._from_workers(steps) if self.workers else self._from_thread(steps)) as batches:
            for batch in batches:
                iteration.batches += 1
                # A later iteration, or a new epoch or state, has taken over the count.
                if iteration is self._iteration:
                    self._consumed += self.world * self.batch_rows
                    if iteration.batches == count:
                        self._finish()
                yield batch
        iteration.has_ended = True

    def _finish(self) -> None:
        self._consumed, self._is_finished = self._rows, True

    def _from_thread(self, steps: Steps) -> Generator[Any, None, None]:
        pin = pinned if self.pin_memory else _as_it_is
        if not steps.transform:
            yield from prefetched((pin(batch) for batch in steps.batches()), self.prefetch)
            return
        # The random generators are process-wide, so a transform on another thread would race the model for them.
        with closing(prefetched(steps.batches(), self.prefetch)) as batches:
            for step, batch in enumerate(batches):
                yield pin(steps.transformed(batch, step))

    def _from_workers(self, steps: Steps) -> Generator[Any, None, None]:
        """Workers last for one epoch, so none can miss a `set_epoch`."""
        parcels = torch.utils.data.DataLoader(
            steps,
            batch_size=None,
            collate_fn=_as_it_is,
            num_workers=self.workers,
            prefetch_factor=self.prefetch,
            pin_memory=self.pin_memory,
            # It would draw its workers' seed from the model's generator.
            generator=torch.Generator(),
        )
        for parcel in parcels:
            yield parcel.opened()


@dataclass
class _Iteration:
    """How far the loop has come in one pass over the loader."""

    batches: int = 0
    has_ended: bool = False

    @property
    def is_more_than_a_look(self) -> bool:
        return self.batches > 1 or self.has_ended


def _as_it_is(batch: Any) -> Any:
    return batch
