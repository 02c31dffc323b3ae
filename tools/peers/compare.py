"""Runs the chosen rows, each contender in turn, and reports as it goes."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from peers import report
from peers.plot import save_plot
from peers.results import MEMORY, RATE, UNITS_PER_SECOND, Comparison, Result, contender_of
from peers.rows import Row, all_rows
from peers.trial import Trial
from peers.under_load import KeyCosts
from peers.workers import MeasurementError

RUNS_MAX = 50


def _names_among(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.lower().split(",")
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return names

    return parse


def _parse_options() -> argparse.Namespace:
    rows = all_rows(is_quick=True)
    names = [row.name for row in rows]
    contenders = sorted({contender_of(label) for row in rows for label in row.contenders})
    parser = argparse.ArgumentParser(prog="compare", add_help=False)
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--only", type=_names_among(names), default=names)
    parser.add_argument("--with", type=_names_among(contenders), default=contenders, dest="chosen")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    if not 1 <= options.runs <= RUNS_MAX:
        parser.error(f"--runs takes a number from 1 to {RUNS_MAX}")
    return options


def _in_unit(row: Row, seconds: float) -> float:
    return (
        row.layout.bytes / seconds / 1e9
        if row.unit == RATE
        else seconds * UNITS_PER_SECOND[row.unit]
    )


def _measure(row: Row, label: str, options: argparse.Namespace) -> list[Result]:
    try:
        # Ray's sockets need a short path.
        with tempfile.TemporaryDirectory(prefix="c", ignore_cleanup_errors=True) as folder:
            trial = Trial(
                options.program,
                Path(folder),
                row.layout,
                options.runs,
                row.turns_per_run,
                options.quick,
            )
            figures = row.contenders[label](trial)
    except (MeasurementError, OSError, ImportError, subprocess.TimeoutExpired) as error:
        return [Result(label, row.unit, failure=str(error).partition("\n")[0])]
    if isinstance(figures, KeyCosts):
        return [
            Result(label, row.unit, warm=[_in_unit(row, figures.seconds)]),
            Result(f"{label}, memory", MEMORY, warm=[figures.daemon_bytes]),
        ]
    return [
        Result(name, row.unit, _in_unit(row, times.cold), [_in_unit(row, s) for s in times.warm])
        for name, times in (figures if isinstance(figures, dict) else {label: figures}).items()
    ]


def main() -> int:
    """The status is 1 if tensorfs failed. A failed peer or a missed goal is only reported."""
    options = _parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    comparisons = []
    print(report.HEADER)
    for row in all_rows(options.quick):
        labels = [label for label in row.contenders if contender_of(label) in options.chosen]
        if row.name in options.only and labels:
            results = [result for label in labels for result in _measure(row, label, options)]
            comparisons.append(Comparison(row.name, row.title, results, row.goals))
            print(*report.table(comparisons[-1]), sep="\n", flush=True)

    record, picture = options.output / "compare.json", options.output / "compare.png"
    record.write_text(json.dumps(report.as_json(comparisons, options.quick), indent=2) + "\n")
    save_plot(comparisons, picture)
    print(f"\nWrote {record} and {picture}")
    return any(result.is_ours and result.failure for each in comparisons for result in each.results)
