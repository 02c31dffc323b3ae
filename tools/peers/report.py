"""The results as a table and as JSON."""

import importlib.metadata
import os
import platform
from collections.abc import Iterator
from dataclasses import asdict

from peers.results import Comparison, Outcome, Result

PACKAGES = ["torch", "libucx-cu12", "nixl-cu13", "mooncake-transfer-engine-non-cuda", "ray"]
LINE = "  {:<46}{:<7}{:>8}{:>9}{:>9}{:>9}  {}"
HEADER = LINE.format("", "UNIT", "COLD", "MEDIAN", "MIN", "MAX", "TENSORFS IS")


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def _line(comparison: Comparison, result: Result) -> str:
    if result.failure:
        return f"  {result.label:<46}did not run: {result.failure}"
    figures = map(number, [result.cold, result.median, min(result.warm), max(result.warm)])
    speedup = comparison.speedup_over(result)
    ratio = f"{number(speedup)} x as fast" if speedup else ""
    return LINE.format(result.label, result.unit, *figures, ratio).rstrip()


def _block(comparison: Comparison, congestion: str) -> Iterator[str]:
    yield f"{comparison.name}: {comparison.title}" + (f" ({congestion})" if congestion else "")
    for result in comparison.results:
        yield _line(comparison, result)
    for verdict in comparison.verdicts():
        outcome = "met" if verdict.is_met else "MISSED"
        yield f"  goal {outcome}, at {number(verdict.reached)}: {verdict.goal}"
    if unjudged := len(comparison.goals) - len(comparison.verdicts()):
        yield f"  goals not judged, for want of a contender: {unjudged}"


def table(outcome: Outcome) -> Iterator[str]:
    for comparison in outcome.comparisons:
        yield from _block(comparison, outcome.describe(comparison))


def _result_as_json(comparison: Comparison, result: Result) -> dict[str, object]:
    if result.failure:
        return {"label": result.label, "failure": result.failure}
    return {
        "label": result.label,
        "unit": result.unit,
        "cold": result.cold,
        "median": result.median,
        "min": min(result.warm),
        "max": max(result.warm),
        "warm": result.warm,
        "tensorfs_speedup": comparison.speedup_over(result),
    }


def _versions() -> Iterator[tuple[str, str]]:
    for package in PACKAGES:
        for installed in importlib.metadata.distributions(name=package):
            yield package, installed.version


def _comparison_as_json(comparison: Comparison) -> dict[str, object]:
    return {
        "title": comparison.title,
        "congestion": comparison.congestion,
        "results": [_result_as_json(comparison, result) for result in comparison.results],
        "goals": [asdict(verdict) for verdict in comparison.verdicts()],
    }


def as_json(notes: list[str], outcomes: list[Outcome], is_quick: bool) -> dict[str, object]:
    """A row has the figures of its worse congestion control, and those of all in `each`."""
    return {
        "kernel": platform.release(),
        "machine": platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "versions": dict(_versions()),
        "quick": is_quick,
        "notes": notes,
        "rows": {
            outcome.worse.name: _comparison_as_json(outcome.worse)
            | {"each": list(map(_comparison_as_json, outcome.comparisons))}
            for outcome in outcomes
        },
    }
