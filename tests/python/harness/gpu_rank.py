"""One rank of test_cuda_groups.py: gpu_rank.py ROLE SOCKET RANK SIZE. Without pytest, for speed."""

import asyncio
import functools
import sys
from ctypes import c_void_p

import ml_dtypes
import numpy as np
from cuda import Gpu

import tensorfs

PER_THREAD = 2
DTYPES = [*"bBiIqQefd", ml_dtypes.bfloat16]
REDUCTIONS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def numbers(rank, dtype=np.float32, count=100):
    return np.random.default_rng(rank).integers(-20, 20, count).astype(dtype)


def failure_of(call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except OSError as error:
        return f"{type(error).__name__}: {error.strerror}"
    return "none"


def do_every_collective(group, gpu):
    for dtype in DTYPES:
        given = [numbers(rank, dtype) for rank in range(group.size)]
        for op, model in REDUCTIONS.items():
            got = group.all_reduce(gpu.array(given[group.rank]), op)
            assert np.array_equal(got.numpy(), functools.reduce(model, given)), (dtype, op)
    assert "16-bit integers" in failure_of(group.all_reduce, gpu.array(numbers(0, np.int16)))
    given = np.stack([numbers(rank, np.int16, 200_000) for rank in range(group.size)])
    got = group.broadcast(gpu.array(given[group.rank]), group.size - 1, stream=gpu.stream.value)
    assert np.array_equal(got.numpy(), given[-1])
    got = group.all_gather(gpu.array(given[group.rank]), out=gpu.array(np.zeros_like(given)))
    assert np.array_equal(got.numpy(), given)


def use_the_per_thread_stream(group, gpu):
    """NCCL launches from a thread of its own, on which that handle names another stream."""
    for turn in range(2):
        given = [numbers(rank + turn) for rank in range(group.size)]
        tensor = gpu.array(np.zeros_like(given[0]))
        gpu.call("cuCtxSynchronize")
        gpu.queue_write(tensor.pointer, given[group.rank], c_void_p(PER_THREAD))
        if turn:
            asyncio.run(group.aall_reduce(tensor, stream=PER_THREAD))
        else:
            group.all_reduce(tensor, stream=PER_THREAD)
        assert np.array_equal(tensor.numpy(), sum(given))


def disagree(group, gpu):
    why = failure_of(group.all_reduce, gpu.array(numbers(0, count=100 + group.rank)))
    assert f"rank {1 - group.rank} has another" in why or "left or failed" in why, why


def outlive_rank_0(group, gpu):
    tensor = gpu.array(numbers(0))
    gpu.call("cuCtxSynchronize")
    sys.stdin.read()
    why = failure_of(group.all_reduce, tensor, stream=gpu.stream.value)
    assert why.startswith("ConnectionResetError") and "rank 0 died" in why, why
    at_once = tensor.numpy()
    gpu.call("cuCtxSynchronize")
    assert at_once.tobytes() == tensor.numpy().tobytes(), "it was written to after the call"


if __name__ == "__main__":
    role, socket, rank, size = sys.argv[1:]
    fs = tensorfs.connect(socket)
    with Gpu(int(rank)) as gpu, fs.group("g", int(rank), int(size)) as group:
        globals()[role](group, gpu)
