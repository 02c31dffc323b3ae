"""Real PyTorch, with work still queued on a side stream whenever tensorfs is called.

CUDA may wait for all streams when it first loads a kernel or maps memory, which would hide a
missing wait. So each test goes round more than once, with new values.
"""

import asyncio
import sys
import threading
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from harness import PATIENCE_S, devices
from harness.devices import SideStream
from harness.threads import in_background

import tensorfs
from tensorfs._aio import threaded
from tensorfs.torch import aput_state_dict, get_state_dict

ROUNDS = [1, 2, 3]
COUNT = 1 << 20
only_on_gpu = pytest.mark.parametrize("device", devices.DEVICES[1:], indirect=True)


@pytest.fixture(params=devices.DEVICES)
def device(request):
    devices.require(request.param)
    return request.param


@pytest.fixture
def ends(device, cluster):
    nodes = cluster(2, "--transport", "tcp", *devices.node_flags(device), mounted=False)
    with tensorfs.connect(nodes[0]) as a, tensorfs.connect(nodes[1]) as b:
        yield a, b


def values_in(tensor):
    return tensor.cpu().unique().tolist()


def test_put_waits_for_the_current_stream(device, ends):
    a, b = ends
    x = torch.zeros(COUNT, device=device)
    side = SideStream(device)
    for value in ROUNDS:
        with side.current():
            side.delay()
            x.fill_(value)
            a.put(1, "x", x)
            x.fill_(-1)
        assert b.stat(1, "x").device == device
        assert values_in(b.get(1, "x", device=device).torch()) == [value]


def test_an_asyncio_call_with_a_thread_waits_for_its_callers_stream(device, ends):
    a, b = ends
    x = torch.zeros(COUNT, device=device)
    side = SideStream(device)
    for value in ROUNDS:
        with side.current():
            side.delay()
            x.fill_(value)
            asyncio.run(aput_state_dict(a, "policy", {"x": x}, dtype=torch.bfloat16))
        assert values_in(get_state_dict(b, "policy")["x"]) == [value]


def test_put_waits_for_the_stream_that_it_is_given(device, ends):
    a, b = ends
    x = torch.zeros(COUNT, device=device)
    side = SideStream(device)
    for value in ROUNDS:
        with side.current():
            side.delay()
            x.fill_(value)
        a.put(1, "x", x, stream=side.argument)
        assert values_in(b.view(1, "x", device=device).torch()) == [value]


def test_get_lands_after_earlier_work_and_is_complete_for_every_stream(device, ends):
    a, b = ends
    out = torch.zeros(COUNT, device=device)
    side = SideStream(device)
    for value in ROUNDS:
        a.put(1, "x", torch.full((COUNT,), float(value), device=device))
        with side.current():
            side.delay()
            out.fill_(-1)
            b.get(1, "x", out=out)
        assert values_in(out) == [value]
        side.finish()
        assert values_in(out) == [value]


def test_publish_waits_for_the_kernel_that_fills_the_pool(device, ends):
    a, b = ends
    side = SideStream(device)
    for value in ROUNDS:
        buffer = a.empty(1, "x", COUNT, torch.float32, device=device)
        filled = buffer.torch()
        assert (str(filled.device), filled.data_ptr()) == (device, buffer.pointer)
        with side.current():
            side.delay()
            filled.fill_(value)
            buffer.publish()
        assert values_in(b.get(1, "x", device="cpu").torch()) == [value]


def test_a_dropped_view_is_not_reused_while_a_kernel_reads_it(device, ends):
    a, b = ends
    out = torch.zeros(COUNT, device=device)
    side = SideStream(device)
    for value in ROUNDS:
        a.put(1, "x", torch.full((COUNT,), float(value)))
        a.put(1, "other", torch.full((COUNT,), -1.0))
        view = b.view(1, "x", device=device).torch()
        a.unlink(1, "x")
        with side.current():
            side.delay()
            torch.neg(view, out=out)
        del view
        # The daemon, whose work waits for no stream of ours, now wants as much memory.
        b.view(1, "other", device=device).release()
        side.finish()
        assert values_in(out) == [-value]


def test_strided_tensors_and_pages_of_several_dtypes(device, ends):
    a, b = ends
    side = SideStream(device)
    with side.current():
        for dtype in torch.float32, torch.bfloat16, torch.bool:
            side.delay()
            x = torch.randn(8, 64, 256, device=device).relu().to(dtype)
            a.put(1, "x", x.mT)
            assert torch.equal(b.get(1, "x", device=device).torch(), x.mT)
            assert torch.equal(b.view(1, "x", device=device).torch(), x.mT)
            side.delay()
            assert torch.equal(b.get(1, "x", out=torch.zeros_like(x).mT), x.mT)
            a.put(1, "kv", x, blocks=(0, torch.tensor([5, 1], device=device)))
            cache = b.get(1, "kv", out=torch.zeros_like(x), blocks=(0, [0, 7]), consume=True)
            assert torch.equal(cache[[0, 7]], x[[5, 1]]) and not cache[1:7].any()


@pytest.mark.parametrize("pool", [None, "cpu"])
def test_short_runs_are_rearranged_behind_the_current_stream(device, ends, pool):
    a, b = ends
    side = SideStream(device)
    x, out = torch.zeros(2048, 2048, device=device), torch.zeros(2048, 4096, device=device)
    for value in ROUNDS:
        with side.current():
            side.delay()
            x.copy_(torch.arange(2048, device=device) + value)
            a.put(1, "x", x.T, device=pool)
            side.delay()
            out.fill_(-1)
            b.get(1, "x", out=out[:, ::2], device=pool)
        assert torch.equal(out[:, ::2], x.T) and values_in(out[:, 1::2]) == [-1]


@only_on_gpu
def test_dropping_a_view_leaves_the_kernels_running(device, ends):
    ends[0].put(1, "x", torch.zeros(COUNT, device=device))
    for _ in ROUNDS:
        view = ends[0].view(1, "x").torch()
        torch.cuda._sleep(2_000_000_000)
        del view
        assert not torch.cuda.current_stream().query()
        torch.cuda.synchronize()


@only_on_gpu
def test_dropping_a_view_on_any_thread_spoils_no_capture(device, ends):
    ends[0].put(1, "x", torch.zeros(COUNT, device=device))
    views = [ends[0].view(1, "x").torch() for _ in range(2)]
    total, graph = torch.zeros(1, device=device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total += 1
        in_background(lambda: views.pop() is None).result(PATIENCE_S)
        views.pop()
        ends[0].trim()  # which waits a second for them
        total += 1
    graph.replay()
    assert total.item() == 2


@only_on_gpu
def test_a_kernel_on_another_gpu_fills_a_buffer(device, cluster):
    if torch.cuda.device_count() < 2:
        pytest.skip("this needs kernels on two GPUs")
    with tensorfs.connect(cluster(1, "--gpus", "0,1", mounted=False)[0]) as fs:
        buffer = fs.empty(1, "x", COUNT, torch.bfloat16, device="cuda:1")
        buffer.torch().copy_(torch.full((COUNT,), 3.0, device="cuda:0"))
        buffer.publish()
        assert values_in(fs.get(1, "x", device="cpu").torch()) == [3]


class TorchCudaDouble(threading.local):
    """Three GPUs, of which each thread has a current one, and a current stream on each."""

    def __init__(self):
        self.gpu, self.streams = 0, {}

    def is_initialized(self):
        return True

    def device_count(self):
        return 3

    def current_device(self):
        return self.gpu

    def default_stream(self, gpu):
        return gpu, "default"

    def current_stream(self, gpu):
        return self.streams.get(gpu, self.default_stream(gpu))

    def device(self, gpu):
        return mock.patch.object(self, "gpu", gpu)

    def stream(self, stream):
        return mock.patch.multiple(self, gpu=stream[0], streams=self.streams | {stream[0]: stream})


@pytest.mark.parametrize("waits", [True, False])
def test_a_call_takes_its_callers_gpu_and_streams_to_its_thread(monkeypatch, waits):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=(cuda := TorchCudaDouble())))

    def current():
        return cuda.current_device(), [cuda.current_stream(gpu)[1] for gpu in range(3)]

    async def twice():
        with cuda.stream((2, "side")), cuda.device(1):
            first = await threaded(current, waits)()
        return first, await threaded(current, waits)()

    assert asyncio.run(twice()) == ((1, ["default", "default", "side"]), (0, ["default"] * 3))
