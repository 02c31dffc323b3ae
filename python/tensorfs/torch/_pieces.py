"""Boxes within a global tensor: which of them a rank has, and where two of them meet."""

import ctypes
import errno
import hashlib
import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tensorfs import _abi, _errors
from tensorfs.torch import _placements

_SAMPLES = 1024
_SAMPLE_STRIDE = 2**31 - 1  # a prime, so that samples fall in all rows and columns
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Box(NamedTuple):
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    def meet(self, other: "Box") -> "Box":
        starts = tuple(map(max, self.offsets, other.offsets))
        ends = map(min, self._ends(), other._ends())
        return Box(
            starts, tuple(max(end - start, 0) for start, end in zip(starts, ends, strict=True))
        )

    def within(self, outer: "Box") -> tuple[slice, ...]:
        bounds = zip(self.offsets, self._ends(), outer.offsets, strict=True)
        return tuple(slice(start - origin, end - origin) for start, end, origin in bounds)

    def _ends(self) -> Iterator[int]:
        return (offset + size for offset, size in zip(self.offsets, self.sizes, strict=True))


def whole(shape: Sequence[int]) -> Box:
    return Box((0,) * len(shape), tuple(shape))


def sliced(shape: Sequence[int], index: object) -> Box:
    slices: tuple[Any, ...] = index if isinstance(index, tuple) else (index,)
    are_plain = all(isinstance(each, slice) and each.step in (None, 1) for each in slices)
    if not are_plain or len(slices) > len(shape):
        raise OSError(
            errno.EINVAL, "its index is at most one slice for each dimension, with no step"
        )
    padded: list[slice] = [*slices, *[slice(None)] * (len(shape) - len(slices))]
    spans = [range(size)[each] for size, each in zip(shape, padded, strict=True)]
    return Box(tuple(span.start for span in spans), tuple(map(len, spans)))


def tile(boxes: Sequence[Box], shape: Sequence[int]) -> bool:
    """Whether each element of the shape is in exactly one box, and no box reaches outside.

    Give a box's corners alternating signs. Where boxes meet, their corners cancel, and they
    tile the shape exactly when only its own corners remain. This compares no pairs of boxes.
    """
    outer = whole(shape)
    if len(boxes) == 1 and boxes[0] == outer:
        return True
    if any(len(b.offsets) != len(shape) or len(b.sizes) != len(shape) for b in boxes):
        return False
    if any(size < 0 for box in boxes for size in box.sizes):
        return False
    if not boxes:
        return not outer.elements
    cut = [
        d for d, n in enumerate(shape) if any((b.offsets[d], b.sizes[d]) != (0, n) for b in boxes)
    ]
    corners = Counter[tuple[int, ...]]()
    for box, sign in (outer, -1), *((box, 1) for box in boxes):
        for ends in itertools.product((0, 1), repeat=len(cut)):
            corner = (box.offsets[d] + end * box.sizes[d] for d, end in zip(cut, ends, strict=True))
            corners[tuple(corner)] += -sign if sum(ends) % 2 else sign
    return not any(corners.values())


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def is_distributed(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def is_first_replica(tensor: Any) -> bool:
    if not is_distributed(tensor):
        return True
    places = zip(tensor.placements, tensor.device_mesh.get_coordinate() or (), strict=False)
    return not any(placement.is_replicate() and position for placement, position in places)


def local_tensor(tensor: Any) -> Any:
    if not is_distributed(tensor):
        return tensor
    local = tensor._local_tensor
    return local.wait() if type(local).__name__ == "AsyncCollectiveTensor" else local


def _check_memory(tensor: torch.Tensor) -> None:
    kind = type(tensor)
    is_wrapper = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or torch.nn.parameter.is_lazy(tensor):
        raise OSError(errno.ENOTSUP, f"a {kind.__name__} is not supported; give a plain tensor")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise OSError(errno.ENOTSUP, "it is not a dense tensor in memory")
    if dtype_name(tensor) not in _abi.DTYPE_NUMBERS:
        raise OSError(errno.ENOTSUP, f"tensors have no dtype {dtype_name(tensor)}")
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    end = tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps) + 1
    if tensor.numel() and end * tensor.element_size() > tensor.untyped_storage().nbytes():
        raise OSError(errno.EINVAL, "its storage has been freed or shrunk")


def _shards(tensor: Any) -> list[tuple[Box, torch.Tensor]]:
    for placement in tensor.placements:
        if type(placement).__name__ not in _placements.KNOWN:
            raise OSError(errno.ENOTSUP, f"it is placed as {placement!r}; redistribute it first")
    if tensor.device_mesh.get_coordinate() is None:
        return []
    local, runs = local_tensor(tensor), _placements.local_runs(tensor)
    _check_memory(local)
    shape = [sum(map(len, each)) for each in runs]
    if not local.numel() and not math.prod(shape):
        return []
    if (list(local.shape), local.dtype) != (shape, tensor.dtype):
        raise OSError(
            errno.EINVAL,
            f"its placements give this rank {dtype_name(tensor)} of shape {shape}, but its local"
            f" tensor is {dtype_name(local)} of shape {list(local.shape)}",
        )
    starts = [itertools.accumulate(map(len, each[:-1]), initial=0) for each in runs]
    pieces = []
    for spans, at in zip(itertools.product(*runs), itertools.product(*starts), strict=True):
        box = Box(tuple(span.start for span in spans), tuple(map(len, spans)))
        pieces.append((box, local.detach()[Box(at, box.sizes).within(whole(shape))]))
    return pieces


def local_pieces(step: str, name: str, tensor: Any) -> list[tuple[Box, torch.Tensor]]:
    """What this rank has of a tensor, in memory that is checked to be there. None is empty."""
    try:
        if is_distributed(tensor):
            return _shards(tensor)
        _check_memory(tensor)
    except OSError as error:
        raise _errors.about(step, name, error) from None
    return [(whole(tensor.shape), tensor)] if tensor.numel() else []


def digest(piece: torch.Tensor, is_sampled: bool) -> str:
    """A hash of the elements, or of the same few on every rank, whatever their layout."""
    piece = piece.detach().resolve_conj().resolve_neg()
    piece = torch.view_as_real(piece) if piece.is_complex() else piece
    bits = piece.view(_INTEGERS[piece.element_size()])
    if is_sampled and bits.numel() > _SAMPLES:
        positions = torch.arange(_SAMPLES, device=bits.device) * _SAMPLE_STRIDE
        bits = bits.take(positions % bits.numel())
    bits = bits.cpu().contiguous()
    memory = (ctypes.c_char * bits.nbytes).from_address(bits.data_ptr())
    return hashlib.sha256(memory).hexdigest()[:32]


def identity(tensor: torch.Tensor) -> tuple[object, ...]:
    """Equal for tensors that are tied."""
    lazy = tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), lazy
