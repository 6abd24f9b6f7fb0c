"""Collects figures round by round, and judges ratios against their targets."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


def number(value: float) -> str:
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def spread(values: Sequence[float]) -> str:
    return f"{number(statistics.median(values))} ({number(min(values))}-{number(max(values))})"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


class Report:
    def __init__(self, rounds: int) -> None:
        self.rounds = rounds
        self.figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.verdicts: list[list[str]] = []

    def turns(self, contestants: Mapping[str, T]) -> Iterator[tuple[str, T]]:
        """Each contestant once a round, in an order that rotates."""
        entries = list(contestants.items())
        for round_number in range(self.rounds):
            first = round_number % len(entries)
            yield from entries[first:] + entries[:first]

    def add(self, who: str, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self.figures[who][name].append(value)

    def ratio(self, figure: str, who: str, peer: str, relation: str, bound: float) -> None:
        """Compares round by round, so that the machine's moods cancel."""
        ratios = [own / other for own, other in zip(self.figures[who][figure], self.figures[peer][figure])]
        self.judge(f"{figure}: {who} / {peer}", ratios, relation, bound)

    def bound(self, figure: str, who: str, relation: str, bound: float) -> None:
        self.judge(f"{figure}: {who}", self.figures[who][figure], relation, bound)

    def judge(self, what: str, values: Sequence[float], relation: str, bound: float) -> None:
        median = statistics.median(values)
        met = {"at least": median >= bound, "at most": median <= bound}[relation]
        self.verdicts.append([what, spread(values), f"{relation} {number(bound)}", "met" if met else "**missed**"])

    def __str__(self) -> str:
        names = list(dict.fromkeys(name for figures in self.figures.values() for name in figures))
        rows = [
            [who, *(spread(figures[name]) if figures.get(name) else "" for name in names)]
            for who, figures in self.figures.items()
        ]
        return f"{table(['', *names], rows)}\n\n{table(['Comparison', 'Measured', 'Target', ''], self.verdicts)}"
