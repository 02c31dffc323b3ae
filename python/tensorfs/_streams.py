"""PyTorch's CUDA streams, where PyTorch is in use. Nothing here imports it."""

import contextlib
import contextvars
import functools
import sys
from array import array
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_R = TypeVar("_R")

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_DEFAULT_STREAMS = (0, LEGACY_STREAM, PER_THREAD_STREAM)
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


def is_torchs(gpu: int, stream: int) -> bool:
    """Another framework may destroy its stream before a tensor is dropped, or use more."""
    return bool(_cuda()) and (stream in _DEFAULT_STREAMS or stream in _pooled_streams(gpu)[0])


def torch_streams(gpu: int, is_told: bool) -> tuple[bytes, bool]:
    """The handles on which PyTorch may be using a tensor, and whether they are all lasting.

    It never tells a tensor's owner, so that is all its streams, unless the program has told.
    """
    if not _cuda():
        return b"", False
    (handles, packed), current = _pooled_streams(gpu), current_stream(gpu)
    if current in handles and not is_told:
        return packed, True
    return (b"" if is_told else packed) + array("Q", [current]).tobytes(), False


def join_default_streams(gpus: Iterable[int]) -> None:
    """Has each GPU's default stream wait for its current one."""
    cuda = _cuda()
    for gpu in gpus if cuda else ():
        if cuda.current_stream(gpu) != cuda.default_stream(gpu):
            cuda.default_stream(gpu).wait_stream(cuda.current_stream(gpu))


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
