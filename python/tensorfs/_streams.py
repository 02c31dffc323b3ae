"""PyTorch's CUDA streams, where PyTorch is in use. Nothing here imports it."""

import contextlib
import contextvars
import functools
import sys
from array import array
from collections.abc import Callable
from typing import Any, TypeVar

_R = TypeVar("_R")

_POOL_MAX = 256  # streams of one priority; PyTorch has 32

# True while an asyncio call runs on another thread than its caller's.
is_on_borrowed_thread = contextvars.ContextVar("is_on_borrowed_thread", default=False)


def _cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch is not None and torch.cuda.is_initialized() else None


def current_stream(gpu: int) -> int:
    cuda = _cuda()
    return int(cuda.current_stream(gpu).cuda_stream) if cuda else 0


@functools.cache
def _pooled_streams(gpu: int) -> tuple[frozenset[int], bytes]:
    """PyTorch never makes a stream anew: it hands out those of a fixed pool, in turn."""
    cuda, handles = _cuda(), {0}
    lowest, highest = cuda.Stream.priority_range()
    for priority in range(highest, lowest + 1):
        for _ in range(_POOL_MAX):
            handle = int(cuda.Stream(gpu, priority).cuda_stream)
            if handle in handles:
                break
            handles.add(handle)
    return frozenset(handles), array("Q", sorted(handles)).tobytes()


def torch_streams(gpu: int) -> bytes:
    """The handles of all on which PyTorch may be using a tensor, which it never tells its owner."""
    if not _cuda():
        return b""
    (handles, packed), current = _pooled_streams(gpu), current_stream(gpu)
    return packed if current in handles else packed + array("Q", [current]).tobytes()


def on_current_streams(work: Callable[[], _R]) -> Callable[[], _R]:
    """For another thread, which would have PyTorch's default device and streams."""
    cuda = _cuda()
    if not cuda:
        return work
    device, gpus = cuda.current_device(), range(cuda.device_count())
    # Only these, since choosing a stream makes a context on its GPU.
    streams = [s for gpu in gpus if (s := cuda.current_stream(gpu)) != cuda.default_stream(gpu)]

    def run() -> _R:
        with cuda.device(device), contextlib.ExitStack() as chosen:
            for stream in streams:
                chosen.enter_context(cuda.stream(stream))
            chosen.enter_context(cuda.device(device))  # which a stream changes to its own
            return work()

    return run
