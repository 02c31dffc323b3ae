"""The clock: from the producer's call until the consumer, which was waiting, can read every byte.

Both processes read the host's one monotonic clock. Filling and checking are off the clock.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from peers.memory import assign_model
from peers.tensors import Array, Tensors
from peers.trial import Times, Trial
from peers.workers import run_together

T = TypeVar("T")

# For the consumer to get from saying that it is ready to waiting. A sleep would idle the core.
SETTLE_S = 300e-6


@dataclass(frozen=True)
class Side:
    trial: Trial
    rank: int  # 0 produces, 1 consumes
    other: Connection

    def exchange(self, value: object = None) -> Any:
        """Gives the other side a value, and returns the one that it gives."""
        # In turn, since two large values would each fill the pipe and wait for the other.
        if self.rank == 0:
            self.other.send(value)
            return self.other.recv()
        theirs = self.other.recv()
        self.other.send(value)
        return theirs


class Link(ABC):
    """One side of a contender. Making it, with its connections, is not timed."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.tensors = Tensors(side.trial.layout, side.rank)
        assign_model(side.trial, side.rank)

    def set_up(self) -> None:  # noqa: B027
        """What must be done once for these tensors. A model's first sync includes it."""

    def stage(self, turn: int) -> float:
        """Fills what will be sent. Returns any seconds of that which the contender must count."""
        self.tensors.fill(self.tensors.arrays)
        return 0

    def expect(self, turn: int) -> None:  # noqa: B027
        """What the consumer can do before anything is sent."""

    @abstractmethod
    def send(self, turn: int) -> None: ...

    @abstractmethod
    def receive(self, turn: int) -> Sequence[Array]: ...

    def discard(self, turn: int) -> None:  # noqa: B027
        """Frees what the producer sent, once the consumer has let go of it."""


class Reducer(ABC):
    """One rank of a contender's all-reduce."""

    def __init__(self, side: Side) -> None:
        self.side = side

    @abstractmethod
    def add_up(self, array: Array) -> None:
        """Sums over both ranks, in place."""


def settle() -> None:
    until = monotonic() + SETTLE_S
    while monotonic() < until:
        os.sched_yield()


def produce(link: Link, turn: int) -> float:
    staging_s = link.stage(turn)
    link.side.other.send("staged")
    link.side.other.recv()
    settle()
    start = monotonic()
    link.send(turn)
    end: float = link.side.other.recv()
    link.discard(turn)
    return staging_s + end - start


def _consume(link: Link, turn: int) -> float:
    link.side.other.recv()
    link.expect(turn)
    link.side.other.send("waiting")
    arrays = link.receive(turn)
    end = monotonic()
    link.tensors.check(arrays)
    del arrays
    link.side.other.send(end)
    return end


def _produce_first(link: Link, turn: int) -> float:
    link.stage(turn)
    link.send(turn)
    link.side.other.send("sent")
    seconds: float = link.side.other.recv()
    link.discard(turn)
    return seconds


def _consume_later(link: Link, turn: int) -> float:
    link.side.other.recv()
    start = monotonic()
    arrays = link.receive(turn)
    seconds = monotonic() - start
    link.tensors.check(arrays)
    link.side.other.send(seconds)
    return seconds


def _set_up(link: Link) -> float:
    link.side.exchange("connected")
    start = monotonic()
    link.set_up()
    end = monotonic()
    return float(max(end, link.side.exchange(end)) - start)


def _take_turns(kind: type[Link], play: Callable[[Link, int], float], side: Side) -> list[float]:
    link = kind(side)
    set_up_s = _set_up(link)
    figures = []
    for turn in side.trial.turns:
        link.tensors.next_turn()
        figures.append(play(link, turn))
    side.exchange("done")
    if side.trial.layout.is_model:
        figures[0] += set_up_s
    return figures


def _reduce(kind: type[Reducer], side: Side) -> list[float]:
    reducer = kind(side)
    # Small whole numbers, whose sums are exact.
    base = (np.arange(side.trial.layout.bytes // 4) % 4093).astype(np.float32)
    array = np.empty_like(base)
    seconds = []
    for turn in side.trial.turns:
        np.add(base * (1 + side.rank), turn, out=array)
        side.exchange("filled")
        start = monotonic()
        reducer.add_up(array)
        end = monotonic()
        their_start, their_end = side.exchange((start, end))
        seconds.append(max(end, their_end) - min(start, their_start))
        if not np.array_equal(array, 3 * base + 2 * turn):
            raise ValueError("the sum is wrong")
    return seconds


def on_both_sides(trial: Trial, *parts: Callable[[Side], T], extra_s: float = 0) -> T:
    """What the first side returned."""
    sides = [Side(trial, rank, end) for rank, end in enumerate(Pipe())]
    return run_together(*map(partial, parts, sides), extra_s=extra_s)[0]


def time_turns(
    kind: type[Link], producer: Callable[[Link, int], float], trial: Trial, extra_s: float = 0
) -> list[float]:
    parts = (partial(_take_turns, kind, play) for play in (producer, _consume))
    return on_both_sides(trial, *parts, extra_s=extra_s)


def time_handoffs(kind: type[Link], trial: Trial) -> Times:
    return trial.times(time_turns(kind, produce, trial))


def time_gets(kind: type[Link], trial: Trial) -> list[float]:
    """The time of each receive of what had been sent before it."""
    parts = (partial(_take_turns, kind, play) for play in (_produce_first, _consume_later))
    return on_both_sides(trial, *parts)


def time_all_reduces(kind: type[Reducer], trial: Trial) -> Times:
    """From the first rank's call until the last has the sum."""
    return trial.times(on_both_sides(trial, *[partial(_reduce, kind)] * 2))
