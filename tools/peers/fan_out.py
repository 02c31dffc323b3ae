"""One owner and several readers, each on a host of its own with a link of a fixed rate.

The clock runs from the owner's call until the last reader has every byte in its own tensors.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from time import monotonic, sleep
from typing import Any

import numpy as np

from peers import namespaces
from peers.namespaces import Host
from peers.results import COPIES, Result
from peers.tensors import Array, Tensors
from peers.trial import Trial
from peers.workers import run_together

READERS = 4
GBITS = 2
# The links set the pace, so the runs differ little.
RUNS_MAX = 3
# For the readers, which outnumber the cores of a small machine, to get to waiting.
SETTLE_S = 0.02

Index = tuple[slice, ...]


@dataclass(frozen=True)
class Place:
    trial: Trial
    rank: int  # 0 owns the tensors
    index: Index  # what every reader wants of each tensor
    others: list[Connection]  # the owner has every reader, and a reader has the owner

    def tell(self, value: object) -> None:
        for other in self.others:
            other.send(value)

    def hear(self) -> list[Any]:
        return [other.recv() for other in self.others]


class Member(ABC):
    """A contender's owner, or one of its readers. Making it is not timed."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.tensors = Tensors(place.trial.layout, place.rank)
        self.wanted = [array[place.index] for array in self.tensors.arrays]
        # A reader's destination. For an owner, where pack() puts its slices.
        is_whole = place.rank == 0 and not place.index
        self.parts = self.wanted if is_whole else [array.copy() for array in self.wanted]

    def pack(self) -> None:
        """For a contender that sends only contiguous tensors."""
        if self.parts is not self.wanted:
            for part, wanted in zip(self.parts, self.wanted, strict=True):
                np.copyto(part, wanted)

    @abstractmethod
    def send(self, turn: int) -> None: ...

    @abstractmethod
    def receive(self, turn: int) -> None:
        """Fills `parts`."""

    def discard(self, turn: int) -> None:  # noqa: B027
        """Frees what the owner sent, once every reader has it."""


def _own(owner: Member, turn: int) -> tuple[float, float]:
    """Gives the seconds, and how many times the size of one reader's part the owner sent."""
    owner.place.hear()
    owner.place.tell("wait")
    sleep(SETTLE_S)
    before, start = namespaces.bytes_sent(), monotonic()
    owner.send(turn)
    end = max(owner.place.hear())
    sent = namespaces.bytes_sent() - before
    owner.place.tell("check")
    owner.discard(turn)
    return end - start, sent / sum(part.nbytes for part in owner.parts)


def check(parts: Sequence[Array], wanted: Sequence[Array]) -> None:
    for number, (part, expected) in enumerate(zip(parts, wanted, strict=True)):
        if not np.array_equal(part.view(np.uint32), expected.view(np.uint32)):
            raise ValueError(f"tensor {number} arrived with wrong bytes")


def _read(reader: Member, turn: int) -> None:
    reader.place.tell("ready")
    reader.place.hear()
    reader.receive(turn)
    reader.place.tell(monotonic())
    # Checking would take the cores from readers that are still timed.
    reader.place.hear()
    check(reader.parts, reader.wanted)


def _take_turns(kind: type[Member], host: Host, place: Place) -> list[tuple[float, float]]:
    namespaces.enter(host.namespace)
    member = kind(place)
    figures = []
    for turn in place.trial.turns:
        member.tensors.next_turn()
        member.tensors.fill(member.tensors.arrays)
        if place.rank:
            _read(member, turn)
        else:
            figures.append(_own(member, turn))
    return figures


def sent_by_the_owner(label: str) -> str:
    return f"{label}, sent by the owner"


def time_on(
    hosts: list[Host], label: str, kind: type[Member], index: Index, trial: Trial
) -> list[Result]:
    trial = replace(trial, runs=min(trial.runs, RUNS_MAX))
    pipes = [Pipe() for _ in hosts[1:]]
    ends = [[ours for ours, _ in pipes], *([theirs] for _, theirs in pipes)]
    places = [Place(trial, rank, index, others) for rank, others in enumerate(ends)]
    turns = run_together(*map(partial(partial, _take_turns, kind), hosts, places))[0]
    cold_ms, *warm_ms = (1e3 * seconds for seconds, _ in turns)
    # Two places leave out the headers.
    cold_copies, *warm_copies = (round(copies, 2) for _, copies in turns)
    return [
        Result(label, "ms", cold_ms, warm_ms),
        Result(sent_by_the_owner(label), COPIES, cold_copies, warm_copies),
    ]


def time_fan_out(label: str, kind: type[Member], index: Index, trial: Trial) -> list[Result]:
    with namespaces.linked_hosts(1 + READERS, GBITS, trial.congestion) as hosts:
        return time_on(hosts, label, kind, index, trial)
