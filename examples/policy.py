"""Trains a robot's policy on LeRobot episodes: from the last 2 observations, it predicts the next 16 actions.

    slicewire serve pusht/
    torchrun --nproc-per-node 2 examples/policy.py pusht --stop-after 50
    torchrun --nproc-per-node 4 examples/policy.py pusht

SLICEWIRE_SERVER names the server.
"""

import argparse
from pathlib import Path
from typing import Any

import slicewire
import torch
import torch.distributed as dist
from slicewire.torch import Loader
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--step-rows", type=int, default=48, help="of all ranks together")
    parser.add_argument("--stop-after", type=int, metavar="STEPS")
    parser.add_argument("--checkpoint", type=Path, default=Path("policy.pt"))
    options = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    frames = slicewire.connect()[options.dataset].select(
        # Whole episodes are left for validation, and no window crosses into another episode.
        fraction={"seed": 0, "by": "episode_index", "stop": 0.9},
        context={"offsets": {"observation.state": [-1, 0], "action": range(16)}, "within": "episode_index"},
        columns=["observation.state", "action"],
        row_number="frame",
    )
    loader = Loader(frames, options.step_rows // dist.get_world_size(), shuffle=True, seed=1, tail="exact")

    observed, actions = frames[0]["observation.state"], frames[0]["action"]
    model = nn.Sequential(nn.Flatten(), nn.Linear(observed.size, 128), nn.ReLU(), nn.Linear(128, actions.size))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
    if options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)

    epochs = (batch for _ in range(loader.epoch, options.epochs) for batch in loader)
    for step, batch in enumerate(epochs, 1):
        errors = parallel(batch["observation.state"].float()).view_as(batch["action"]) - batch["action"]
        # Past the episode's end, the actions only repeat its last one. A sum, since a last batch may be empty.
        loss = errors[~batch["action_is_pad"]].square().sum() / (loader.batch_rows * actions.size)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.4f} on the rows {batch['frame'].tolist()}\n", end="", flush=True)
        if step == options.stop_after:
            break

    if dist.get_rank() == 0:
        torch.save({name: part.state_dict() for name, part in parts.items()}, options.checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
