"""One version after another, from a trainer to a server on another host.

The clock runs from the trainer's call until the server, which was waiting, has every byte in its
own tensors. The first version has no base, and is the cold run.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import Pipe
from time import monotonic, sleep

from peers import namespaces, trainers
from peers.fan_out import RUNS_MAX, SETTLE_S
from peers.handoff import Side
from peers.namespaces import Host
from peers.results import LINK_RATE, PERCENT, Result
from peers.trainers import State, Trainer
from peers.trial import Trial
from peers.workers import run_together

GBITS = 1
CHANGED, BREAK_EVEN = "tensorfs, elements changed", "tensorfs, break-even link"


class Sync(ABC):
    """One side of a contender. Making it is not timed."""

    def __init__(self, side: Side, state: State) -> None:
        self.side, self.state = side, state

    @abstractmethod
    def send(self) -> None: ...

    @abstractmethod
    def receive(self) -> None:
        """Fills `state`."""


@dataclass(frozen=True)
class Turn:
    seconds: float
    wire_bytes: int  # in both directions
    model_bytes: int
    percent_changed: float

    @property
    def break_even_gbits(self) -> float:
        """Where sending the bytes that were saved takes as long as this turn, on a free link."""
        return 8 * (self.model_bytes - self.wire_bytes) / self.seconds / 1e9


def _train(kind: type[Sync], trainer_kind: type[Trainer], host: Host, side: Side) -> list[Turn]:
    namespaces.enter(host.namespace)
    trainer = trainer_kind(side.trial)
    sync = kind(side, trainer.state)
    turns = []
    for turn in side.trial.turns:
        if turn:
            trainer.step()
        side.exchange(trainers.digests(trainer.state))
        before = namespaces.bytes_sent()
        sleep(SETTLE_S)
        start = monotonic()
        sync.send()
        end = side.other.recv()
        sent = namespaces.bytes_sent() - before
        answered, size, changed = side.other.recv()
        turns.append(Turn(end - start, sent + answered, size, changed))
    side.exchange("done")
    return turns


def _serve(kind: type[Sync], host: Host, side: Side) -> list[Turn]:
    namespaces.enter(host.namespace)
    state, last = trainers.zeros(side.trial), trainers.zeros(side.trial)
    size = sum(tensor.nbytes for tensor in state.values())
    sync = kind(side, state)
    for _ in side.trial.turns:
        wanted = side.exchange()
        before = namespaces.bytes_sent()
        sync.receive()
        side.other.send(monotonic())
        sent = namespaces.bytes_sent() - before
        trainers.check(state, wanted)
        changed = trainers.percent_changed(last, state)
        for name, tensor in state.items():
            last[name].copy_(tensor)
        side.other.send((sent, size, changed))
    side.exchange("done")
    return []


def take_turns(
    hosts: list[Host], kind: type[Sync], trainer: type[Trainer], trial: Trial
) -> list[Turn]:
    sides = [Side(trial, rank, end) for rank, end in enumerate(Pipe())]
    parts = partial(_train, kind, trainer), partial(_serve, kind)
    return run_together(*map(partial, parts, hosts, sides))[0]


def on_the_wire(label: str) -> str:
    return f"{label}, on the wire"


def times(label: str, turns: list[Turn]) -> Result:
    cold, *warm = (1e3 * turn.seconds for turn in turns)
    return Result(label, "ms", cold, warm)


def traffic(label: str, turns: list[Turn]) -> Result:
    cold, *warm = (100 * turn.wire_bytes / turn.model_bytes for turn in turns)
    return Result(on_the_wire(label), PERCENT, cold, warm)


def changes(turns: list[Turn]) -> Result:
    return Result(CHANGED, PERCENT, warm=[turn.percent_changed for turn in turns[1:]])


def break_even(turns: list[Turn]) -> Result:
    return Result(BREAK_EVEN, LINK_RATE, warm=[turn.break_even_gbits for turn in turns[1:]])


def time_peer(label: str, kind: type[Sync], trainer: type[Trainer], trial: Trial) -> list[Result]:
    with namespaces.linked_hosts(2, GBITS, trial.congestion) as hosts:
        turns = take_turns(hosts, kind, trainer, replace(trial, runs=min(trial.runs, RUNS_MAX)))
    return [times(label, turns), traffic(label, turns)]
