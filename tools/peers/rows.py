"""What is compared with what, and what tensorfs aims for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from peers import with_tensorfs as ours
from peers.ceilings import time_iperf, time_memcpy
from peers.handoff import Link, time_all_reduces, time_handoffs
from peers.results import AsFastAs, Goal, Under
from peers.tensors import Layout, gpt2, uniform
from peers.trial import Times, Trial
from peers.under_load import KeyCosts, measure_keys, time_busy_gets
from peers.with_mooncake import Mooncake
from peers.with_ray import AFTER_PUT, time_ray
from peers.with_torch import Gloo, GlooPaged, GlooReducer, TcpStore, TcpStoreMany
from peers.with_ucx import Nixl, time_perftest

KIB = 1 << 10
MIB = 1 << 20

Measure = Callable[[Trial], Times | dict[str, Times] | KeyCosts]


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str
    layout: Layout
    contenders: dict[str, Measure]
    goals: tuple[Goal, ...] = ()
    turns_per_run: int = 1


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
        (_as_fast_as(1 / 0.75, "Gloo", "TCPStore"),),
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
    )


def _batch_rows(tensor_count: int, model: Layout, block_count: int) -> Iterator[Row]:
    yield Row(
        "many",
        f"{tensor_count:,} tensors of 4 KiB, put_many to view_many",
        "ms",
        uniform(tensor_count, 4 * KIB),
        {"tensorfs": _tensorfs(ours.Many), "TCPStore": _peer(TcpStoreMany)} | GLOO | ENGINES | RAY,
        (_as_fast_as(4, "Gloo"),),
    )
    yield Row(
        "weights",
        f"GPT-2's state dict, {model.bytes // MIB} MiB, put_state_dict to view_state_dict",
        "ms",
        model,
        {"tensorfs": _tensorfs(ours.StateDict)} | GLOO | ENGINES | RAY,
        (_as_fast_as(1.2, "Gloo"),),
    )
    yield Row(
        "kv",
        f"{block_count:,} scattered KV blocks of 32 KiB, cache to cache",
        "ms",
        uniform(block_count, 32 * KIB, is_paged=True),
        {"tensorfs": _tensorfs(ours.Paged), "Gloo": _peer(GlooPaged)} | ENGINES,
        (_as_fast_as(1, "Gloo"),),
    )


def _model_row(model: Layout) -> Row:
    return Row(
        "model",
        f"{model.bytes // MIB} MiB from a model's own tensors into another's",
        "ms",
        model,
        {
            "tensorfs": _tensorfs(ours.InPlace),
            "tensorfs, through the pools": _tensorfs(ours.ThroughPools),
            **GLOO,
            **ENGINES,
            **RAY,
        },
        (_as_fast_as(1.25, "Gloo"), _as_fast_as(1, "NIXL")),
    )


def _all_reduce_row(size: int) -> Row:
    return Row(
        "all-reduce",
        f"{size // MIB} MiB all-reduce, 2 ranks",
        "ms",
        uniform(1, size),
        {"tensorfs": ours.time_group, "Gloo": partial(time_all_reduces, GlooReducer)},
        (_as_fast_as(1, "Gloo"),),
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
    )


def _load_rows(bulk_size: int, turns: int, key_count: int) -> Iterator[Row]:
    yield Row(
        "busy",
        f"a 4 KiB get during {bulk_size // MIB} MiB transfers, 99th percentile",
        "ms",
        uniform(1, 4 * KIB),
        {"tensorfs": partial(time_busy_gets, bulk_size)},
        (Under(2, "tensorfs"),),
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
        (_as_fast_as(1 / 1.5, fewer), Under(512, f"{most}, memory")),
    )


def all_rows(is_quick: bool) -> list[Row]:
    def pick(full: int, quick: int) -> int:
        return quick if is_quick else full

    bulk_size = pick(256, 4) * MIB
    model = gpt2(layers=2, width=64, words=5000) if is_quick else gpt2()
    synced = replace(model if is_quick else gpt2(words=52_096), is_model=True)
    return [
        _model_row(synced),
        *_large_rows(bulk_size),
        *_small_rows(pick(200, 10)),
        *_batch_rows(pick(10_000, 100), model, pick(2048, 32)),
        _all_reduce_row(pick(64, 1) * MIB),
        _local_row(pick(1024, 4) * MIB),
        *_load_rows(bulk_size, pick(500, 20), pick(1_000_000, 2000)),
    ]
