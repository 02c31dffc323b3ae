"""Sharing a program's own memory, in host memory."""

import asyncio
import contextlib
import ctypes
import gc
import os
import random
import signal
import time

import numpy as np
import pytest
import torch
from harness import PATIENCE_S, eventually
from harness.threads import await_waiters, in_background, together
from test_parts import counting, random_index

import tensorfs

MIB = 2**20
SENT, USED = "tensorfs_sent_bytes_total", "tensorfs_pool_used_bytes"


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


def is_absent(fs, step, key):
    with contextlib.suppress(FileNotFoundError):
        fs.stat(step, key)
        return False
    return True


def pins(node, kind):
    return [row for row in node.table("pins") if row["KIND"] == kind]


@pytest.mark.parametrize("size", [0, 1, 5000, 100_000, 40 * MIB + 3])
@pytest.mark.parametrize("reader", [0, 1])
def test_a_share_is_read_like_any_key(ends, step, size, reader):
    x = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    with ends[0].share(step, "x", x):
        assert ends[reader].stat(step, "x").shape == (size,)
        assert np.array_equal(ends[reader].get(step, "x", out=np.empty_like(x), budget=MIB), x)
        assert np.array_equal(ends[reader].get(step, "x").numpy(), x)
        assert np.array_equal(ends[reader].view(step, "x").numpy(), x)


def test_a_share_needs_no_pool(cluster):
    a, b = cluster(2, "--host-memory", "4M")
    x = counting(16 * MIB)
    with tensorfs.connect(a).share(1, "x", x):
        for node in a, b:
            got = tensorfs.connect(node).get(1, "x", out=np.zeros_like(x), budget=MIB)
            assert np.array_equal(got, x)


def test_a_waiting_reader_and_cat_get_it(pair, ends, step):
    x = counting(300_000)
    got = in_background(ends[1].get, step, "x")
    await_waiters(pair[1], 1)
    with ends[0].share(step, "x", x):
        assert np.array_equal(got.result().numpy(), x)
        assert (pair[0] / f"{step}/x").read_bytes() == x.tobytes()


@pytest.mark.parametrize("shape", [(9,), (5, 6, 7), (40, 3, 50, 210)])
def test_any_slice_of_any_layout(ends, step, shape):
    draw = random.Random(len(shape))
    for x in counting(*shape), counting(*shape[::-1]).T, counting(*shape, 2)[::-1, ..., 1]:
        with ends[0].share(step, "x", x):
            for _ in range(20):
                index, fs = random_index(draw, shape), draw.choice(ends)
                assert np.array_equal(fs.get(step, "x", index=index).numpy(), x[index]), index
                out = np.zeros(x[index].shape[::-1], x.dtype).T
                fs.get(step, "x", index=index, out=out, budget=65536)
                assert np.array_equal(out, x[index]), index


def test_pages_of_a_cache(ends, step):
    cache, out = counting(2, 64, 1000), np.zeros((2, 9, 1000), np.int32)
    with ends[0].share(step, "kv", cache, blocks=(1, [7, 3, 60])):
        ends[1].get(step, "kv", out=out, blocks=(1, [8, 0, 4]), budget=MIB)
    assert np.array_equal(out[:, [8, 0, 4]], cache[:, [7, 3, 60]])
    assert not out[:, [1, 2, 3, 5, 6, 7]].any()


@pytest.mark.parametrize("budget", [None, 65536])
@pytest.mark.parametrize("reader", [0, 1])
def test_thousands_of_small_tensors(ends, step, budget, reader):
    tensors = {f"t{i}": counting(i % 50 + 1) + i for i in range(5000)}
    out = {key: np.zeros_like(x) for key, x in tensors.items()}
    with ends[0].share_many(step, tensors):
        ends[reader].get_many(step, out=out, budget=budget)
    assert all(np.array_equal(out[key], x) for key, x in tensors.items())


def test_a_withdrawn_key_lives_on_only_where_a_node_has_it_whole(ends, step):
    x, y = counting(100_000), counting(100_000)
    with ends[0].share_many(step, {"x": x, "y": y}):
        ends[1].get(step, "x")
        ends[1].get(step, "y", index=np.s_[:50_000])
    x[:] = y[:] = 0
    for fs in ends:
        assert np.array_equal(fs.get(step, "x").numpy(), counting(100_000))
        assert is_absent(fs, step, "y")
        assert fs.list(step) == ["x"]
        with pytest.raises(TimeoutError):
            fs.get(step, "y", index=np.s_[:50_000], timeout=0.1)


def test_keep_leaves_a_copy(pair, ends, step):
    x = counting(10 * MIB)
    with ends[0].share(step, "x", x) as share:
        share.keep()
        share.keep()
        x[:] = 0
    assert not pins(pair[0], "share")
    assert np.array_equal(ends[1].get(step, "x").numpy(), counting(10 * MIB))


def test_a_keep_without_room_leaves_the_share(cluster):
    [a] = cluster(1, "--host-memory", "4M")
    fs, x = tensorfs.connect(a), counting(4 * MIB)
    with fs.share(1, "x", x) as share:
        with pytest.raises(tensorfs.PoolFullError):
            share.keep()
        assert np.array_equal(fs.get(1, "x", out=np.zeros_like(x), budget=MIB), x)
    with pytest.raises(tensorfs.InvalidError, match="withdrawn"):
        share.keep()


def test_a_kept_key_is_lost_with_its_node_as_a_put_is(cluster):
    _, b = cluster(2)
    fs = tensorfs.connect(b)
    share = fs.share(1, "shared", counting(10_000))
    fs.share(1, "was-kept", counting(10_000)).keep()
    eventually(lambda: b.metric("tensorfs_unrecorded_bytes") == 0)
    b.kill()
    b.start()
    share.withdraw()
    assert [row["KEY"] for row in b.table("lost")] == ["was-kept"]
    with pytest.raises(tensorfs.StaleError):
        fs.get(1, "was-kept")
    assert is_absent(fs, 1, "shared")


def test_replicas_outlive_the_withdrawal(cluster):
    a, b = cluster(2, "--copies", "2")
    x = counting(MIB)
    with tensorfs.connect(a).share(1, "x", x):
        pass
    x[:] = 0
    a.kill()
    assert np.array_equal(tensorfs.connect(b).get(1, "x").numpy(), counting(MIB))


def test_status_shows_who_shares_what(pair, ends, step):
    with ends[0].share(step, "w", counting(1000)):
        [pin] = pins(pair[0], "share")
        assert (pin["PID"], pin["STEP"], pin["KEY"]) == (str(os.getpid()), str(step), "w")
    assert not pins(pair[0], "share")


def test_a_share_that_is_dropped_goes_on(ends, step):
    ends[0].share(step, "x", counting(1000) + 5)
    gc.collect()
    assert np.array_equal(ends[1].get(step, "x").numpy(), counting(1000) + 5)
    for share in list(tensorfs._share._live):
        share.withdraw()


def test_a_batch_is_shared_whole_or_not_at_all(pair, ends, step):
    ends[0].put(step, "taken", b"old")
    with pytest.raises(FileExistsError):
        ends[0].share_many(step, {"new": b"1", "taken": b"2"}, exclusive=True)
    assert ends[0].list(step) == ["taken"] and not pins(pair[0], "share")
    edge = f"/job:a/replica:0/task:0/device:CPU:0;{ends[0].incarnation:016x};"
    with pytest.raises(tensorfs.InvalidError, match="edge key"):
        ends[0].share(step, edge + "/job:b/replica:0/task:0/device:CPU:0;e;0:0", b"1")


def test_replacing_a_shared_key_is_not_undone_by_the_withdrawal(ends, step):
    for end in "withdraw", "keep":
        share = ends[0].share(step, "x", b"shared")
        ends[1].put(step, "x", b"newer")
        getattr(share, end)()
        assert bytes(ends[0].get(step, "x")) == b"newer"


def test_it_is_served_while_the_gil_is_held(pair, ends, step, fork, tmp_path):
    def read():
        got = tensorfs.connect(pair[1]).get(step, "x").numpy().sum()
        fifo.write_bytes(b"!")
        return int(got)

    os.mkfifo(fifo := tmp_path / "fifo")
    x, fd = np.ones(8 * MIB, np.uint8), os.open(fifo, os.O_RDWR)
    with ends[0].share(step, "x", x):
        reader = fork(read)
        # A PyDLL keeps the GIL during its calls.
        waiting = (ctypes.c_int * 2)(fd, 1)
        assert ctypes.PyDLL(None).poll(waiting, 1, int(PATIENCE_S * 1000)) == 1
    os.close(fd)
    assert reader.result() == x.size


def test_asyncio(ends, step):
    async def main():
        x = counting(MIB)
        async with await ends[0].ashare(step, "x", x):
            out = await ends[1].aget(step, "x", out=np.zeros_like(x), budget=MIB)
        assert np.array_equal(out, x) and is_absent(ends[1], step, "x")

    asyncio.run(main())


def share_until_killed(node, size):
    with tensorfs.connect(node).share(1, "x", np.ones(size, np.uint8)):
        time.sleep(5 * PATIENCE_S)


@pytest.fixture
def stopped_sharer(cluster, fork):
    """Two nodes, and the id of a stopped process that shares 1/x at the first."""
    a, b = cluster(2)
    fork(share_until_killed, a, 8 * MIB)
    pid = int(eventually(lambda: pins(a, "share"))[0]["PID"])
    os.kill(pid, signal.SIGSTOP)
    return a, b, pid


@pytest.mark.parametrize("reader", [0, 1])
def test_a_reader_fails_when_the_sharer_dies_under_it(stopped_sharer, reader):
    a, _, pid = stopped_sharer
    node = stopped_sharer[reader]
    fs = tensorfs.connect(node)
    got = in_background(fs.get, 1, "x")
    eventually(lambda: node.metric(USED) and (not reader or pins(a, "sending")))
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(tensorfs.StaleError, match="withdrew it, or ended"):
        got.result()
    assert is_absent(fs, 1, "x")
    eventually(lambda: node.metric(USED) == 0)


@pytest.mark.parametrize("reader", [0, 1])
def test_a_frozen_sharer_fails_its_readers_and_serves_again_when_it_wakes(stopped_sharer, reader):
    fs = tensorfs.connect(stopped_sharer[reader])
    with pytest.raises(TimeoutError):
        fs.get(1, "x", timeout=0.5)
    os.kill(stopped_sharer[2], signal.SIGCONT)
    assert fs.get(1, "x").numpy().all()


def read_until_stopped(node, size):
    """Stops itself once the first bytes have landed."""
    out = np.zeros(size, np.uint8)

    def stop_at_first_byte():
        while not out[::4096].any():
            pass
        os.kill(os.getpid(), signal.SIGSTOP)

    in_background(stop_at_first_byte)
    try:
        tensorfs.connect(node).get(1, "x", out=out, budget=MIB)
    except OSError as error:
        return type(error).__name__, str(error)
    return "whole", int(out.min()), int(out.max())


@pytest.fixture(params=[0, 1])
def stopped_reader(request, cluster, fork):
    """A share, its tensor, and a reader that is stopped halfway through it."""
    nodes = cluster(2, "--peer-timeout", "30")
    x = np.ones(512 * MIB, np.uint8)
    with tensorfs.connect(nodes[0]).share(1, "x", x) as share:
        reader = fork(read_until_stopped, nodes[request.param], x.size)
        os.waitid(os.P_PID, reader.pid, os.WSTOPPED)
        yield nodes[0], share, x, reader


def test_withdraw_waits_for_a_reader_under_way(stopped_reader):
    node, share, x, reader = stopped_reader
    withdrawn = in_background(lambda: (share.withdraw(), x.fill(2)))
    eventually(lambda: pins(node, "withdrawing"))
    assert not withdrawn.done()
    os.kill(reader.pid, signal.SIGCONT)
    withdrawn.result()
    assert reader.result() == ("whole", 1, 1)


def test_withdraw_fails_that_reader_at_its_timeout(stopped_reader):
    _, share, x, reader = stopped_reader
    share.withdraw(timeout=0.2)
    x.fill(2)
    os.kill(reader.pid, signal.SIGCONT)
    kind, message = reader.result()
    assert kind == "StaleError" and "partly written" in message


def test_keep_fails_no_reader(stopped_reader):
    _, share, x, reader = stopped_reader
    share.keep(timeout=0)
    x.fill(2)
    os.kill(reader.pid, signal.SIGCONT)
    assert reader.result() == ("whole", 1, 1)


def test_withdraw_gives_the_memory_back_under_a_frozen_node(cluster):
    a, b = cluster(2, "--peer-timeout", "30")
    x = np.ones(MIB, np.uint8)
    share = tensorfs.connect(a).share(1, "x", x)
    a.freeze()
    with pytest.raises(TimeoutError, match="does not answer"):
        share.withdraw(timeout=0.1)
    x.fill(2)
    got = in_background(lambda: tensorfs.connect(b).get(1, "x", timeout=2))
    a.thaw()
    with pytest.raises((TimeoutError, tensorfs.StaleError)):
        got.result()


def test_no_reader_ever_gets_bytes_from_after_a_withdrawal(pair, ends, step):
    x, deadline = np.zeros(2 * MIB, np.uint32), time.monotonic() + 3

    def train():
        draw = random.Random(1)
        while time.monotonic() < deadline:
            x.fill(2 * draw.randrange(1000))
            share = ends[0].share(step, "x", x)
            time.sleep(draw.random() / 100)
            share.withdraw(timeout=0)
            x.fill(1)
            ends[0].unlink(step, "x")
        with ends[0].share(step, "x", np.zeros_like(x)) as share:
            share.keep()

    def read(fs, **how):
        is_last = False
        while not is_last:
            is_last = time.monotonic() > deadline
            with contextlib.suppress(tensorfs.StaleError):
                got = fs.get(step, "x", out=np.ones_like(x), **how)
                assert got.min() == got.max() and got[0] % 2 == 0

    readers = [
        lambda fs=fs, how=how: read(fs, **how) for fs in ends for how in ({}, {"budget": MIB})
    ]
    together(lambda i: [train, *readers][i](), 1 + len(readers))


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("at_once", [False, True])
def test_slices_fan_out(cluster, is_shared, at_once):
    owner, *servers = cluster(6)
    fs, x = tensorfs.connect(owner), counting(1024, 1024)
    share = (fs.share if is_shared else fs.put)(1, "w", x)
    halves = [np.s_[:, :512], np.s_[:, 512:]]

    def serve(node):
        for half in halves:
            assert np.array_equal(tensorfs.connect(node).get(1, "w", index=half).numpy(), x[half])

    before = owner.metric(SENT)
    if at_once:
        together(lambda i: serve(servers[i]), len(servers))
    else:
        for node in servers:
            serve(node)
    assert owner.metric(SENT) - before == x.nbytes
    if share:
        share.withdraw()
    fs.unlink(1, "w")
    eventually(lambda: not any(node.metric(USED) for node in servers))


def test_a_stopped_sharer_holds_up_no_other_transfer(cluster, fork):
    a, b = cluster(2, "--peer-timeout", str(10 * PATIENCE_S))
    sharer = fork(share_until_killed, a, 200 * MIB)
    eventually(lambda: pins(a, "share"))
    os.kill(sharer.pid, signal.SIGSTOP)
    here, there, x = tensorfs.connect(a), tensorfs.connect(b), counting(MIB)
    out = np.empty(200 * MIB, np.uint8)
    stuck = [in_background(there.get, 1, "x", **how) for how in ({}, {"out": out, "budget": MIB})]
    eventually(lambda: len(pins(a, "sending")) > 4 and len(b.table("waiting")) == 2)
    here.put(1, "put", x)
    with here.share(1, "other", x):
        for key in "put", "other":
            assert np.array_equal(there.get(1, key, out=x * 0, budget=MIB, timeout=PATIENCE_S), x)
            assert np.array_equal(there.get(1, key, timeout=PATIENCE_S).numpy(), x)
    assert not any(read.done() for read in stuck)


def test_a_stopped_sharer_is_given_up_although_other_transfers_go_on(cluster, fork):
    a, b = cluster(2, "--peer-timeout", "1")
    sharer = fork(share_until_killed, a, MIB)
    eventually(lambda: pins(a, "share"))
    os.kill(sharer.pid, signal.SIGSTOP)
    there, x = tensorfs.connect(b), counting(MIB)
    tensorfs.connect(a).put(1, "other", x)
    stuck = in_background(there.get, 1, "x")
    eventually(lambda: there.get(1, "other", out=x, budget=MIB) is x and stuck.done())
    assert isinstance(stuck.exception(), (TimeoutError, tensorfs.HostDownError))


def test_a_cancelled_ashare_leaves_nothing_shared(pair, ends, step):
    async def main():
        task = asyncio.ensure_future(ends[0].ashare(step, "x", counting(1000)))
        await asyncio.sleep(0)
        while is_absent(ends[0], step, "x"):
            pass
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert is_absent(ends[0], step, "x") and not pins(pair[0], "share")

    asyncio.run(main())


def test_a_parameter_that_is_given_other_memory_leaves_the_shared_bytes_alone(ends, step):
    parameter = torch.nn.Parameter(torch.ones(1000))
    with ends[0].share(step, "x", parameter):
        parameter.data = torch.zeros(1)
        others = [torch.full((1000,), 7.0) for _ in range(100)]
        assert (ends[1].get(step, "x").numpy() == 1).all() and others
