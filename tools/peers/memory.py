"""The peak memory of each side of a sync, read from /proc in one way for every contender.

A side is the processes that were assigned to it, and their descendants. Its memory is their
anonymous pages and the shared memory files that they have open, each file once.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from peers.results import MIB, Result
from peers.trial import Trial
from peers.workers import MeasurementError

SIDES = ("trainer", "server")
SHARED_FILES = ("/memfd:", "/dev/shm/")
POOL_FILE = "/memfd:tensorfs-pool"
SAMPLE_S = 0.005
# Three syncs in all, so that a contender that keeps an older version has got to do so.
RUNS = 2


@dataclass(frozen=True)
class Usage:
    total: int = 0
    pool: int = 0


def _status(pid: int | str) -> dict[str, int]:
    """Sizes are in KiB. A process that has ended has none."""
    fields = dict.fromkeys(("PPid", "RssAnon", "RssShmem"), 0)
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_bytes().decode("latin-1").split("\n"):
            name, _, value = line.partition(":")
            if name in fields:
                fields[name] = int(value.split()[0])
    return fields


def _shared_files(pid: int) -> Iterator[tuple[tuple[str, int], int]]:
    """The name and inode of each, and the bytes that it takes, whether mapped or not."""
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                if (name := os.readlink(descriptor)).startswith(SHARED_FILES):
                    facts = descriptor.stat()
                    yield (name, facts.st_ino), 512 * facts.st_blocks


def _usage(statuses: dict[int, dict[str, int]]) -> Usage:
    anonymous = 1024 * sum(status["RssAnon"] for status in statuses.values())
    files = {file: size for pid in statuses for file, size in _shared_files(pid)}
    # Shared memory can also be mapped with no file left open.
    mapped = 1024 * max((status["RssShmem"] for status in statuses.values()), default=0)
    pool = sum(size for (name, _), size in files.items() if name.startswith(POOL_FILE))
    return Usage(anonymous + max(sum(files.values()), mapped), pool)


def pool_bytes(pid: int) -> int:
    return _usage({pid: _status(pid)}).pool


def assign(trial: Trial, rank: int, pid: int, baseline: int = 0) -> None:
    """Counts a process towards a side, but for `baseline` bytes."""
    (trial.folder / f"assigned.{rank}.{pid}.{baseline}").touch()


def assign_model(trial: Trial, rank: int) -> None:
    """Counts what this process, which has just made its tensors, takes from now on."""
    pid = os.getpid()
    assign(trial, rank, pid, _usage({pid: _status(pid)}).total)


def _sample(trial: Trial) -> list[Usage] | None:
    """Nothing until both sides have their models, since making one is not extra."""
    assigned = [
        list(map(int, path.name.split(".")[1:])) for path in trial.folder.glob("assigned.*")
    ]
    baselines = {rank: baseline for rank, _, baseline in assigned if baseline}
    if len(baselines) < len(SIDES):
        return None
    ranks = {pid: rank for rank, pid, _ in assigned}
    statuses = {int(pid): _status(pid) for pid in os.listdir("/proc") if pid.isdigit()}

    def rank_of(pid: int) -> int | None:
        while pid not in ranks and pid in statuses:
            pid = statuses[pid]["PPid"]
        return ranks.get(pid)

    usages = []
    for rank in range(len(SIDES)):
        usage = _usage({pid: status for pid, status in statuses.items() if rank_of(pid) == rank})
        usages.append(Usage(usage.total - baselines[rank], usage.pool))
    return usages


def measure_peaks(label: str, sync: Callable[[Trial], object], trial: Trial) -> list[Result]:
    """Sampling takes a share of the cores, so these syncs are not the ones that are timed."""
    samples: list[list[Usage]] = []
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(SAMPLE_S):
            if sample := _sample(trial):
                samples.append(sample)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        sync(replace(trial, runs=RUNS))
    finally:
        is_over.set()
        watcher.join()
    if not samples:
        raise MeasurementError("it ended before its memory was sampled")
    results = []
    for side, usages in zip(SIDES, zip(*samples, strict=True), strict=True):
        total = max(0, *(usage.total for usage in usages))
        results.append(Result(f"{label}, {side}", MIB, warm=[total / 2**20]))
        if results[-1].is_ours:
            pool = max(usage.pool for usage in usages)
            results.append(Result(f"{label}, {side}'s pool", MIB, warm=[pool / 2**20]))
    return results
