"""GPU tensors by DLPack. On the double, work lands only when something waits for it."""

import asyncio
import gc

import numpy as np
import pytest
from harness import eventually
from harness.cuda import Gpu

import tensorfs
from tensorfs import _lending

X = np.arange(6 * 96 * 128, dtype=np.int32).reshape(6, 96, 128)
VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1].swapaxes(1, 2),
    "long runs": lambda x: x[1::2],
    "short runs": lambda x: x[:2, ::20, 3:9],
    "scalar": lambda x: x[2, 3, 4, ...],
}


@pytest.fixture
def gpu(driver):
    with Gpu() as gpu:
        yield gpu
    gc.collect()


def connect(nodes):
    return [tensorfs.connect(node) for node in nodes]


def gpu_bytes(node):
    return node.metric('tensorfs_pool_used_bytes{space="cuda:0"}')


def test_tensors_go_in_and_come_out_behind_the_callers_stream(gpu, gpu_cluster):
    a, b = connect(gpu_cluster(2, mounted=False))
    for stream in None, gpu.stream.value:
        a.put(1, "x", gpu.array(X), stream=stream)
        assert b.stat(1, "x").device == "cuda:0"
        assert np.array_equal(gpu.values_of(b.view(1, "x", device="cuda:0")), X)
        assert np.array_equal(b.get(1, "x", device="cpu").numpy(), X)
        for read in b.get, lambda *args, **kwargs: asyncio.run(b.aget(*args, **kwargs)):
            out = gpu.array(-X)
            read(1, "x", out=out, stream=stream)
            at_once = out.numpy()
            gpu.call("cuCtxSynchronize")
            assert np.array_equal(at_once, X) and np.array_equal(out.numpy(), X)

    with a.empty(1, "filled", X.shape, X.dtype, device="cuda:0") as buffer:
        gpu.queue_write(gpu.pointer_of(buffer), X + 1)
        buffer.publish(stream=gpu.stream.value)
    a.put(1, "again", a.view(1, "filled"), device="cpu")
    assert np.array_equal(b.get(1, "again").numpy(), X + 1)


def test_a_get_is_private_and_leaves_no_spare_copy_on_the_gpu(gpu, gpu_cluster):
    nodes = gpu_cluster(2, mounted=False)
    a, b = connect(nodes)
    a.put(1, "x", X, device="cuda:0")
    b.get(1, "x", out=gpu.array(-X))
    eventually(lambda: gpu_bytes(nodes[1]) == 0, "the copy to go")
    for fs, node, published in (a, nodes[0], X.nbytes), (b, nodes[1], 0):
        with fs.get(1, "x", device="cuda:0") as own:
            assert np.array_equal(gpu.values_of(own), X) and not own.readonly
            gpu.queue_write(gpu.pointer_of(own), -X)
            gpu.call("cuCtxSynchronize")
            assert np.array_equal(fs.get(1, "x", device="cpu").numpy(), X)
        eventually(lambda node=node, left=published: gpu_bytes(node) == left, "the copy to go")


def test_strided_memory_on_either_side_with_the_pool_on_any_device(driver, gpu, gpu_cluster):
    [fs] = connect(gpu_cluster(1, mounted=False))
    for device in ["cpu", "cuda:0", "cuda:1"][: 1 + driver.gpu_count]:
        terms = {"device": device, "stream": gpu.stream.value}
        for name, view in VIEWS.items():
            fs.put(1, name, gpu.array(X).viewed(view), **terms)
            cache, host, expected = gpu.array(-X), -X, -X
            view(expected)[...] = view(X)
            fs.get(1, name, out=cache.viewed(view), **terms)
            fs.get(1, name, out=view(host), device=device)
            assert np.array_equal(cache.numpy(), expected), (name, device)
            assert np.array_equal(host, expected), (name, device)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize(
    ("index", "ids"),
    [
        (np.s_[:, :, 32:64], None),
        (np.s_[1:5, 8:90, 32:64], None),
        (np.s_[:2, :, ::2], None),
        (np.s_[:], list(range(3, 96, 2))),
        (np.s_[:], [95, 0, 41, 7]),
    ],
)
def test_regular_runs_and_pages_take_one_driver_call(driver, gpu, gpu_cluster, device, index, ids):
    driver.require_double("count calls")
    [fs] = connect(gpu_cluster(1, mounted=False))
    source, cache, expected = gpu.array(X), gpu.array(-X), -X
    part = np.s_[:, ids] if ids else index
    expected[part] = X[part]
    terms = {"device": device, "blocks": (1, ids) if ids else None}
    driver.reset_counts()
    fs.put(1, "x", source.viewed(lambda x: x[index]), **terms)
    fs.get(1, "x", out=cache.viewed(lambda x: x[index]), **terms)
    assert driver.counted("copy-calls") == 2
    assert np.array_equal(cache.numpy(), expected)


def test_pages_slices_and_shards_between_gpus_of_two_nodes(gpu, gpu_cluster):
    nodes = gpu_cluster(2, mounted=False)
    a, b = connect(nodes)
    a.put(1, "x", gpu.array(X))

    def bytes_from_peers():
        series = "tensorfs_received_bytes_total"
        return nodes[1].metric(series) - nodes[1].metric(series + '{transport="copy"}')

    for index in np.s_[1:3], np.s_[:, ::2, 5:69], np.s_[::-2, :, ::-1]:
        before = bytes_from_peers()
        assert np.array_equal(gpu.values_of(b.get(1, "x", index=index, device="cuda")), X[index])
        assert bytes_from_peers() - before == X[index].nbytes
        assert np.array_equal(a.view(1, "x", index=index, device="cpu").numpy(), X[index])

    caches, expected = {"k": gpu.array(-X), "v": gpu.array(-X)}, -X
    expected[:, [7, 2, 50]] = X[:, [95, 0, 3]]
    a.put_many(1, {"k": gpu.array(X), "v": gpu.array(X)}, blocks=(1, [95, 0, 3]))
    b.get_many(1, out=caches, blocks=(1, [7, 2, 50]), consume=True)
    assert all(np.array_equal(cache.numpy(), expected) for cache in caches.values())

    for rank, fs in enumerate([a, b]):
        shard = gpu.array(X[3 * rank : 3 * rank + 3])
        fs.put_shard(1, "w", shard, shape=X.shape, offsets=(3 * rank, 0, 0), rank=rank, size=2)
    part = b.get_shard(1, "w", out=gpu.array(-X[:, 48:]), offsets=(0, 48, 0))
    assert np.array_equal(part.numpy(), X[:, 48:])
    a.remove(1)
    eventually(lambda: not any(map(gpu_bytes, nodes)), "the GPUs to empty")


def test_a_device_that_the_daemon_lacks_is_named_and_the_host_serves(gpu, cluster):
    [fs], out = connect(cluster(1, mounted=False)), gpu.array(-X)
    fs.put(1, "x", gpu.array(X), device="cpu")
    for call in (
        lambda: fs.put(1, "x", out),
        lambda: fs.get(1, "x", out=out),
        lambda: fs.view(1, "x", device="cuda:0"),
        lambda: fs.empty(1, "x", 4, "uint8", device="cuda:0"),
    ):
        with pytest.raises(tensorfs.NoDeviceError, match=r"step 1, key 'x'.*node a.*cuda:0"):
            call()
    assert np.array_equal(fs.get(1, "x", out=out, device="cpu").numpy(), X)


@pytest.mark.parametrize("budget", [None, 65536])
@pytest.mark.parametrize("index", [None, np.s_[:, 48:]])
def test_deltas_go_from_gpu_to_gpu_with_their_bases_on_the_host(gpu, gpu_cluster, budget, index):
    nodes = gpu_cluster(2, mounted=False)
    a, b = connect(nodes)
    x, part = X.copy(), index or ...
    for version in 1, 2, 3:
        x[:, ::7, version] += 1
        a.put(version, "w", gpu.array(x), base=(version - 1, "w"))
        out = b.get(version, "w", index=index, out=gpu.array(-x[part]), budget=budget)
        assert np.array_equal(out.numpy(), x[part])
    assert nodes[1].metric("tensorfs_rebuilt_bytes_total") == 2 * x[part].nbytes
    assert nodes[0].metric("tensorfs_sent_bytes_total") < 1.01 * x[part].nbytes
    eventually(lambda: gpu_bytes(nodes[1]) == 0, "the copies to go")


@pytest.mark.parametrize("call", ["share", "budget", "consume"])
def test_a_busy_stream_holds_up_no_other_task_and_its_wait_can_be_cancelled(gpu, gpu_cluster, call):
    [fs] = connect(gpu_cluster(1, mounted=False))
    values = np.arange(1 << 16, dtype=np.int32)
    array, stream = gpu.array(values * 0), gpu.new_stream()
    fs.put(1, "x", values)

    def start():
        if call == "share":
            return fs.ashare(1, "y", array, stream=stream.value)
        how = {"budget": 1 << 20} if call == "budget" else {"consume": True}
        return fs.aget(1, "x", out=array, stream=stream.value, **how)

    async def main():
        with gpu.blocking(stream):
            cancelled, kept = asyncio.create_task(start()), asyncio.create_task(start())
            assert not (await asyncio.wait([cancelled, kept], timeout=0.2))[0]
            cancelled.cancel()
            with pytest.raises(asyncio.CancelledError):
                await cancelled
        return await kept

    result = asyncio.run(main())
    if call == "share":
        result.withdraw()
    else:
        assert np.array_equal(array.numpy(), values)


def test_a_consuming_batch_whose_stream_is_stuck_takes_nothing(gpu, gpu_cluster):
    [fs] = connect(gpu_cluster(1, mounted=False))
    values, stream = np.arange(64, dtype=np.int32), gpu.new_stream()
    out = {"host": values * 0, "gpu": gpu.array(values * 0)}
    fs.put_many(1, dict.fromkeys(out, values))
    how = {"out": out, "consume": True, "stream": stream.value}

    async def main():
        patient = asyncio.create_task(fs.aget_many(1, **how))
        with pytest.raises(TimeoutError):
            await asyncio.create_task(fs.aget_many(1, **how, timeout=0.1))
        patient.cancel()
        await asyncio.wait([patient])

    with gpu.blocking(stream):
        asyncio.run(main())
    assert fs.exists(1, list(out)) == [True, True]


def test_another_frameworks_array_is_waited_for_beside_pytorchs_stream(
    monkeypatch, gpu, gpu_cluster
):
    [fs] = connect(gpu_cluster(1, mounted=False))
    values, side = np.arange(64, dtype=np.int32), gpu.new_stream()
    fs.put(1, "v", values, device="cuda:0")
    monkeypatch.setattr(_lending, "current_stream", lambda gpu: side.value)
    fs.put_many(1, {"a": gpu.array(values), "w": fs.view(1, "v")})
    assert np.array_equal(fs.get(1, "a", device="cpu").numpy(), values)
