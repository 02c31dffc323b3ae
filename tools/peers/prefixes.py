"""A skewed trace of prompts, the bytes of their blocks, and what exact LRU makes of it."""

import itertools
import random
from collections import OrderedDict
from collections.abc import Iterable, Iterator

import numpy as np

from peers.tensors import Array

BLOCK_BYTES = 256 << 10
PROMPT_BLOCKS = 32
SHORTEST_BLOCKS = 8
OVERSUBSCRIPTION = 4
SKEW = 0.8
SEED = 1

# The numbers of a prompt's leading blocks.
Request = range

_PATTERN = np.random.default_rng(SEED).integers(1 << 64, size=BLOCK_BYTES // 8, dtype=np.uint64)


def _leading(prompt: int, count: int) -> Request:
    return range(prompt * PROMPT_BLOCKS, prompt * PROMPT_BLOCKS + count)


def _count_prompts(memory_bytes: int) -> int:
    return OVERSUBSCRIPTION * memory_bytes // (PROMPT_BLOCKS * BLOCK_BYTES)


def each_prompt(memory_bytes: int) -> list[Request]:
    """The whole working set, in random order."""
    prompts = range(_count_prompts(memory_bytes))
    return [_leading(n, PROMPT_BLOCKS) for n in random.Random(SEED).sample(prompts, len(prompts))]


def skewed(memory_bytes: int, seed: int = SEED, drift: float = 0) -> Iterator[Request]:
    """Endless, by Zipf's law. With each request, `drift` prompts give way to new ones."""
    chance, ranks = random.Random(seed), range(_count_prompts(memory_bytes))
    weights = list(itertools.accumulate((1 + rank) ** -SKEW for rank in ranks))
    for served in itertools.count():
        [rank] = chance.choices(ranks, cum_weights=weights)
        generation = int(served * drift + rank) // len(ranks)
        prompt = generation * len(ranks) + rank
        yield _leading(prompt, chance.randint(SHORTEST_BLOCKS, PROMPT_BLOCKS))


def leading_run(found: Iterable[bool]) -> int:
    return sum(itertools.takewhile(bool, found))


def lru_hits(requests: Iterable[Request], room: int) -> Iterator[int]:
    """Of each request, with one list of `room` blocks. Only a leading run is of use."""
    blocks: OrderedDict[int, None] = OrderedDict()
    for request in requests:
        yield leading_run(block in blocks for block in request)
        for block in request:
            blocks[block] = None
            blocks.move_to_end(block)
        while len(blocks) > room:
            blocks.popitem(last=False)


def key_of(block: int) -> str:
    """As long as the SHA-256 that an engine names a block by."""
    return f"{block * 0x9E3779B97F4A7C15**4 % 2**256:064x}"


def new_pages() -> Array:
    return np.ones((PROMPT_BLOCKS, len(_PATTERN)), np.uint64)


def fill(pages: Array, blocks: range) -> None:
    for page, block in zip(pages, blocks, strict=False):
        np.add(_PATTERN, np.uint64(block), out=page)


def check(pages: Array, blocks: range) -> None:
    for page, block in zip(pages, blocks, strict=False):
        if not np.array_equal(page, _PATTERN + np.uint64(block)):
            raise ValueError(f"block {block} arrived with wrong bytes")
