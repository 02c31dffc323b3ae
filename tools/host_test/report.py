"""The report. It is written again after every case, so that a run which is killed leaves one."""

import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from host_test.results import CUT_OFF, FAILED, NOT_RUN, PASSED, SKIPPED, Result

OUTCOMES = PASSED, FAILED, CUT_OFF, NOT_RUN, SKIPPED
TROUBLES = FAILED, CUT_OFF, NOT_RUN


def line_of(result: Result) -> str:
    return f"{result.outcome:8} {result.name} ({result.remark})"


def count(results: Iterable[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]} {outcome.lower()}" for outcome in OUTCOMES)


class Report:
    def __init__(self, path: Path, started: float) -> None:
        self._path, self._started = path.absolute(), started
        self._warning: list[str] = []
        self._facts: list[str] = []
        self._stages: dict[str, dict[str, list[Result]]] = {}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._write()

    def describe(self, warning: str, facts: list[str]) -> None:
        self._warning, self._facts = [warning, ""] if warning else [], facts
        print(*self._warning, *facts, sep="\n", flush=True)

    def expect(self, stage: str, names: list[str]) -> None:
        remark = "the run ended before it did"
        self._stages[stage] = {name: [Result(name, NOT_RUN, remark)] for name in names}
        self._write()

    def record(self, stage: str, name: str, results: list[Result]) -> None:
        self._stages[stage][name] = results
        self._write()
        print(*map(line_of, results), sep="\n", flush=True)

    def finish(self) -> int:
        """Returns the exit status."""
        troubles = [line_of(each) for each in self._results() if each.outcome in TROUBLES]
        print("", *troubles, "", *self._warning, *self._summary(), sep="\n")
        print(f"The report is {self._path}")
        return 1 if troubles else 0

    def _results(self, *stages: str) -> Iterator[Result]:
        for stage in stages or self._stages:
            for results in self._stages[stage].values():
                yield from results

    def _summary(self) -> Iterator[str]:
        for stage in self._stages:
            yield f"{stage + ':':29}{count(self._results(stage))}"
        total = f"All, in {time.monotonic() - self._started:.0f} s:"
        yield f"{total:29}{count(self._results())}"

    def _lines(self) -> Iterator[str]:
        yield from [*self._warning, *self._facts, "", *self._summary()]
        for stage in self._stages:
            yield f"\n== {stage}"
            yield from map(line_of, self._results(stage))
        for title, outcomes in ("Figures", [PASSED]), ("Output", TROUBLES):
            for result in self._results():
                if result.output and result.outcome in outcomes:
                    yield f"\n== {title} of {result.name}"
                    yield textwrap.indent(result.output.rstrip(), "    ")

    def _write(self) -> None:
        draft = self._path.with_suffix(".new")
        draft.write_text("\n".join(self._lines()) + "\n", encoding="utf-8")
        draft.replace(self._path)
