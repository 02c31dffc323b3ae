"""UCX over TCP: by its own benchmark, and under NIXL."""

import importlib
import importlib.metadata
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peers.fan_out import Member, Place
from peers.handoff import Link, Side
from peers.namespaces import DEVICE, show_devices_in_sysfs
from peers.programs import listening, output_of
from peers.tensors import Array, extents
from peers.trial import LOOPBACK, Times, Trial, free_port, require_private_network

# Larger segments than the default are faster for large tensors, and 1 MiB is slower again.
SETTINGS = {
    "UCX_TLS": "tcp",
    "UCX_NET_DEVICES": "lo",
    "UCX_TCP_TX_SEG_SIZE": "256K",
    "UCX_TCP_RX_SEG_SIZE": "256K",
    "UCX_LOG_LEVEL": "error",
}


def _core_of(rank: int) -> int:
    """Two sides that poll on one core would each wait out the other's time slice."""
    cores = sorted(os.sched_getaffinity(0))
    return cores[rank * (len(cores) // 2)]


def _perftest_s(trial: Trial, wait_mode: str, warm_ups: int, turns: int) -> float:
    package = Path(str(importlib.metadata.distribution("libucx-cu12").locate_file("libucx")))
    env = SETTINGS | {"LD_LIBRARY_PATH": str(package / "lib")}
    port = free_port()
    program = [str(package / "bin/ucx_perftest"), "-p", str(port)]
    client, server = (
        program + ["-c", str(_core_of(rank))] * (wait_mode == "poll") for rank in (0, 1)
    )
    test = ["-t", "tag_lat", "-s", str(trial.layout.bytes), "-E", wait_mode, "-f", "-v"]
    with listening(server, port, env):
        table = output_of([*client, LOOPBACK, *test, "-w", str(warm_ups), "-n", str(turns)], env)
    _, median_us, _, mean_us, *_ = table.splitlines()[-1].split(",")
    # Its median needs more than a few turns.
    return float(median_us if turns > 10 else mean_us) / 1e6


def time_perftest(wait_mode: str, trial: Trial) -> Times:
    """Half a round trip of tagged messages. It has buffers of its own, and does not check them."""
    require_private_network()
    turns = trial.turns_per_run
    warm = [_perftest_s(trial, wait_mode, turns, turns) for _ in range(trial.runs)]
    return Times(_perftest_s(trial, wait_mode, 0, 1), warm)


def _start_agent(rank: int, device: str) -> Any:
    os.environ.update(SETTINGS, UCX_NET_DEVICES=device, NIXL_LOG_LEVEL="ERROR")
    nixl = importlib.import_module("nixl_cu13._api")
    # A progress thread would only contend with the polling.
    config = nixl.nixl_agent_config(enable_prog_thread=False, backends=["UCX"])
    return nixl.nixl_agent(f"rank{rank}", config)


def _register(agent: Any, allocations: Sequence[Array]) -> None:
    agent.register_memory([(*extent, 0, "") for extent in extents(allocations)], "DRAM")


def _describe(agent: Any, arrays: Sequence[Array]) -> tuple[bytes, list[tuple[int, int]]]:
    return agent.get_agent_metadata(), extents(arrays)


def _prepare_write(agent: Any, arrays: Sequence[Array], description: Any) -> Any:
    metadata, theirs = description
    other = agent.add_remote_agent(metadata)
    ends = ([(*extent, 0) for extent in end] for end in (extents(arrays), theirs))
    descriptors = (agent.get_xfer_descs(end, "DRAM") for end in ends)
    return agent.initialize_xfer("WRITE", *descriptors, other, b"written")


class Nixl(Link):
    """One write with a notification, prepared once, between registered buffers. Both sides poll."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        os.sched_setaffinity(0, {_core_of(side.rank)})
        self.agent = _start_agent(side.rank, "lo")
        self.agent.add_remote_agent(side.exchange(self.agent.get_agent_metadata()))

    def set_up(self) -> None:
        _register(self.agent, self.tensors.allocations)
        theirs = self.side.exchange(_describe(self.agent, self.tensors.arrays))
        if self.side.rank == 0:
            self.write = _prepare_write(self.agent, self.tensors.arrays, theirs)

    def send(self, turn: int) -> None:
        state = self.agent.transfer(self.write)
        while state == "PROC":
            state = self.agent.check_xfer_state(self.write)
        if state != "DONE":
            raise OSError("the write failed")

    def receive(self, turn: int) -> Sequence[Array]:
        while not self.agent.get_new_notifs():
            pass
        return self.tensors.arrays


class NixlToEach(Member):
    """A prepared write to each reader, all at once. There are more pollers than cores, so they
    yield."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        show_devices_in_sysfs()
        self.agent = _start_agent(place.rank, DEVICE)
        _register(self.agent, self.parts)
        if place.rank:
            place.tell(_describe(self.agent, self.parts))
        else:
            self.writes = [_prepare_write(self.agent, self.parts, each) for each in place.hear()]

    def send(self, turn: int) -> None:
        self.pack()
        states = [self.agent.transfer(write) for write in self.writes]
        while "PROC" in states:
            os.sched_yield()
            states = [self.agent.check_xfer_state(write) for write in self.writes]
        if set(states) != {"DONE"}:
            raise OSError("a write failed")

    def receive(self, turn: int) -> None:
        while not self.agent.get_new_notifs():
            os.sched_yield()
