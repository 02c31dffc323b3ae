"""Tensors that are fetched when they are used, and then only as far as they are used.

An engine's loader takes whole tensors, cuts out its rank's part and copies that. Given one of
these, it does the cutting on a tensor with no memory, and the copy tells which part to fetch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tensorfs._weights import _boxes
from tensorfs._weights._boxes import Box

_CPU = torch.device("cpu")

Read = Callable[[Box, torch.Tensor], None]  # fills a tensor with that part of the whole


@dataclass
class _Origin:
    """What all the views of one tensor share."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    read: Read
    whole: torch.Tensor | None = None  # from the first write on, which every view must see

    def fetch(self, box: Box) -> torch.Tensor:
        """All of the tensor, of which only that part is filled. The rest is never touched."""
        if self.whole is not None:
            return self.whole
        memory = torch.empty(self.shape, dtype=self.dtype, device="cpu")
        self.read(box, memory[box.within(_boxes.whole(self.shape))])
        return memory


def _position(offset: int, shape: Sequence[int]) -> list[int]:
    return [offset // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


def _box_around(view: torch.Tensor, shape: Sequence[int]) -> Box:
    """A part of a dense tensor that has all the elements of a view of it."""
    if not view.numel():
        return Box((0,) * len(shape), (0,) * len(shape))
    first = last = _position(int(view.storage_offset()), shape)
    for size, stride in zip(view.shape, view.stride(), strict=True):
        last = [at + (size - 1) * by for at, by in zip(last, _position(stride, shape), strict=True)]
    if any(at >= size for at, size in zip(last, shape, strict=True)):
        return _boxes.whole(shape)  # it runs on from one row into the next
    return Box(tuple(first), tuple(end + 1 - at for at, end in zip(first, last, strict=True)))


def _written(func: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
    for argument in func._schema.arguments:
        if argument.alias_info and argument.alias_info.is_write:
            yield from tree_leaves(given.get(argument.name))


class LazyTensor(torch.Tensor):
    """A view of it is lazy too. Any other operation runs on the elements, which it fetches."""

    _origin: _Origin
    _view: torch.Tensor  # of a dense tensor on the meta device

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, origin: _Origin, view: torch.Tensor) -> "LazyTensor":
        self: LazyTensor = torch.Tensor._make_wrapper_subclass(
            cls, view.shape, view.stride(), view.storage_offset(), dtype=view.dtype, device=_CPU
        )
        self._origin, self._view = origin, view
        return self

    def _box(self) -> Box:
        is_plain = self.dtype == self._origin.dtype
        shape = self._origin.shape
        return _box_around(self._view, shape) if is_plain else _boxes.whole(shape)

    def elements(self) -> torch.Tensor:
        memory, view = self._origin.fetch(self._box()), self._view
        typed = torch.empty(0, dtype=view.dtype, device="cpu")
        return typed.set_(
            memory.untyped_storage(), view.storage_offset(), view.shape, view.stride()
        )

    def _copy_into(self, target: torch.Tensor) -> bool:
        """With no copy on the way. False if this is not simply a box of the target's kind."""
        if target.is_meta:
            return True
        origin, box = self._origin, self._box()
        dense = torch.empty(origin.shape, device="meta").stride()
        is_box = (box.sizes, dense, origin.dtype) == (self.shape, self.stride(), self.dtype)
        is_like = (target.shape, target.dtype) == (self.shape, self.dtype)
        if is_box and is_like and origin.whole is None:
            origin.read(box, target.data)
            return True
        return False

    def _views(self, func: Any, args: Any, kwargs: Any) -> Any:
        views = func(self._view, *args[1:], **kwargs)
        if any(view.is_conj() or view.is_neg() for view in tree_leaves(views)):
            return func(self.elements(), *args[1:], **kwargs)
        return tree_map_only(torch.Tensor, lambda view: LazyTensor(self._origin, view), views)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Such as reshape(), which is a view or a copy as the case may be.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if func.is_view and isinstance(args[0], cls):
            return args[0]._views(func, args, kwargs)
        is_load = func is torch.ops.aten.copy_.default and not isinstance(args[0], cls)
        if is_load and args[1]._copy_into(args[0]):
            return args[0]
        written = [each for each in _written(func, args, kwargs) if isinstance(each, cls)]
        if written and torch.Tag.inplace_view in func.tags:
            raise TypeError(f"{func} cannot reshape a tensor that is still to be fetched")
        for each in written:
            each._origin.whole = each._origin.fetch(_boxes.whole(each._origin.shape))
        args, kwargs = tree_map_only(cls, cls.elements, (args, kwargs))
        return func(*args, **kwargs)


def lazy(shape: Sequence[int], dtype: torch.dtype, read: Read) -> LazyTensor:
    view = torch.empty(shape, dtype=dtype, device="meta")
    return LazyTensor(_Origin(tuple(shape), dtype, read), view)
