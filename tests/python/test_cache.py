"""Cache steps, the calls that a cache needs, and quotas."""

import asyncio
import collections
import errno
import os
import random
import time

import numpy as np
import pytest
import torch
from harness import CHECKOUT, eventually
from harness.threads import in_background
from harness.values import KIB, MIB, assert_whole, named, put_each, usage, value_of

import tensorfs

BLOCK = 256 * KIB


def start(cluster, count, memory="16M", *flags):
    nodes = cluster(count, "--host-memory", memory, *flags)
    ends = [tensorfs.connect(node) for node in nodes]
    assert ends[0].configure("kv", cache=True)["cache"] is True
    return nodes, ends


def existing(fs, keys):
    return [key for key, exists in zip(keys, fs.exists("kv", keys), strict=True) if exists]


def test_a_full_cache_drops_what_was_read_least_recently(cluster):
    [node], [fs] = start(cluster, 1)
    put_each(fs, "kv", keys := named(64), BLOCK)
    assert_whole(fs, "kv", keys[:8], BLOCK)
    put_each(fs, "kv", named(16, "new"), BLOCK)
    assert existing(fs, keys) == keys[:8] + keys[24:]
    assert fs.get_many("kv", ["k8"], missing="skip") == {}
    counts = usage(node, "kv")
    assert (counts["HITS"], counts["MISSES"], counts["EVICTIONS"]) == (8, 1, 16)
    assert (counts["KIND"], counts["HOST"], counts["KEPT"]) == ("cache", 16 * MIB, 0)


@pytest.mark.parametrize("size", [100, BLOCK])
def test_reads_from_another_node_count(cluster, size):
    nodes, [a, b, c] = start(cluster, 3, "64M")
    a.configure("kv", quota=64 * size)
    for fs in b, c:
        fs.put("kv", f"{id(fs)}", b"")
    put_each(a, "kv", keys := named(16), size)
    assert_whole(b, "kv", keys[:4], size)
    a.configure("kv", quota=8 * size)
    a.put("kv", "last", value_of("last", size))
    assert set(keys[:4]) <= set(existing(c, keys)) and "k4" not in existing(c, keys)
    assert usage(nodes[2], "kv")["HOST"] <= size


def test_a_matched_key_outlasts_newer_ones_until_it_is_read(cluster):
    _, [fs] = start(cluster, 1, "4M")
    put_each(fs, "kv", keys := named(4), BLOCK)
    held = fs.view("kv", "k3")
    assert fs.match("kv", [*keys[:2], "absent", "k3"]) == 2
    fs.put_many("kv", {key: value_of(key, BLOCK) for key in named(13, "x")})
    fs.put_many("kv", {key: value_of(key, BLOCK) for key in named(13, "y")})
    assert existing(fs, keys) == ["k0", "k1", "k3"]
    assert_whole(fs, "kv", keys[:2], BLOCK)
    del held
    put_each(fs, "kv", named(32, "z"), BLOCK)
    assert existing(fs, keys[:2]) == []


def test_weights_wait_out_the_leases_of_a_full_cache(cluster):
    _, [fs] = start(cluster, 1)
    put_each(fs, "kv", keys := named(64), BLOCK)
    assert fs.match("kv", keys) == 64
    put_each(fs, "policy", ["w"], 12 * MIB)
    assert len(existing(fs, keys)) == 16


def test_the_cache_is_as_large_as_the_cluster(cluster):
    nodes, [a, b, _] = start(cluster, 3)
    put_each(a, "kv", keys := named(176), BLOCK)
    assert existing(b, keys) == keys
    assert_whole(b, "kv", keys, BLOCK)
    put_each(a, "kv", later := named(600, "later"), BLOCK)
    assert existing(b, keys) == []
    assert existing(b, later[-150:]) == later[-150:]
    assert sum(usage(node, "kv")["HOST"] for node in nodes) >= 45 * MIB


def test_the_hit_rate_is_that_of_one_list(cluster):
    size, room = 32 * KIB, 3 * 256
    _, ends = start(cluster, 3, "8M")
    chance, exact = random.Random(1), collections.OrderedDict()
    keys = named(4 * room)
    hits = exact_hits = 0
    trace = chance.choices(keys, [1 / (rank + 20) for rank in range(len(keys))], k=8000)
    for key in trace:
        exact_hits += key in exact
        exact[key] = exact.move_to_end(key) if key in exact else None
        if len(exact) > room:
            exact.popitem(last=False)
        fs = ends[0 if chance.random() < 0.8 else 1]
        found = fs.get_many("kv", [key], missing="skip")
        hits += len(found)
        if not found:
            fs.put("kv", key, value_of(key, size))
    assert abs(hits - exact_hits) < 0.02 * len(trace)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_the_keys_of_a_failed_node_are_plain_misses(cluster, fault):
    nodes, [a, b, c] = start(cluster, 3, "16M", "--peer-timeout", "1.5")
    put_each(c, "kv", keys := named(24), BLOCK)
    getattr(nodes[2], fault)()
    assert a.get_many("kv", keys, missing="skip") == {}
    assert existing(a, keys) == [] and a.match("kv", keys) == 0 and a.list("kv") == []
    for key in keys[:12]:
        b.put("kv", key, b"again", exclusive=True)
    nodes[2].start() if fault == "kill" else nodes[2].thaw()
    eventually(lambda: all(row["STATE"] == "up" for row in nodes[0].table("nodes")))
    assert {bytes(value) for value in a.get_many("kv", keys[:12]).values()} == {b"again"}
    assert existing(a, keys) == keys[:12] and nodes[2].table("lost") == []


def test_cached_keys_cost_no_write_and_no_copy_and_hold_up_no_stop(cluster):
    nodes, [a, b] = start(cluster, 2, "16M", "--copies", "2")
    eventually(lambda: not nodes[1].metric("tensorfs_unrecorded_bytes"))
    database = next(nodes[1].state.glob("*.mdb"))
    before = database.read_bytes()
    put_each(b, "kv", keys := named(200), KIB)
    b.unlink("kv", keys[:100])
    eventually(lambda: not nodes[1].metric("tensorfs_unrecorded_bytes"))
    assert database.read_bytes() == before
    assert usage(nodes[0], "kv")["HOST"] == 0
    b.stop()
    assert a.list("kv") == []


def test_counters_and_earlier_keys_of_a_cache_step_stay(cluster):
    _, [fs] = start(cluster, 1, "4M")
    fs.add("kv", "count", 7)
    fs.configure("kv", cache=False)
    put_each(fs, "kv", ["published"], BLOCK)
    fs.configure("kv", cache=True)
    put_each(fs, "kv", named(64), BLOCK)
    assert fs.add("kv", "count", 0) == 7
    assert_whole(fs, "kv", ["published"], BLOCK)


def test_files_are_cached_too(cluster):
    nodes = cluster(2, "--host-memory", "16M")
    (folder := nodes[0] / "kv").mkdir()
    os.setxattr(folder, "user.tensorfs.cache", b"1")
    assert os.getxattr(nodes[1] / "kv", "user.tensorfs.cache") == b"1"
    for key in named(60):
        (folder / key).write_bytes(value_of(key, MIB + 5))
    assert 20 <= len(os.listdir(folder)) <= 31
    assert (nodes[1] / "kv/k59").read_bytes() == bytes(value_of("k59", MIB + 5))


@pytest.mark.parametrize("budget", [None, MIB])
def test_skipping_what_is_missing_and_what_exists(pair, step, budget):
    a, b = (tensorfs.connect(node) for node in pair)
    assert a.put_many(step, {"x": b"1", "z": value_of("z", MIB)}, existing="skip") == ["x", "z"]
    sent = pair[1].metric("tensorfs_control_bytes_total")
    again = {"x": bytes(8000), "y": b"2", "z": bytes(MIB)}
    assert b.put_many(step, again, existing="skip") == ["y"]
    assert pair[1].metric("tensorfs_control_bytes_total") - sent < 4000
    out = {"x": np.zeros(1, np.uint8), "no": np.full(1, 9, np.uint8), "z": np.zeros(MIB, np.uint8)}
    assert list(b.get_many(step, out=out, missing="skip", budget=budget)) == ["x", "z"]
    assert (bytes(out["x"]), out["no"][0]) == (b"1", 9)
    assert np.array_equal(out["z"], value_of("z", MIB))
    with pytest.raises(OSError, match="make them agree"):
        b.get_many(step, out={"x": out["z"], "no": out["no"]}, missing="skip", budget=budget)


def test_lookups_and_their_asyncio_forms(pair, step):
    a, b = (tensorfs.connect(node) for node in pair)
    a.put_many(step, dict.fromkeys(["ab", "abc", "b", "ab/c"], b"x"))

    async def ask():
        return (
            await b.aexists(step, ["b", "no", "ab"]),
            await b.amatch(step, ["b", "ab", "no", "abc"]),
            list(await b.aget_many(step, ["no", "b"], missing="skip")),
            await b.aput_many(step, {"b": b"y", "c": b"y"}, existing="skip"),
        )

    assert asyncio.run(ask()) == ([True, False, True], 2, ["b"], ["c"])
    assert (b.exists(step, []), b.match(step, []), b.match(step, ["ab"])) == ([], 0, 1)
    assert b.list(step, "ab") == ["ab", "ab/c", "abc"] and b.list(step, prefix="x") == []
    assert str(step) in b.list(prefix=str(step)) and b.list(prefix="nothing") == []
    for call in (
        lambda: b.get_many(step, ["b"], missing="ignore"),
        lambda: b.put_many(step, {}, existing=True),
        lambda: b.exists(step, [""]),
        lambda: b.configure(step, cache=2),
        lambda: b.configure(step, quota=-1),
    ):
        with pytest.raises(OSError) as failure:
            call()
        assert failure.value.errno == errno.EINVAL


@pytest.mark.parametrize("way", ["copy", "share", "budget"])
def test_one_key_holds_the_same_pages_of_many_tensors(pair, step, way):
    a, b = (tensorfs.connect(node) for node in pair)
    layers = [torch.randn(2, 9, 16, 64).to(torch.bfloat16) for _ in range(5)]
    theirs = [torch.zeros(2, 12, 64, 16, dtype=torch.bfloat16).transpose(2, 3) for _ in layers]
    pages, places = {"p": (1, [7, 2]), "q": (1, [4])}, {"p": (1, [0, 11]), "q": (-3, [5])}
    publish = a.share_many if way == "share" else a.put_many
    share = publish(step, dict.fromkeys(pages, tensorfs.Stack(layers)), blocks=pages)
    assert torch.equal(b.get(step, "p").torch(), torch.stack(layers)[:, :, [7, 2]])
    assert torch.equal(b.get(step, "q", index=(3, 1)).torch(), layers[3][1, [4]])
    b.put(step, "q", b.get(step, "q"))
    out = dict.fromkeys(places, tensorfs.Stack(theirs))
    b.get_many(step, out=out, blocks=places, budget=MIB if way == "budget" else None)
    for layer, own in zip(layers, theirs, strict=True):
        assert torch.equal(own[:, [0, 11, 5]], layer[:, [7, 2, 4]]) and not own[:, 1:5].any()
    del share


def test_a_stack_of_unlike_tensors_is_refused(pair, step):
    fs = tensorfs.connect(pair[0])
    square = np.zeros((4, 4), np.int32)
    for other in square[:2], square.T, square.astype(np.float32):
        with pytest.raises(OSError, match="key 'k': tensor 1 of the stack differs"):
            fs.put(step, "k", tensorfs.Stack([square, other]))
    with pytest.raises(OSError, match="one or more"):
        tensorfs.Stack([])
    fs.put(step, "k", tensorfs.Stack([b"ab", b"cd"]))
    assert fs.get(step, "k").numpy().tolist() == [[97, 98], [99, 100]]


def test_a_quota_keeps_one_cache_from_starving_another(cluster):
    [node], [fs] = start(cluster, 1)
    assert fs.configure("greedy", cache=True, quota="4M")["quota"] == 4 * MIB
    put_each(fs, "kv", keys := named(40), BLOCK)
    put_each(fs, "greedy", named(200), BLOCK)
    assert existing(fs, keys) == keys
    assert fs.list("greedy") == sorted(named(200)[-16:])
    with pytest.raises(OSError, match="no room for 12 MiB in its quota"):
        fs.put("greedy", "huge", bytes(12 * MIB))
    assert existing(fs, keys) == keys and usage(node, "greedy")["HOST"] == 4 * MIB


def test_a_quota_refuses_published_values_and_bounds_spare_copies(cluster):
    nodes = cluster(2)
    a, b = (tensorfs.connect(node) for node in nodes)
    a.configure("job", quota=4 * MIB)
    put_each(a, "job", keys := named(4), MIB)
    for size in 1, MIB, 40 * MIB:
        with pytest.raises(OSError, match=r"step job has no room .* quota") as failure:
            a.put("job", "more", bytes(size))
        assert failure.value.errno == errno.ENOSPC
    with pytest.raises(OSError, match="No space"):
        (nodes[0] / "job/file").write_bytes(b"x")
    share = a.share("job", "shared", value_of("shared", MIB))
    with share, pytest.raises(OSError, match="quota"):
        share.keep()
    put_each(b, "job", named(3, "own"), MIB)
    assert_whole(b, "job", keys, MIB)
    assert usage(nodes[1], "job")["HOST"] == 4 * MIB
    waiting = in_background(a.put, "job", "more", bytes(MIB), wait_for_room=True)
    a.unlink("job", "k0")
    waiting.result()


def test_churn_leaves_memory_flat_and_lets_weights_through(cluster):
    nodes, [a, b] = start(cluster, 2, "32M")
    chance = random.Random(2)

    def churn(round):
        for batch in range(40):
            sizes = [chance.choice([100, 9 * KIB, 40 * KIB, 300 * KIB]) for _ in range(32)]
            values = {f"{round}.{batch}.{i}": bytes(size) for i, size in enumerate(sizes)}
            chance.choice([a, b]).put_many("kv", values, existing="skip")
            b.get_many("kv", list(values)[: b.match("kv", values)], missing="skip")

    records = []
    for round in range(6):
        churning = in_background(churn, round)
        put_each(a, f"w{round}", names := named(3), 5 * MIB)
        assert_whole(b, f"w{round}", names, 5 * MIB)
        a.remove(f"w{round}")
        churning.result()
        records.append(sum(node.metric("tensorfs_key_memory_bytes") for node in nodes))
    assert max(records) < 2 * min(records)
    a.remove("kv")
    assert sum(node.metric("tensorfs_key_memory_bytes") for node in nodes) == 0


def test_a_nodes_counters_outlast_the_step(cluster):
    [node], [fs] = start(cluster, 1, "4M")
    put_each(fs, "kv", keys := named(19), BLOCK)
    assert len(fs.get_many("kv", [keys[0], *keys[-2:]], missing="skip")) == 2
    names = "hits", "misses", "evictions"
    assert [node.metric(f"tensorfs_step_{name}_total") for name in names] == [2, 1, 3]
    fs.remove("kv")
    assert 'step="kv"' not in node.sys("metrics")
    assert [node.metric(f"tensorfs_{name}_total") for name in names] == [2, 1, 3]


def test_spare_slices_count_as_evictable_until_they_go(cluster):
    nodes, [a, b] = start(cluster, 2)
    put_each(a, "s", ["w"], 4 * MIB)
    b.get("s", "w", index=np.s_[:MIB])
    assert nodes[1].table("memory")[0]["EVICTABLE"] == str(MIB)
    a.remove("s")
    eventually(lambda: nodes[1].table("memory")[0]["EVICTABLE"] == "0")


def test_keys_that_are_matched_again_and_again_stop_no_job(cluster):
    _, [fs] = start(cluster, 1)
    put_each(fs, "kv", keys := named(60), BLOCK)
    fs.match("kv", keys)
    putting = in_background(put_each, fs, "policy", ["w"], 8 * MIB)
    while not putting.done():
        fs.match("kv", keys)
        time.sleep(0.1)
    putting.result()


@pytest.mark.parametrize("spills", [False, True])
def test_calls_wait_for_each_others_buffers(cluster, tmp_path, spills):
    flags = ("--spill", str(tmp_path), "--spill-size", "1G") if spills else ()
    _, [fs] = start(cluster, 1, "16M", *flags)
    step = "weights" if spills else "kv"
    puts = [in_background(put_each, fs, step, named(4, f"t{n}."), 6 * MIB) for n in range(6)]
    for each in puts:
        each.result()


def test_the_manuals_example_takes_a_partial_hit(cluster):
    _, [fs] = start(cluster, 1)
    code = (CHECKOUT / "docs/caching.md").read_text().split("```python")[1].split("```")[0]
    caches = [torch.randn(2, 8, 4) for _ in range(3)]
    given = {"fs": fs, "tensorfs": tensorfs, "kv_caches": caches}
    exec(code, given | {"hashes": ["a", "b"], "pages": [0, 1]})
    exec(code, given := given | {"hashes": ["a", "b", "c"], "pages": [5, 6, 7]})
    assert list(given["found"]) == ["a", "b"] and torch.equal(caches[2][:, 5:7], caches[2][:, :2])
