"""The KV connector in a worker: moves whole heads of whole blocks, on threads of its own."""

import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from tensorfs import Stack
from tensorfs._engines import Cache
from tensorfs.vllm import _served
from tensorfs.vllm._messages import Blocks, Orders, Report, key_of

_LOAD_THREADS = 4
_BATCH_BYTES = 32 << 20  # since a batch passes through the pool at once

_Heads = dict[str, Stack]  # by prefix: one head of every layer


def _batches(
    heads: _Heads, blocks: Blocks
) -> Iterator[tuple[list[str], list[Stack], dict[str, int]]]:
    """The keys of some blocks, each block's together, with a stack and a place in it for each."""
    if not heads:
        return
    layers: Any = next(iter(heads.values())).tensors
    count = max(_BATCH_BYTES // (len(heads) * len(layers) * layers[0][0].nbytes), 1)
    for start in range(0, len(blocks), count):
        some = blocks[start : start + count]
        places = {key_of(prefix, name): at for name, at in some for prefix in heads}
        yield list(places), [*heads.values()] * len(some), places


class Worker:
    def __init__(self, cache: Cache, layout: str, heads: Mapping[int, list[torch.Tensor]]) -> None:
        """`layout` is all that the bytes depend on, but for the weights and the head's number."""
        self._cache, self._layout = cache, layout
        self._stacks = {head: Stack(layers) for head, layers in heads.items()}
        self._device = next(iter(heads.values()))[0].device
        self._loaders = ThreadPoolExecutor(_LOAD_THREADS, "tensorfs-load")
        self._saver = ThreadPoolExecutor(1, "tensorfs-save")
        self._loads: dict[str, Future[Blocks]] = {}  # each gives the blocks that did not come
        self._saves_done = 0
        self._named: tuple[str, _Heads] | None = None
        self.failed_blocks: set[int] = set()

    def _heads(self) -> _Heads:
        if self._named is None or self._named[0] != _served.weights:
            digest = hashlib.sha256(f"{self._layout} {_served.weights}".encode()).hexdigest()[:32]
            self._named = _served.weights, {f"{digest}.{h}": s for h, s in self._stacks.items()}
        return self._named[1]

    def _stream(self) -> Any:
        """One that comes after the model's work so far, and holds up none that follows."""
        if self._device.type != "cuda":
            return None
        stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream(self._device))
        return stream

    def _load(self, heads: _Heads, blocks: Blocks, stream: Any) -> Blocks:
        done = 0
        for batch in _batches(heads, blocks):
            found = self._cache.load(*batch, stream)
            done += [*found, False].index(False) // len(heads)
            if not all(found):
                break
        return blocks[done:]

    def _save(self, heads: _Heads, blocks: Blocks, stream: Any) -> None:
        # A prefix is useless without its start, so that is put last, and is evicted last.
        for batch in _batches(heads, blocks[::-1]):
            self._cache.save(*batch, stream)

    def _note_saved(self, save: Future[None]) -> None:
        self._saves_done += 1
        save.result()  # so that an error that nobody expected is logged

    def _heads_for(self, orders: Orders) -> _Heads:
        """Empty if the weights have changed since the orders were made."""
        return self._heads() if orders.prefixes >= self._heads().keys() else {}

    def start_loads(self, orders: Orders) -> None:
        for name, blocks in orders.loads.items():
            heads = self._heads_for(orders)
            self._loads[name] = self._loaders.submit(self._load, heads, blocks, self._stream())

    def start_saves(self, orders: Orders) -> None:
        if orders.saves:
            heads = self._heads_for(orders)
            save = self._saver.submit(self._save, heads, orders.saves, self._stream())
            save.add_done_callback(self._note_saved)

    def await_saves(self) -> None:
        self._saver.submit(lambda: None).result()

    def take_loaded(self) -> set[str]:
        """The requests whose loads have ended. What they lack is added to `failed_blocks`."""
        names = {name for name, load in self._loads.items() if load.done()}
        self.failed_blocks.update(at for name in names for _, at in self._loads.pop(name).result())
        return names

    def report(self) -> Report:
        return Report(frozenset(self._heads()), self._saves_done)

    def close(self) -> None:
        """Returns once nothing touches the engine's memory."""
        self._loaders.shutdown(cancel_futures=True)
        self._saver.shutdown()
