"""PyTorch's kernels, for its GPU tensors whose elements lie apart, such as a transpose.

A copy engine takes as long over a row of 2 bytes as over one of a hundred, and a kernel rearranges
such a tensor at the speed of memory.
"""

import functools
import sys
from typing import Any

from tensorfs import _core

_SHORT_RUN = 128  # bytes
_SIZE_MIN = 64 << 10


def has_kernels(tensor: Any) -> bool:
    return bool(tensor.is_cuda)


def _run_length(tensor: Any) -> int:
    elements = 1
    for length, stride in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
        if length > 1 and stride != elements:
            break
        elements *= length
    return elements * int(tensor.element_size())


def is_worthwhile(tensor: Any) -> bool:
    return (
        has_kernels(tensor)
        and not (tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg())
        and tensor.numel() * tensor.element_size() >= _SIZE_MIN
        and _run_length(tensor) < _SHORT_RUN
    )


def _plain(tensor: Any) -> Any:
    """Some dtypes of one byte have no kernel to copy them."""
    return tensor.view(sys.modules["torch"].uint8) if tensor.element_size() == 1 else tensor


@functools.cache
def _lasting_stream(gpu: int) -> int:
    """For copies with the host, which wait for it themselves.

    They need a temporary tensor, and PyTorch's allocator goes on using that tensor's stream.
    """
    return _core.new_stream(gpu)


def copy(tensors: dict[int, Any], are_written: bool, item: int, dense: Any, stream: int) -> bool:
    """The library's `kernel` option, for those items of a batch."""
    if item not in tensors:
        return False
    torch, own = sys.modules["torch"], tensors[item]
    if stream and dense.device == "cpu":
        stream = _lasting_stream(own.device.index)
    on = torch.cuda.ExternalStream(stream, own.device) if stream else None
    try:
        with torch.inference_mode(), torch.cuda.stream(on):
            ends = _plain(own.detach()), _plain(dense.torch())
            target, source = ends if are_written else reversed(ends)
            target.copy_(source)
    except torch.cuda.OutOfMemoryError:
        return False
    return True
