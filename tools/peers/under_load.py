"""What tensorfs is held to by itself: small gets beside a bulk transfer, and a million keys."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from time import monotonic

import numpy as np

import tensorfs
from peers.handoff import time_gets
from peers.nodes import mount_of, resident_bytes, two_nodes
from peers.tensors import Tensors
from peers.trial import Times, Trial
from peers.with_tensorfs import STEP, PutToGet
from peers.workers import DEADLINE_S, MeasurementError, run_together, started


def _keep_busy(trial: Trial, size: int, control: Connection) -> None:
    """Nothing is filled or checked, so that the transfers follow each other without a pause."""
    producer, consumer = (tensorfs.connect(mount_of(trial, rank)) for rank in (0, 1))
    for turn in itertools.count():
        producer.empty(STEP, "bulk", (size,), "uint8").publish()
        consumer.view(STEP, "bulk")
        producer.unlink(STEP, ["bulk"])
        if turn == 0:
            control.send("busy")
        if control.poll():
            return


def _percentile_99(seconds: Sequence[float]) -> float:
    return float(np.percentile(seconds, 99))


def time_busy_gets(bulk_bytes: int, trial: Trial) -> Times:
    """Each is the first get, from the other node, of a key that is there already."""
    control, theirs = Pipe()
    with two_nodes(trial), started(partial(_keep_busy, trial, bulk_bytes, theirs)) as (_, ending):
        if ending in wait([control, ending], DEADLINE_S):
            raise MeasurementError(f"the bulk transfer did not start: {ending.recv()}")
        seconds = time_gets(PutToGet, trial)
        if ending.poll():
            raise MeasurementError(f"the bulk transfer stopped: {ending.recv()}")
        control.send("enough")
    return trial.times(seconds, _percentile_99)


@dataclass(frozen=True)
class KeyCosts:
    """Of each key, on average."""

    seconds: float
    daemon_bytes: float


def _move_keys(trial: Trial, count: int) -> float:
    producer, consumer = (tensorfs.connect(mount_of(trial, rank)) for rank in (0, 1))
    batch = Tensors(trial.layout, 0)
    seconds = 0.0
    for first in range(0, count, len(batch.arrays)):
        batch.next_turn()
        batch.fill(batch.arrays)
        named = {str(first + index): array for index, array in enumerate(batch.arrays)}
        start = monotonic()
        producer.put_many(STEP, named)
        views = consumer.view_many(STEP, list(named))
        seconds += monotonic() - start
        batch.check([view.numpy() for view in views.values()])
        del views
    return seconds


def measure_keys(count: int, trial: Trial) -> KeyCosts:
    """Puts batches on one node and views them on the other. Of the daemons, the larger counts."""
    with two_nodes(trial) as daemons:
        empty = {pid: resident_bytes(pid) for pid in daemons}
        (seconds,) = run_together(partial(_move_keys, trial, count))
        growth = max(resident_bytes(pid) - empty[pid] for pid in daemons)
    return KeyCosts(seconds / count, growth / count)
