"""Draws docs/benchmark.png from the comparisons in docs/benchmark.md, so that the two cannot disagree."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parent.parent / "docs/benchmark.md"
# Each bar's label, with its suite and the beginning of its comparison.
BARS = {
    "Same machine: scan, first epoch, against pyarrow": ("local-scan", "first epoch"),
    "Same machine: scan, later epochs, against pyarrow": ("local-scan", "later epochs"),
    "Same machine: shuffle, against pyarrow": ("local-shuffle", "GB/s: slicewire / pyarrow"),
    "Same machine: shuffle, against NumPy's take": ("local-shuffle", "GB/s: slicewire / NumPy"),
    "Batches of 4 rows, against Ray Data": ("ray", "batches/s: 4 rows"),
    "Batches of 32 rows, against Ray Data": ("ray", "batches/s: 32 rows"),
    "Fashion-MNIST into torch, against a DataLoader": ("torch", "rows/s: slicewire / DataLoader"),
    "A filter, against DuckDB": ("filter", "million rows/s: numbers"),
    "Filter, pack and mix, against Hugging Face datasets": ("corpora", "million"),
    "Episode windows, against a DataLoader": ("episodes", "rows/s: slicewire / DataLoader |"),
    "Random crops of JPEGs, against torchvision": ("crops", "crops/s: 500 x 375, "),
    "Random crops from tar shards, against webdataset": ("crops", "crops/s: 500 x 375 in tar"),
    "Random patches, against xarray": ("patches", "patches/s: slicewire / xarray |"),
    "On demand: patches, against TensorStore": ("tiles", "patches/s: room for a quarter"),
    "On demand: a shuffle, against pyarrow's scan in order": ("larger", "rows/s: disk, shuffled / disk, pyarrow"),
    "TCP: scan with a lean client, against a plain socket": ("wire", "GB/s"),
    "TCP: CPU for that scan, against pyarrow": ("wire", "CPU"),
    "TCP: scan with pyarrow's client, against pyarrow": ("scan", "GB/s: slicewire / pyarrow"),
    "TCP: shuffle of 3 KB rows, against pyarrow": ("shuffle", "GB/s: 3 KB"),
    "TCP: CPU for a small read, against pyarrow": ("small", "CPU"),
    "TCP: p99 of small reads during shuffles, against pyarrow": ("shuffles", "p99"),
    "TCP: upload, against pyarrow": ("upload", "GB/s: slicewire / pyarrow"),
    "Load: 16 objects from S3, against pyarrow": ("s3", "GB/s: 16 "),
    "Load: 2,000 objects from S3, against pyarrow": ("s3", "GB/s: 2,000 "),
    "Load: Parquet, against pyarrow": ("load", "seconds: Parquet embeddings"),
    "Load: Zarr, against zarr-python": ("arrays", "GB/s: Zarr"),
    "Load: .npy, against NumPy": ("load", "seconds: .npy"),
}


def advantage(page: str, suite: str, comparison: str) -> list[float]:
    """The lowest, the median and the highest, as times better than the peer."""
    section = page.split(f"\n### {suite}\n")[1].split("| Comparison |")[1]
    row = next(line for line in section.splitlines() if line.startswith(f"| {comparison}"))
    measured, target = row.split(" | ")[1:3]
    ratios = map(float, re.findall(r"[\d.]+", measured.replace(",", "")))
    return sorted(1 / ratio if target.startswith("at most") else ratio for ratio in ratios)


def main() -> None:
    page = PAGE.read_text()
    figure, axes = plt.subplots(figsize=(10, 9), layout="constrained")
    for place, (label, source) in enumerate(BARS.items()):
        low, median, high = advantage(page, *source)
        axes.barh(label, median - 1, left=1, color="#4c8bc2" if median >= 1 else "#d9824b")
        axes.plot([low, high], [place, place], color="black", linewidth=1)
        axes.text(max(high, 1) * 1.04, place, f"{median:.3g}", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Times better than the peer: the median, and the range of the rounds")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5", "1", "2", "5", "10", "20", "50"])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()
