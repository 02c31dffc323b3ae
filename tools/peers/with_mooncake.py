"""Mooncake's transfer engine over TCP, with no metadata server."""

import importlib
import os
from collections.abc import Sequence
from typing import Any

from peers.handoff import Link, Side
from peers.tensors import Array, extents
from peers.trial import LOOPBACK, require_private_network

SETTINGS = {
    "MC_FORCE_TCP": "1",
    "MC_TCP_BIND_ADDRESS": LOOPBACK,
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_SLICE_SIZE": str(1 << 20),
    # Room for every tensor of a batch.
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
    "MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER": "65535",
    "MC_LOG_LEVEL": "ERROR",
}


def _require(status: int, action: str) -> None:
    if status:
        raise OSError(f"{action} gave {status}")


class Mooncake(Link):
    """One batch of reads between registered buffers, which is faster than writes. Its users tell
    the reader by a channel of their own, so the producer's call is a word through a pipe."""

    def __init__(self, side: Side) -> None:
        require_private_network()
        super().__init__(side)
        os.environ.update(SETTINGS)
        self.engine: Any = importlib.import_module("mooncake.engine").TransferEngine()
        _require(self.engine.initialize(LOOPBACK, "P2PHANDSHAKE", "tcp", ""), "initialize")

    def set_up(self) -> None:
        for region in extents(self.tensors.allocations):
            _require(self.engine.register_memory(*region), "register_memory")
        addresses, sizes = map(list, zip(*extents(self.tensors.arrays), strict=True))
        other, sources = self.side.exchange((f"{LOOPBACK}:{self.engine.get_rpc_port()}", addresses))
        self.batch = other, addresses, sources, sizes

    def send(self, turn: int) -> None:
        self.side.other.send_bytes(b"filled")

    def receive(self, turn: int) -> Sequence[Array]:
        self.side.other.recv_bytes()
        _require(self.engine.batch_transfer_sync_read(*self.batch), "the read")
        return self.tensors.arrays
