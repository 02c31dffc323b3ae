"""Collectives on host memory. The ranks are threads, on two mounts in turn."""

import functools
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from harness import PATIENCE_S, eventually
from harness.threads import in_background, together

import tensorfs

INTEGERS = [np.dtype(f"{sign}{size}") for sign in "ui" for size in (1, 2, 4, 8)]
FLOATS = list(map(np.dtype, [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]))
REDUCTIONS = {"sum": np.add, "min": np.minimum, "max": np.maximum}
COUNTS = {"empty": 0, "small": 7, "large": 40_003, "in place": 1_400_003}


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


@pytest.fixture
def ranks(ends, step):
    """Runs work(group) as each rank, and checks that they leave no key."""

    def run(size, work, present=None, timeout=PATIENCE_S):
        def be(rank):
            with ends[rank % 2].group(step, rank, size, timeout=timeout) as group:
                return work(group)

        results = together(be, present or size)
        eventually(lambda: ends[0].list(step) == [], "the group's keys to go")
        return results

    return run


def numbers(dtype, count, rank):
    """Floats are small whole numbers, whose sum is the same in any order."""
    draw = np.random.default_rng(rank)
    if dtype in FLOATS:
        return draw.integers(-20, 20, count).astype(dtype)
    return draw.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)


def failure_of(call, *args, **kwargs):
    with pytest.raises(OSError) as caught:
        call(*args, **kwargs)
    return caught.value


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@pytest.mark.parametrize("count", ["small", "large"])
def test_all_reduce_agrees_with_numpy_for_every_type(ranks, size, count):
    cases = [(dtype, op) for dtype in INTEGERS + FLOATS for op in REDUCTIONS]
    given = {t: [numbers(t, COUNTS[count], rank) for rank in range(size)] for t, _ in cases}
    results = ranks(size, lambda g: [g.all_reduce(given[t][g.rank].copy(), op) for t, op in cases])
    for (dtype, op), *got in zip(cases, *results, strict=True):
        expected = functools.reduce(REDUCTIONS[op], given[dtype])
        assert all(np.array_equal(each, expected) for each in got), (dtype, op)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_16_bit_float_reduces_as_in_pytorch(ranks, dtype):
    every = torch.arange(-(2**15), 2**15).to(torch.int16)
    shuffled = every[torch.randperm(2**16, generator=torch.Generator().manual_seed(1))]
    partners = [torch.zeros_like(every), every, every + 1, (every + 1) ^ -(2**15), shuffled]
    given = [every.repeat(len(partners)).view(dtype), torch.cat(partners).view(dtype)]
    for op, model in ("sum", torch.add), ("min", torch.minimum), ("max", torch.maximum):
        for got in ranks(2, lambda group, op=op: group.all_reduce(given[group.rank].clone(), op)):
            assert np.array_equal(got.float(), model(*given).float(), equal_nan=True), op


@pytest.mark.parametrize("count", COUNTS)
def test_every_rank_gets_the_same_bits_of_a_rounded_sum(ranks, count):
    given = [np.random.default_rng(rank).normal(size=COUNTS[count]) for rank in range(5)]
    results = ranks(5, lambda group: group.all_reduce(given[group.rank].copy()))
    assert len({result.tobytes() for result in results}) == 1
    assert np.allclose(results[0], sum(given))


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@pytest.mark.parametrize("count", [0, 7, 40_003, 140_003])
def test_broadcast_and_all_gather(ranks, size, count):
    given = np.arange(size * 2 * count).reshape(size, 2, count)

    def work(group):
        own = given[group.rank]
        for root in range(size):
            assert np.array_equal(group.broadcast(own.copy(), root), given[root])
        in_place = given * (np.arange(size) == group.rank)[:, None, None]
        group.all_gather(in_place[group.rank], out=in_place)
        return group.all_gather(own), group.all_gather(torch.from_numpy(own)).numpy(), in_place

    assert all(np.array_equal(got, given) for each in ranks(size, work) for got in each)


def test_all_gather_takes_an_input_that_lies_where_the_other_ranks_will_land(ranks):
    def work(group):
        out = np.full((2, COUNTS["in place"]), group.rank)
        return group.all_gather(out[1 - group.rank], out=out)

    assert all((got == [[0], [1]]).all() for got in ranks(2, work))


def test_two_ranks_need_pool_only_for_the_half_that_each_reduces(cluster):
    """Each overwrites its tensor as soon as a call returns, which the other must never see."""
    nodes, count = cluster(2, "--host-memory", "4M"), 1 << 20

    def work(rank):
        with tensorfs.connect(nodes[rank]).group("g", rank, 2, timeout=PATIENCE_S) as group:
            x = np.empty(count)
            for turn in range(10):
                x.fill(turn + rank)
                is_right = group.all_reduce(x) == 2 * turn + 1
                x.fill(rank)
                assert is_right.all() and (group.broadcast(x, turn % 2) == turn % 2).all()

    together(work, 2)


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_no_rank_leaves_a_barrier_before_all_have_come(ranks, size):
    arrivals = []

    def work(group):
        for turn in range(10):
            arrivals.append(turn)
            group.barrier()
            assert arrivals.count(turn) == size

    ranks(size, work)


def test_all_reduce_sends_no_more_than_a_ring_would(cluster):
    nodes, size, nbytes = cluster(4), 4, 4 << 20

    def work(rank):
        with tensorfs.connect(nodes[rank]).group("g", rank, size) as group:
            return group.all_reduce(np.ones(nbytes // 4, np.float32))

    assert all((result == size).all() for result in together(work, size))
    ring = pytest.approx(2 * (size - 1) * nbytes, abs=1024)  # the ranks also greet each other
    eventually(lambda: sum(node.metric("tensorfs_sent_bytes_total") for node in nodes) == ring)
    assert all(size * node.metric("tensorfs_received_bytes_total") == ring for node in nodes)
    eventually(lambda: not any(node.metric("tensorfs_pool_used_bytes") for node in nodes))


def test_ranks_that_never_come_are_named_and_the_name_can_be_used_again(ranks, step):
    for error in ranks(4, lambda group: failure_of(group.barrier), present=2, timeout=1):
        assert isinstance(error, TimeoutError) and f"group {step}" in str(error)
        assert "2" in str(error).partition("ranks")[2] and "3 did not come" in str(error)
    assert ranks(2, lambda group: group.all_reduce(np.ones(1))[0]) == [2, 2]


VICTIM = """
import sys, tensorfs
group = tensorfs.connect(sys.argv[1]).group(sys.argv[2], 3, 4)
group.barrier()
sys.stdin.read()
"""


@pytest.mark.parametrize("count", ["small", "large", "in place"])
@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "broadcast"])
def test_a_killed_rank_fails_the_others_by_name(pair, ranks, step, collective, count):
    command = [sys.executable, "-c", VICTIM, pair[1], str(step)]

    def work(group):
        group.barrier()
        group.rank or victim.kill()
        error = failure_of(getattr(group, collective), np.ones(COUNTS[count]))
        assert str(failure_of(group.barrier)) == str(error)
        return error

    with subprocess.Popen(command, stdin=subprocess.PIPE) as victim:
        errors = ranks(4, work, present=3)
    for error in errors:
        # A rank that has failed because of it, and so has not sent its part, may be named too.
        assert isinstance(error, ConnectionResetError) and re.search(
            r"ranks? (\d, )*3\b", str(error)
        )


def test_a_rank_that_failed_first_is_not_blamed_for_what_it_shared_in_place(ends, step):
    early, late, gone = groups = [ends[rank % 2].group(step, rank, 3) for rank in range(3)]
    together(lambda rank: groups[rank].barrier(), 3)
    gone.close()
    errors = [failure_of(group.all_reduce, np.ones(COUNTS["in place"])) for group in (early, late)]
    assert all("rank 2 died" in str(error) for error in errors)
    eventually(lambda: ends[0].list(step) == [], "the group's keys to go")


def test_a_rank_that_fails_a_round_behind_clears_what_was_sent_ahead(ends, step):
    fs = ends[0]
    ahead, behind, third = groups = [fs.group(step, rank, 3) for rank in range(3)]
    together(lambda rank: groups[rank].barrier(), 3)
    passing = [in_background(group.barrier) for group in (ahead, third)]
    eventually(lambda: fs.unlink(step, [key for key in fs.list(step) if key.endswith("2-1")]))
    stuck = in_background(behind.barrier)
    for barrier in passing:
        barrier.result(PATIENCE_S)
    assert isinstance(failure_of(ahead.all_reduce, np.ones(1), timeout=0.05), TimeoutError)
    assert isinstance(failure_of(third.barrier), ConnectionResetError)
    assert "rank 2 died" in str(stuck.exception(PATIENCE_S))
    assert fs.list(step) == []


@pytest.mark.parametrize("counts", [(3, 4), (3, 40_000), (40_000, 40_002)])
def test_ranks_that_disagree_on_the_size_all_fail(ranks, counts):
    for error in ranks(2, lambda group: failure_of(group.all_reduce, np.ones(counts[group.rank]))):
        assert isinstance(error, (tensorfs.InvalidError, ConnectionResetError))


@pytest.mark.parametrize("counts", [(3, 1 << 20), (1 << 20, 3), (1 << 20, 1 << 21)])
@pytest.mark.parametrize("collective", ["all_reduce", "all_gather"])
def test_ranks_that_disagree_on_sharing_in_place_all_fail(ranks, collective, counts):
    for error in ranks(2, lambda g: failure_of(getattr(g, collective), np.ones(counts[g.rank]))):
        assert isinstance(error, (tensorfs.InvalidError, ConnectionResetError))


def test_a_refused_call_leaves_the_group_usable(ranks):
    def work(group):
        refusals = [
            failure_of(group.all_reduce, np.ones(2, bool)),
            failure_of(group.all_reduce, np.ones(2), "mean"),
            failure_of(group.all_reduce, np.ones((2, 2)).T),
            failure_of(group.all_reduce, b"read-only"),
            failure_of(group.broadcast, np.ones(2), 2),
            failure_of(group.broadcast, np.ones(2), -1),
            failure_of(group.all_gather, np.ones(2), out=np.ones(3)),
        ]
        assert all(isinstance(error, tensorfs.InvalidError) for error in refusals)
        assert all(f"group {group.name}" in str(error) for error in refusals)
        return group.all_reduce(np.ones(1))[0]

    assert ranks(2, work) == [2, 2]


def test_a_rank_has_one_process_at_a_time(ends, step):
    with ends[0].group(step, 0, 2) as first, ends[1].group(step, 1, 2) as second:
        waiting = in_background(first.barrier)
        second.barrier()
        waiting.result(PATIENCE_S)
        with pytest.raises(FileExistsError, match="another process has this rank"):
            ends[1].group(step, 0, 2).barrier()
