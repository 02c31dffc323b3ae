"""Dropping a GPU tensor never waits, and its memory outlasts the kernels that may use it."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from harness import eventually
from harness.cuda import Gpu

import tensorfs
from tensorfs import _streams

X = np.arange(1 << 16, dtype=np.int32)


@pytest.fixture
def gpu(driver):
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


@pytest.mark.parametrize("how", ["dlpack", "pointer", "with"])
def test_a_tensor_outlasts_the_stream_that_it_was_told_of_and_no_other(driver, gpu, node, fs, how):
    view, other = lone_view(fs), gpu.new_stream()
    assert view.pointer if how == "pointer" else gpu.pointer_of(view)
    view.record_stream(gpu.stream.value)
    with gpu.blocking(other):
        with gpu.blocking(gpu.stream):
            if how == "with":
                view.release()
            else:
                del view
            assert_kept(fs, node)
        eventually(lambda: used(node) == 0, "the memory to go back")
    assert waits_for_the_whole_gpu(driver) == 0


@pytest.mark.parametrize("how", ["pointer", "no stream", "the default", "one that has ended"])
def test_one_that_went_to_unknown_streams_outlasts_them_all(gpu, node, fs, how):
    view = lone_view(fs)
    with Gpu() as brief:
        stream = {"no stream": -1, "the default": 1}.get(how, brief.stream.value)
        assert view.pointer if how == "pointer" else view.__dlpack__(stream=stream)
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


def test_a_stream_may_end_as_soon_as_its_tensor_has(gpu, pool, node, fs):
    told, copied = lone_view(fs), lone_view(fs)
    with Gpu() as brief:
        told.record_stream(brief.stream.value)
        fs.put(1, "y", copied, stream=brief.stream.value, device="cpu")
        del told
    del copied
    eventually(lambda: used(node) == 0, "the memory to go back")


def test_only_the_stream_that_is_captured_must_outlast_the_drop(gpu, node, fs):
    view = lone_view(fs)
    view.record_stream(gpu.stream.value)
    brief = Gpu()
    view.record_stream(brief.stream.value)
    with gpu.capturing(gpu.stream):
        del view
    brief.close()
    eventually(lambda: used(node) == 0, "the memory to go back")


def test_one_whose_streams_were_told_waits_for_no_other_of_pytorchs(gpu, pool, node, fs):
    view = lone_view(fs)
    assert view.__dlpack__()
    view.record_stream(pool[1].value)
    with gpu.blocking(pool[2]):
        del view
        eventually(lambda: used(node) == 0, "the memory to go back")


def test_the_whole_gpu_is_marked_by_the_drop_and_not_during_a_later_capture(
    driver, gpu, pool, node, fs
):
    for turn in range(1, 11):
        assert lone_view(fs).pointer
        assert driver.counted("cuCtxRecordEvent") == turn
        with gpu.capturing(pool[3]):
            eventually(lambda: used(node) == 0, "the memory to go back")


def test_a_full_pool_names_the_dropped_tensors_that_fill_it(gpu, pool, cluster):
    [node] = cluster(1, "--gpus", "0", "--gpu-memory", "2M", mounted=False)
    with tensorfs.connect(node) as fs, gpu.blocking(pool[2]):
        fs.put(1, "x", np.zeros(400_000, np.int32), device="cuda:0")
        assert fs.view(1, "x", consume=True).__dlpack__()
        with pytest.raises(tensorfs.PoolFullError, match="whose streams are still busy"):
            fs.put(1, "y", np.zeros(400_000, np.int32), device="cuda:0")


def test_a_loop_that_drops_each_result_never_fills_the_pool(gpu, cluster):
    [node] = cluster(1, "--gpus", "0", "--gpu-memory", "2M", mounted=False)
    large = np.arange(400_000, dtype=np.int32)
    with tensorfs.connect(node) as fs:
        for turn in range(20):
            fs.put(1, "x", large + turn)
            assert np.array_equal(gpu.values_of(fs.view(1, "x", device="cuda:0")), large + turn)
