"""PyTorch's own ways: Gloo, and TCPStore."""

import os
import socket
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import TCPStore

from peers.deltas import Sync
from peers.fan_out import READERS, Member, Place
from peers.handoff import Link, Reducer, Side
from peers.namespaces import DEVICE
from peers.tensors import Array
from peers.trainers import PUBLISHED, State
from peers.trial import LOOPBACK


def _join_group(side: Side | Place, size: int = 2, device: str = "lo") -> Any:
    """The group itself, whose methods skip the checks that torch.distributed makes in Python."""
    os.environ["GLOO_SOCKET_IFNAME"] = device
    meeting = f"file://{side.trial.folder}/gloo"
    dist.init_process_group("gloo", init_method=meeting, rank=side.rank, world_size=size)
    return dist.group.WORLD


class Gloo(Link):
    """Every receive is posted before the clock starts, and no send waits for the one before."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.group = _join_group(side)
        self.buffers = [torch.from_numpy(array) for array in self.tensors.arrays]

    def expect(self, turn: int) -> None:
        self.receives = [self.group.recv([buffer], 0, 0) for buffer in self.buffers]

    def send(self, turn: int) -> None:
        for work in [self.group.send([buffer], 1, 0) for buffer in self.buffers]:
            work.wait()

    def receive(self, turn: int) -> Sequence[Array]:
        for work in self.receives:
            work.wait()
        return self.tensors.arrays


class GlooPaged(Gloo):
    """A gather into a buffer that is kept, one send, and a scatter."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.cache = torch.from_numpy(self.tensors.arena)
        self.block_ids = torch.from_numpy(self.tensors.block_ids)
        self.buffers = [self.cache.new_empty(len(self.block_ids), self.cache.shape[1])]

    def send(self, turn: int) -> None:
        torch.index_select(self.cache, 0, self.block_ids, out=self.buffers[0])
        super().send(turn)

    def receive(self, turn: int) -> Sequence[Array]:
        arrays = super().receive(turn)
        self.cache.index_copy_(0, self.block_ids, self.buffers[0])
        return arrays


class GlooReducer(Reducer):
    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.group = _join_group(side)

    def add_up(self, array: Array) -> None:
        self.group.allreduce([torch.from_numpy(array)]).wait()


class GlooBroadcast(Member):
    """Slices are packed into buffers that are kept. No broadcast waits for the one before."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.group = _join_group(place, 1 + READERS, DEVICE)
        self.buffers = list(map(torch.from_numpy, self.parts))

    def send(self, turn: int) -> None:
        self.pack()
        self.receive(turn)

    def receive(self, turn: int) -> None:
        for work in [self.group.broadcast(buffer, 0) for buffer in self.buffers]:
            work.wait()


class GlooWhole(Sync):
    """Master weights are cast into buffers that are kept, each while the one before is sent."""

    def __init__(self, side: Side, state: State) -> None:
        super().__init__(side, state)
        self.group = _join_group(side, 2, DEVICE)
        self.buffers = {name: state[name].to(PUBLISHED) for name in side.trial.layout.shapes}

    def send(self) -> None:
        sends = []
        for name, buffer in self.buffers.items():
            if buffer is not self.state[name]:
                buffer.copy_(self.state[name])
            sends.append(self.group.send([buffer], 1, 0))
        for work in sends:
            work.wait()

    def receive(self) -> None:
        for work in [self.group.recv([buffer], 0, 0) for buffer in self.buffers.values()]:
            work.wait()


class TcpStore(Link):
    """The consumer has the server, libuv's."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.store: Any
        if side.rank == 0:
            self.store = TCPStore(LOOPBACK, side.exchange())
        else:
            listener = socket.create_server((LOOPBACK, 0))
            port = listener.getsockname()[1]
            self.store = TCPStore(
                LOOPBACK, port, is_master=True, master_listen_fd=listener.detach()
            )
            side.exchange(port)

    def expect(self, turn: int) -> None:
        self.keys = [f"{turn}/{name}" for name in self.tensors.names]

    def stage(self, turn: int) -> float:
        self.expect(turn)
        return super().stage(turn)

    def send(self, turn: int) -> None:
        self.store.set(self.keys[0], self.tensors.arrays[0].tobytes())

    def receive(self, turn: int) -> Sequence[Array]:
        return [np.frombuffer(self.store.get(self.keys[0]), np.float32)]

    def discard(self, turn: int) -> None:
        for key in self.keys:
            self.store.delete_key(key)


class TcpStoreMany(TcpStore):
    """Short batches are the fastest. One of thousands of keys takes its server minutes."""

    BATCH = 15

    def _batches(self) -> list[slice]:
        return [slice(start, start + self.BATCH) for start in range(0, len(self.keys), self.BATCH)]

    def send(self, turn: int) -> None:
        for batch in self._batches():
            values = [array.tobytes() for array in self.tensors.arrays[batch]]
            self.store.multi_set(self.keys[batch], values)

    def receive(self, turn: int) -> Sequence[Array]:
        batches = (self.store.multi_get(self.keys[batch]) for batch in self._batches())
        return [np.frombuffer(value, np.float32) for batch in batches for value in batch]
