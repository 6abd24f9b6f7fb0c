"""Trains a ResNet with the standard ImageNet recipe. The server decodes, crops, flips and resizes; the GPU normalises.

    slicewire serve imagenet/ --on-demand     # holds train/CLASS/*.JPEG and val/CLASS/*.JPEG
    torchrun --nproc-per-node 8 examples/imagenet.py imagenet

It goes on from its checkpoint with the same crops, on any number of ranks. SLICEWIRE_SERVER names the server.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import slicewire
import torch
import torch.distributed as dist
import torchvision
from slicewire.torch import Loader
from torch import nn

MEAN, STD = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)


def on_device(batch: dict[str, Any], device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """As uint8, the images are a quarter of the bytes to copy."""
    images, labels = batch["image"].to(device, non_blocking=True), batch["label"].to(device, non_blocking=True)
    return (images - MEAN.to(device)) / STD.to(device), labels


@torch.no_grad()
def accuracy(model: nn.Module, loader: Loader, device: torch.device) -> float:
    right = torch.zeros((), device=device)
    for images, labels in (on_device(batch, device) for batch in loader if len(batch["label"])):
        right += (model.eval()(images).argmax(1) == labels).sum()
    dist.all_reduce(right)
    return right.item() / len(loader.dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--step-rows", type=int, default=256, help="of all ranks together")
    parser.add_argument("--checkpoint", type=Path, default=Path("imagenet.pt"))
    options = parser.parse_args()

    has_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if has_gpu else torch.device("cpu")
    if has_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if has_gpu else "gloo")
    torch.manual_seed(0)

    client, size, rows = slicewire.connect(), [options.size] * 2, options.step_rows // dist.get_world_size()
    train, val = (client[f"{options.dataset}/{split}"].select(columns=["image", "label"]) for split in ["train", "val"])
    augmented = train.select(decode={"image": {"size": size, "fit": "random", "flip": 0.5}})
    loader = Loader(augmented, rows, shuffle=True, tail="drop", pin_memory=has_gpu)
    validation = Loader(val, rows, decode={"image": {"size": size, "zoom": 0.875}}, tail="exact", pin_memory=has_gpu)

    classes = json.loads(train.schema.metadata[b"classes"])
    model = torchvision.models.get_model(options.model, num_classes=len(classes)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1 * options.step_rows / 256, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 30)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}
    if options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint, device).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)

    for epoch in range(loader.epoch, options.epochs):
        parallel.train()
        for images, labels in (on_device(batch, device) for batch in loader):
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(images), labels).backward()
            optimizer.step()
        schedule.step()
        right = accuracy(model, validation, device)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: accuracy {right:.4f}", flush=True)
            torch.save({name: part.state_dict() for name, part in parts.items()}, options.checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
