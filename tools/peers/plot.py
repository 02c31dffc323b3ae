"""The results as a picture: a panel for each row, a bar for each contender."""

import math
import statistics
import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from peers.report import number
from peers.results import RATES, Comparison, Result, contender_of

COLUMNS = 2
OURS, PEER, CEILING = "#1f6feb", "#8b949e", "#d0d7de"
# Beyond this many times the middle bar, a bar is cut short, or it would flatten the others.
LONGEST = 6


def _colour(result: Result) -> str:
    if result.is_ours:
        return OURS
    return CEILING if contender_of(result.label) in ("iperf3", "memcpy", "fio") else PEER


def _draw(axes: Axes, title: str, results: list[Result]) -> None:
    medians = [result.median for result in results]
    limit = min(max(max(result.warm) for result in results), LONGEST * statistics.median(medians))
    for place, result in enumerate(results):
        axes.barh(place, min(result.median, limit), color=_colour(result))
        ends = min(min(result.warm), limit), min(max(result.warm), limit)
        axes.hlines(place, *ends, color="black", linewidth=1)
        cut = "\N{RIGHTWARDS ARROW} " if result.median > limit else ""
        cold = f"  (cold {number(result.cold)})" if result.cold else ""
        axes.text(ends[1], place, f" {cut}{number(result.median)}{cold}", va="center", fontsize=8)
    axes.set_yticks(range(len(results)), [result.label for result in results], fontsize=9)
    axes.set_xlim(0, 1.4 * limit or 1)
    axes.set_ylim(max(len(results), 4) - 0.5, -0.5)
    unit = results[0].unit
    axes.set_xlabel(f"{unit}; {'more' if unit in RATES else 'less'} is better", fontsize=8)
    axes.set_title(textwrap.fill(title, 52), fontsize=10, loc="left")
    axes.spines[["top", "right"]].set_visible(False)


def _title(comparison: Comparison) -> str:
    return comparison.title + (f" ({name.upper()})" if (name := comparison.congestion) else "")


def _in_the_first_unit(comparison: Comparison) -> list[Result]:
    results = list(comparison.measured.values())
    return [result for result in results if result.unit == results[0].unit]


def save_plot(comparisons: list[Comparison], path: Path) -> None:
    panels = {_title(each): _in_the_first_unit(each) for each in comparisons if each.measured}
    rows = max(1, math.ceil(len(panels) / COLUMNS))
    figure = Figure(figsize=(15, 0.3 + 3.3 * rows), layout="constrained")
    figure.suptitle("Medians of warm runs, with their range", fontsize=10)
    for index, (title, results) in enumerate(panels.items(), 1):
        _draw(figure.add_subplot(rows, COLUMNS, index), title, results)
    figure.savefig(path, dpi=100)
