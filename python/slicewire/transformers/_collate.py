"""Between slicewire's batches and what Hugging Face's collators and models take."""

from collections.abc import Callable
from typing import Any

import torch
from transformers import default_data_collator

from ..torch._map import rows_of

_NO_LOSS = -100
Collator = Callable[[list[Any]], Any]


def causal_labels(batch: dict[str, Any]) -> dict[str, Any]:
    """Makes a batch of packed rows the input of a causal language model. Give it to a `Loader` as its `transform`.

    The labels are the `labels` or else the `input_ids`. Fill has none, and nor has a document's first token, which
    would be predicted from the document before it. There is no `attention_mask`, so that the model keeps the
    documents apart by their `position_ids`.
    """
    tokens, positions = batch["input_ids"].long(), batch["position_ids"].long()
    labels = batch.get("labels", tokens).long().masked_fill(positions == 0, _NO_LOSS)
    others = {name: column for name, column in batch.items() if name not in ("attention_mask", "segment_ids")}
    return others | {"input_ids": tokens, "position_ids": positions, "labels": labels}


def collate_packed(rows: list[Any]) -> dict[str, Any]:
    return causal_labels(default_data_collator(rows))


def as_in_datasets(row: Any) -> Any:
    """Numbers and lists as Python's own, which is what collators expect. Larger tensors would be slow that way."""
    if isinstance(row, dict):
        return {name: as_in_datasets(value) for name, value in row.items()}
    return row.tolist() if isinstance(row, torch.Tensor) and row.dim() < 2 else row


def collated(collator: Collator, batch: dict[str, Any]) -> Any:
    return collator([as_in_datasets(row) for row in rows_of(batch)])
