"""The tensors that every contender moves, with other bytes on each turn."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

ITEM_BYTES = 4
# Between tensors, so that no contender can take neighbours for one tensor.
GAP_ITEMS = 64
# Compared at a time, so that checking takes no memory to speak of.
CHECK_ITEMS = 1 << 18


@dataclass(frozen=True)
class Layout:
    """Named float32 tensors. Paged ones are half of the blocks of a cache, chosen at random.

    A model's are in use before the first turn, and PyTorch allocated each by itself.
    """

    shapes: dict[str, Shape]
    is_paged: bool = False
    is_model: bool = False

    @property
    def bytes(self) -> int:
        return ITEM_BYTES * sum(map(math.prod, self.shapes.values()))


def uniform(count: int, size: int, is_paged: bool = False) -> Layout:
    return Layout({f"t{index}": (size // ITEM_BYTES,) for index in range(count)}, is_paged)


def gpt2(layers: int = 12, width: int = 768, words: int = 50257) -> Layout:
    """GPT-2's state dict, without the output weight, which is tied to the input's."""
    block = {"ln_1": (width,), "ln_2": (width,)} | {
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "mlp.c_fc": (width, 4 * width),
        "mlp.c_proj": (4 * width, width),
    }
    modules = {f"h.{layer}.{name}": block[name] for layer in range(layers) for name in block}
    shapes: dict[str, Shape] = {"wte.weight": (words, width), "wpe.weight": (1024, width)}
    for name, shape in (modules | {"ln_f": (width,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return Layout(shapes)


class Tensors:
    """One process's own tensors. All but a model's lie in one `arena`, untouched so far."""

    def __init__(self, layout: Layout, rank: int) -> None:
        sizes = [math.prod(shape) for shape in layout.shapes.values()]
        if layout.is_paged:
            self.block_ids = np.random.default_rng(rank).permutation(2 * len(sizes))[: len(sizes)]
            self.arena: Array = np.empty((2 * len(sizes), sizes[0]), np.float32)
            self.arrays: list[Array] = [self.arena[block] for block in self.block_ids]
        elif layout.is_model:
            self.arrays = [torch.empty(shape).numpy() for shape in layout.shapes.values()]
            for array in self.arrays:
                array.fill(0)
        else:
            self.arena = np.empty(sum(sizes) + GAP_ITEMS * len(sizes), np.float32)
            pieces = _split(self.arena, sizes, GAP_ITEMS)
            self.arrays = list(map(np.reshape, pieces, layout.shapes.values()))
        self.allocations = self.arrays if layout.is_model else [self.arena]
        self.names = list(layout.shapes)
        self._pattern = np.arange(sum(sizes), dtype=np.uint32)
        self._pattern *= np.uint32(2654435761)
        self._expected = _split(self._pattern, sizes, 0)

    def next_turn(self) -> None:
        self._pattern += np.uint32(0x01010101)

    def fill(self, arrays: Sequence[Array]) -> None:
        for array, expected in zip(arrays, self._expected, strict=True):
            np.copyto(_words(array), expected)

    def check(self, arrays: Sequence[Array]) -> None:
        for name, array, expected in zip(self.names, arrays, self._expected, strict=True):
            if not _are_equal(_words(array), expected):
                raise ValueError(f"{name} arrived with wrong bytes")


def extents(arrays: Sequence[Array]) -> list[tuple[int, int]]:
    """The address and the size of each."""
    return [(array.ctypes.data, array.nbytes) for array in arrays]


def _split(flat: Array, sizes: list[int], gap: int) -> list[Array]:
    starts = itertools.accumulate((size + gap for size in sizes), initial=0)
    return [flat[start : start + size] for start, size in zip(starts, sizes, strict=False)]


def _are_equal(one: Array, other: Array) -> bool:
    pieces = (slice(start, start + CHECK_ITEMS) for start in range(0, len(one), CHECK_ITEMS))
    return len(one) == len(other) and all(np.array_equal(one[at], other[at]) for at in pieces)


def _words(array: Array) -> Array:
    return array.reshape(-1).view(np.uint32)
