"""Two engines that share a prefix cache. Filling and checking blocks are off the clock."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TypeVar

from peers import prefixes
from peers.handoff import Side, on_both_sides
from peers.prefixes import BLOCK_BYTES, Request, key_of
from peers.results import GETS, PERCENT, POINTS, PUTS, Result
from peers.tensors import Array
from peers.trial import Times, Trial

T = TypeVar("T")

NODES = 2
LRU = "LRU, exact"


class Cache(ABC):
    """One engine's client. The layout is what the nodes' memory holds in all."""

    def __init__(self, trial: Trial, rank: int) -> None:
        self.pages = prefixes.new_pages()

    @classmethod
    @abstractmethod
    def servers(cls, trial: Trial) -> AbstractContextManager[object]:
        """Runs what the clients need."""

    @abstractmethod
    def match(self, keys: list[str]) -> int:
        """The length of the leading run that exists."""

    @abstractmethod
    def get(self, keys: list[str], pages: Array) -> int:
        """The length of the leading run that arrived."""

    @abstractmethod
    def put(self, keys: list[str], pages: Array) -> tuple[int, int]:
        """Of the end of the keys last matched: how many it stored, and how many found no room."""


@dataclass(frozen=True)
class Served:
    blocks: int
    hits: int
    get_s: float
    stored: int
    refused: int
    put_s: float


def serve(cache: Cache, request: Request) -> Served:
    keys, pages = list(map(key_of, request)), cache.pages[: len(request)]
    # The last request may have left the right bytes here.
    pages.fill(0)
    start = monotonic()
    matched = cache.match(keys)
    hits = cache.get(keys[:matched], pages[:matched]) if matched else 0
    get_s = monotonic() - start
    prefixes.check(pages, request[:hits])
    prefixes.fill(pages[hits:], request[hits:])
    start = monotonic()
    stored, refused = cache.put(keys[hits:], pages[hits:]) if keys[hits:] else (0, 0)
    return Served(len(request), hits, get_s, stored, refused, monotonic() - start)


def _trace(trial: Trial) -> list[Request]:
    skewed = prefixes.skewed(trial.layout.bytes)
    count = (1 + trial.runs) * trial.turns_per_run
    return [*prefixes.each_prompt(trial.layout.bytes), *itertools.islice(skewed, count)]


def _by_run(trial: Trial, each: Sequence[T]) -> list[Sequence[T]]:
    """The first run has the pass over every prompt too."""
    ends = range(len(each) - trial.runs * trial.turns_per_run, len(each) + 1, trial.turns_per_run)
    return [each[start:end] for start, end in itertools.pairwise([0, *ends])]


def _take_turns(kind: type[Cache], side: Side) -> list[Served]:
    """One request at a time, so that every contender sees the order that exact LRU does."""
    cache = kind(side.trial, side.rank)
    side.exchange("connected")
    served = []
    for turn, request in enumerate(_trace(side.trial)):
        if turn % NODES == side.rank:
            served.append(serve(cache, request))
            side.other.send(served[-1])
        else:
            served.append(side.other.recv())
    return served


def _result(label: str, unit: str, figures: Sequence[float]) -> Result:
    return Result(label, unit, figures[0], list(figures[1:]))


def _lru_percents(trial: Trial) -> Iterator[float]:
    trace = _trace(trial)
    hits = list(prefixes.lru_hits(trace, trial.layout.bytes // BLOCK_BYTES))
    for run, requests in zip(_by_run(trial, hits), _by_run(trial, trace), strict=True):
        yield 100 * sum(run) / sum(map(len, requests))


def compute_lru(trial: Trial) -> list[Result]:
    return [_result(f"{LRU}, hit rate", PERCENT, list(_lru_percents(trial)))]


def gets(label: str) -> str:
    return f"{label}, gets"


def puts(label: str) -> str:
    return f"{label}, puts"


def off_lru(label: str) -> str:
    return f"{label}, off exact LRU"


def measure_cache(label: str, kind: type[Cache], trial: Trial) -> list[Result]:
    with kind.servers(trial):
        runs = _by_run(trial, on_both_sides(trial, *[partial(_take_turns, kind)] * NODES))

    def ratios(part: Callable[[Served], float], whole: Callable[[Served], float]) -> list[float]:
        return [sum(map(part, run)) / (sum(map(whole, run)) or 1) for run in runs]

    hit = ratios(lambda each: 100 * each.hits, lambda each: each.blocks)
    refused = ratios(lambda each: 100 * each.refused, lambda each: each.stored + each.refused)
    off = [abs(own - exact) for own, exact in zip(hit, _lru_percents(trial), strict=True)]
    return [
        _result(gets(label), GETS, ratios(lambda each: each.hits, lambda each: each.get_s)),
        _result(puts(label), PUTS, ratios(lambda each: each.stored, lambda each: each.put_s)),
        _result(f"{label}, puts refused", PERCENT, refused),
        _result(f"{label}, hit rate", PERCENT, hit),
        _result(off_lru(label), POINTS, off),
    ]


def _match(kind: type[Cache], side: Side) -> list[float]:
    """Each engine puts every other prompt, and the first asks for them all."""
    trial, size = side.trial, prefixes.PROMPT_BLOCKS
    cache = kind(trial, side.rank)
    side.exchange("connected")
    # Half of the memory, so that nothing is evicted.
    blocks = range(trial.layout.bytes // BLOCK_BYTES // 2)
    for first in blocks[side.rank * size :: NODES * size]:
        serve(cache, blocks[first : first + size])
    side.exchange("stored")
    keys, seconds = list(map(key_of, blocks)), []
    for _ in () if side.rank else trial.turns:
        start = monotonic()
        matched = cache.match(keys)
        seconds.append(monotonic() - start)
        if matched != len(keys):
            raise ValueError(f"{matched} of {len(keys)} keys matched")
    side.exchange("done")
    return seconds


def time_matches(kind: type[Cache], trial: Trial) -> Times:
    with kind.servers(trial):
        return trial.times(on_both_sides(trial, *[partial(_match, kind)] * NODES))
