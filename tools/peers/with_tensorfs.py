"""tensorfs, through its Python package, with a fresh key for every tensor."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from time import monotonic

import torch

import tensorfs
import tensorfs.torch
from peers import deltas, fan_out
from peers.caches import NODES, Cache
from peers.deltas import Sync, Turn
from peers.fan_out import Index, Member, Place
from peers.handoff import Link, Reducer, Side, time_all_reduces, time_handoffs
from peers.namespaces import linked_hosts
from peers.nodes import a_node_on_each, mount_of, two_nodes
from peers.pauses import time_pauses
from peers.prefixes import leading_run
from peers.programs import output_of
from peers.results import Result
from peers.tensors import Array
from peers.trainers import PUBLISHED, State, Trainer
from peers.trial import Times, Trial

STEP = 1
CACHE_STEP = "kv"
BUDGET = 64 << 20


class Connected(Link):
    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.fs = tensorfs.connect(self.mount())

    def mount(self) -> Path:
        return mount_of(self.side.trial, self.side.rank)

    def discard(self, turn: int) -> None:
        self.fs.unlink(STEP, [str(turn)])


class PutToGet(Connected):
    def send(self, turn: int) -> None:
        self.fs.put(STEP, str(turn), self.tensors.arrays[0])

    def receive(self, turn: int) -> Sequence[Array]:
        self.fs.get(STEP, str(turn), out=self.tensors.arrays[0])
        return self.tensors.arrays


class PublishToView(Connected):
    """The time of `empty` counts, and that of filling it does not."""

    def stage(self, turn: int) -> float:
        start = monotonic()
        self.buffer = self.fs.empty(STEP, str(turn), self.tensors.arrays[0].shape, "float32")
        array = self.buffer.numpy()
        seconds = monotonic() - start
        self.tensors.fill([array])
        return seconds

    def send(self, turn: int) -> None:
        self.buffer.publish()

    def receive(self, turn: int) -> Sequence[Array]:
        return [self.fs.view(STEP, str(turn)).numpy()]

    def discard(self, turn: int) -> None:
        del self.buffer
        super().discard(turn)


class OnOneNode(PublishToView):
    def mount(self) -> Path:
        return mount_of(self.side.trial, 0)


class Many(Connected):
    """Each turn has a step of its own."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.named = dict(zip(self.tensors.names, self.tensors.arrays, strict=True))

    def send(self, turn: int) -> None:
        self.fs.put_many(turn, self.named)

    def receive(self, turn: int) -> Sequence[Array]:
        return [view.numpy() for view in self.fs.view_many(turn, self.tensors.names).values()]

    def discard(self, turn: int) -> None:
        self.fs.remove(turn)


class StateDict(Many):
    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.state = {name: torch.from_numpy(array) for name, array in self.named.items()}

    def send(self, turn: int) -> None:
        tensorfs.torch.put_state_dict(self.fs, turn, self.state)

    def receive(self, turn: int) -> Sequence[Array]:
        state = tensorfs.torch.view_state_dict(self.fs, turn)
        return [state[name].numpy() for name in self.tensors.names]


class ThroughPools(StateDict):
    """As in a job, each turn is the next version of one step, and nothing is removed by hand."""

    version: int | None = None
    budget: int | None = None

    def send(self, turn: int) -> None:
        tensorfs.torch.put_state_dict(self.fs, STEP, self.state)

    def receive(self, turn: int) -> Sequence[Array]:
        got = tensorfs.torch.get_state_dict(
            self.fs, STEP, out=self.state, after=self.version, budget=self.budget
        )
        self.version = got.version
        return self.tensors.arrays

    def discard(self, turn: int) -> None:
        pass


class InPlace(ThroughPools):
    budget = BUDGET

    def send(self, turn: int) -> None:
        self.share = tensorfs.torch.share_state_dict(self.fs, STEP, self.state)

    def discard(self, turn: int) -> None:
        self.share.withdraw()


class Paged(Connected):
    def send(self, turn: int) -> None:
        self.fs.put(STEP, str(turn), self.tensors.arena, blocks=(0, self.tensors.block_ids))

    def receive(self, turn: int) -> Sequence[Array]:
        self.fs.get(STEP, str(turn), out=self.tensors.arena, blocks=(0, self.tensors.block_ids))
        return self.tensors.arrays


class Group(Reducer):
    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.fs = tensorfs.connect(mount_of(side.trial, side.rank))
        self.group = self.fs.group("compare", side.rank, 2)

    def add_up(self, array: Array) -> None:
        self.group.all_reduce(array)


class Sharing(Member):
    budget: int | None = None

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.fs = tensorfs.connect(mount_of(place.trial, place.rank))

    def send(self, turn: int) -> None:
        named = dict(zip(self.tensors.names, self.tensors.arrays, strict=True))
        self.share = self.fs.share_many(turn, named)

    def receive(self, turn: int) -> None:
        index = self.place.index or None
        self.fs.get_many(turn, self.tensors.names, out=self.parts, index=index, budget=self.budget)

    def discard(self, turn: int) -> None:
        self.share.withdraw()
        self.fs.remove(turn)


class SharingOnABudget(Sharing):
    budget = BUDGET


class Deltas(Sync):
    delta = True
    version: int | None = None

    def __init__(self, side: Side, state: State) -> None:
        super().__init__(side, state)
        self.fs = tensorfs.connect(mount_of(side.trial, side.rank))

    def send(self) -> None:
        tensorfs.torch.put_state_dict(self.fs, STEP, self.state, delta=self.delta, dtype=PUBLISHED)

    def receive(self) -> None:
        got = tensorfs.torch.get_state_dict(self.fs, STEP, out=self.state, after=self.version)
        self.version = got.version


class Whole(Deltas):
    delta = False


class CacheStep(Cache):
    def __init__(self, trial: Trial, rank: int) -> None:
        super().__init__(trial, rank)
        self.fs = tensorfs.connect(mount_of(trial, rank))
        self.fs.configure(CACHE_STEP, cache=True)

    @classmethod
    def servers(cls, trial: Trial) -> AbstractContextManager[list[int]]:
        return two_nodes(trial, f"--host-memory={trial.layout.bytes // NODES}")

    def match(self, keys: list[str]) -> int:
        return self.fs.match(CACHE_STEP, keys)

    def get(self, keys: list[str], pages: Array) -> int:
        got = self.fs.get_many(CACHE_STEP, keys, out=list(pages), missing="skip")
        return leading_run(key in got for key in keys)

    def put(self, keys: list[str], pages: Array) -> tuple[int, int]:
        named = dict(zip(keys, pages, strict=True))
        return len(self.fs.put_many(CACHE_STEP, named, existing="skip") or ()), 0


def _sync(kind: type[Sync], trainer: type[Trainer], gbits: int | None, trial: Trial) -> list[Turn]:
    with linked_hosts(2, gbits, trial.congestion) as hosts, a_node_on_each(hosts, trial):
        return deltas.take_turns(hosts, kind, trainer, trial)


def time_deltas(label: str, trainer: type[Trainer], trial: Trial) -> list[Result]:
    turns = _sync(Deltas, trainer, deltas.GBITS, trial)
    return [deltas.times(label, turns), deltas.traffic(label, turns), deltas.changes(turns)]


def time_without_limit(
    label: str, kind: type[Deltas], trainer: type[Trainer], trial: Trial
) -> list[Result]:
    turns = _sync(kind, trainer, None, trial)
    return [deltas.times(label, turns), *[deltas.break_even(turns)] * kind.delta]


def time_fan_out(label: str, kind: type[Member], index: Index, trial: Trial) -> list[Result]:
    network = linked_hosts(1 + fan_out.READERS, fan_out.GBITS, trial.congestion)
    with network as hosts, a_node_on_each(hosts, trial):
        return fan_out.time_on(hosts, label, kind, index, trial)


def time_link_pauses(
    label: str, kind: type[Link], pause_s: float, trial: Trial
) -> dict[str, Times]:
    with two_nodes(trial):
        return time_pauses(label, kind, pause_s, trial)


def time_link(kind: type[Link], trial: Trial) -> Times:
    with two_nodes(trial):
        return time_handoffs(kind, trial)


def time_without_polling(kind: type[Link], trial: Trial) -> Times:
    """What a reader gets that has waited for longer than anything polls."""
    with two_nodes(trial, "--spin=0"):
        return time_handoffs(kind, trial)


def time_group(trial: Trial) -> Times:
    with two_nodes(trial):
        return time_all_reduces(Group, trial)


def time_c_library(case: str, trial: Trial) -> Times:
    """`tensorfs bench` mounts nodes of its own, and checks the bytes."""
    command = [str(trial.program), "bench", "--only=latency", "--transport=tcp", "--json"]
    command += [f"--runs={trial.runs}", *["--quick"] * trial.is_quick]
    results = {result["name"]: result for result in json.loads(output_of(command))["results"]}
    cold, *warm = (sample_us / 1e6 for sample_us in results[case]["samples"])
    return Times(cold, warm)
