"""A batch's small tensors, which land all over a used pool, leave room for its large one."""

import os
import random
import time

import numpy as np
import pytest
from harness import eventually
from harness.forks import Fork
from harness.threads import in_background
from harness.values import KIB, MIB, assert_whole, named, put_each, value_of

import tensorfs

SMALL, LARGE = 256 * KIB, 8 * MIB
SIZES = dict.fromkeys(named(32, "small"), SMALL) | {"large": LARGE}


def values(sizes):
    return {key: value_of(key, size) for key, size in sizes.items()}


def leave_holes(fs, device="cpu"):
    """In each MiB of 32, one hole fits a small value exactly, and one is larger."""
    for key in named(32):
        for size in SMALL, 2 * SMALL:
            put_each(fs, "gaps", [f"{key}.{size}"], size, device=device)
            put_each(fs, "old", [f"{key}.{size}"], SMALL // 2, device=device)
    fs.remove("gaps")


def fill_with_a_cache(fs):
    """In each MiB of 32, one value is among the next to go."""
    fs.configure("old", cache=True)
    put_each(fs, "old", keys := named(128), SMALL)
    assert_whole(fs, "old", [key for key in keys if key not in keys[::4]], SMALL)


@pytest.fixture
def start(cluster, tmp_path):
    def start(kind):
        flags = ("--spill", str(tmp_path), "--spill-size", "1G") if kind == "spilled" else ()
        nodes = cluster(1, "--host-memory", "32M", *flags, mounted=False)
        fs = tensorfs.connect(nodes[0])
        (leave_holes if kind == "removed" else fill_with_a_cache)(fs)
        return nodes[0], fs, tensorfs.connect(nodes.add("--host-memory", "32M"))

    return start


@pytest.mark.parametrize("kind", ["cached", "spilled", "removed"])
def test_a_batch_is_put(start, kind):
    _, fs, other = start(kind)
    fs.put_many("new", values(SIZES))
    for key, size in SIZES.items():
        assert_whole(other, "new", [key], size)


@pytest.mark.gpu
def test_a_batch_is_put_on_a_gpu(gpu_cluster):
    fs = tensorfs.connect(gpu_cluster(1, "--gpu-memory", "32M", mounted=False)[0])
    leave_holes(fs, "cuda:0")
    fs.put_many("new", values(SIZES), device="cuda:0")
    for key, size in SIZES.items():
        assert_whole(fs, "new", [key], size)


@pytest.mark.parametrize("is_sliced", [False, True])
@pytest.mark.parametrize("kind", ["cached", "spilled", "removed"])
def test_a_batch_is_read(start, kind, is_sliced):
    node, fs, other = start(kind)
    whole = values({key: size + KIB * is_sliced for key, size in SIZES.items()})
    index = slice(KIB, None) if is_sliced else None
    other.put_many("new", {key: value for key, value in whole.items() if key != "large"})
    got = in_background(lambda: fs.get_many("new", SIZES, index=index))
    eventually(lambda: sum(int(row["TENSORS"]) for row in views_on(node)) == 32)
    other.put("new", "large", whole["large"])
    for key, value in whole.items():
        assert np.array_equal(got.result()[key].numpy(), value[KIB * is_sliced :]), key


def views_on(node, pid=None):
    rows = node.table("pins")
    return [row for row in rows if (row["KIND"], row["PID"]) == ("view", str(pid or os.getpid()))]


def test_a_batch_that_waits_for_a_key_keeps_nobody_else_from_room(start):
    node, fs, other = start("cached")
    small = dict.fromkeys(named(32, "small"), SMALL)
    other.put_many("new", values(small))
    views = in_background(fs.view_many, "new", [*small, "last"])
    eventually(lambda: sum(int(row["TENSORS"]) for row in views_on(node)) == 32)
    put_each(fs, "own", ["w"], 23 * MIB)
    put_each(other, "new", ["last"], 100)
    for key in small:
        assert bytes(views.result()[key]) == bytes(value_of(key, SMALL)), key
    assert_whole(fs, "own", ["w"], 23 * MIB)


def test_a_client_that_dies_in_a_batch_leaves_the_whole_pool(start):
    node, fs, other = start("cached")
    put_each(other, "new", small := named(32, "small"), SMALL)
    reader = Fork(lambda: tensorfs.connect(node).view_many("new", [*small, "never"]))
    try:
        eventually(lambda: sum(int(row["TENSORS"]) for row in views_on(node, reader.pid)) == 32)
    finally:
        reader.kill()
    eventually(lambda: not node.table("pins"))
    put_each(fs, "own", ["w"], 32 * MIB)
    assert_whole(fs, "own", ["w"], 32 * MIB)


def test_a_batch_that_gets_on_outlasts_the_wait_for_room(start):
    _, fs, other = start("cached")
    put_each(other, "new", ["large"], LARGE)
    views, late = fs.view_many("old", named(128)[1::4]), named(40, "late")
    got = in_background(fs.view_many, "new", ["large", *late])
    for key in late:
        time.sleep(0.1)
        put_each(other, "new", [key], 65 * KIB)
    del views
    assert bytes(got.result()["large"]) == bytes(value_of("large", LARGE))


def test_a_batch_that_views_keep_out_names_them_and_spoils_no_later_one(start):
    _, fs, other = start("cached")
    other.put_many("far", values(SIZES))
    views = fs.view_many("old", named(128)[1::4])
    with pytest.raises(tensorfs.PoolFullError, match=rf"\(pid {os.getpid()}\) holds"):
        fs.put_many("new", values({"small": SMALL, "large": LARGE}))
    del views
    for key, got in fs.get_many("far", SIZES).items():
        assert bytes(got) == bytes(value_of(key, SIZES[key])), key


def test_a_batch_that_only_waits_for_keys_makes_no_hopeless_put_wait(start):
    node, fs, other = start("removed")
    _views = fs.view_many("old", fs.list("old"))
    waiting = in_background(fs.get_many, "far", ["k0", "k1"])
    eventually(lambda: len(node.table("waiting")) == 2)
    with pytest.raises(tensorfs.PoolFullError):
        fs.put("new", "w", bytes(LARGE), timeout=2.5)
    put_each(other, "far", named(2), 100)
    assert len(waiting.result()) == 2


def test_views_that_were_dropped_keep_nothing_out(start):
    _, fs, _ = start("removed")
    fs.view_many("old", [f"k{number}.{SMALL}" for number in (6, 13, 20, 27)])
    put_each(fs, "new", ["w"], 16 * MIB)
    assert_whole(fs, "new", ["w"], 16 * MIB)


@pytest.mark.parametrize("seed", range(3))
def test_any_batch_that_fits_beside_a_cache_is_taken(start, seed):
    _, fs, other = start("cached")
    chance = random.Random(seed)
    for turn in range(10):
        put_each(fs, "old", named(256, f"{turn}."), 128 * KIB)
        fs.get_many("old", chance.sample(fs.list("old"), 64), missing="skip")
        sizes = [chance.randint(1, 128 * KIB) for _ in range(100)] + [5 * MIB] * 3
        chance.shuffle(sizes)
        batch = values(dict(zip(named(len(sizes)), sizes, strict=True)))
        (other if turn % 2 else fs).put_many(turn, batch)
        for key, got in fs.view_many(turn, batch).items():
            assert bytes(got) == bytes(batch[key]), key
        del got
        fs.remove(turn)
