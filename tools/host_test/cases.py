"""Runs each case as a process of its own, so that none can hold up another for long."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import NamedTuple

from host_test.results import CUT_OFF, FAILED, NOT_RUN, SKIPPED, Result

GRACE_S = 3
OUTPUT_MAX = 1 << 16


class Case(NamedTuple):
    name: str
    command: Sequence[str | Path]
    env: dict[str, str]
    read: Callable[[str, str], list[Result]]
    stop_signal: int = signal.SIGTERM  # one that makes it say where it was
    obstacle: str = ""  # why it cannot run here


class Attempt:
    def __init__(self, case: Case, until: float, folder: Path) -> None:
        self.case, self._until = case, until
        self._started = time.monotonic()
        self._is_cut_off = False
        # A pipe would stay open for as long as any process that the case has left behind.
        self._output, path = tempfile.mkstemp(dir=folder)
        with open(path, "ab") as output:
            self._process = subprocess.Popen(
                case.command,
                env=case.env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def is_over(self) -> bool:
        if self._process.poll() is not None:
            return True
        if time.monotonic() > self._until:
            self.cut_off()
        return time.monotonic() > self._until + GRACE_S

    def cut_off(self) -> None:
        if not self._is_cut_off:
            self._is_cut_off, self._until = True, time.monotonic()
            self._process.send_signal(self.case.stop_signal)

    def finish(self) -> list[Result]:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        start = max(0, os.fstat(self._output).st_size - OUTPUT_MAX)
        output = os.pread(self._output, OUTPUT_MAX, start).decode(errors="replace")
        os.close(self._output)
        name, took = self.case.name, f"{time.monotonic() - self._started:.1f} s"
        if self._is_cut_off:
            return [Result(name, CUT_OFF, f"still running after {took}", output)]
        results = [
            each._replace(remark=each.remark or took) for each in self.case.read(name, output)
        ]
        failures = [number for number, each in enumerate(results) if each.outcome == FAILED]
        if failures:
            results[failures[0]] = results[failures[0]]._replace(output=output)
        elif self._process.returncode or not results:
            remark = f"exit status {self._process.returncode}" + ("" if results else ", no result")
            return [Result(name, FAILED, remark, output)]
        return results


def _end_all(running: list[Attempt]) -> None:
    for attempt in running:
        attempt.cut_off()
    for attempt in running:
        while not attempt.is_over():
            time.sleep(0.02)
        attempt.finish()


def run_all(
    cases: Sequence[Case], width: int, until: float, folder: Path
) -> Generator[tuple[str, list[Result]], None, None]:
    """Runs `width` at a time. While others wait, a case gets at most half of the time left."""
    for case in cases:
        if case.obstacle:
            yield case.name, [Result(case.name, SKIPPED, case.obstacle)]
    waiting, running = [case for case in cases if not case.obstacle], list[Attempt]()
    try:
        while waiting or running:
            left = until - time.monotonic()
            if waiting and left <= 0:
                name = waiting.pop(0).name
                yield name, [Result(name, NOT_RUN, "its stage had run out of time")]
            elif waiting and len(running) < width:
                case = waiting.pop(0)
                try:
                    running.append(Attempt(case, until - (left / 2 if waiting else 0), folder))
                except OSError as error:
                    yield case.name, [Result(case.name, FAILED, f"it cannot start: {error}")]
            elif over := next(filter(Attempt.is_over, running), None):
                running.remove(over)
                yield over.case.name, over.finish()
            else:
                time.sleep(0.02)
    finally:
        _end_all(running)
