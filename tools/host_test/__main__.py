"""Tests and measures tensorfs on this host within eight minutes, and writes one report.

The report is tensorfs-report.txt, in $OUT or else in the current folder. The exit status is 1 if a
case failed or was cut off. What the host lacks is skipped by name, with the reason.

$PYTHON names the interpreter that has PyTorch (python3). NCCL is that of PyTorch's wheels, unless
LD_LIBRARY_PATH leads to another. $TENSORFS_TEST_RDMA lists the RDMA devices to use, with commas;
the default is the first that is active. `run bench [OPTION]...` is only `tensorfs bench`.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from host_test import cases, host, stages
from host_test.installation import Installation
from host_test.report import Report

BUNDLE = Path(__file__).resolve().parents[2]
RESERVE = 1 / 24  # of the time, for ending the last cases and cleaning up


def parse_arguments() -> argparse.Namespace:
    listed = "".join(f"\n  {stage.name:10} {stage.title}" for stage in stages.STAGES)
    parser = argparse.ArgumentParser(
        prog="run",
        description=__doc__,
        epilog=f"stages:{listed}\n  tests      all but the benchmark",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="run only these")
    parser.add_argument("--seconds", type=int, default=480, help="the time for all of it (480)")
    parser.add_argument(
        "--doubles", type=Path, metavar="FOLDER", help="rehearse on a build's tests/doubles"
    )
    args = parser.parse_args()
    names = [stage.name for stage in stages.STAGES]
    for name in set(args.stages) - {*names, "tests"}:
        parser.error(f"there is no stage {name!r}; give some of {', '.join(names)}")
    if args.seconds < 1:
        parser.error("--seconds must be 1 or more")
    if args.doubles and not (args.doubles / "libcuda.so.1").exists():
        parser.error(f"{args.doubles} has no libcuda.so.1")
    wanted = {*args.stages, *(names[:-1] if "tests" in args.stages else ())} or names
    args.stages = [stage for stage in stages.STAGES if stage.name in wanted]
    return args


def run_stages(args: argparse.Namespace, installation: Installation, started: float) -> Report:
    report = Report(Path(os.environ.get("OUT") or ".") / "tensorfs-report.txt", started)
    total = args.seconds * (1 - RESERVE)
    found = host.examine(installation, limit=total / 16)
    report.describe(found.warning, found.facts)
    plans = [(stage, stage.plan(installation, found)) for stage in args.stages]
    for stage, planned in plans:
        report.expect(stage.title, [case.name for case in planned])

    # A stage also gets whatever time the earlier ones have left over.
    ends = time.monotonic()
    per_share = (started + total - ends) / sum(stage.share for stage in args.stages)
    for stage, planned in plans:
        ends += stage.share * per_share
        print(f"\n{stage.title}", flush=True)
        ended = cases.run_all(planned, stage.width, ends, installation.folder)
        with contextlib.closing(ended):
            for name, results in ended:
                report.record(stage.title, name, results)
    return report


def main() -> int:
    started = time.monotonic()
    is_bench = sys.argv[1:2] == ["bench"]
    args = None if is_bench else parse_arguments()
    for ending in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="tensorfs-", ignore_cleanup_errors=True) as folder:
        installation = Installation(BUNDLE, Path(folder), args.doubles if args else None)
        if not args:
            return subprocess.call([installation.program, *sys.argv[1:]], env=installation.env)
        return run_stages(args, installation, started).finish()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"run: {error}")
