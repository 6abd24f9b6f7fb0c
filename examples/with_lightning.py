"""Trains an image classifier with Lightning, which keeps the loader's place in its checkpoints by itself.

    slicewire serve --demo
    python examples/with_lightning.py digits --devices 2 --stop-after 20
    python examples/with_lightning.py digits --devices 3

The dataset has `image` and `label`. SLICEWIRE_SERVER names the server.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import lightning
import slicewire
import torch
from slicewire.torch import Loader
from torch import nn


class Classifier(lightning.LightningModule):
    def __init__(self, pixels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.LayerNorm(pixels), nn.Linear(pixels, 10))

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        loss = nn.functional.cross_entropy(self.layers(batch["image"].float()), batch["label"])
        print(f"loss {loss.item():.3f} on the rows {batch['row'].tolist()}\n", end="", flush=True)
        return loss

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--devices", type=int, default=2)
    parser.add_argument("--step-rows", type=int, default=60, help="of all devices together")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    parser.add_argument("--checkpoint", type=Path, default=Path("classifier.ckpt"))
    options = parser.parse_args()

    dataset = slicewire.connect()[options.dataset].select(row_number="row")
    # Lightning counts an epoch in steps, so a resume on other devices must keep the rows of a step.
    loader = Loader(dataset, options.step_rows // options.devices, shuffle=True, seed=1, tail="exact")
    trainer = lightning.Trainer(
        devices=options.devices,
        # In steps, since Lightning would count an epoch that it stopped in as done.
        max_steps=options.stop_after or options.epochs * math.ceil(len(dataset) / options.step_rows),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    saved = options.checkpoint if options.checkpoint.exists() else None
    trainer.fit(Classifier(dataset[0]["image"].size), loader, ckpt_path=saved)
    trainer.save_checkpoint(options.checkpoint)


if __name__ == "__main__":
    main()
