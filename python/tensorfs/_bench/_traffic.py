"""Tensors that move from one node to the other without pause."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from tensorfs._bench._devices import ELEMENT_BYTES, finish, noise, require_equal
from tensorfs._bench._terms import STEP, TIMEOUT_S, Terms
from tensorfs._tensor import Tensor

KEY = "traffic"


class Traffic:
    """`transport` and `gb_per_s` are those of the latest call of beside()."""

    def __init__(self, terms: Terms) -> None:
        self._producer, self._consumer = terms.producer, terms.consumer
        device, elements = terms.producer.device, max(1, terms.size // ELEMENT_BYTES)
        # They take turns, so that the bytes of the transfer before cannot pass the check.
        self._sources = [noise(device, elements), noise(device, elements)]
        gpus = {device, terms.consumer.device} - {"cpu"}
        self._streams = [torch.cuda.Stream(gpu) for gpu in gpus]  # type: ignore[no-untyped-call]
        finish(device)
        self.size = elements * ELEMENT_BYTES
        self.transport, self.gb_per_s = "", 0.0

    def _use_own_streams(self) -> None:
        """On the default stream, each transfer would wait for the products queued there."""
        for stream in self._streams:
            torch.cuda.set_stream(stream)

    def _move(self) -> Tensor:
        (sender, near), (receiver, far) = self._producer, self._consumer
        self._sources.reverse()
        sender.put(STEP, KEY, self._sources[0], device=near, wait_for_room=True, timeout=TIMEOUT_S)
        return receiver.view(STEP, KEY, device=far, consume=True, timeout=TIMEOUT_S)

    def _move_until(self, stop: threading.Event) -> Tensor:
        started, count, view = time.perf_counter(), 1, self._move()
        while not stop.is_set():
            view.release()
            count, view = count + 1, self._move()
        self.gb_per_s = count * self.size / (time.perf_counter() - started) / 1e9
        return view

    def beside(self, work: Callable[[], float]) -> float:
        """Gives what `work` returns. Only the last tensor is checked, since that takes kernels."""
        # Connecting takes long enough that `work` could be over before any byte has moved.
        self._move().release()
        stop = threading.Event()
        with ThreadPoolExecutor(1, initializer=self._use_own_streams) as thread:
            moving = thread.submit(self._move_until, stop)
            try:
                result = work()
            finally:
                stop.set()
        with moving.result() as view:
            require_equal("a transfer", view.torch(), self._sources[0])
            self.transport = view.transport
        return result
