"""The fields of a ticket as types, so that an editor can complete and check them. `docs/protocol.md` has the rules."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy.typing as npt
from typing_extensions import NotRequired, TypedDict


class Window(TypedDict):
    size: int
    stride: NotRequired[int | None]


class Fraction(TypedDict):
    seed: int
    by: NotRequired[str | None]
    start: NotRequired[float | None]
    stop: NotRequired[float | None]


class Pack(TypedDict):
    columns: Sequence[str]
    size: int
    mode: NotRequired[Literal["wrap", "fit"] | None]
    separator: NotRequired[Mapping[str, float] | None]
    fill: NotRequired[Mapping[str, float] | None]
    seed: NotRequired[int | None]


class Context(TypedDict):
    offsets: Mapping[str, Sequence[int] | npt.NDArray[Any]]
    within: NotRequired[str | None]
    edge: NotRequired[Literal["clamp", "drop"] | None]


class Sample(TypedDict, total=False):
    """Only a `Loader` can do without `seed`, since it has one of its own."""

    seed: int
    epoch: int | None
    rows: int | None
    weights: str | None
    balance: str | None


class Split(TypedDict):
    seed: int
    start: NotRequired[int | None]
    stop: NotRequired[int | None]


class Shuffle(TypedDict):
    seed: int
    epoch: NotRequired[int | None]
    lanes: NotRequired[int | None]


class Decode(TypedDict, total=False):
    size: Sequence[int] | None
    fit: Literal["center", "stretch", "random"] | None
    zoom: float | None
    scale: Sequence[float] | None
    ratio: Sequence[float] | None
    flip: float | None
    color: Literal["rgb", "gray"] | None
    layout: Literal["chw", "hwc"] | None
    orient: bool | None
    box: str | None
    on_error: Literal["fail", "null"] | None


class Patch(TypedDict):
    size: Mapping[str, Sequence[int | None]]
    origin: NotRequired[str | None]


class Random(TypedDict, total=False):
    seed: int | None
    epoch: int | None


class Shard(TypedDict):
    rank: int
    world: int
    tail: NotRequired[Literal["pad", "drop", "exact"] | None]
    worker: NotRequired[int | None]
    workers: NotRequired[int | None]


class ViewFields(TypedDict, total=False):
    """What says which rows a dataset has, and what they look like. `Dataset.select` takes these."""

    version: str | None
    where: str | None
    fraction: Fraction | None
    window: Window | None
    pack: Pack | None
    context: Context | None
    columns: Sequence[str] | None
    decode: Mapping[str, Decode | None] | None
    crop: Mapping[str, Sequence[Sequence[int | None] | None] | None] | None
    patch: Patch | None
    row_number: str | None


class LoaderFields(ViewFields, total=False):
    """Those that a `Loader` does not set itself."""

    start: int | None
    stop: int | None
    rows: Sequence[int] | npt.NDArray[Any] | None
    split: Split | None
    sample: Sample | None
    random: Random | None
    skip: int | None
    limit: int | None
    max_message_bytes: int | None
    compression: Literal["lz4", "zstd"] | None
    cost: bool | None


class StreamFields(LoaderFields, total=False):
    shuffle: int | Shuffle | None
    shard: Shard | None


class Ticket(StreamFields, total=False):
    """All the keywords of `Dataset.ticket` and `Dataset.table`."""

    batch_rows: int | None
