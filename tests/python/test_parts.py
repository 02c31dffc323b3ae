"""Slices, pages, hand-offs and shards, in host memory."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_S, eventually
from harness.threads import await_waiters, in_background, together

import tensorfs

SENT, USED = "tensorfs_sent_bytes_total", "tensorfs_pool_used_bytes"


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)


def random_index(draw, shape):
    def bound(length):
        return draw.choice([None, draw.randint(-length - 2, length + 2)])

    def part(length):
        if length and draw.random() < 0.25:
            return draw.randrange(-length, length)
        return slice(bound(length), bound(length), draw.choice([None, 1, 1, 2, 3, -1, -2, 2**70]))

    parts = [part(length) for length in shape]
    start = draw.randint(0, len(parts))
    parts[start : draw.randint(start, len(parts))] = [...]
    if draw.random() < 0.3:
        parts.insert(draw.randint(0, len(parts)), None)
    return tuple(parts[:-1] if parts[-1] is ... else parts)


@pytest.mark.parametrize("shape", [(), (9,), (4, 0, 3), (5, 6, 7), (40, 3, 50, 21)])
def test_any_index_selects_what_numpy_does(ends, step, shape):
    draw = random.Random(len(shape))
    for dtype in np.uint8, np.float16, np.complex128:
        ends[0].put(step, "x", x := np.asarray(counting(*shape) % 1999).astype(dtype))
        for _ in range(40):
            index, fs = random_index(draw, shape), draw.choice(ends)
            got = draw.choice([fs.get, fs.view])(step, "x", index=index).numpy()
            assert got.shape == x[index].shape and np.array_equal(got, x[index]), index


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        (4, "outside a dimension of size 4"),
        (np.s_[0, 0, 0], "more dimensions"),
        (np.s_[..., ...], "more than one ellipsis"),
        (np.s_[::0], "step is 0"),
        ([0, 1], "integers, slices"),
        ((None,) * 40, "more than 32"),
        ((None,) * 70, "at most 65"),
    ],
)
def test_a_bad_index_is_refused_and_consumes_nothing(ends, step, index, cause):
    ends[0].put(step, "x", counting(4, 4))
    with pytest.raises(tensorfs.InvalidError, match=cause):
        ends[1].get(step, "x", index=index, consume=True)
    assert ends[1].list(step) == ["x"]


def test_only_the_bytes_asked_for_move_and_only_the_reader_keeps_them(cluster):
    a, b = cluster(2)
    x, fs = counting(1024, 1024), tensorfs.connect(b)
    tensorfs.connect(a).put(1, "x", x)
    moved = 0
    for index in np.s_[:, :64], np.s_[100:200], np.s_[::-8, ::2]:
        assert np.array_equal(fs.get(1, "x", index=index).numpy(), x[index])
        moved += x[index].nbytes
        eventually(lambda moved=moved: a.metric(SENT) == moved, f"{moved} bytes to be counted")
    eventually(lambda: (a.metric(USED), b.metric(USED)) == (x.nbytes, moved), "the cuts to go")
    fs.trim()
    assert b.metric(USED) == 0


@pytest.mark.parametrize("has_second_holder", [True, False])
def test_a_holder_that_dies_before_it_has_cut(cluster, has_second_holder):
    reader, *holders = nodes = cluster(3, "--peer-timeout", "2")
    x, (fs, first, second) = counting(512, 512), map(tensorfs.connect, nodes)
    keys = [str(n) for n in range(8)]
    first.put_many(1, dict.fromkeys(keys, x))
    views = second.view_many(1, keys) if has_second_holder else {}
    timeout = PATIENCE_S if views else 1
    holders[0].freeze()
    read = in_background(fs.get_many, 1, keys, index=np.s_[:, ::2], timeout=timeout)
    eventually(lambda: reader.table("waiting") or read.done(), "the read to start")
    holders[0].kill()
    if views:
        assert all(np.array_equal(got.numpy(), x[:, ::2]) for got in read.result().values())
    else:
        assert isinstance(read.exception(), (tensorfs.HostDownError, TimeoutError))
    kept = len(views) * x.nbytes // 2
    eventually(lambda: reader.metric(USED) == kept, "all but the slices that arrived to be freed")


@pytest.mark.parametrize("width", [2, 2048])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_blocks_are_gathered_from_one_cache_and_scattered_into_another(ends, step, axis, width):
    source, cache = counting(6, 8, width, 7), np.full((6, 8, width, 7), -1, np.int32)
    ends[0].put(step, "kv", source, blocks=(axis, [5, 0, 3]))
    assert np.array_equal(ends[1].get(step, "kv").numpy(), source.take([5, 0, 3], axis))
    expected = cache.copy()
    np.moveaxis(expected, axis, 0)[[1, 4, 2]] = np.moveaxis(source, axis, 0)[[5, 0, 3]]
    ends[1].get(step, "kv", out=cache, blocks=(axis, np.array([1, 4, 2])), consume=True)
    assert np.array_equal(cache, expected) and ends[0].list(step) == []


@pytest.mark.parametrize(
    "blocks", [(0, [0, 4]), (0, [-1, 0]), (2, [0, 1]), (0, [0]), (0, [0.5]), 3]
)
def test_bad_blocks_leave_the_cache_and_the_key_alone(ends, step, blocks):
    cache = np.zeros((4, 3), np.int32)
    ends[0].put(step, "kv", counting(2, 3))
    with pytest.raises(tensorfs.InvalidError):
        ends[1].get(step, "kv", out=cache, blocks=blocks, consume=True)
    assert not cache.any() and ends[1].list(step) == ["kv"]


@pytest.mark.parametrize("layers", [2, 40])
def test_a_batch_takes_an_index_blocks_and_outs_together(ends, step, layers):
    sources = {f"layer{n}": counting(8, 4, 16) + n for n in range(layers)}
    caches = {key: np.zeros((16, 2, 10), np.int32).T for key in sources}
    ends[0].put_many(step, sources, blocks=(0, [7, 2]))
    pages = {key: (0, [n % 9, 9]) for n, key in enumerate(sources)}
    ends[1].get_many(step, out=caches, index=np.s_[:, 2:4], blocks=pages, consume=True)
    for key, cache in caches.items():
        assert np.array_equal(cache[pages[key][1]], sources[key][[7, 2], 2:4])
        assert not np.delete(cache, pages[key][1], 0).any()
    assert ends[0].list(step) == []


def test_a_batch_writes_all_or_nothing_unless_it_consumes(ends, step):
    outs = {"here": np.zeros(3), "absent": np.zeros(3)}
    ends[0].put(step, "here", np.ones(3))
    with pytest.raises(FileNotFoundError, match="absent"):
        ends[1].get_many(step, out=outs, timeout=0)
    assert not outs["here"].any()
    with pytest.raises(FileNotFoundError) as caught:
        ends[1].get_many(step, out=outs, timeout=0, consume=True)
    assert list(caught.value.taken) == ["here"] and outs["here"].all()


def heap_bytes(node):
    return 1024 * int(
        re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{node.pid}/status").read_text())[1]
    )


def test_hand_offs_of_which_a_tenth_are_abandoned_leave_memory_flat(cluster):
    nodes = cluster(2, "--host-memory", "256M")
    prefill, decode = map(tensorfs.connect, nodes)
    source = counting(2, 8, 4096)

    def hand_off(numbers):
        cache = np.zeros_like(source)
        for number in numbers:
            is_abandoned = number % 10 == 0
            ttl = 0.05 if is_abandoned else 60
            prefill.put(1, f"kv.{number}", source, blocks=(1, [number % 8, 0]), ttl=ttl)
            if not is_abandoned:
                decode.get(1, f"kv.{number}", out=cache, blocks=(1, [3, 4]), consume=True)
                assert cache[1, 3, 0] == source[1, number % 8, 0]

    def heaps_after(numbers):
        together(lambda lane: hand_off(numbers[lane::8]), 8)
        eventually(lambda: not any(node.metric(USED) for node in nodes), "the pools to empty")
        assert decode.list(1) == []
        return np.array([heap_bytes(node) for node in nodes])

    warm = heaps_after(range(1000))
    growth = heaps_after(range(1000, 3500)) - warm
    if "libasan" not in Path(f"/proc/{nodes[0].pid}/maps").read_text():  # it keeps freed memory
        assert growth.max() < 2500 * 100


def put_rows(ends, step, x, edges):
    for rank, (start, stop) in enumerate(edges):
        where = {"shape": x.shape, "offsets": (start, 0), "rank": rank, "size": len(edges)}
        ends[rank % 2].put_shard(step, "w", x[start:stop], **where)


@pytest.mark.parametrize(
    "edges",
    [[(0, 90)], [(0, 25), (25, 50), (50, 90), (90, 90)], [(0, 45), (45, 90)] * 2],
    ids=["whole", "uneven", "replicated"],
)
def test_readers_with_another_sharding_get_their_parts(ends, step, edges):
    x = counting(90, 400)
    put_rows(ends, step, x, edges)
    for top, left, rows, columns in (
        (0, 0, 90, 200),
        (0, 200, 90, 200),
        (24, 7, 30, 1),
        (5, 5, 0, 3),
    ):
        for out in np.zeros((rows, columns), np.int32), np.zeros((columns, rows), np.int32).T:
            ends[1].get_shard(step, "w", out=out, offsets=(top, left))
            assert np.array_equal(out, x[top : top + rows, left : left + columns])


def test_a_reader_waits_for_the_last_shard_and_a_scalar_is_a_shard_too(pair, ends, step):
    out = np.zeros(())
    read = in_background(ends[1].get_shard, step, "w", out=out, offsets=())
    for rank in range(2):
        await_waiters(pair[1])
        ends[0].put_shard(step, "w", np.float64(3), shape=(), offsets=(), rank=rank, size=2)
    assert read.result(PATIENCE_S) == 3


@pytest.mark.parametrize(
    ("edges", "dtype", "offsets", "cause"),
    [
        ([(0, 2), (3, 6)], np.int32, (0, 0), "gap"),
        ([(0, 4), (3, 6)], np.int32, (0, 0), "overlap"),
        ([(0, 6)], np.int32, (1, 0), "does not lie within"),
        ([(0, 6)], np.int32, (0,), "each of 2 dimensions"),
        ([(0, 3), (3, 6)], np.float32, (0, 0), "float32"),
    ],
)
def test_shards_that_do_not_fit_leave_the_destination_alone(
    ends, step, edges, dtype, offsets, cause
):
    put_rows(ends, step, counting(6, 2), edges)
    out = np.zeros((6, 2), dtype)
    with pytest.raises(tensorfs.InvalidError, match=f"step {step}, key 'w.*{cause}"):
        ends[1].get_shard(step, "w", out=out, offsets=offsets)
    assert not out.any()
