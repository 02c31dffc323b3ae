"""Publishing a state dict, from one rank or many."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from tensorfs import Connection, _errors
from tensorfs._arguments import Device, Step, step_name
from tensorfs._weights import _drafts, _trees
from tensorfs._weights._boxes import Box
from tensorfs._weights._drafts import Draft, Terms
from tensorfs._weights._versions import Entry
from tensorfs.torch import _pieces, _placements


def _converted(piece: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return piece if dtype == piece.dtype else piece.detach().to(dtype)


def _add_entry(
    draft: Draft, floats: torch.dtype | None, name: str, shape: Sequence[int], like: torch.Tensor
) -> torch.dtype:
    dtype = floats if floats and like.is_floating_point() and like.itemsize > 1 else like.dtype
    entry = Entry(dtype=str(dtype).removeprefix("torch."), shape=list(shape), pieces=[])
    _drafts.add_entry(draft, name, entry)
    return dtype


def add_local_piece(
    draft: Draft,
    floats: torch.dtype | None,
    name: str,
    shape: Sequence[int],
    box: Box,
    piece: torch.Tensor,
) -> None:
    """For a caller that knows by itself where a plain tensor lies in the whole."""
    if box.elements != piece.numel() or (box.elements and box.sizes != piece.shape):
        message = f"its placements give this rank {list(box.sizes)}, not {list(piece.shape)}"
        raise _errors.invalid(f"step {draft.step}, key {name!r}: {message}")
    dtype = _add_entry(draft, floats, name, shape, piece)
    for _, checked in _pieces.local_pieces(draft.step, name, piece):
        _drafts.add_piece(draft, name, 0, box, name, partial(_converted, checked, dtype))


def _add_tensor(draft: Draft, floats: torch.dtype | None, name: str, tensor: torch.Tensor) -> None:
    pieces = _pieces.local_pieces(draft.step, name, tensor)
    dtype = _add_entry(draft, floats, name, tensor.shape, tensor)
    shards = _placements.shard_count(tensor) if _pieces.is_distributed(tensor) else 1
    for number, (box, piece) in enumerate(pieces):
        if shards < draft.part["by"]["size"]:
            _drafts.add_digests(draft, name, box, partial(_pieces.content, piece))
        if _pieces.is_first_replica(tensor):
            source = partial(_converted, piece, dtype)
            _drafts.add_piece(draft, name, number, box, _pieces.identity(piece), source)


def lay_out(draft: Draft, state: Mapping[Any, Any], dtype: torch.dtype | None = None) -> None:
    """Adds to the part, and to the pieces that are to be published."""
    _drafts.lay_out(draft, state, torch.Tensor, partial(_add_tensor, draft, dtype))


def _run_of_process_group(rank: int, size: int) -> str | None:
    """Through the group's store and not a collective, since no rank waits for another."""
    if size == 1 or not dist.is_initialized():
        return None
    if (rank, size) != (dist.get_rank(), dist.get_world_size()):
        return None
    store = dist.distributed_c10d._get_default_store()
    try:
        return store.compare_set("tensorfs/run", "", secrets.token_hex(8)).decode()
    except (dist.DistError, OSError):
        return None  # the rank that served the store has finished already


def _is_spread(state: object) -> bool:
    return any(
        _pieces.is_distributed(v) and v.device_mesh.size() > 1 for _, v in _trees.walk(state)
    )


def drafted(
    fs: Connection, step: str, state: object, ranks: tuple[int, int, str | None], terms: Terms
) -> AbstractContextManager[Draft]:
    """Takes from torch.distributed what the caller left out of the rank, the size and the run."""
    rank, size, run = ranks
    if not isinstance(state, Iterable) or isinstance(state, (torch.Tensor, torch.nn.Module)):
        raise _errors.invalid(f"step {step}: a {type(state).__name__} is not a state dict")
    if size == 1 and _is_spread(state):
        rank, size = dist.get_rank(), dist.get_world_size()
    return _drafts.drafted(fs, step, rank, size, run or _run_of_process_group(rank, size), terms)


def put_state_dict(
    fs: Connection,
    step: Step,
    state: Mapping[Any, Any] | Iterable[tuple[str, Any]],
    rank: int = 0,
    size: int = 1,
    *,
    version: int | None = None,
    run: str | None = None,
    delta: bool = False,
    verify: bool = False,
    keep: int = 1,
    update: bool = False,
    dtype: torch.dtype | None = None,
    device: Device = None,
    timeout: float | None = None,
) -> int:
    """Publishes this rank's part of the next version, and returns that version's number.

    Readers see the version once the last of `size` ranks has done so; no rank waits for another.
    With DTensors, `rank` and `size` default to those of torch.distributed.

    Parts with different `run`s never join. Ranks that are the default process group agree on one
    by themselves; others should give one that is new at each start of the job.

    With `delta`, a node that has read the last version is sent only what has changed. Tensors that
    several ranks give are compared by a sample, or with `verify` by every byte. `keep` is how many
    versions stay readable, `update` takes the other names from the last version, and `dtype`
    converts floats.

    Pairs of a name and a tensor are published one by one, each before the next is asked for.
    """
    step, terms = step_name(step), Terms(version, timeout, verify, delta, keep, update)
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise _errors.invalid(f"dtype= is one of PyTorch's floats, and not {dtype!r}")
    with drafted(fs, step, state, (rank, size, run), terms) as draft:
        for batch in [state] if isinstance(state, Mapping) else (dict([pair]) for pair in state):
            lay_out(draft, batch, dtype)
            _drafts.put_pieces(fs, draft, device)
    return draft.version
