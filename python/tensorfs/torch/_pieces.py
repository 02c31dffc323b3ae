"""The pieces that a rank has of a PyTorch tensor."""

import ctypes
import errno
import itertools
import math
import sys
from typing import Any

import torch

from tensorfs import _abi, _errors
from tensorfs._weights._boxes import Box, whole
from tensorfs._weights._drafts import SAMPLE_STRIDE, SAMPLES
from tensorfs.torch import _placements

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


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


def content(piece: torch.Tensor, is_sampled: bool) -> memoryview:
    """The bytes of the elements, or of the same few on every rank, whatever their layout."""
    piece = piece.detach().resolve_conj().resolve_neg()
    piece = torch.view_as_real(piece) if piece.is_complex() else piece
    bits = piece.view(_INTEGERS[piece.element_size()])
    if is_sampled and bits.numel() > SAMPLES:
        positions = torch.arange(SAMPLES, device=bits.device) * SAMPLE_STRIDE
        bits = bits.take(positions % bits.numel())
    bits = bits.cpu().contiguous()
    memory = (ctypes.c_char * bits.nbytes).from_address(bits.data_ptr())
    vars(memory)["owner"] = bits
    return memoryview(memory)


def identity(tensor: torch.Tensor) -> tuple[object, ...]:
    """Equal for tensors that are tied."""
    lazy = tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), lazy
