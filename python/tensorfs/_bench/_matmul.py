"""How much transfers slow a matrix product, on the GPU that sends and on the one that receives."""

import torch

from tensorfs._bench._devices import seconds_of
from tensorfs._bench._terms import Row, Terms
from tensorfs._bench._traffic import Traffic

LIMIT_PERCENT = 3
SIDE, QUICK_SIDE = 8192, 128
WINDOW_S, QUICK_WINDOW_S = 0.5, 0.02
QUEUED = 16  # products between two waits, so that the GPU seldom waits for Python


class Product:
    def __init__(self, device: str, is_quick: bool) -> None:
        self._device = device
        self._side, self._window_s = (QUICK_SIDE, QUICK_WINDOW_S) if is_quick else (SIDE, WINDOW_S)
        # Zeros would draw less power, and so run at a higher clock than a model's weights do.
        shape = 3, self._side, self._side
        self._left, self._right, self._out = torch.randn(shape, dtype=torch.float16, device=device)

    def _queue(self) -> None:
        for _ in range(QUEUED):
            torch.mm(self._left, self._right, out=self._out)

    def tflop_per_s(self) -> float:
        count, seconds = 0, 0.0
        while seconds < self._window_s:
            count, seconds = count + QUEUED, seconds + seconds_of(self._queue, self._device)
        return count * 2 * self._side**3 / seconds / 1e12


def measure_end(terms: Terms, traffic: Traffic, name: str, device: str) -> list[Row]:
    product = Product(device, terms.is_quick)
    alone = Row(f"matmul-{name}-alone", "TFLOP/s")
    busy = Row(f"matmul-{name}", "TFLOP/s", traffic.size, baseline=alone.name)
    moved = Row(f"traffic-{name}", "GB/s", traffic.size)
    slowdown = Row(f"slowdown-{name}", "%", traffic.size, limit=LIMIT_PERCENT)
    # In turns, since a GPU's clock falls as it warms up.
    for _ in range(1 + terms.runs):
        alone.samples.append(product.tflop_per_s())
        busy.samples.append(traffic.beside(product.tflop_per_s))
        moved.samples.append(traffic.gb_per_s)
        slowdown.samples.append(100 * (1 - busy.samples[-1] / alone.samples[-1]))
    busy.transport = moved.transport = slowdown.transport = traffic.transport
    return [alone, busy, moved, slowdown]


def measure(terms: Terms) -> list[Row]:
    traffic = Traffic(terms)
    sending = measure_end(terms, traffic, "send", terms.producer.device)
    return sending + measure_end(terms, traffic, "recv", terms.consumer.device)
