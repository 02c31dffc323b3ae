"""Which positions of a DTensor a rank has, worked out from its placements.

PyTorch's own answer, for checkpoints, is one box, and is wrong for a strided shard.
"""

import itertools
import math
import operator
from typing import Any, NamedTuple

Runs = list[range]  # positions along one dimension, in the order of the local tensor
KNOWN = ("Replicate", "Shard", "_StridedShard")


class _Cut(NamedTuple):
    """A dimension is split into `groups`, and a rank has chunk `position` of `ranks` of each."""

    groups: int
    ranks: int
    position: int


def _chunk(runs: Runs, count: int, number: int) -> Runs:
    """As torch.chunk() splits, with empty chunks at the end."""
    size = -(-sum(map(len, runs)) // count)
    start, taken = size * number, []
    for run in runs:
        if part := run[max(start, 0) : max(start + size, 0)]:
            taken.append(part)
        start -= len(run)
    return taken


def _apply(runs: Runs, cut: _Cut) -> Runs:
    groups = (_chunk(runs, cut.groups, group) for group in range(cut.groups))
    return [run for group in groups for run in _chunk(group, cut.ranks, cut.position)]


def _reordered(cuts: list[_Cut]) -> list[_Cut]:
    """A split factor that is the size of later mesh dimensions means that those were cut first.

    FSDP over tensor parallelism says so in this way. With uneven sizes, the order matters.
    """
    order: list[_Cut] = []
    for cut in reversed(cuts):
        groups = [*itertools.accumulate((each.ranks for each in order), operator.mul, initial=1)]
        if cut.groups not in groups:
            return cuts
        order.insert(groups.index(cut.groups), cut._replace(groups=1))
    return order


def _joined(runs: Runs) -> Runs:
    joined: Runs = []
    for run in runs:
        is_next = joined and joined[-1].stop == run.start
        joined.append(range(joined.pop().start, run.stop) if is_next else run)
    return joined


def local_runs(tensor: Any) -> list[Runs]:
    """For each dimension. The rank must be in the mesh, and the placements all KNOWN."""
    mesh = tensor.device_mesh
    cuts: list[list[_Cut]] = [[] for _ in tensor.shape]
    for each, ranks, position in zip(
        tensor.placements, mesh.shape, mesh.get_coordinate(), strict=True
    ):
        if not each.is_replicate():
            cuts[each.dim].append(_Cut(int(getattr(each, "split_factor", 1)), ranks, position))
    may_reorder = getattr(tensor._spec, "use_strided_shard_as_shard_order", True)
    result = []
    for size, own in zip(tensor.shape, cuts, strict=True):
        runs = [range(size)]
        for cut in _reordered(own) if may_reorder else own:
            runs = _apply(runs, cut)
        result.append(_joined(runs))
    return result


def shard_count(tensor: Any) -> int:
    places = zip(tensor.placements, tensor.device_mesh.shape, strict=True)
    return math.prod(ranks for each, ranks in places if not each.is_replicate())
