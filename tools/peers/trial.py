"""What a contender is given, and what it gives back."""

import socket
import statistics
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from peers.tensors import Layout
from peers.workers import MeasurementError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Times:
    """In seconds: the very first turn, and a figure for each later run."""

    cold: float | None
    warm: list[float]


@dataclass(frozen=True)
class Trial:
    program: Path
    folder: Path  # empty, and removed afterwards; the row's contenders share its parent
    layout: Layout
    runs: int
    turns_per_run: int
    is_quick: bool
    congestion: str | None
    disk: Path | None = None  # a folder on the disk to measure

    @property
    def turns(self) -> range:
        return range(1 + self.runs * self.turns_per_run)

    def times(
        self,
        seconds: Sequence[float],
        summary: Callable[[Sequence[float]], float] = statistics.median,
    ) -> Times:
        """Sums up the time of every turn, run by run."""
        starts = range(1, len(seconds), self.turns_per_run)
        return Times(seconds[0], [summary(seconds[i : i + self.turns_per_run]) for i in starts])


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def require_private_network() -> None:
    """For peers that listen on every interface, and cannot be told otherwise."""
    links = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True, timeout=10)
    if [line.split()[0] for line in links.splitlines() if line.strip()] != ["lo"]:
        raise MeasurementError("it runs only in the network namespace that tools/compare makes")
