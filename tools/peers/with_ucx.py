"""UCX over TCP: by its own benchmark, and under NIXL."""

import importlib
import importlib.metadata
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peers.handoff import Link, Side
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


class Nixl(Link):
    """One write with a notification, prepared once, between registered buffers. Both sides poll."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        os.sched_setaffinity(0, {_core_of(side.rank)})
        os.environ.update(SETTINGS, NIXL_LOG_LEVEL="ERROR")
        nixl = importlib.import_module("nixl_cu13._api")
        # A progress thread would only contend with the polling.
        config = nixl.nixl_agent_config(enable_prog_thread=False, backends=["UCX"])
        self.agent: Any = nixl.nixl_agent(f"rank{side.rank}", config)
        self.agent.add_remote_agent(side.exchange(self.agent.get_agent_metadata()))

    def set_up(self) -> None:
        regions = [(*extent, 0, "") for extent in extents(self.tensors.allocations)]
        self.agent.register_memory(regions, "DRAM")
        ours = [(*extent, 0) for extent in extents(self.tensors.arrays)]
        metadata, theirs = self.side.exchange((self.agent.get_agent_metadata(), ours))
        other = self.agent.add_remote_agent(metadata)
        if self.side.rank == 0:
            ends = (self.agent.get_xfer_descs(end, "DRAM") for end in (ours, theirs))
            self.write = self.agent.initialize_xfer("WRITE", *ends, other, b"written")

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
