"""A batch that is larger than its pool fails before anything is evicted, and no other does."""

import numpy as np
import pytest
import torch
from harness import eventually
from harness.threads import await_waiters, in_background
from harness.values import KIB, MIB, assert_whole, named, put_each, usage, value_of

import tensorfs
from tensorfs.torch import get_state_dict, put_state_dict

CACHED = named(64)
TOO_LARGE = [(33, MIB), (2, 17 * MIB), (600, 55 * KIB)]


def values(count, size=MIB):
    return {key: value_of(key, size) for key in named(count)}


def blanks(count, size=MIB):
    return {key: np.zeros(size, np.uint8) for key in named(count)}


def assert_filled(out):
    for key, got in out.items():
        assert np.array_equal(got, value_of(key, got.size)), key


@pytest.fixture
def nodes(cluster):
    """A pool of 32 MiB, half of it cached, beside a node with room."""
    nodes = cluster(1, "--host-memory", "32M", mounted=False)
    fs = tensorfs.connect(nodes[0])
    fs.configure("kv", cache=True)
    put_each(fs, "kv", CACHED, 256 * KIB)
    return nodes[0], fs, tensorfs.connect(nodes.add("--host-memory", "64M"))


@pytest.mark.parametrize("wait_for_room", [False, True])
@pytest.mark.parametrize(("count", "size"), TOO_LARGE)
def test_a_put_evicts_and_publishes_nothing(nodes, count, size, wait_for_room):
    _, fs, _ = nodes
    with pytest.raises(tensorfs.PoolFullError, match=r"a batch of 3.* it has 32 MiB in all"):
        fs.put_many("new", values(count, size), wait_for_room=wait_for_room)
    assert not any(fs.exists("new", named(count)))
    assert_whole(fs, "kv", CACHED, 256 * KIB)


def test_padding_counts(cluster):
    fs = tensorfs.connect(cluster(1, "--host-memory", "8M", mounted=False)[0])
    with pytest.raises(tensorfs.PoolFullError, match="a batch of 10 MiB"):
        fs.put_many("new", dict.fromkeys(named(20 * KIB), bytes(257)))


@pytest.mark.parametrize("source", ["put", "shared here"])
@pytest.mark.parametrize(("count", "size"), TOO_LARGE)
def test_a_get_evicts_nothing_and_names_the_budget(nodes, count, size, source):
    _, fs, other = nodes
    publish = other.put_many if source == "put" else fs.share_many
    _share = publish("far", values(count, size))
    with pytest.raises(tensorfs.PoolFullError, match="read with a budget"):
        fs.get_many("far", out=(out := blanks(count, size)))
    assert_whole(fs, "kv", CACHED, 256 * KIB)
    fs.get_many("far", out=out, budget=MIB)
    assert_filled(out)


def test_a_model_evicts_nothing_on_either_side(nodes):
    _, fs, other = nodes
    state = {key: torch.ones(MIB) for key in named(9)}
    with pytest.raises(tensorfs.PoolFullError):
        put_state_dict(fs, "policy", state)
    put_state_dict(other, "policy", state)
    with pytest.raises(tensorfs.PoolFullError):
        get_state_dict(fs, "policy", out=state)
    assert_whole(fs, "kv", CACHED, 256 * KIB)


@pytest.mark.gpu
def test_a_gpu_has_its_own_limit(gpu_cluster):
    sizes = "--gpu-memory", "32M", "--host-memory", "8M"
    fs = tensorfs.connect(gpu_cluster(1, *sizes, mounted=False)[0])
    with pytest.raises(tensorfs.PoolFullError, match="the cuda:0 pool has no room for a batch"):
        fs.put_many("new", values(33), device="cuda:0")
    fs.put_many("new", values(32), device="cuda:0")
    assert_whole(fs, "new", named(2), MIB)


def test_what_fills_the_pool_is_taken(nodes):
    _, fs, other = nodes
    other.put_many("far", values(32))
    fs.get_many("far", out=(out := blanks(32)))
    assert_filled(out)
    fs.put_many("new", values(32))
    assert_whole(other, "new", named(32), MIB)


def test_what_is_skipped_is_not_counted(nodes):
    _, fs, other = nodes
    other.put_many("far", values(20))
    assert [*fs.get_many("far", out=blanks(40), missing="skip")] == named(20)
    assert fs.put_many("far", values(40), existing="skip") == named(40)[20:]


def test_the_misses_of_a_batch_that_skips_them_are_counted(nodes):
    node, fs, _ = nodes
    out = {key: np.zeros(8 * MIB, np.uint8) for key in named(5, "absent")}
    assert not fs.get_many("kv", out=out, missing="skip")
    assert usage(node, "kv")["MISSES"] == 5


def test_a_batch_of_local_values_keeps_each_from_when_it_finds_it(nodes):
    node, fs, _ = nodes
    fs.put_many("own", values(20))
    got = in_background(fs.get_many, "own", out=(out := blanks(21)))
    await_waiters(node)
    fs.unlink("own", "k0")
    put_each(fs, "own", ["k20"], MIB)
    got.result()
    assert_filled(out)


def test_what_is_published_may_go_in_time(nodes):
    node, fs, other = nodes
    put_each(fs, "own", named(16), MIB)
    put = in_background(fs.put_many, "new", values(24), wait_for_room=True)
    eventually(lambda: node.table("waiting"))
    fs.remove("own")
    put.result()
    assert_whole(other, "new", named(24), MIB)
