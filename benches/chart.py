"""Draws the benchmark's chart."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib.pyplot as plt
from report import Spread


def draw(bars: Mapping[str, Spread], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(11, 1 + 0.28 * len(bars)), layout="constrained")
    for place, (label, (median, low, high)) in enumerate(bars.items()):
        axes.barh(label, median - 1, left=1, color="#4c8bc2" if median >= 1 else "#d9824b")
        axes.plot([low, high], [place, place], color="black", linewidth=1)
        axes.text(max(high, 1) * 1.04, place, f"{median:.3g}", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Times better than the peer: the median, and the range of the rounds")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axes.minorticks_off()
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
