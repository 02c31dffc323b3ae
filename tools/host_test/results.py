"""What became of a case, and how that is read from what it printed."""

import re
from typing import NamedTuple

PASSED, FAILED, CUT_OFF, SKIPPED, NOT_RUN = "passed", "FAILED", "CUT OFF", "skipped", "NOT RUN"

_TAP = re.compile(r"^(not )?ok (?:\d+ )?- (.*?)(?: # SKIP (.*))?$", re.MULTILINE)
_NO_PLAN = re.compile(r"^1\.\.0 # SKIP (.*)$", re.MULTILINE)
_UNAVAILABLE = re.compile(r"^(\S+) is unavailable: (.*)\.$", re.MULTILINE)
_ROWS = re.compile(r"^NAME .*\n(?:.+\n)+", re.MULTILINE)


class Result(NamedTuple):
    name: str
    outcome: str
    remark: str = ""
    output: str = ""  # of a failure, or a benchmark's figures


def read_tap(name: str, output: str) -> list[Result]:
    """A Python test gives a result for each of its parameters."""
    results = [Result(name, SKIPPED, reason) for reason in _NO_PLAN.findall(output)]
    for failed, title, reason in _TAP.findall(output):
        _, bracket, parameters = title.partition("[")
        outcome = FAILED if failed else SKIPPED if reason else PASSED
        results.append(Result(name + bracket + parameters, outcome, reason))
    return results


def read_bench(name: str, output: str) -> list[Result]:
    lacking = [Result(f"{name}: {row}", SKIPPED, why) for row, why in _UNAVAILABLE.findall(output)]
    if not _ROWS.search(output):
        return lacking
    figures = _UNAVAILABLE.sub("", output[output.index("\nNAME ") :])
    return [Result(name, PASSED, output=figures.strip()), *lacking]
