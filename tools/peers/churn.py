"""A cache that churns for long, with weight syncs on the same nodes, and the nodes' memory."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any

from peers import prefixes
from peers.caches import NODES, serve
from peers.handoff import Link, produce, time_turns
from peers.memory import pool_bytes
from peers.nodes import resident_bytes
from peers.results import MIB, PERCENT, Result
from peers.tensors import Layout
from peers.trial import Trial
from peers.with_tensorfs import CacheStep, ThroughPools
from peers.workers import DEADLINE_S, MeasurementError, started

GROWTH = "tensorfs, RSS growth"
SYNC_PERIOD_S = 1
SAMPLES = 120
QUARTERS = ("first", "second", "third", "last")
# New keys keep coming, so that whatever a node keeps of a dropped one adds up.
DRIFT = 0.25


def _keep_serving(trial: Trial, rank: int, control: Connection) -> int:
    """Gives the blocks that it stored."""
    cache, stored = CacheStep(trial, rank), 0
    for request in prefixes.each_prompt(trial.layout.bytes)[rank::NODES]:
        stored += serve(cache, request).stored
    control.send("full")
    requests = prefixes.skewed(trial.layout.bytes, rank, DRIFT)
    while not control.poll():
        stored += serve(cache, next(requests)).stored
    return stored


def _next_word(*ends: Connection) -> Any:
    ready = wait(ends, DEADLINE_S)
    try:
        word = next(end for end in ends if end in ready).recv()
    except (StopIteration, EOFError):
        raise MeasurementError("an engine hung or died") from None
    if isinstance(word, MeasurementError):
        raise word
    return word


@contextlib.contextmanager
def _engine(trial: Trial, rank: int, stored: list[float]) -> Iterator[None]:
    control, theirs = Pipe()
    with started(partial(_keep_serving, trial, rank, theirs)) as (_, ending):
        _next_word(control, ending)
        yield
        control.send("enough")
        stored.append(_next_word(ending))


@contextlib.contextmanager
def _sampling(daemons: list[int], period_s: float) -> Iterator[list[tuple[float, float]]]:
    """Gives the MiB of the larger daemon beside its pool, and those of the larger pool."""
    samples, is_over = [], threading.Event()

    def watch() -> None:
        with contextlib.suppress(OSError):  # a node's death fails the syncs
            while not is_over.wait(period_s):
                own, pool = (max(map(size, daemons)) for size in (resident_bytes, pool_bytes))
                samples.append((own / 2**20, pool / 2**20))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        is_over.set()
        watcher.join()


def _produce_in_a_period(link: Link, turn: int) -> float:
    end = time.monotonic() + SYNC_PERIOD_S
    seconds = produce(link, turn)
    time.sleep(max(0, end - time.monotonic()))
    return seconds


def memory_over_time(mibs: Sequence[float]) -> list[Result]:
    """Growth counts from the second quarter, since tables reach their size in the first."""
    size = len(mibs) // len(QUARTERS)
    quarters = [
        Result(f"tensorfs, RSS, {name} quarter", MIB, warm=[*mibs[index * size :][:size]])
        for index, name in enumerate(QUARTERS)
    ]
    growth = 100 * (quarters[-1].median / quarters[1].median - 1)
    return [*quarters, Result(GROWTH, PERCENT, warm=[growth])]


def measure_churn(model: Layout, duration_s: int, trial: Trial) -> list[Result]:
    """A sync or a block with a wrong byte is a failure."""
    syncs = replace(trial, layout=model, runs=max(1, duration_s // SYNC_PERIOD_S - 1))
    stored: list[float] = []
    with (
        CacheStep.servers(trial) as daemons,
        _engine(trial, 0, stored),
        _engine(trial, 1, stored),
        _sampling(daemons, duration_s / SAMPLES) as samples,
    ):
        seconds = time_turns(ThroughPools, _produce_in_a_period, syncs, 2 * duration_s)
    own, pools = zip(*samples, strict=True)
    cold, *warm = (1e3 * each for each in seconds)
    return [
        Result("tensorfs, a sync", "ms", cold, warm),
        Result("tensorfs, syncs, all exact", "syncs", warm=[len(seconds)]),
        Result("tensorfs, stored in the cache", "blocks", warm=[sum(stored)]),
        Result("tensorfs, pool", MIB, warm=list(pools)),
        *memory_over_time(own),
    ]
