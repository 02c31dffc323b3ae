"""Boxes within a global tensor: which of them a rank has, and where two of them meet."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch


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


def local_pieces(name: str, tensor: Any) -> list[tuple[Box, torch.Tensor]]:
    """What this rank has of a tensor, by the protocol that PyTorch's own checkpoints use."""
    if not is_distributed(tensor):
        return [(whole(tensor.shape), tensor)]
    from torch.distributed.checkpoint.metadata import MetadataIndex

    tensor = tensor.detach()
    chunks = [] if tensor.device_mesh.get_coordinate() is None else tensor.__create_chunk_list__()
    return [
        (
            Box(tuple(chunk.offsets), tuple(chunk.sizes)),
            tensor.__get_tensor_shard__(MetadataIndex(name, chunk.offsets, number)),
        )
        for number, chunk in enumerate(chunks)
    ]


def identity(tensor: torch.Tensor) -> tuple[object, ...]:
    """Equal for tensors that are tied."""
    if tensor.layout != torch.strided:
        return (id(tensor),)  # it has no address, and is refused by name later
    lazy = tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), lazy
