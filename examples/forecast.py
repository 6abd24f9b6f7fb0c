"""Trains a small weather forecaster on random patches: from two time steps, it predicts the next.

    slicewire serve era5/             # a NetCDF file for each month, or a Zarr store; add --on-demand if it is large
    python examples/forecast.py era5 t2m --until 2020-01-01

SLICEWIRE_SERVER names the server.
"""

import argparse
from datetime import date

import slicewire
import torch
from slicewire.torch import Loader
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("variable", help="with the dimensions time, latitude and longitude")
    parser.add_argument("--until", type=date.fromisoformat, required=True, help="the first day of the validation set")
    parser.add_argument("--side", type=int, default=64, help="of a patch")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()

    torch.manual_seed(0)
    name, is_earlier = options.variable, f"time < '{options.until}'"
    weather = slicewire.connect()[options.dataset].select(columns=[name])
    statistics = weather.summarize(where=is_earlier)[name]
    # A sample's row is the step to predict, so no training target lies in the validation set.
    samples = weather.select(
        context={"offsets": {name: [-2, -1, 0]}, "edge": "drop"},
        patch={"size": {name: [options.side, options.side]}},
    )
    training = Loader(samples.select(where=is_earlier), 16, shuffle=True)
    validation = Loader(samples.select(where=f"NOT {is_earlier}"), 16)

    model = nn.Sequential(nn.Conv2d(2, 16, 3, padding=1), nn.GELU(), nn.Conv2d(16, 1, 3, padding=1))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

    def squared_errors(patches: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The model's, and that of predicting no change. Fill values are NaN, and count for neither."""
        steps = ((patches - statistics["mean"]) / statistics["std"]).float()
        change = steps[:, 2] - steps[:, 1]
        is_known = ~change.isnan()
        predicted = model(steps[:, :2].nan_to_num())[:, 0]
        return (predicted[is_known] - change[is_known]).square().mean(), change[is_known].square().mean()

    for epoch in range(options.epochs):
        for batch in training:
            optimizer.zero_grad()
            squared_errors(batch[name])[0].backward()
            optimizer.step()
        with torch.no_grad():
            errors = torch.tensor([squared_errors(batch[name]) for batch in validation]).mean(0)
        own, unchanged = (errors.sqrt() * statistics["std"]).tolist()
        print(f"epoch {epoch}: error {own:.3f}, and {unchanged:.3f} for predicting no change")


if __name__ == "__main__":
    main()
