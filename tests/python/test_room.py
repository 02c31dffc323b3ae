"""Free space is usable whatever its pattern, and nothing is evicted in vain."""

import os
import random
from collections import deque

import pytest
from harness import eventually
from harness.values import KIB, MIB, assert_whole, named, put_each, usage, value_of

import tensorfs

EVICTIONS = "tensorfs_evictions_total"
MEMORY = {"cpu": "--host-memory", "cuda:0": "--gpu-memory"}


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def start(request, device):
    factory = request.getfixturevalue("cluster" if device == "cpu" else "gpu_cluster")
    return lambda size: tensorfs.connect(factory(1, MEMORY[device], size, mounted=False)[0])


def test_small_keys_between_removed_ones_are_moved_aside(start, device):
    fs = start("256M")
    for key in (keys := named(15)):
        fs.put("large", key, bytes(16 * MIB), device=device)
        put_each(fs, "small", [key], 100, device=device)
    fs.remove("large")
    put_each(fs, "new", ["w"], 32 * MIB, device=device)
    put_each(fs, "new", ["rest"], 223 * MIB, device=device)
    assert_whole(fs, "small", keys, 100)
    assert_whole(fs, "new", ["w"], 32 * MIB)


def test_tensors_larger_than_any_hole_slide_together(start, device):
    fs = start("64M")
    for key in (keys := named(8)):
        fs.put("gaps", key, bytes(3 * MIB), device=device)
        put_each(fs, "kept", [key], 5 * MIB, device=device)
    fs.remove("gaps")
    put_each(fs, "new", ["w"], 24 * MIB, device=device)
    assert_whole(fs, "kept", keys, 5 * MIB)


@pytest.mark.parametrize("seed", range(3))
def test_whatever_fits_in_the_free_space_is_taken(cluster, seed):
    nodes = cluster(2, mounted=False)
    small = nodes.add("--host-memory", "16M")
    fs, other = tensorfs.connect(small), tensorfs.connect(nodes[0])
    chance, sizes = random.Random(seed), {}
    for key in named(400):
        size = 256 * int(2 ** chance.uniform(0, 15))
        while sum(sizes.values()) + size > 16 * MIB:
            fs.unlink("s", gone := chance.choice(list(sizes)))
            del sizes[gone]
        put_each(fs, "s", [key], sizes.setdefault(key, size))
    for key, size in sizes.items():
        assert_whole(other, "s", [key], size)


def test_room_that_cached_slices_gave_up_holds_values_like_any_other(cluster):
    nodes = cluster(1, mounted=False)
    other, fs = map(tensorfs.connect, [nodes[0], nodes.add("--host-memory", "16M")])
    put_each(other, "far", ["w"], 16 * MIB)
    chance, sizes = random.Random(0), {}
    for key in named(300):
        start = 256 * KIB * chance.randrange(60)
        fs.get("far", "w", index=slice(start, start + 256 * KIB))
        size = 64 * KIB * chance.randint(1, 48)
        while sum(sizes.values()) + size > 14 * MIB:
            assert_whole(fs, "s", [gone := chance.choice(list(sizes))], sizes.pop(gone))
            fs.unlink("s", gone)
        put_each(fs, "s", [key], sizes.setdefault(key, size))


def test_a_file_gets_the_free_space_too(cluster):
    [node] = cluster(1, "--host-memory", "64M")
    fs = tensorfs.connect(node)
    for key in (keys := named(15)):
        fs.put("large", key, bytes(4 * MIB))
        put_each(fs, "small", [key], 100)
    fs.remove("large")
    with open(node / "small/file", "wb") as file:
        for piece in value_of("file", 24 * MIB).reshape(24, -1):
            file.write(piece)
    assert_whole(fs, "small", keys, 100)
    assert (node / "small/file").read_bytes() == bytes(value_of("file", 24 * MIB))


def test_mapped_memory_that_prevents_it_is_named(cluster):
    fs = tensorfs.connect(cluster(1, "--host-memory", "64M", mounted=False)[0])
    for key in (keys := named(7)):
        fs.put("large", key, bytes(8 * MIB))
        put_each(fs, "small", [key], 100)
    views = fs.view_many("small", keys)
    fs.remove("large")
    with pytest.raises(
        OSError, match=rf"neither moved nor evicted: \S+ \(pid {os.getpid()}\) holds"
    ):
        fs.put("new", "w", bytes(20 * MIB))
    assert bytes(views["k3"]) == bytes(value_of("k3", 100))


def fill_around_unusable_holes(fs, fill):
    """Leaves 8 MiB with four holes of 400 KiB, each of which ends at a mapped value."""
    for key in (keys := named(4)):
        fill(key)
        fs.put("gaps", key, bytes(400 * KIB))
        put_each(fs, "mapped", [key], 624 * KIB)
    views = fs.view_many("mapped", keys)
    fs.remove("gaps")
    return views


@pytest.mark.parametrize("kind", ["cached", "spare", "cached and spilled", "spilled"])
def test_a_value_makes_way_when_no_hole_can_be_joined(cluster, kind, tmp_path):
    flags = ("--spill", str(tmp_path), "--spill-size", "64M") if "spilled" in kind else ()
    nodes = cluster(1, "--host-memory", "8M", *flags, mounted=False)
    node = nodes.add("--host-memory", "8M") if kind == "spare" else nodes[0]
    fs, other = tensorfs.connect(node), tensorfs.connect(nodes[0])
    fs.configure("old", cache="cached" in kind)

    def fill(key):
        put_each(other if kind == "spare" else fs, "old", [key], MIB)
        assert_whole(fs, "old", [key], MIB)

    views = fill_around_unusable_holes(fs, fill)
    put_each(fs, "new", ["w"], MIB)
    assert_whole(fs, "new", ["w"], MIB)
    assert usage(node, "old")["HOST"] == 3 * MIB
    assert bytes(views["k3"]) == bytes(value_of("k3", 624 * KIB))


def lay_old_values_between_views(cluster, large_step):
    """Fills 32 MiB. No eviction of the oldest values can make a hole of 1 MiB."""
    fs = tensorfs.connect(cluster(1, "--host-memory", "32M", mounted=False)[0])
    fs.configure("kv", cache=True)
    for key in (keys := named(64)):
        put_each(fs, "kv", [key], 128 * KIB - 256)
        put_each(fs, "mapped", [key], 100)
    put_each(fs, large_step, named(24, "large"), MIB)
    return fs, fs.view_many("mapped", keys)


def test_a_newer_value_goes_where_the_oldest_would_not_help(cluster):
    fs, _views = lay_old_values_between_views(cluster, "kv")
    put_each(fs, "new", ["w"], MIB)
    assert (len(fs.list("kv", "k")), len(fs.list("kv", "large"))) == (55, 23)


def test_a_put_that_waits_in_vain_evicts_only_what_it_lacks(cluster):
    fs, _views = lay_old_values_between_views(cluster, "published")
    with pytest.raises(OSError, match=r"no room"):
        fs.put("new", "w", bytes(MIB), wait_for_room=True, timeout=4)
    assert len(fs.list("kv")) == 55


def test_a_large_cached_value_is_not_dropped_to_join_smaller_holes(cluster):
    fs = tensorfs.connect(cluster(1, "--host-memory", "32M", mounted=False)[0])
    fs.configure("kv", cache=True)
    for number in range(4):
        put_each(fs, "kv", [f"cold{number}"], MIB)
        put_each(fs, "kv", [f"hot{number}"], 7 * MIB)
    assert_whole(fs, "kv", named(4, "hot"), 7 * MIB)
    put_each(fs, "new", ["w"], 2 * MIB)
    assert fs.list("kv") == ["cold2", "cold3", *named(4, "hot")]
    assert_whole(fs, "kv", named(4, "hot"), 7 * MIB)


@pytest.mark.parametrize("seed", range(4))
def test_batches_find_room_in_a_cache_between_tensors_of_other_sizes(cluster, seed):
    fs = tensorfs.connect(cluster(1, "--host-memory", "8M", mounted=False)[0])
    fs.configure("kv", cache=True)
    chance, block, views = random.Random(seed), bytes(64 * KIB), deque(maxlen=8)
    for key in named(200):
        keys = named(chance.randint(8, 32), f"{key}.")
        assert fs.put_many("kv", dict.fromkeys(keys, block), existing="skip") == keys
        put_each(fs, "kv", [key], size := 256 * chance.randint(1, 400))
        views.append(fs.view("kv", key))
        assert bytes(views[-1]) == bytes(value_of(key, size))


def read_in_any_order(cluster, count, size):
    nodes = cluster(1, mounted=False)
    reader = nodes.add("--host-memory", str(count * size))
    a, b = (tensorfs.connect(node) for node in nodes)
    put_each(a, "far", keys := named(count), size)
    assert_whole(b, "far", keys, size)
    assert_whole(b, "far", random.Random(1).sample(keys, count), size)
    return reader, b


def test_no_more_is_evicted_than_is_lacking(cluster):
    reader, fs = read_in_any_order(cluster, 1024, 256 * KIB)
    put_each(fs, "own", ["w"], 16 * MIB)
    assert reader.metric(EVICTIONS) == 64
    assert_whole(fs, "far", named(1024)[::9], 256 * KIB)


def test_nothing_is_evicted_for_what_could_never_fit(cluster):
    reader, fs = read_in_any_order(cluster, 200, 256 * KIB)
    put_each(fs, "own", ["w"], 25 * MIB)
    for size in 26 * MIB, 60 * MIB:
        with pytest.raises(OSError, match="has no room"):
            fs.put("own", "more", bytes(size))
    assert reader.metric(EVICTIONS) == 100


def test_a_spare_copy_that_may_be_the_last_goes_last(cluster):
    nodes = cluster(2, "--peer-timeout", "0.5", mounted=False)
    reader = nodes.add("--host-memory", "8M")
    a, b, c = (tensorfs.connect(node) for node in nodes)
    put_each(b, "orphans", keys := named(4), MIB)
    assert_whole(c, "orphans", keys, MIB)
    nodes[1].kill()
    nodes[1].start()
    eventually(lambda: all(row["STATE"] == "up" for row in reader.table("nodes")))
    put_each(a, "far", others := named(40), MIB)
    assert_whole(c, "far", others, MIB)
    assert usage(reader, "orphans")["HOST"] == 4 * MIB
    assert_whole(a, "orphans", keys, MIB)
