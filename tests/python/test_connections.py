"""Which node a connection reaches, how it outlives a restart, and many requests at once."""

import asyncio
import contextlib
import gc
import os
import pickle
import resource
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import PATIENCE_S, eventually
from harness.threads import in_background

import tensorfs

MANY = 5000


def pool_mappings():
    return sum("memfd:tensorfs" in line for line in Path("/proc/self/maps").read_text().split("\n"))


def restart(node):
    node.kill()
    node.start()


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    monkeypatch.delenv("TENSORFS_SOCKET", raising=False)
    monkeypatch.delenv("TENSORFS_MOUNT", raising=False)


def node_of(fs):
    return fs.sys("status").splitlines()[1].split()[1]


def test_a_socket_serves_as_a_mount_does(pair, step):
    a, b = pair
    tensorfs.connect(a.status("socket")).put(step, "k", b"by socket")
    assert (b / f"{step}/k").read_bytes() == b"by socket"


def test_a_path_with_a_node_wins_over_the_variable(pair, monkeypatch, tmp_path):
    a, b = pair
    monkeypatch.setenv("TENSORFS_SOCKET", a.status("socket"))
    assert node_of(tensorfs.connect(b)) == "b"
    assert node_of(tensorfs.connect(b.status("socket"))) == "b"
    assert node_of(tensorfs.connect(tmp_path)) == "a"
    assert node_of(tensorfs.connect()) == "a"
    monkeypatch.setenv("TENSORFS_MOUNT", str(b.mount))
    assert node_of(tensorfs.connect()) == "b"


def test_a_connection_never_moves_to_the_variables_node(cluster, monkeypatch, fork):
    a, b = cluster(2)
    socket = b.status("socket")
    monkeypatch.setenv("TENSORFS_SOCKET", a.status("socket"))
    fs = tensorfs.connect(b)
    b.kill()

    def is_refused():
        with pytest.raises(tensorfs.NotMountedError) as error:
            fs.put(1, "k", b"")
        return not isinstance(error.value, FileNotFoundError)

    assert is_refused() and is_refused() and fork(is_refused).result()
    for dead in socket, b.mount:
        with pytest.raises(tensorfs.NotMountedError, match="has died"):
            tensorfs.connect(dead)


@pytest.mark.deadline(20 + 2 * PATIENCE_S)
def test_connecting_to_a_frozen_node_gives_up(cluster, monkeypatch):
    a, b = cluster(2)
    paths = a.mount, a.status("socket")
    monkeypatch.setenv("TENSORFS_SOCKET", b.status("socket"))
    a.freeze()
    attempts = [in_background(tensorfs.connect, path) for path in paths]
    for attempt in attempts:
        with pytest.raises(TimeoutError, match="does not answer"):
            attempt.result(20 + PATIENCE_S)
    a.thaw()
    assert node_of(tensorfs.connect(a)) == "a"


@pytest.mark.parametrize("kind", ["absent", "folder", "file", "dead mount", "dead socket"])
def test_no_node_is_both_errors(cluster, tmp_path, kind):
    path = tmp_path if kind == "folder" else tmp_path / "x"
    if kind == "file":
        path.touch()
    if kind.startswith("dead"):
        [a] = cluster(1)
        path = a.mount if kind == "dead mount" else a.status("socket")
        a.kill()
    with pytest.raises(tensorfs.NotMountedError, match=str(path)) as error:
        tensorfs.connect(path)
    assert isinstance(error.value, FileNotFoundError)
    [line] = traceback.format_exception_only(error.value)
    assert line.startswith("tensorfs.NotMountedError: ") and "tensorfs.start()" in line
    copy = pickle.loads(pickle.dumps(error.value))
    assert (type(copy), copy.args) == (type(error.value), error.value.args)


@pytest.mark.parametrize("by", ["mount", "socket"])
def test_the_next_call_reconnects(cluster, by):
    [a] = cluster(1)
    fs = tensorfs.connect(a if by == "mount" else a.status("socket"))
    for turn in range(3):
        before = fs.incarnation
        restart(a)
        fs.put(1, "k", bytes([turn]) * 100_000)
        assert bytes(fs.view(1, "k")) == bytes([turn]) * 100_000
        assert before != fs.incarnation == int(a.status("incarnation"), 16)


def test_an_old_view_keeps_its_bytes_and_its_release_frees_no_new_one(cluster):
    [a] = cluster(1)
    fs = tensorfs.connect(a)
    unconnected = pool_mappings() - 1
    fs.put(1, "k", b"1" * 100_000)
    old, unpublished = fs.view(1, "k"), fs.empty(1, "e", 100_000, "uint8")
    one_session = pool_mappings() - unconnected
    restart(a)
    fs.put(1, "k", b"2" * 100_000)
    new = [fs.view(1, "k") for _ in range(4)]
    assert bytes(old) == b"1" * 100_000
    with pytest.raises(tensorfs.NotMountedError, match="before that restarted"):
        unpublished.publish()
    assert pool_mappings() - unconnected == 2 * one_session
    old.release()
    unpublished.release()
    assert pool_mappings() - unconnected == one_session
    assert [row["KIND"] for row in a.table("pins")] == ["view"] * len(new)


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_calls_under_way_fail_as_not_mounted(cluster, end):
    [a] = cluster(1)
    fs = tensorfs.connect(a)
    calls = [
        lambda: fs.get(1, "never"),
        lambda: fs.wait_for(1, "never"),
        lambda: asyncio.run(fs.aview(1, "never")),
    ]
    with ThreadPoolExecutor() as threads:
        waits = [threads.submit(call) for call in calls]
        eventually(lambda: a.status("waiters") == str(len(calls)))
        getattr(a, end)()
        assert [type(wait.exception()) for wait in waits] == [tensorfs.NotMountedError] * len(calls)


def test_threads_share_one_new_session(cluster):
    [a] = cluster(1)
    fs = tensorfs.connect(a)
    restart(a)
    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(lambda _: fs.add(1, "n"), range(64))) == list(range(1, 65))
    assert a.status("clients") == "1"


@contextlib.contextmanager
def few_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def test_thousands_of_requests_take_no_descriptor_or_thread_each(pair, step):
    a, b = pair
    producer, consumer = tensorfs.connect(a), tensorfs.connect(b)

    def usage():
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    async def main():
        gc.collect()  # or the connections of earlier cases might close while this one counts
        descriptors, threads = usage()
        gets = asyncio.gather(*(consumer.aget(step, f"k{i}") for i in range(MANY)))
        await until(lambda: b.status("waiters") == str(MANY))
        assert usage() == (descriptors + 1, threads)
        sizes = [8 if i % 50 else 40_000 for i in range(MANY)]
        await asyncio.gather(
            *(producer.aput(step, f"k{i}", np.full(size, i)) for i, size in enumerate(sizes)),
            *(producer.aadd(step, "n") for _ in range(MANY)),
        )
        assert threading.active_count() <= threads + 32
        for i, got in enumerate(await gets):
            assert np.array_equal(got.numpy(), np.full(sizes[i], i))

    with few_descriptors():
        asyncio.run(main())
    assert consumer.add(step, "n", 0) == MANY


def test_puts_that_wait_for_room_and_shard_reads_take_no_threads(cluster):
    [a] = cluster(1, "--host-memory", "4M")
    fs = tensorfs.connect(a)
    fs.put(1, "full", bytes(4 * 2**20 - 65536))

    async def main():
        threads = threading.active_count()
        outs = np.zeros((40, 2), np.int64)
        waits = asyncio.gather(
            *(fs.aput(2, f"k{i}", bytes(70_000), wait_for_room=True) for i in range(40)),
            *(fs.aget_shard(3, "w", out=out, offsets=[1]) for out in outs),
        )
        await until(lambda: a.status("waiters") == "40")
        assert threading.active_count() == threads and fs.list(2) == []
        fs.remove(1)
        for rank in range(2):
            shard = np.array([1, 2]) + 2 * rank
            await fs.aput_shard(3, "w", shard, shape=[4], offsets=[2 * rank], rank=rank, size=2)
        await waits
        assert len(fs.list(2)) == 40 and (outs == [2, 3]).all()

    asyncio.run(main())


def test_a_put_that_is_cancelled_while_it_waits_for_room_publishes_nothing(cluster):
    [a] = cluster(1, "--host-memory", "4M")
    fs = tensorfs.connect(a)
    fs.put(1, "full", bytes(4 * 2**20))

    async def main():
        put = asyncio.ensure_future(fs.aput(2, "k", bytes(70_000), wait_for_room=True))
        await asyncio.sleep(0)
        put.cancel()
        with pytest.raises(asyncio.CancelledError):
            await put

    asyncio.run(main())
    fs.remove(1)
    assert fs.list(2) == [] and a.table("memory")[0]["USED"] == "0"


@pytest.mark.deadline(4 * PATIENCE_S)
def test_a_frozen_node_fails_all_requests_together(cluster):
    [a] = cluster(1)
    fs = tensorfs.connect(a)

    async def main():
        gets = [asyncio.ensure_future(fs.aget(1, f"k{i}")) for i in range(200)]
        await until(lambda: a.status("waiters") == "200")
        a.freeze()
        for get in gets:
            get.cancel()
        late = await asyncio.gather(fs.aget(1, "k", timeout=0.1), *gets, return_exceptions=True)
        assert [type(error) for error in late] == [TimeoutError] + [asyncio.CancelledError] * 200

    asyncio.run(main())
    a.thaw()
    eventually(lambda: a.status("waiters") == "0")
    fs.put(1, "k", b"back")
