"""Mooncake's transfer engine and its Store, over TCP, with no metadata server."""

import importlib
import importlib.resources
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from peers.caches import NODES, Cache
from peers.handoff import Link, Side
from peers.prefixes import leading_run
from peers.programs import listening
from peers.tensors import Array, extents
from peers.trial import LOOPBACK, Trial, free_port, require_private_network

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
# The Store's defaults. The port is free, since the network is private.
MASTER_PORT, STAGING_BYTES = 50051, 16 << 20
NO_ROOM = -200
# Not found, and read after its lease had ended.
MISSES = (-704, -707)
SHORT_LEASE_MS = 100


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


class Store(Cache):
    """Its default settings. Each engine's client lends the store one node's memory."""

    master_flags: tuple[str, ...] = ()

    def __init__(self, trial: Trial, rank: int) -> None:
        require_private_network()
        super().__init__(trial, rank)
        self.store: Any = importlib.import_module("mooncake.store").MooncakeDistributedStore()
        sizes, master = (trial.layout.bytes // NODES, STAGING_BYTES), f"{LOOPBACK}:{MASTER_PORT}"
        _require(self.store.setup(LOOPBACK, "P2PHANDSHAKE", *sizes, "tcp", "", master), "setup")
        _require(self.store.register_buffer(*extents([self.pages])[0]), "register_buffer")

    @classmethod
    def servers(cls, trial: Trial) -> AbstractContextManager[int]:
        require_private_network()
        master = importlib.resources.files("mooncake") / "mooncake_master"
        flags = f"--rpc_address={LOOPBACK}", f"--metrics_host={LOOPBACK}", *cls.master_flags
        return listening([str(master), f"--metrics_port={free_port()}", *flags], MASTER_PORT)

    @staticmethod
    def _places(pages: Array, rows: Sequence[int]) -> tuple[list[int], list[int]]:
        start, size = pages.ctypes.data, pages.strides[0]
        return [start + row * size for row in rows], [size] * len(rows)

    def match(self, keys: list[str]) -> int:
        self.exists: list[int] = self.store.batch_is_exist(keys)
        _require(min(0, *self.exists), "batch_is_exist")
        return self.exists.index(0) if 0 in self.exists else len(keys)

    def get(self, keys: list[str], pages: Array) -> int:
        sizes = self.store.batch_get_into(keys, *self._places(pages, range(len(keys))))
        _require(next((n for n in sizes if n < 0 and n not in MISSES), 0), "batch_get_into")
        return leading_run(size > 0 for size in sizes)

    def put(self, keys: list[str], pages: Array) -> tuple[int, int]:
        """Only the keys that the match missed, since a put of any other also counts as done."""
        rows = [row for row, exists in enumerate(self.exists[-len(keys) :]) if not exists]
        absent = [keys[row] for row in rows]
        statuses = self.store.batch_put_from(absent, *self._places(pages, rows)) if rows else []
        _require(next((n for n in statuses if n not in (0, NO_ROOM)), 0), "batch_put_from")
        return statuses.count(0), statuses.count(NO_ROOM)


class TunedStore(Store):
    """With the transfer engine's settings, and leases that are short beside the trace."""

    master_flags = (f"--default_kv_lease_ttl={SHORT_LEASE_MS}",)

    def __init__(self, trial: Trial, rank: int) -> None:
        os.environ.update(SETTINGS)
        super().__init__(trial, rank)
