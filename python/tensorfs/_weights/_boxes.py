"""Boxes within a global tensor: where two of them meet, and whether some make up the whole."""

import errno
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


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
