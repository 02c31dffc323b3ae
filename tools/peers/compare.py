"""Runs the chosen rows, each contender in turn, and reports as it goes."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from peers import markdown, namespaces, report
from peers.plot import save_plot
from peers.results import MEMORY, RATE, UNITS_PER_SECOND, Comparison, Outcome, Result, contender_of
from peers.rows import Row, all_rows
from peers.trial import Times, Trial
from peers.under_load import KeyCosts
from peers.workers import MeasurementError

RUNS_MAX = 50
CONGESTION_CONTROLS = ["bbr", "cubic"]


def _names_among(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.lower().split(",")
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return names

    return parse


def _docs_folder(text: str) -> Path:
    try:
        markdown.around_the_tables(Path(text))
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return Path(text)


def _parse_options() -> argparse.Namespace:
    rows = all_rows(is_quick=True)
    names = [row.name for row in rows]
    contenders = sorted({contender_of(label) for row in rows for label in row.contenders})
    parser = argparse.ArgumentParser(prog="compare", add_help=False)
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--only", type=_names_among(names))
    parser.add_argument("--with", type=_names_among(contenders), default=contenders, dest="chosen")
    parser.add_argument(
        "--congestion", type=_names_among(CONGESTION_CONTROLS), default=CONGESTION_CONTROLS
    )
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--churn", type=int)
    parser.add_argument("--disk", type=Path)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--markdown", action="store_true")
    parser.add_argument("--docs", type=_docs_folder)
    options = parser.parse_args()
    if not 1 <= options.runs <= RUNS_MAX:
        parser.error(f"--runs takes a number from 1 to {RUNS_MAX}")
    if options.churn is not None and options.churn < 1:
        parser.error("--churn takes a number of seconds, from 1 up")
    if options.disk and not options.disk.is_dir():
        parser.error(f"--disk takes a folder, and {options.disk} is none")
    options.only = options.only or [row.name for row in rows if row.is_default]
    options.only += ["churn"] if options.churn else []
    options.disk = (options.disk or options.output).resolve()
    return options


def _prepare_network(wanted: list[str]) -> tuple[list[str], list[str]]:
    """Gives the congestion controls that can be set, and a sentence on each that was wanted."""
    try:
        namespaces.enter_new()
    except OSError as error:
        return [], [f"The congestion control is the host's own. To choose it, {error}."]
    usable, notes = [], []
    for name in dict.fromkeys(wanted):
        if name in namespaces.available_congestion_controls():
            usable.append(name)
            notes.append(f"{name.upper()} is {namespaces.set_congestion_control(name)}.")
        else:
            notes.append(f"{name.upper()} is left out, since the kernel has not loaded it.")
    return usable, notes


def _in_unit(row: Row, seconds: float) -> float:
    return (
        row.layout.bytes / seconds / 1e9
        if row.unit == RATE
        else seconds * UNITS_PER_SECOND[row.unit]
    )


def _result(row: Row, label: str, times: Times) -> Result:
    cold = None if times.cold is None else _in_unit(row, times.cold)
    return Result(label, row.unit, cold, [_in_unit(row, seconds) for seconds in times.warm])


def _measure(row: Row, label: str, trial: Trial) -> list[Result]:
    trial.folder.mkdir()
    try:
        figures = row.contenders[label](trial)
    except (MeasurementError, OSError, ImportError, subprocess.TimeoutExpired) as error:
        return [Result(label, row.unit, failure=str(error).partition("\n")[0])]
    if isinstance(figures, list):
        return figures
    if isinstance(figures, KeyCosts):
        return [
            Result(label, row.unit, warm=[_in_unit(row, figures.seconds)]),
            Result(f"{label}, memory", MEMORY, warm=[figures.daemon_bytes]),
        ]
    named = figures if isinstance(figures, dict) else {label: figures}
    return [_result(row, name, times) for name, times in named.items()]


def _compare(
    row: Row, labels: list[str], congestion: str | None, options: argparse.Namespace
) -> Comparison:
    if congestion:
        namespaces.set_congestion_control(congestion)
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="c", ignore_cleanup_errors=True) as folder:

        def measure(label: str) -> list[Result]:
            own = Path(folder, str(labels.index(label)))
            sizes = row.layout, options.runs, row.turns_per_run, options.quick
            trial = Trial(options.program, own, *sizes, congestion, options.disk)
            return _measure(row, label, trial)

        with ThreadPoolExecutor(len(labels)) as threads:
            each = threads.map(measure, labels) if row.is_concurrent else map(measure, labels)
            results = [result for results in each for result in results]
    return Comparison(row.name, row.title, results, row.goals, congestion)


def _save(notes: list[str], outcomes: list[Outcome], options: argparse.Namespace) -> list[Path]:
    record, picture = options.output / "compare.json", options.output / "compare.png"
    record.write_text(json.dumps(report.as_json(notes, outcomes, options.quick), indent=2) + "\n")
    save_plot([outcome.worse for outcome in outcomes], picture)
    if not options.docs:
        return [record, picture]
    page = options.docs / markdown.PAGE
    page.write_text(markdown.tables(notes, outcomes).join(markdown.around_the_tables(options.docs)))
    return [record, picture, page, shutil.copyfile(picture, options.docs / markdown.PICTURE)]


def main() -> int:
    """The status is 1 if tensorfs failed. A failed peer or a missed goal is only reported."""
    options = _parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    progress = sys.stderr if options.markdown else sys.stdout
    usable, notes = _prepare_network(options.congestion)
    print(*notes, report.HEADER, sep="\n", file=progress, flush=True)
    outcomes = []
    for row in all_rows(options.quick, options.churn):
        labels = [label for label in row.contenders if contender_of(label) in options.chosen]
        if row.name in options.only and labels:
            names: list[str | None] = [*(usable[:1] if row.runs_once else usable)]
            outcomes.append(Outcome([_compare(row, labels, n, options) for n in names or [None]]))
            print(*report.table(outcomes[-1]), sep="\n", file=progress, flush=True)

    print("\nWrote", ", ".join(map(str, _save(notes, outcomes, options))), file=progress)
    if options.markdown:
        print(markdown.tables(notes, outcomes), end="")
    comparisons = (comparison for outcome in outcomes for comparison in outcome.comparisons)
    return any(result.is_ours and result.failure for each in comparisons for result in each.results)
