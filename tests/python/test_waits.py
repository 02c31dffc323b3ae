"""Waits in threads, under signals, in asyncio and in forked workers; edge keys and listings."""

import asyncio
import errno
import gc
import multiprocessing
import os
import pickle
import signal
import threading

import numpy as np
import pytest
from harness import PATIENCE_S, Cluster, eventually
from harness.threads import await_waiters, in_background, together

import tensorfs

# JAX warns of any fork, once another module has imported it.
forks = pytest.mark.filterwarnings("ignore:.*fork")
LARGE = 100_000


@pytest.fixture(scope="module")
def pair():
    with Cluster() as nodes:
        yield [nodes.add("--task", f"worker:{task}") for task in range(2)]


@pytest.fixture(scope="module")
def ends(pair):
    return [tensorfs.connect(node) for node in pair]


def edge(name, incarnation="*"):
    return f"/job:worker/task:0/cpu:0;{incarnation};/job:worker/task:1/cpu:0;{name};0:0"


def interrupt_the_waiter(node, after=lambda: True):
    def interrupt():
        eventually(after)
        await_waiters(node)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    return in_background(interrupt)


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


WAITS = {
    "get": lambda fs, step: fs.get(step, "x"),
    "out": lambda fs, step: fs.get(step, "x", out=np.zeros(1), consume=True),
    "view_many": lambda fs, step: fs.view_many(step, ["x"]),
    "wait_for": lambda fs, step: fs.wait_for(step, "x"),
    "recv": lambda fs, step: fs.recv(step, edge("x")),
    "get_shard": lambda fs, step: fs.get_shard(step, "x", out=np.zeros(1), offsets=[0]),
    "barrier": lambda fs, step: fs.group(step, 0, 2).barrier(),
}


@pytest.mark.parametrize("name", WAITS)
def test_a_wait_lets_other_threads_run_and_obeys_ctrl_c(pair, ends, step, name, ctrl_c):
    interrupter = interrupt_the_waiter(pair[1])
    with pytest.raises(KeyboardInterrupt):
        WAITS[name](ends[1], step)
    interrupter.result(PATIENCE_S)
    await_waiters(pair[1], 0)
    assert ends[1].list(step) == []


def test_an_interrupted_batch_keeps_what_it_had_consumed(pair, ends, step, ctrl_c):
    ends[0].put(step, "early", b"kept")
    interrupt_the_waiter(pair[1], after=lambda: not ends[0].list(step))
    with pytest.raises(KeyboardInterrupt) as caught:
        ends[1].get_many(step, ["early", "never"], consume=True)
    assert {key: bytes(got) for key, got in caught.value.taken.items()} == {"early": b"kept"}


def test_a_signal_whose_handler_returns_does_not_end_a_wait(pair, ends, step, ctrl_c):
    signal.signal(signal.SIGINT, lambda *_: ends[1].put(step, "x", b"from the handler"))
    interrupt_the_waiter(pair[1])
    assert bytes(ends[1].get(step, "x")) == b"from the handler"


def test_threads_share_one_connection(ends, step):
    def exchange(number):
        for turn in range(20):
            size = (3, LARGE)[turn % 2]
            ends[number % 2].put(step, f"{number}.{turn}", np.full(size, number, np.int8))
            got = ends[number % 2].get(step, f"{number ^ 1}.{turn}", consume=True).numpy()
            assert np.array_equal(got, np.full(size, number ^ 1))

    together(exchange, 8)
    assert ends[0].list(step) == []


def test_many_tasks_wait_at_once_in_every_asyncio_form(ends, step):
    a, b = ends
    out, part = np.zeros(LARGE), np.zeros(2, np.int64)

    async def main():
        async with asyncio.timeout(PATIENCE_S):
            reads = asyncio.gather(
                b.aget_many(step, ["0", "1"]),
                b.aview(step, "2"),
                b.aview_many(step, ["3"]),
                b.arecv(step, edge("x")),
                b.aget(step, "large", out=out),
                b.await_for(step, ["4", "5"]),
                b.aget_shard(step, "s", out=part, offsets=[1]),
                *(b.aget(step, str(n)) for n in range(100)),
            )
            await asyncio.sleep(0)
            await a.aput_many(step, {str(n): bytes([n]) for n in range(100)})
            await a.aput(step, "large", np.ones(LARGE))
            await a.asend(step, edge("x"), b"sent")
            await a.aput_shard(step, "s", np.arange(3), shape=[3], offsets=[0], rank=0, size=1)
            assert await a.aadd(step, "n", 2) == 2
            return await reads

    many, view, views, received, filled, _, _, *each = asyncio.run(main())
    assert list(map(bytes, [many["1"], view, views["3"], received])) == [
        b"\1",
        b"\2",
        b"\3",
        b"sent",
    ]
    assert filled is out and out.all() and part.tolist() == [1, 2]
    assert [bytes(got)[0] for got in each] == list(range(100))


@pytest.mark.parametrize("form", ["aget", "aget_shard", "abarrier"])
def test_a_cancelled_task_stops_waiting_and_touches_nothing_later(pair, ends, step, form):
    out = np.zeros(LARGE)
    start = {
        "aget": lambda: ends[1].aget(step, "x", out=out, consume=True),
        "aget_shard": lambda: ends[1].aget_shard(step, "x", out=out, offsets=[0]),
        "abarrier": lambda: ends[1].group(step, 0, 2).abarrier(),
    }[form]

    async def main():
        task = asyncio.create_task(start())
        await asyncio.to_thread(await_waiters, pair[1])
        task.cancel()
        await asyncio.wait([task], timeout=PATIENCE_S)
        assert task.cancelled()

    asyncio.run(main())
    assert pair[1].table("waiting") == []
    ends[0].put(step, "x", np.ones(LARGE))
    assert ends[1].get(step, "x", consume=True).numpy().all() and not out.any()


async def cancel_after_turns(coroutine, turns):
    """Returns the task once it has ended, and whether the cancellation came in time."""
    task = asyncio.create_task(coroutine)
    for _ in range(turns):
        await asyncio.sleep(0)
        os.sched_yield()
    was_running = task.cancel()
    await asyncio.wait([task], timeout=PATIENCE_S)
    return task, was_running


def test_receives_that_are_cancelled_at_any_moment_lose_nothing(ends, step):
    received = []

    async def main():
        for number in range(120):
            ends[0].send(step, edge("x"), np.full((1, LARGE)[number % 2], number, np.uint8))
            task, _ = await cancel_after_turns(ends[1].arecv(step, edge("x")), number // 2)
            got = await ends[1].arecv(step, edge("x")) if task.cancelled() else task.result()
            received.append(bytes(got)[0])

    asyncio.run(main())
    assert received == list(range(120))


def test_a_read_that_takes_nothing_never_swallows_its_cancellation(ends, step):
    ends[1].put(step, "x", b"there")

    async def main():
        for turns in list(range(12)) * 10:
            task, was_running = await cancel_after_turns(ends[1].aget(step, "x"), turns)
            assert task.cancelled() == was_running

    asyncio.run(main())


def test_a_cancelled_batch_fails_with_what_it_had_consumed(pair, ends, step):
    ends[0].put(step, "early", b"kept")

    async def main():
        task = asyncio.create_task(ends[1].aget_many(step, ["early", "never"], consume=True))
        await asyncio.to_thread(eventually, lambda: not ends[0].list(step))
        task.cancel()
        await task

    with pytest.raises(OSError) as caught:
        asyncio.run(main())
    assert caught.value.errno == errno.ECANCELED
    assert {key: bytes(got) for key, got in caught.value.taken.items()} == {"early": b"kept"}


def start_fork(work):
    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    return worker


def exit_status(worker):
    worker.join(PATIENCE_S)
    worker.kill()
    return worker.exitcode


@forks
def test_workers_forked_while_a_thread_waits_reconnect_by_themselves(pair, ends, step):
    fs = ends[1]
    fs.put(step, "x", np.arange(LARGE))
    own, waiter = fs.get(step, "x"), in_background(fs.get, step, "late")
    await_waiters(pair[1])

    def work():
        fs.add(step, "sum", int(fs.view(step, "x").numpy()[5] + own.numpy()[2]))
        own.release()

    assert [exit_status(worker) for worker in [start_fork(work) for _ in range(3)]] == [0, 0, 0]
    pickle.loads(pickle.dumps(fs)).put(step, "late", b"still served")
    assert (fs.add(step, "sum", 0), bytes(waiter.result(PATIENCE_S))) == (21, b"still served")


@forks
def test_an_inherited_view_lasts_until_the_child_has_gone(cluster):
    [node] = cluster(1)
    fs = tensorfs.connect(node)
    fs.put(1, "x", np.full(4 * LARGE, 7))
    held = [fs.view(1, "x").numpy()]

    def work():
        fs.get(1, "go", consume=True)
        assert (held[0] == 7).all()

    worker = start_fork(work)
    held.clear()
    gc.collect()
    fs.unlink(1, "x")
    fs.put(1, "successor", np.full(4 * LARGE, 9))
    fs.put(1, "go", b"")
    assert exit_status(worker) == 0
    fs.unlink(1, "successor")
    eventually(lambda: node.metric("tensorfs_pool_used_bytes") == 0, "the view to be freed")


def test_an_edge_key_is_a_queue_between_its_two_nodes(ends, step):
    key, out = edge("x", f"{ends[0].incarnation:016x}"), np.zeros(LARGE)
    ends[0].send(step, key, np.float32(1))
    ends[0].send(step, key, b"", dead=True)
    ends[0].send(step, key, np.ones(LARGE))
    first, second = ends[1].recv(step, key), ends[1].recv(step, key)
    assert (first.numpy(), first.dead, second.dead) == (1, False, True)
    assert ends[1].recv(step, key, out=out).all()
    with pytest.raises(FileNotFoundError):
        ends[1].recv(step, key, timeout=0)
    with pytest.raises(tensorfs.InvalidError, match="plain"):
        ends[0].send(step, "plain", b"")
    with pytest.raises(tensorfs.StaleError):
        ends[1].recv(step, edge("x", "00000000000000ab"))


def test_list_stat_and_unlink_see_the_whole_cluster(ends, step):
    names = [f"layer/{n:04}/{'w' * 200}" for n in range(500)]
    ends[0].put_many(step, dict.fromkeys(names, b""))
    ends[1].put(step, "é", np.zeros((2, 3), np.int16))
    assert ends[0].list(step) == ends[1].list(step) == [*names, "é"]
    assert ends[1].list().count(str(step)) == 1
    before = ends[0].stat(step, "é")
    assert before[:5] == ("int16", (2, 3), 12, "cpu", False)
    ends[0].put(step, "é", b"")
    assert ends[1].stat(step, "é").id != before.id
    assert ends[1].unlink(step, [*names, "absent"]) == len(names)
    assert (ends[0].unlink(step, "é"), ends[0].unlink(step, "é"), ends[0].list(step)) == (1, 0, [])
    with pytest.raises(FileNotFoundError, match="é"):
        ends[0].stat(step, "é")


def test_abort_and_remove_end_the_waits_on_another_node(pair, ends, step):
    for end in lambda: ends[0].remove(step), lambda: ends[0].abort(step, "loss is NaN"):
        waiter = in_background(ends[1].get, step, "x")
        await_waiters(pair[1])
        end()
        assert isinstance(waiter.exception(PATIENCE_S), tensorfs.AbortedError)
    assert "loss is NaN" in str(waiter.exception())
