"""Reads that land in place, and large copies that overlap their transfers."""

import os
import signal

import numpy as np
import pytest
from harness import eventually
from harness.threads import await_waiters, in_background
from test_parts import counting, put_rows

import tensorfs

MIB = 2**20
LARGE = 512 * MIB
USED = "tensorfs_pool_used_bytes"


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


@pytest.mark.parametrize("reader", [0, 1])
@pytest.mark.parametrize("budget", [65536, 100_001, 2**70])
def test_any_destination(ends, step, reader, budget):
    ends[0].put(step, "x", x := counting(300, 700))
    wide = np.zeros((300, 1400), np.int32)
    for out in np.zeros_like(x), np.zeros((700, 300), np.int32).T, wide[:, :700], wide[::-1, ::2]:
        wide[:] = 0
        assert ends[reader].get(step, "x", out=out, budget=budget) is out
        assert np.array_equal(out, x) and wide.sum() in (0, x.sum())


def test_the_node_keeps_no_copy(pair, ends, step):
    ends[0].put(step, "x", x := counting(MIB))
    before = pair[1].metric(USED)
    ends[1].get(step, "x", out=np.zeros_like(x), budget=MIB)
    assert pair[1].metric(USED) <= before


@pytest.mark.parametrize("reader", [0, 1])
def test_nothing_is_written_unless_every_key_fits(ends, step, reader):
    ends[0].put_many(step, {"a": counting(9) + 1, "b": counting(9) + 1})
    a = np.zeros(9, np.int32)
    with pytest.raises(tensorfs.InvalidError, match=r"'b'.*shape \(9\).*\(8\)") as caught:
        ends[reader].get_many(step, out={"a": a, "b": np.zeros(8, np.int32)}, budget=MIB)
    assert caught.value.whole == [] and "partly" not in str(caught.value)
    with pytest.raises(TimeoutError, match="absent"):
        ends[reader].get_many(step, out={"a": a, "absent": a.copy()}, budget=MIB, timeout=0.2)
    assert not a.any()


def share_and_stop(node):
    with tensorfs.connect(node).share(1, "late", counting(MIB)):
        os.kill(os.getpid(), signal.SIGSTOP)


def test_a_later_failure_names_what_is_whole(cluster, fork):
    a, b = cluster(2)
    sharer = fork(share_and_stop, a)
    os.waitid(os.P_PID, sharer.pid, os.WSTOPPED)
    tensorfs.connect(b).put(1, "early", counting(MIB))
    out = {"early": np.zeros(MIB, np.int32), "late": np.zeros(MIB, np.int32)}
    with pytest.raises(TimeoutError, match=r"partly written, with 1 of 2.*'early'") as caught:
        tensorfs.connect(b).get_many(1, out=out, budget=MIB, timeout=1)
    assert caught.value.whole == ["early"]
    assert np.array_equal(out["early"], counting(MIB))


def test_shards_land_through_a_smaller_pool(cluster):
    nodes = cluster(1)
    fs, small = tensorfs.connect(nodes[0]), tensorfs.connect(nodes.add("--host-memory", "4M"))
    put_rows([fs, fs], 1, x := counting(2048, 4096), [(0, 1000), (1000, 2048)])
    out = small.get_shard(1, "w", out=np.zeros((2048, 2048), np.int32), offsets=(0, 7), budget=MIB)
    assert np.array_equal(out, x[:, 7:2055])


def test_consuming(ends, step):
    ends[0].put(step, "x", x := counting(MIB))
    assert np.array_equal(ends[1].get(step, "x", out=x * 0, budget=MIB, consume=True), x)
    assert ends[0].list(step) == []


@pytest.mark.parametrize("budget", [0, -1, 65535])
def test_a_budget_that_is_too_small(ends, step, budget):
    with pytest.raises(tensorfs.InvalidError, match="at least 65536"):
        ends[0].get(step, "x", out=counting(1), budget=budget)


def test_a_budget_needs_a_destination(ends, step):
    with pytest.raises(tensorfs.InvalidError, match="needs out="):
        ends[0].get(step, "x", budget=MIB)


@pytest.mark.parametrize("reader", [0, 1])
@pytest.mark.parametrize("shape", [(25 * MIB + 1,), (5001, 5003)])
def test_a_large_put_to_a_waiting_get(pair, ends, step, reader, shape):
    x, out = counting(*shape[::-1]).T, np.zeros(shape[::-1], np.int32).T
    got = in_background(lambda: ends[reader].get(step, "x", out=out))
    await_waiters(pair[reader], 1)
    ends[0].put(step, "x", x)
    assert ends[1].stat(step, "x").shape == shape
    got.result()
    assert np.array_equal(out, x)
    with pytest.raises(FileExistsError):
        ends[0].put(step, "x", x, exclusive=True)
    ends[0].put(step, "x", x + 1)
    assert np.array_equal(ends[reader].get(step, "x", out=out), x + 1)
    ends[0].remove(step)


def put_until_stopped(node, has_room):
    """Stops itself once the node has found room, and so before that is filled."""

    def stop():
        while not has_room():
            pass
        os.kill(os.getpid(), signal.SIGSTOP)

    x = np.ones(LARGE, np.uint8)
    in_background(stop)
    tensorfs.connect(node).put(1, "x", x)


@pytest.mark.parametrize("old", [None, b"old"])
def test_a_large_put_that_is_killed_changes_nothing(cluster, fork, old):
    a, b = cluster(2, "--peer-timeout", "30", "--host-memory", "2G")
    fs = tensorfs.connect(b)
    if old:
        fs.put(1, "x", old)
    writer = fork(put_until_stopped, a, lambda: a.metric(USED) > MIB)
    os.waitid(os.P_PID, writer.pid, os.WSTOPPED)
    got = in_background(lambda: bytes(fs.get(1, "x")))
    if not old:
        # The reader is being fed, but to all others the key is still absent.
        eventually(lambda: b.metric("tensorfs_received_bytes_total") or b.metric(USED))
        for look in fs.stat, lambda *key: fs.wait_for(*key, timeout=0):
            with pytest.raises(FileNotFoundError):
                look(1, "x")
        assert fs.list(1) == []
    writer.kill()
    eventually(lambda: a.metric(USED) < MIB)
    if not old:
        fs.put(1, "x", b"next")
    assert got.result() == (old or b"next")


def test_a_large_put_outlasts_a_long_stop_of_its_process(cluster, fork):
    [a] = cluster(1, "--peer-timeout", "0.2", "--host-memory", "3G")
    writer = fork(put_until_stopped, a, lambda: a.metric(USED) > MIB)
    os.waitid(os.P_PID, writer.pid, os.WSTOPPED)
    eventually(lambda: a.status("keys") == "0")
    os.kill(writer.pid, signal.SIGCONT)
    writer.result()
    assert tensorfs.connect(a).view(1, "x").numpy().all()


def test_a_budget_may_be_larger_than_the_pools_room(cluster):
    [a] = cluster(1, "--host-memory", "4M")
    fs, x = tensorfs.connect(a), counting(16 * MIB)
    fs.put(1, "ballast", bytes(3 * MIB))
    with fs.share(1, "x", x):
        assert np.array_equal(fs.get(1, "x", out=np.zeros_like(x), budget=64 * MIB), x)
        fs.put(1, "rest", bytes(MIB))
        with pytest.raises(tensorfs.PoolFullError):
            fs.get(1, "x", out=np.zeros_like(x), budget=64 * MIB)


@pytest.mark.parametrize(
    ("write", "result"),
    [
        (lambda fs: fs.put(1, "x", b"first", exclusive=True), None),
        (lambda fs: fs.add(1, "x"), 1),
        (lambda fs: fs.unlink(1, "x"), 0),
    ],
    ids=["exclusive", "add", "unlink"],
)
def test_to_other_writes_a_key_is_absent_until_its_large_put_ends(cluster, fork, write, result):
    a, b = cluster(2, "--peer-timeout", "30")
    writer = fork(put_until_stopped, a, lambda: a.metric(USED) > MIB)
    os.waitid(os.P_PID, writer.pid, os.WSTOPPED)
    assert write(tensorfs.connect(b)) == result
    os.kill(writer.pid, signal.SIGCONT)
    writer.result()
    assert tensorfs.connect(b).stat(1, "x").shape == (LARGE,)
