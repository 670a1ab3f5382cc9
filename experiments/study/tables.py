"""The study's results as Markdown tables of ratios, and the places where the winner changes."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

import topologies
from experiments.measure import print_table
from experiments.study.cases import Times
from experiments.study.questions import Answers, Question
from synth.studies.comparison.hardware import Parts

SWITCH_PORT_PRICES = (1, 3, 10)  # where a cable and a rank's port cost 1 each


def print_question(question: Question, times: Answers) -> None:
    """Each network's time over the first one's, and for bars also each variant's over the first one's."""
    _, first_series, first_x = next(iter(times))
    print(f"## {question.name}\n")
    against_series = {
        (p, s, x): t / times[p, first_series, x] for (p, s, x), t in times.items() if s != first_series
    }
    _print_ratios(f"over {first_series}", against_series)
    if not isinstance(first_x, str):
        print_table([f"crossover: {question.x}", *Times._fields], _crossovers(against_series))
    elif changed := {(p, s, x): t / times[p, s, first_x] for (p, s, x), t in times.items() if x != first_x}:
        _print_ratios(f"over {first_x}", changed)


def print_hardware(question: Question) -> None:
    networks = dict.fromkeys(point.case.network for point in question.points)
    print_table(["network", "cables", "rank ports", "switch ports"], [(n, *hardware(n)) for n in networks])


def priced(question: Question, times: Answers) -> tuple[Question, Answers]:
    """Each time scaled by its network's price over the first one's, at each price of a switch port.

    That is the time at equal spending, if speed could be bought in proportion.
    """
    counts = {point.series: hardware(point.case.network) for point in question.points}
    first = next(iter(counts.values()))
    scaled = {
        (panel, series, str(price)): seconds
        * np.dot(counts[series], (1, 1, price))
        / np.dot(first, (1, 1, price))
        for (panel, series, _), seconds in times.items()
        for price in SWITCH_PORT_PRICES
    }
    return Question("price", "price of a switch port", []), scaled


def hardware(spec: str) -> tuple[int, int, int]:
    """Cables, ports on ranks and ports on switches."""
    parts = Parts.of(topologies.load(spec))
    return parts.cables, 2 * parts.cables - parts.ports, parts.ports


def crossovers(xs: Sequence[float], ratios: Sequence[float]) -> list[float]:
    """Where the ratio passes 1, interpolated on logarithmic axes."""
    return [
        x0 * (x1 / x0) ** (math.log(r0) / math.log(r0 / r1))
        for (x0, r0), (x1, r1) in pairwise(zip(xs, ratios, strict=True))
        if r0 < 1 <= r1 or r1 < 1 <= r0
    ]


def _crossovers(ratios: Answers) -> Iterator[list[str]]:
    for panel in dict.fromkeys(panel for panel, _, _ in ratios):
        curve = {x: ratio for (p, _, x), ratio in ratios.items() if p == panel}
        found = (crossovers(list(curve), column) for column in zip(*curve.values(), strict=True))
        yield [panel, *(", ".join(f"{x:.3g}" for x in xs) or "none" for xs in found)]


def _print_ratios(title: str, ratios: Answers) -> None:
    rows = [
        [" ".join(map(str, key)), *("" if math.isnan(ratio) else f"{ratio:.2f}" for ratio in row)]
        for key, row in ratios.items()
    ]
    print_table([f"time {title}", *Times._fields], rows)
