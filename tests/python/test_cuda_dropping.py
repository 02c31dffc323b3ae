"""Dropping a GPU tensor never waits, and its memory outlasts the kernels that may use it."""

import itertools
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from harness import eventually
from harness.cuda import Gpu

import tensorfs
from tensorfs import _streams

X = np.arange(1 << 16, dtype=np.int32)


@pytest.fixture
def gpu(driver, monkeypatch):
    """With JAX imported, as another test may have it, every stream would count."""
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    with Gpu() as gpu:
        yield gpu


@pytest.fixture
def node(driver, gpu, gpu_cluster):
    driver.reset_counts()
    return gpu_cluster(1, mounted=False)[0]


@pytest.fixture
def fs(node):
    with tensorfs.connect(node) as fs:
        yield fs


def lone_view(fs):
    """Nothing else keeps its memory."""
    fs.put(1, "x", X, device="cuda:0")
    view = fs.view(1, "x")
    fs.unlink(1, "x")
    return view


def used(node):
    return node.metric('tensorfs_pool_used_bytes{space="cuda:0"}')


def assert_kept(fs, node, size=X.nbytes):
    fs.trim()  # which waits a second for what has been dropped
    assert used(node) == size


def waits_for_the_whole_gpu(driver):
    return driver.counted("cuCtxSynchronize") + driver.counted("cuCtxRecordEvent")


@pytest.mark.parametrize("how", ["dlpack", "record_stream", "with"])
def test_a_tensor_outlasts_the_stream_that_it_was_lent_on_and_no_other(driver, gpu, node, fs, how):
    view, other = lone_view(fs), gpu.new_stream()
    if how == "record_stream":
        assert view.pointer
        view.record_stream(gpu.stream.value)
    else:
        gpu.pointer_of(view)
    with gpu.blocking(other):
        with gpu.blocking(gpu.stream):
            if how == "with":
                view.release()
            else:
                del view
            assert_kept(fs, node)
        eventually(lambda: used(node) == 0, "the memory to go back")
    assert waits_for_the_whole_gpu(driver) == 0


@pytest.mark.parametrize("how", ["pointer", "no stream", "jax"])
def test_one_that_went_to_unknown_streams_outlasts_them_all(monkeypatch, gpu, node, fs, how):
    view = lone_view(fs)
    if how == "jax":
        monkeypatch.setitem(sys.modules, "jax", SimpleNamespace())
    assert view.pointer if how == "pointer" else view.__dlpack__(stream=1 if how == "jax" else -1)
    with gpu.blocking(gpu.stream):
        del view
        assert_kept(fs, node)
    eventually(lambda: used(node) == 0, "the memory to go back")


@pytest.fixture
def pool(monkeypatch, gpu):
    """Streams that a stand-in for torch.cuda hands out as PyTorch does, for two priorities."""
    streams = [gpu.new_stream() for _ in range(12)]
    turns = {0: itertools.cycle(streams[:6]), -1: itertools.cycle(streams[6:])}

    def stream(device, priority):
        return SimpleNamespace(cuda_stream=next(turns[priority]).value)

    stream.priority_range = lambda: (0, -1)
    default = SimpleNamespace(cuda_stream=0)
    cuda = SimpleNamespace(Stream=stream, current_stream=lambda gpu: default)
    monkeypatch.setattr(_streams, "_cuda", lambda: cuda)
    _streams._pooled_streams.cache_clear()
    yield streams
    _streams._pooled_streams.cache_clear()


@pytest.mark.parametrize("side", [0, 11])
def test_any_stream_of_pytorchs_keeps_it_though_nobody_named_that(
    driver, gpu, pool, node, fs, side
):
    views = [lone_view(fs) for _ in range(50)]
    assert all(view.__dlpack__() for view in views)
    with gpu.blocking(pool[side]):
        views.clear()
        assert_kept(fs, node, 50 * X.nbytes)
    eventually(lambda: used(node) == 0, "the memory to go back")
    assert waits_for_the_whole_gpu(driver) == 0


def test_dropping_spoils_no_capture_on_a_stream_that_nobody_named(gpu, pool, node, fs):
    views = [lone_view(fs), lone_view(fs)]
    assert views[0].__dlpack__() and views[1].pointer
    with gpu.capturing(pool[3]):
        views.clear()
        assert_kept(fs, node, 2 * X.nbytes)
    eventually(lambda: used(node) == 0, "the memory to go back")


def test_a_loop_that_drops_each_result_never_fills_the_pool(gpu, cluster):
    [node] = cluster(1, "--gpus", "0", "--gpu-memory", "2M", mounted=False)
    large = np.arange(400_000, dtype=np.int32)
    with tensorfs.connect(node) as fs:
        for turn in range(20):
            fs.put(1, "x", large + turn)
            assert np.array_equal(gpu.values_of(fs.view(1, "x", device="cuda:0")), large + turn)
