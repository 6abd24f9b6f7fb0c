"""Trains a small GPT on several corpora, which the server filters, packs, and mixes by tokens.

    slicewire serve web/ code/ books/
    torchrun --nproc-per-node 2 examples/gpt.py web=7 code=2 books=1 --stop-after 50
    torchrun --nproc-per-node 4 examples/gpt.py web=7 code=2 books=1

Each corpus has a list of tokens, `input_ids`, and a quality, `score`. SLICEWIRE_SERVER names the server.
"""

import argparse
from pathlib import Path
from typing import Any

import slicewire
import torch
import torch.distributed as dist
from slicewire.torch import Loader
from torch import nn

WIDTH, HEADS = 64, 4


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, context: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, WIDTH), nn.Embedding(context, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, vocabulary)

    def forward(self, input_ids: torch.Tensor, position_ids: torch.Tensor, segment_ids: torch.Tensor) -> torch.Tensor:
        """Gives the loss. A token sees only the earlier tokens of its own document."""
        is_visible = (segment_ids[:, :, None] == segment_ids[:, None, :]).tril()
        embedded = self.tokens(input_ids) + self.positions(position_ids)
        logits = self.head(self.layers(embedded, ~is_visible.repeat_interleave(HEADS, 0)))
        # Position 0 is a document's first token, which nothing before it predicts.
        targets = input_ids.masked_fill(position_ids == 0, -100)
        return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), targets[:, 1:].flatten())


def mixed_corpora(options: argparse.Namespace) -> slicewire.Dataset:
    """Packed rows are equally long, so their shares are shares of tokens."""
    client, weighted = slicewire.connect(), []
    for name, weight in (corpus.split("=") for corpus in options.corpora):
        packed = client[name].select(
            where=options.where,
            fraction={"seed": 0, "stop": 0.99},  # the rest is left for validation
            pack={
                "columns": ["input_ids"],
                "size": options.context,
                "separator": {"input_ids": options.vocabulary - 1},
            },
        )
        weighted.append((packed, float(weight)))
    return slicewire.mix(weighted, rows=options.steps * options.step_rows, component_number="corpus")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", nargs="+", metavar="NAME=WEIGHT")
    parser.add_argument("--where", default="score >= 0.5")
    parser.add_argument("--context", type=int, default=128)
    parser.add_argument("--vocabulary", type=int, default=50_257, help="its last token ends each document")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--step-rows", type=int, default=12, help="of all ranks together")
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    parser.add_argument("--checkpoint", type=Path, default=Path("gpt.pt"))
    options = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    loader = Loader(mixed_corpora(options), options.step_rows // dist.get_world_size(), shuffle=True, seed=1)
    model = Gpt(options.vocabulary, options.context)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
    if options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)

    for step, batch in enumerate(loader, 1):
        loss = parallel(batch["input_ids"].long(), batch["position_ids"], batch["segment_ids"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rows = list(zip(batch["corpus"].tolist(), batch["input_ids"].long().sum(1).tolist()))
        print(f"loss {loss.item():.3f} on the rows (corpus, sum of tokens) {rows}\n", end="", flush=True)
        if step == options.stop_after:
            break

    if dist.get_rank() == 0:
        torch.save({name: part.state_dict() for name, part in parts.items()}, options.checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
