"""Sends a batch from a worker as a few buffers, however many tensors it has.

torch passes each tensor between processes as a descriptor of its own, and a list column has one for each row.
"""

import io
import pickle
from dataclasses import dataclass, replace
from typing import Any

import torch


@dataclass(frozen=True)
class Parcel:
    pickled: bytes
    """The batch, with a stand-in for each tensor: its dtype, its place among that dtype's, and its shape."""
    buffers: dict[torch.dtype, torch.Tensor]
    lengths: dict[torch.dtype, list[int]]

    @staticmethod
    def of(batch: Any) -> "Parcel":
        packer = _Packer(out := io.BytesIO())
        packer.dump(batch)
        lengths = {dtype: [len(tensor) for tensor in tensors] for dtype, tensors in packer.tensors.items()}
        buffers = {}
        for dtype, tensors in packer.tensors.items():
            # Made in shared memory, so that torch need not copy it there.
            storage = torch.UntypedStorage._new_shared(max(1, sum(lengths[dtype])) * dtype.itemsize)
            buffer = torch.empty(0, dtype=dtype).set_(storage)[: sum(lengths[dtype])]
            buffers[dtype] = torch.cat(tensors, out=buffer)
        return Parcel(out.getvalue(), buffers, lengths)

    def pin_memory(self) -> "Parcel":
        """A `DataLoader` calls this."""
        return replace(self, buffers={dtype: buffer.pin_memory() for dtype, buffer in self.buffers.items()})

    def opened(self) -> Any:
        pieces = {dtype: buffer.unsafe_split_with_sizes(self.lengths[dtype]) for dtype, buffer in self.buffers.items()}
        return _Unpacker(io.BytesIO(self.pickled), pieces).load()


class _Packer(pickle.Pickler):
    def __init__(self, out: io.BytesIO) -> None:
        super().__init__(out, pickle.HIGHEST_PROTOCOL)
        self.tensors: dict[torch.dtype, list[torch.Tensor]] = {}

    def persistent_id(self, value: Any) -> Any:
        """Any other kind of tensor is pickled by value."""
        if type(value) is not torch.Tensor or value.layout != torch.strided or not value.is_cpu:
            return None
        if value.requires_grad or value.is_quantized or value.is_nested:
            return None
        same_dtype = self.tensors.setdefault(value.dtype, [])
        is_flat = value.dim() == 1
        same_dtype.append(value if is_flat else value.reshape(-1))
        return value.dtype, len(same_dtype) - 1, None if is_flat else tuple(value.shape)


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: io.BytesIO, pieces: dict[torch.dtype, Any]) -> None:
        super().__init__(pickled)
        self._pieces = pieces

    def persistent_load(self, stand_in: Any) -> Any:
        dtype, at, shape = stand_in
        return self._pieces[dtype][at] if shape is None else self._pieces[dtype][at].view(shape)
