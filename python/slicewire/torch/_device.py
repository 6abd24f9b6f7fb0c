"""Copies batches to a device, ahead of the step that needs them."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

import torch

from ._tensors import mapped


def checked_device(device: torch.device | str | int) -> torch.device:
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"`device` is {device}, but this process has {torch.cuda.device_count()} GPUs")
    return device


def on_device(batches: Generator[Any, None, None], device: torch.device) -> Generator[Any, None, None]:
    """Closing this closes `batches`."""
    with closing(batches):
        if device.type != "cuda":
            yield from (mapped(batch, "to", lambda tensor: tensor.to(device)) for batch in batches)
            return
        side, waiting = torch.cuda.Stream(device), None  # type: ignore[no-untyped-call,unused-ignore]
        while True:
            try:
                copying = _Copy(next(batches), side)
            except StopIteration:
                break
            except Exception:
                # An error comes in its turn.
                if waiting:
                    yield waiting.for_the_step()
                raise
            if waiting:
                yield waiting.for_the_step()
            waiting = copying
        if waiting:
            yield waiting.for_the_step()


class _Copy:
    """A batch on its way to a GPU, on a stream that does not wait for the model's."""

    def __init__(self, batch: Any, side: torch.cuda.Stream) -> None:
        with torch.cuda.stream(side):
            self._batch = mapped(batch, "to", lambda tensor: tensor.to(side.device, non_blocking=True))
        self._device, self._done = side.device, side.record_event()

    def for_the_step(self) -> Any:
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(self._done)
        # Otherwise the next copy could reuse a tensor's memory while the step still reads it.
        mapped(self._batch, "record_stream", lambda tensor: tensor.record_stream(stream) or tensor)
        return self._batch
