"""Trains a tiny next-token model on shuffled windows of a raw uint16 token file.

    slicewire serve tokens.bin --dtype uint16 --mmap
    python examples/language_model.py tokens

SLICEWIRE_SERVER names the server.
"""

import argparse

import slicewire
import torch
from slicewire.torch import Loader
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--context", type=int, default=128)
    parser.add_argument("--vocabulary", type=int, default=50_257)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()

    dataset = slicewire.connect()[options.dataset]
    # Windows overlap by one token, so that every token is a target once.
    windows = dataset.select(window={"size": options.context + 1, "stride": options.context})
    loader = Loader(windows, 8, shuffle=True, limit=8 * options.steps)
    model = nn.Sequential(nn.Embedding(options.vocabulary, 32), nn.Linear(32, options.vocabulary))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for step, batch in enumerate(loader):
        tokens = batch[dataset.schema.names[0]].long()
        loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0 or step == len(loader) - 1:
            print(f"step {step}, loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
