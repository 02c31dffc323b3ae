"""The Store beside PyTorch's TCPStore, and DDP on it."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch._dynamo  # DDP imports it, which would take each forked rank seconds
import torch.distributed as dist
from harness import PATIENCE_S, eventually

import tensorfs
from tensorfs.torch import Store

PATIENCE = timedelta(seconds=PATIENCE_S)
MOMENT = timedelta(milliseconds=50)


def acknowledged(write):
    def call(store, *arguments):
        write(store, *arguments)
        store.num_keys()

    return call


class TCPStore(dist.TCPStore):
    """Its writes would return before the server has them, and race with another client's reads."""

    set = acknowledged(dist.TCPStore.set)
    multi_set = acknowledged(dist.TCPStore.multi_set)
    append = acknowledged(dist.TCPStore.append)
    queue_push = acknowledged(dist.TCPStore.queue_push)


def tcp_stores():
    # Left to itself, it would listen on every interface.
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    server = TCPStore(
        host, port, is_master=True, timeout=PATIENCE, master_listen_fd=listener.detach()
    )
    return server, TCPStore(host, port, timeout=PATIENCE)


@pytest.fixture(params=["tcp", "python", "c++"])
def stores(request, pair, step):
    """Two clients of one store. A PrefixStore calls ours as PyTorch's C++ does."""
    if request.param == "tcp":
        return tcp_stores()
    ours = [Store(node, step, PATIENCE) for node in pair]
    return ours if request.param == "python" else [dist.PrefixStore("p", each) for each in ours]


# PyTorch does not pass these calls on from C++ to a store that is written in Python.
not_through_cpp = pytest.mark.parametrize("stores", ["tcp", "python"], indirect=True)


def test_set_overwrites_and_keeps_any_bytes(stores):
    a, b = stores
    for value in b"first", b"", b"\0\xff", os.urandom(2 << 20):
        a.set("/a key//", value)
        assert b.check(["/a key//"])
        assert b.get("/a key//") == value
    a.set("text", "é")
    assert b.get("text") == "é".encode()


def test_batches_keep_their_order_and_check_needs_every_key(stores):
    a, b = stores
    assert a.has_extended_api()
    a.multi_set(["x", "y"], ["1", "2"])
    assert b.multi_get(["y", "x", "y"]) == [b"2", b"1", b"2"]
    assert [b.check(keys) for keys in (["x", "y"], ["x", "z"], [])] == [True, False, True]


def test_add_counts_in_decimal_text(stores):
    a, b = stores
    assert [a.add("n", 5), b.add("n", -7), a.add("n", 0), b.get("n")] == [5, -2, -2, b"-2"]
    a.set("n", str(2**40))
    assert a.add("n", 1) == 2**40 + 1


def test_compare_set_in_its_four_cases(stores):
    a, b = stores
    assert (a.compare_set("k", "echoed", "new"), b.check(["k"])) == (b"echoed", False)
    assert a.compare_set("k", "", "first") == b"first"
    assert b.compare_set("k", "", "second") == b"first"
    assert b.compare_set("k", "first", "second") == a.get("k") == b"second"


def test_append_creates_and_delete_tells_whether_it_did(stores):
    a, b = stores
    before = a.num_keys()
    a.append("k", "ab")
    assert b.get("k") == b"ab"
    b.append("k", "cd")
    assert (b.get("k"), a.num_keys()) == (b"abcd", before + 1)
    assert [a.delete_key("k"), b.delete_key("k"), b.check(["k"])] == [True, False, False]
    assert a.num_keys() == before


def test_every_kind_of_write_wakes_a_waiter(stores):
    a, b = stores
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(b.multi_get, ["set", "add", "append", "swap"])
        a.set("set", "s")
        a.add("add", 1)
        a.append("append", "a")
        a.compare_set("swap", "", "c")
        assert waiting.result(PATIENCE_S) == [b"s", b"1", b"a", b"c"]


def test_waits_time_out_with_pytorchs_error(stores):
    a, _ = stores
    with pytest.raises(dist.DistStoreError, match="absent"):
        a.wait(["absent"], MOMENT)
    a.set_timeout(MOMENT)
    assert a.timeout == MOMENT
    for wait in lambda: a.get("absent"), lambda: a.wait(["absent"]):
        with pytest.raises(dist.DistStoreError, match="absent"):
            wait()


def test_a_barrier_needs_everyone(stores):
    with pytest.raises(dist.DistStoreError):
        stores[0].barrier("alone", 2, MOMENT)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda store: store.barrier("both", 2), stores)) == [None, None]


def test_a_clone_shares_keys_but_not_its_timeout(stores):
    a, b = stores
    clone = a.clone()
    assert clone.timeout == PATIENCE
    clone.set("k", "v")
    clone.set_timeout(MOMENT)
    assert (b.get("k"), a.timeout) == (b"v", PATIENCE)


@not_through_cpp
def test_keys_are_listed(stores):
    a, _ = stores
    a.multi_set(["x", "y/z"], ["1", "2"])
    assert {"x", "y/z"} <= set(a.list_keys())


@not_through_cpp
def test_a_queue_keeps_its_order_and_is_a_key_only_while_it_has_items(stores):
    a, b = stores
    items = [b"first", b"", b"\0third"]
    for item in items:
        a.queue_push("q", item)
    b.wait(["q"])
    assert (a.queue_len("q"), b.check(["q"]), b.queue_len("other")) == (3, True, 0)
    assert [b.queue_pop("q") for _ in items] == items
    assert (a.queue_len("q"), a.check(["q"])) == (0, False)
    with pytest.raises(dist.QueueEmptyError):
        a.queue_pop("q", block=False)
    a.set_timeout(MOMENT)
    for wait in lambda: a.queue_pop("q"), lambda: a.wait(["q"]):
        with pytest.raises(dist.DistStoreError):
            wait()


# A TCPStore fails the consumer that loses a race for an item.
@pytest.mark.parametrize("stores", ["python"], indirect=True)
def test_each_item_of_a_queue_goes_to_one_consumer(stores):
    def consume(store):
        return [int(store.queue_pop("q")) for _ in range(30)]

    with ThreadPoolExecutor() as pool:
        consumers = [pool.submit(consume, store.clone()) for store in stores]
        for number in range(60):
            stores[0].queue_push("q", str(number))
        first, second = (each.result(PATIENCE_S) for each in consumers)
    assert sorted(first + second) == list(range(60))


def test_keys_are_files_and_an_abort_ends_a_wait_without_a_timeout(pair, step):
    store = Store(tensorfs.connect(pair[0]), step, timedelta(0))
    store.set("k", "words")
    assert (pair[1] / step / "k").read_text() == "words"
    with pytest.raises(ValueError, match=f"step {step}, key 'k'"):
        store.add("k", 1)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(store.get, "absent")
        eventually(lambda: pair[0].table("waiting"))
        (pair[1] / step / ".abort").write_text("enough")
        with pytest.raises(tensorfs.AbortedError, match="enough"):
            waiting.result(PATIENCE_S)


def train(rows, wrap=lambda model: model):
    torch.manual_seed(0)
    data, model = torch.rand(8, 4), torch.nn.Linear(4, 1)
    wrapped, optimiser = wrap(model), torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimiser.zero_grad()
        wrapped(data[rows]).square().mean().backward()
        optimiser.step()
    return model.weight[0].tolist()


def check_ddp(fork, how):
    def work(rank):
        dist.init_process_group("gloo", timeout=PATIENCE, **how(rank))
        weights = train(slice(rank, None, 2), torch.nn.parallel.DistributedDataParallel)
        dist.barrier(dist.new_group([0, 1]))
        dist.destroy_process_group()
        return weights

    first, second = (each.result() for each in [fork(work, rank) for rank in (0, 1)])
    assert first == second == pytest.approx(fork(train, slice(None)).result(), abs=1e-6)


def test_ddp_trains_on_a_store(pair, step, fork):
    check_ddp(fork, lambda rank: {"store": Store(pair[rank], step), "rank": rank, "world_size": 2})


def test_ddp_trains_twice_in_one_step_by_its_url(pair, fork):
    def by_arguments(rank):
        return {"init_method": f"tensorfs://{pair[rank] / 'job'}", "rank": rank, "world_size": 2}

    def by_environment(rank):
        os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        return {"init_method": f"tensorfs://{pair[rank] / 'job'}"}

    for how in by_arguments, by_environment:
        check_ddp(fork, how)
    assert len({key.partition("/")[0] for key in tensorfs.connect(pair[0]).list("job")}) == 1


def test_a_url_that_cannot_work_says_why(pair, tmp_path, monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(ValueError, match="three slashes"):
        dist.init_process_group("gloo", "tensorfs://tensorfs/job", rank=0, world_size=1)
    with pytest.raises(ValueError, match=r"give rank=, or set \$RANK"):
        dist.init_process_group("gloo", f"tensorfs://{pair[0] / 'job'}")
    with pytest.raises(tensorfs.NotMountedError, match=str(tmp_path)):
        dist.init_process_group("gloo", f"tensorfs://{tmp_path}/job", rank=0, world_size=1)
    with pytest.raises(dist.DistStoreError, match="rank 1"):
        url = f"tensorfs://{pair[0] / 'lonely'}"
        dist.init_process_group("gloo", url, rank=0, world_size=2, timeout=10 * MOMENT)
