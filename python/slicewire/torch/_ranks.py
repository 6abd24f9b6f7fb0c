"""Which rank a loader feeds."""

import os
import warnings
from typing import TypeVar

import torch.distributed

T = TypeVar("T")


def has_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def rank_and_world() -> tuple[int, int]:
    """Those of the process group, or of a lone process while there is none."""
    return (torch.distributed.get_rank(), torch.distributed.get_world_size()) if has_group() else (0, 1)


def of_rank_0(own: T) -> T:
    """Every rank of the group must call this."""
    values = [own]
    torch.distributed.broadcast_object_list(values)
    return values[0]


def warn_if_launched_without_group() -> None:
    if os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
        warnings.warn(
            f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, but there is no process group yet, so this process reads every "
            "row; start the group first, or give the loader `rank` and `world`",
            stacklevel=3,
        )
