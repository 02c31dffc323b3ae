"""Dense stand-ins for PyTorch's GPU tensors whose elements lie apart, such as a transpose.

A copy engine takes as long over a row of 2 bytes as over one of a hundred, and PyTorch has kernels
that rearrange such a tensor at the speed of memory.
"""

import sys
from collections.abc import Sequence
from typing import Any

_SHORT_RUN = 128  # bytes
_SIZE_MIN = 64 << 10
_ROOM = 1 << 30  # for all the stand-ins of a call


def has_kernels(tensor: Any) -> bool:
    return bool(tensor.is_cuda)


def _run_length(tensor: Any) -> int:
    elements = 1
    for length, stride in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
        if length > 1 and stride != elements:
            break
        elements *= length
    return elements * int(tensor.element_size())


def _plain(tensor: Any) -> Any:
    """Some dtypes of one byte have no kernel to copy them."""
    return tensor.view(sys.modules["torch"].uint8) if tensor.element_size() == 1 else tensor


class StandIns:
    """Those of one call. Its kernels run on the streams that were current when they were made."""

    __slots__ = ("_room", "_written")

    def __init__(self) -> None:
        self._room = _ROOM
        self._written: list[tuple[int, Any, Any, Any]] = []

    def __bool__(self) -> bool:
        """Whether there is anything to write back."""
        return bool(self._written)

    def choose(self, place: int, tensor: Any, is_written: bool) -> Any:
        """What to lend as that item of the batch: a stand-in, or else the tensor itself."""
        torch = sys.modules["torch"]
        if not has_kernels(tensor) or tensor.layout != torch.strided or tensor.is_contiguous():
            return tensor
        size = tensor.numel() * tensor.element_size()
        if not _SIZE_MIN <= size <= self._room or _run_length(tensor) >= _SHORT_RUN:
            return tensor
        if is_written and 0 in tensor.stride():
            return tensor
        try:
            dense = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        except torch.cuda.OutOfMemoryError:
            self._room = 0
            return tensor
        self._room -= size
        if is_written:
            stream = torch.cuda.current_stream(tensor.device) if tensor.is_cuda else None
            self._written.append((place, tensor, dense, stream))
        else:
            _plain(dense).copy_(_plain(tensor.detach()))
        return dense

    def write_back(self, results: Sequence[object]) -> None:
        """Of the items that succeeded. They are complete for every stream when this returns."""
        torch = sys.modules["torch"]
        arrived = [w for w in self._written if w[0] < len(results) and results[w[0]] is None]
        for _, tensor, dense, stream in arrived:
            with torch.inference_mode(), torch.cuda.stream(stream):
                _plain(tensor).copy_(_plain(dense))
        for stream in {stream for *_, stream in arrived if stream is not None}:
            stream.synchronize()
        self._written.clear()
