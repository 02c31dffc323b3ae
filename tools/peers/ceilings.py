"""What the machine itself can do."""

import json
from functools import partial
from time import monotonic

import numpy as np

from peers.programs import listening, output_of
from peers.tensors import Tensors
from peers.trial import LOOPBACK, Times, Trial, free_port
from peers.workers import run_together


def _copy(trial: Trial) -> list[float]:
    source = Tensors(trial.layout, 0)
    source.fill(source.arrays)
    (array,) = source.arrays
    copy = np.empty_like(array)
    seconds = []
    for _ in trial.turns:
        start = monotonic()
        np.copyto(copy, array)
        seconds.append(monotonic() - start)
    source.check([copy])
    return seconds


def time_memcpy(trial: Trial) -> Times:
    return trial.times(run_together(partial(_copy, trial))[0])


def time_iperf(trial: Trial) -> Times:
    """What the tensors would take at the rate of each half second of one stream."""
    port = free_port()
    duration_s = (trial.runs + 2) // 2
    client = ["iperf3", "-c", LOOPBACK, "-p", str(port), "-Z", "-t", str(duration_s), "-i", "0.5"]
    with listening(["iperf3", "-s", "-B", LOOPBACK, "-p", str(port)], port):
        intervals = json.loads(output_of([*client, "--json"]))["intervals"][: 1 + trial.runs]
    cold, *warm = (8 * trial.layout.bytes / each["sum"]["bits_per_second"] for each in intervals)
    return Times(cold, warm)
