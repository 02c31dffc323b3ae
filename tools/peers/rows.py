"""What is compared with what, and what tensorfs aims for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from peers import caches, deltas
from peers import with_tensorfs as ours
from peers.ceilings import time_iperf, time_memcpy
from peers.churn import GROWTH, measure_churn
from peers.fan_out import GBITS, READERS, Index, Member, sent_by_the_owner, time_fan_out
from peers.handoff import Link, time_all_reduces, time_handoffs
from peers.memory import SIDES, measure_peaks
from peers.pauses import after_a_pause, time_pauses
from peers.prefixes import BLOCK_BYTES, OVERSUBSCRIPTION
from peers.results import GETS, AsFastAs, AtMost, Goal, Result
from peers.spill import time_fio, time_spilled_reads
from peers.tensors import Layout, gpt2, uniform
from peers.trainers import CHANGED_PERCENT, LEARNING_RATE, AdamW, RandomChanges, Trainer
from peers.trial import Times, Trial
from peers.under_load import KeyCosts, measure_keys, time_busy_gets
from peers.with_mooncake import Mooncake, Store, TunedStore
from peers.with_ray import AFTER_PUT, time_ray
from peers.with_torch import (
    Gloo,
    GlooBroadcast,
    GlooPaged,
    GlooReducer,
    GlooWhole,
    TcpStore,
    TcpStoreMany,
)
from peers.with_ucx import Nixl, NixlToEach, time_perftest

KIB = 1 << 10
MIB = 1 << 20

Measure = Callable[[Trial], Times | dict[str, Times] | KeyCosts | list[Result]]


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str
    layout: Layout
    contenders: Mapping[str, Measure]
    goals: tuple[Goal, ...] = ()
    turns_per_run: int = 1
    runs_once: bool = False  # for a row that a second congestion control tells nothing new about
    is_concurrent: bool = False
    is_default: bool = True


def _tensorfs(kind: type[Link]) -> Measure:
    return partial(ours.time_link, kind)


def _peer(kind: type[Link]) -> Measure:
    return partial(time_handoffs, kind)


def _as_fast_as(times: float, *labels: str) -> Goal:
    return AsFastAs(times, labels)


GLOO: dict[str, Measure] = {"Gloo": _peer(Gloo)}
ENGINES: dict[str, Measure] = {"NIXL": _peer(Nixl), "Mooncake": _peer(Mooncake)}
RAY: dict[str, Measure] = {"Ray": partial(time_ray, 2)}


def _large_rows(size: int) -> Iterator[Row]:
    peers: dict[str, Measure] = GLOO | ENGINES | RAY
    peers["UCX ping-pong"] = partial(time_perftest, "poll")
    yield Row(
        "bulk",
        f"{size // MIB} MiB, empty and publish to view",
        "GB/s",
        uniform(1, size),
        {
            "tensorfs": _tensorfs(ours.PublishToView),
            **peers,
            "iperf3 -Z": time_iperf,
            "memcpy": time_memcpy,
        },
        (
            _as_fast_as(1.5, "Gloo"),
            _as_fast_as(1, "NIXL"),
            _as_fast_as(0.9, "iperf3 -Z"),
            _as_fast_as(1, *peers, AFTER_PUT),
        ),
    )
    yield Row(
        "copy",
        f"{size // MIB} MiB, put to get(out=)",
        "GB/s",
        uniform(1, size),
        {"tensorfs": _tensorfs(ours.PutToGet), **GLOO, **ENGINES},
        (_as_fast_as(1, "Gloo"),),
    )


def _small_rows(turns: int) -> Iterator[Row]:
    yield Row(
        "small",
        "4 KiB one way, fresh key, reader waiting",
        "us",
        uniform(1, 4 * KIB),
        {
            "tensorfs": _tensorfs(ours.PutToGet),
            "tensorfs, never polling": partial(ours.time_without_polling, ours.PutToGet),
            "TCPStore": _peer(TcpStore),
            **GLOO,
            **ENGINES,
        },
        (_as_fast_as(2.2, "Gloo"), _as_fast_as(1.16, "NIXL"), _as_fast_as(1 / 0.75, "TCPStore")),
        turns,
    )
    yield Row(
        "small-c",
        "4 KiB one way, fresh key, reader waiting, from C",
        "us",
        uniform(1, 4 * KIB),
        {
            "tensorfs": partial(ours.time_c_library, "hand-off"),
            "tensorfs ping-pong": partial(ours.time_c_library, "latency"),
            "UCX ping-pong, sleeping": partial(time_perftest, "sleep"),
            "UCX ping-pong, polling": partial(time_perftest, "poll"),
        },
        (_as_fast_as(1 / 3, "UCX ping-pong, sleeping"),),
        turns,
        runs_once=True,
    )


def _batch_rows(tensor_count: int, model: Layout, block_count: int) -> Iterator[Row]:
    yield Row(
        "many",
        f"{tensor_count:,} tensors of 4 KiB, put_many to view_many",
        "ms",
        uniform(tensor_count, 4 * KIB),
        {"tensorfs": _tensorfs(ours.Many), "TCPStore": _peer(TcpStoreMany)} | GLOO | ENGINES | RAY,
        (_as_fast_as(4, "Gloo"), _as_fast_as(1, "NIXL")),
    )
    yield Row(
        "weights",
        f"GPT-2's state dict, {model.bytes // MIB} MiB, put_state_dict to view_state_dict",
        "ms",
        model,
        {"tensorfs": _tensorfs(ours.StateDict)} | GLOO | ENGINES | RAY,
        (_as_fast_as(1.2, "Gloo"),),
        runs_once=True,
    )
    yield Row(
        "kv",
        f"{block_count:,} scattered KV blocks of 32 KiB, cache to cache",
        "ms",
        uniform(block_count, 32 * KIB, is_paged=True),
        {"tensorfs": _tensorfs(ours.Paged), "Gloo": _peer(GlooPaged)} | ENGINES,
        (_as_fast_as(1, "Gloo"),),
    )


def _model_rows(model: Layout, pause_s: float) -> Iterator[Row]:
    ways = {"tensorfs": ours.InPlace, "tensorfs, through the pools": ours.ThroughPools}
    syncs = {label: _tensorfs(kind) for label, kind in ways.items()} | GLOO | ENGINES | RAY
    leads = {"Gloo": 1.25, "NIXL": 1}
    yield Row(
        "model",
        f"{model.bytes // MIB} MiB from a model's own tensors into another's",
        "ms",
        model,
        syncs,
        tuple(AsFastAs(leads[peer], (peer,), cold) for cold in (False, True) for peer in leads),
    )
    yield Row(
        "memory",
        f"peak extra memory of that sync of {model.bytes // MIB} MiB, daemons included",
        "MiB",
        model,
        {label: partial(measure_peaks, label, sync) for label, sync in syncs.items()},
        tuple(AtMost(64, f"tensorfs, {side}'s pool") for side in SIDES),
        runs_once=True,
    )
    pauses: dict[str, Measure] = {
        label: partial(ours.time_link_pauses, label, kind, pause_s) for label, kind in ways.items()
    }
    yield Row(
        "pause",
        f"that sync in a tight loop, and after a pause of {pause_s:g} s",
        "ms",
        model,
        pauses | {"Gloo": partial(time_pauses, "Gloo", Gloo, pause_s)},
        tuple(AtMost(1.2, after_a_pause(label), label) for label in ways),
        runs_once=True,
        is_concurrent=True,
    )


def _fan_out_row(name: str, what: str, layout: Layout, index: Index) -> Row:
    ways = {"tensorfs": ours.Sharing, "tensorfs, on a budget": ours.SharingOnABudget}
    peers: dict[str, type[Member]] = {"Gloo": GlooBroadcast, "NIXL": NixlToEach}
    return Row(
        name,
        f"{what} to each of {READERS} servers, over links of {GBITS} Gbit/s",
        "ms",
        layout,
        {label: partial(ours.time_fan_out, label, kind, index) for label, kind in ways.items()}
        | {label: partial(time_fan_out, label, kind, index) for label, kind in peers.items()},
        (AtMost(2, sent_by_the_owner("tensorfs")),),
    )


def _fan_out_rows(count: int, width: int) -> Iterator[Row]:
    layout = Layout({f"t{index}": (width, width) for index in range(count)}, is_model=True)
    yield _fan_out_row("fan-out", f"{layout.bytes // MIB} MiB of whole tensors", layout, ())
    half = slice(None), slice(width // 2)
    what = f"the same half of each tensor's columns, {layout.bytes // 2 // MIB} MiB,"
    yield _fan_out_row("slices", what, layout, half)


def _delta_syncs(trainer: type[Trainer]) -> dict[str, Measure]:
    return {
        "tensorfs": partial(ours.time_deltas, "tensorfs", trainer),
        "Gloo": partial(deltas.time_peer, "Gloo", GlooWhole, trainer),
    }


def _delta_rows(changed: Layout, trained: Layout) -> Iterator[Row]:
    def title(layout: Layout, what: str, link: str = f"{deltas.GBITS} Gbit/s") -> str:
        return f"{layout.bytes // 2 // MIB} MiB of bfloat16, {what}, over {link}"

    at_random = f"{CHANGED_PERCENT}% changed at random"
    ways = {"tensorfs": ours.Deltas, "tensorfs, whole": ours.Whole}
    yield Row(
        "delta",
        title(changed, at_random),
        "ms",
        changed,
        _delta_syncs(RandomChanges),
        (_as_fast_as(10, "Gloo"), AtMost(2.5, deltas.on_the_wire("tensorfs"))),
    )
    yield Row(
        "delta-fast",
        title(changed, at_random, "a link with no limit"),
        "ms",
        changed,
        {
            label: partial(ours.time_without_limit, label, kind, RandomChanges)
            for label, kind in ways.items()
        },
        runs_once=True,
    )
    yield Row(
        "delta-gpt2",
        title(trained, f"GPT-2 after each AdamW step at {LEARNING_RATE:g}"),
        "ms",
        trained,
        _delta_syncs(AdamW),
        runs_once=True,
    )


def _all_reduce_row(size: int) -> Row:
    return Row(
        "all-reduce",
        f"{size // MIB} MiB all-reduce, 2 ranks",
        "ms",
        uniform(1, size),
        {"tensorfs": ours.time_group, "Gloo": partial(time_all_reduces, GlooReducer)},
        (_as_fast_as(1.2, "Gloo"),),
    )


def _local_row(size: int) -> Row:
    return Row(
        "local",
        f"{size // MIB} MiB between processes on one node, empty and publish to view",
        "ms",
        uniform(1, size),
        {
            "tensorfs": _tensorfs(ours.OnOneNode),
            "Ray": partial(time_ray, 1),
            "memcpy": time_memcpy,
        },
        (_as_fast_as(100, "memcpy"), _as_fast_as(1, AFTER_PUT)),
        runs_once=True,
    )


def _load_rows(bulk_size: int, turns: int, key_count: int) -> Iterator[Row]:
    yield Row(
        "busy",
        f"a 4 KiB get during {bulk_size // MIB} MiB transfers, 99th percentile",
        "ms",
        uniform(1, 4 * KIB),
        {"tensorfs": partial(time_busy_gets, bulk_size)},
        (AtMost(2, "tensorfs"),),
        turns,
    )
    counts = {f"tensorfs, {count:,} keys": count for count in (key_count, key_count // 10)}
    most, fewer = counts
    yield Row(
        "keys",
        "each key of 64 bytes, put_many to view_many",
        "us",
        uniform(min(1000, key_count // 10), 64),
        {label: partial(measure_keys, count) for label, count in counts.items()},
        (_as_fast_as(1 / 1.5, fewer), AtMost(512, f"{most}, memory")),
        runs_once=True,
    )


def _cache_rows(room: int, turns: int, key_count: int) -> Iterator[Row]:
    stores = {"Mooncake": Store, "Mooncake, tuned": TunedStore}
    kinds: dict[str, type[caches.Cache]] = {"tensorfs": ours.CacheStep, **stores}
    memory = uniform(room, BLOCK_BYTES)
    yield Row(
        "cache",
        f"a prefix cache of {memory.bytes // MIB} MiB for {OVERSUBSCRIPTION} times as much, "
        f"in blocks of {BLOCK_BYTES // KIB} KiB",
        GETS,
        memory,
        {label: partial(caches.measure_cache, label, kind) for label, kind in kinds.items()}
        | {caches.LRU: caches.compute_lru},
        (
            *(_as_fast_as(2, of(label)) for label in stores for of in (caches.gets, caches.puts)),
            AtMost(2, caches.off_lru("tensorfs")),
        ),
        turns,
    )
    yield Row(
        "match",
        f"a match of {key_count:,} cached keys",
        "ms",
        uniform(2 * key_count, BLOCK_BYTES),
        {label: partial(caches.time_matches, kinds[label]) for label in ("tensorfs", "Mooncake")},
        (AtMost(3, "tensorfs"),),
        turns,
        runs_once=True,
    )


def _spill_row(name: str, size: int, value_size: int) -> Row:
    return Row(
        name,
        f"{size // MIB} MiB of spilled values of {value_size // KIB:,} KiB, get_many(out=)",
        "GB/s",
        uniform(size // value_size, value_size),
        {"tensorfs": time_spilled_reads, "fio": time_fio},
        (_as_fast_as(0.8, "fio"),),
        runs_once=True,
    )


def _churn_row(room: int, model: Layout, duration_s: int) -> Row:
    return Row(
        "churn",
        f"syncs of {model.bytes // MIB} MiB during {duration_s:,} s of churn in a full cache",
        "ms",
        uniform(room, BLOCK_BYTES),
        {"tensorfs": partial(measure_churn, model, duration_s)},
        (AtMost(5, GROWTH),),
        runs_once=True,
        is_default=False,
    )


def all_rows(is_quick: bool, churn_s: int | None = None) -> list[Row]:
    def pick(full: int, quick: int) -> int:
        return quick if is_quick else full

    bulk_size = pick(256, 4) * MIB
    model = gpt2(layers=2, width=64, words=5000) if is_quick else gpt2()
    synced = replace(model if is_quick else gpt2(words=52_096), is_model=True)
    room, spilled = pick(2048, 256), pick(512, 32) * MIB
    small_model = replace(model if is_quick else gpt2(layers=1, words=8192), is_model=True)
    return [
        *_model_rows(synced, 0.1 if is_quick else 40),
        *_fan_out_rows(pick(16, 2), 1024),
        *_delta_rows(model if is_quick else gpt2(layers=18, words=51_328), model),
        *_large_rows(bulk_size),
        *_small_rows(pick(200, 10)),
        *_batch_rows(pick(10_000, 100), model, pick(2048, 32)),
        _all_reduce_row(pick(64, 1) * MIB),
        _local_row(pick(1024, 4) * MIB),
        *_load_rows(bulk_size, pick(500, 20), pick(1_000_000, 2000)),
        *_cache_rows(room, pick(150, 10), pick(1024, 128)),
        _spill_row("spill", spilled, BLOCK_BYTES),
        _spill_row("spill-large", spilled, pick(16, 2) * MIB),
        _churn_row(room, small_model, churn_s or pick(600, 3)),
    ]
