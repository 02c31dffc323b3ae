"""Reading one whole version of a state dict, however it was sharded."""

import errno
import functools
import math
import operator
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from tensorfs import Connection, Group, _abi, _core, _errors
from tensorfs._arguments import Device, Step, options, step_name
from tensorfs._batches import plan_read
from tensorfs._weights import _boxes
from tensorfs._weights._boxes import Box
from tensorfs._weights._choosing import PARTLY_WRITTEN, Choice, chosen, has_written, read_chosen
from tensorfs._weights._manifests import find_entry, outline_of, sources_of
from tensorfs._weights._trees import with_tensors
from tensorfs._weights._versions import Deadline, Entry, Manifest
from tensorfs.torch import _pieces
from tensorfs.torch._destinations import Destination, Out

_NAMES_SHOWN = 8

Indexes = Mapping[str, slice | tuple[slice, ...]]


class StateDict(dict[Any, Any]):
    """A state dict, and the `version` that it is of."""

    version: int


def _result(manifest: Manifest, items: Mapping[Any, Any]) -> StateDict:
    state = StateDict(items)
    state.version = manifest["version"]
    return state


def _choice(after: int | None, version: int | None, group: Any) -> Choice:
    def gather(own: int) -> list[int]:
        numbers = [own] * dist.get_world_size(group)
        dist.all_gather_object(numbers, own, group)
        return numbers

    return Choice(after, version, group if group is None or isinstance(group, Group) else gather)


def dtype_of(entry: Entry) -> torch.dtype:
    if not hasattr(torch, entry["dtype"]):
        raise _errors.make(errno.ENOTSUP, f"this PyTorch has no dtype {entry['dtype']}")
    dtype: torch.dtype = getattr(torch, entry["dtype"])
    return dtype


def _window(step: str, name: str, entry: Entry, indexes: Indexes | None) -> Box:
    """The part of a tensor that is asked for."""
    if not indexes or name not in indexes:
        return _boxes.whole(entry["shape"])
    try:
        return _boxes.sliced(entry["shape"], indexes[name])
    except OSError as error:
        raise _errors.about(step, name, error) from None


def _refuse_stray(step: str, indexes: Indexes | None, names: Iterable[str]) -> None:
    for stray in set(indexes or ()).difference(names):
        raise _errors.invalid(f"step {step}: index= has {stray!r}, which is not a tensor here")


def moves_of(
    entry: Entry, window: Box, pieces: list[tuple[Box, torch.Tensor]]
) -> Iterator[tuple[str, Any, Any]]:
    """Each key that has some of those pieces of a window, the index into it, and its target."""
    for box, local in pieces:
        wanted = Box(tuple(map(operator.add, box.offsets, window.offsets)), box.sizes)
        for key, index, both in sources_of(entry, wanted):
            yield key, index, local if both == wanted else local.detach()[both.within(wanted)]


@dataclass
class _Moves:
    """The items of one batch. Tied tensors are moved once."""

    keys: list[str] = field(default_factory=list)
    into: list[torch.Tensor] = field(default_factory=list)
    indexes: list[bytes | None] = field(default_factory=list)
    of_name: dict[str, list[int]] = field(default_factory=dict)
    casts: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)  # to, and from


def _plan(
    step: str,
    manifest: Manifest,
    out: Mapping[str, Any],
    indexes: Indexes | None = None,
    may_cast: bool = False,
) -> _Moves:
    moves, numbers = _Moves(), dict[object, int]()
    for name, tensor in out.items():
        entry, pieces = find_entry(step, manifest, name), _pieces.local_pieces(step, name, tensor)
        window, dtype = _window(step, name, entry, indexes), _pieces.dtype_name(tensor)
        is_cast = dtype != entry["dtype"]
        if window.sizes != tuple(tensor.shape) or (is_cast and not may_cast):
            raise _errors.invalid(
                f"step {step}, key {name!r}: it is {entry['dtype']} of shape {list(window.sizes)},"
                f" but the destination is {dtype} of shape {list(tensor.shape)}; make them agree"
            )
        own = moves.of_name[name] = []
        for key, index, into in moves_of(entry, window, pieces):
            own.append(numbers.setdefault((key, index, _pieces.identity(into)), len(numbers)))
            if len(numbers) > len(moves.keys):
                if is_cast:
                    moves.casts.append((into, into.new_empty(into.shape, dtype=dtype_of(entry))))
                moves.keys.append(key)
                moves.into.append(moves.casts[-1][1] if is_cast else into)
                moves.indexes.append(index)
    return moves


def _fill(fs: Connection, step: str, moves: _Moves, deadline: Deadline) -> None:
    """Writes nothing until every byte is on this node."""
    for device in None, "cpu":
        terms = (deadline.left(), device, _abi.ALL_OR_NONE | _abi.NO_WAIT, None)
        try:
            fs._attach().run(*plan_read(step, moves.keys, moves.into, moves.indexes, None, terms))
            return
        except _errors.PoolFullError as error:
            # A GPU may have no room for the model twice.
            _errors.take_results(error)
            if device or not any(into.is_cuda for into in moves.into):
                raise


def _holds_exactly(dtype: torch.dtype, values: torch.Tensor) -> bool:
    """The way back alone misses a change of sign, and the wide floats alone miss low bits."""
    converted, wide = values.to(dtype), torch.complex128
    is_reversible = torch.equal(converted.to(values.dtype), values)
    return is_reversible and torch.equal(converted.to(wide), values.to(wide))


def _refuse_lossy_casts(
    fs: Connection,
    step: str,
    manifest: Manifest,
    out: Mapping[str, Any],
    how: tuple[Indexes | None, Deadline],
) -> None:
    """Reads what is to be cast to integers ahead of the rest, so that `out` is still untouched."""
    for name, tensor in out.items():
        dtype = _pieces.dtype_name(tensor)
        is_inexact = tensor.is_floating_point() or tensor.is_complex()
        if is_inexact or dtype == manifest["tensors"][name]["dtype"]:
            continue
        moves = _plan(step, manifest, {name: tensor}, how[0], may_cast=True)
        _fill(fs, step, moves, how[1])
        if not all(_holds_exactly(tensor.dtype, arrived) for _, arrived in moves.casts):
            message = f"it has values that {dtype} cannot hold"
            raise _errors.about(step, name, OSError(errno.ERANGE, message))


def _name_whole(error: BaseException, moves: _Moves) -> None:
    """The library names pieces, and the caller knows only the state dict's names."""
    results = _errors.take_results(error)
    arrived = {number for number, result in enumerate(results) if result is None}
    whole = [name for name, own in moves.of_name.items() if arrived and arrived.issuperset(own)]
    vars(error)["whole"] = whole
    if isinstance(error, OSError) and has_written(error):
        cause = str(error.strerror).partition(PARTLY_WRITTEN)[0]
        shown = [*map(repr, whole[:_NAMES_SHOWN]), *["..."] * (len(whole) > _NAMES_SHOWN)]
        error.strerror = (
            f"{cause}{PARTLY_WRITTEN}, with {len(whole)} of {len(moves.of_name)} tensors whole"
            f"{': ' if whole else ''}{', '.join(shown)}"
        )
        error.args = error.errno, error.strerror


def _stream(fs: Connection, step: str, moves: _Moves, budget: int, deadline: Deadline) -> None:
    """Writes nothing until every piece is found to fit, and then each byte as it arrives."""
    terms = (deadline.left(), None, _abi.NO_WAIT, None)
    batch = plan_read(step, moves.keys, moves.into, moves.indexes, None, terms, budget)
    try:
        fs._attach().run(*batch)
    except BaseException as error:
        _name_whole(error, moves)
        raise


def _allocate(entries: Mapping[str, Entry], device: Device) -> dict[str, torch.Tensor]:
    """Names with the same pieces get the same tensor."""
    distinct = {repr(entry): entry for entry in entries.values()}
    tensors = {
        text: torch.empty(entry["shape"], dtype=dtype_of(entry), device=device)
        for text, entry in distinct.items()
    }
    return {name: tensors[repr(entry)] for name, entry in entries.items()}


def _fetch(
    fs: Connection,
    step: str,
    manifest: Manifest,
    names: Iterable[str],
    how: tuple[bool, Device, Deadline],
) -> dict[str, Any]:
    """New tensors, or views where a tensor is one piece. Tied ones come back tied."""
    may_view, device, deadline = how
    entries = {name: find_entry(step, manifest, name) for name in names}
    keys = {name: e["pieces"][0][0] for name, e in entries.items() if len(e["pieces"]) == 1}
    distinct, op = list(dict.fromkeys(keys.values())), _abi.VIEW if may_view else _abi.CLONE
    # A piece that has gone never comes back, so none is waited for.
    terms = options(deadline.left(), None, device, _abi.NO_WAIT)
    try:
        got = fs._attach().run(op, step, distinct, None, None, None, terms)
    except BaseException as error:
        _errors.take_results(error)
        raise
    tensors = {key: tensor.torch() for key, tensor in zip(distinct, got, strict=True)}
    joined = _allocate({name: e for name, e in entries.items() if name not in keys}, device)
    if joined:
        _fill(fs, step, _plan(step, manifest, joined), deadline)
    return {name: tensors[keys[name]] if name in keys else joined[name] for name in entries}


def _fetch_slices(
    fs: Connection, step: str, manifest: Manifest, indexes: Indexes, how: tuple[Device, Deadline]
) -> dict[str, Any]:
    tensors = {}
    for name in indexes:
        entry = find_entry(step, manifest, name)
        shape = _window(step, name, entry, indexes).sizes
        tensors[name] = torch.empty(shape, dtype=dtype_of(entry), device=how[0])
    _fill(fs, step, _plan(step, manifest, tensors, indexes), how[1])
    return tensors


def _read_new(
    fs: Connection, step: str, choice: Choice, how: tuple[bool, Device, Deadline]
) -> StateDict:
    def read(manifest: Manifest) -> StateDict:
        tensors = _fetch(fs, step, manifest, manifest["tensors"], how)
        return _result(manifest, with_tensors(outline_of(manifest), tensors))

    return read_chosen(fs, step, choice, how[2], read)


def get_state_dict(
    fs: Connection,
    step: Step,
    out: Out | None = None,
    after: int | None = None,
    *,
    version: int | None = None,
    group: Any = None,
    index: Indexes | None = None,
    cast: bool = False,
    budget: int | None = None,
    device: Device = None,
    timeout: float | None = None,
) -> StateDict:
    """Waits for a version after `after`, and reads the newest. The result has its `version`.

    The tensors of `out` are filled in place, each DTensor with this rank's shard. After an error
    they are untouched. A module is also given its extra state. Without `out`, the tensors are new
    ones on `device`.

    `version` reads exactly that one. The ranks of a `group`, PyTorch's or tensorfs's, all call and
    get the same one. `index` has slices for some names, and `cast` converts to the dtypes of `out`.

    With a `budget`, it streams into `out` through at most so many bytes of pool. An error may then
    say that `out` is partly written, and its `whole` has the names that were filled.
    """
    name, deadline, choice = step_name(step), Deadline(timeout), _choice(after, version, group)
    if out is None and (index or cast):
        raise _errors.invalid(f"step {name}: index= and cast= need out=")
    if cast and budget is not None:
        raise _errors.invalid(f"step {name}: cast= needs a second copy, so it takes no budget=")

    def fill(out: Destination, manifest: Manifest) -> StateDict:
        _refuse_stray(name, index, out.tensors)
        moves, extra = _plan(name, manifest, out.tensors, index, cast), out.names_to_fetch(manifest)
        fetched = _fetch(fs, name, manifest, extra, (False, device, deadline)) if extra else {}
        if moves.casts:
            _refuse_lossy_casts(fs, name, manifest, out.tensors, (index, deadline))
        out.warn_of_stale(manifest)
        out.mark_changed()
        if budget is None:
            _fill(fs, name, moves, deadline)
        else:
            _stream(fs, name, moves, budget, deadline)
        with torch.inference_mode():  # the one mode in which any tensor may be written
            for into, arrived in moves.casts:
                into.copy_(arrived)
        return _result(manifest, out.finish(manifest, fetched))

    try:
        if budget is not None:
            # An empty batch refuses a bad budget now, and not after a long wait.
            fs.get_many(name, [], out=None if out is None else [], budget=budget, timeout=timeout)
        if out is None:
            return _read_new(fs, name, choice, (False, device, deadline))
        read = functools.partial(fill, Destination(name, out))
        return read_chosen(fs, name, choice, deadline, read)
    except BaseException as error:
        if budget is not None:
            vars(error).setdefault("whole", [])
        raise


def view_state_dict(
    fs: Connection,
    step: Step,
    after: int | None = None,
    *,
    version: int | None = None,
    group: Any = None,
    device: Device = None,
    timeout: float | None = None,
) -> StateDict:
    """As get_state_dict(), without a copy: writing to one of its tensors crashes the process."""
    return _read_new(
        fs, step_name(step), _choice(after, version, group), (True, device, Deadline(timeout))
    )


def _in_groups(manifest: Manifest, limit: int) -> Iterator[list[str]]:
    names: list[str] = []
    total = 0
    for name, entry in manifest["tensors"].items():
        size = math.prod(entry["shape"]) * _core.DTYPES[_abi.DTYPE_NUMBERS[entry["dtype"]]][1]
        if names and total + size > limit:
            yield names
            names, total = [], 0
        names.append(name)
        total += size
    yield names


class StateIterator(Iterator[tuple[str, torch.Tensor]]):
    """The names and tensors of one `version`, which is kept until this ends or is closed."""

    def __init__(self, items: Generator[Any, None, None]) -> None:
        self._items = items
        self.version: int = next(items)

    def __next__(self) -> tuple[str, torch.Tensor]:
        item: tuple[str, torch.Tensor] = next(self._items)
        return item

    def close(self) -> None:
        self._items.close()


def iter_state_dict(
    fs: Connection,
    step: Step,
    after: int | None = None,
    *,
    version: int | None = None,
    group: Any = None,
    index: Indexes | None = None,
    budget: int = 1 << 30,
    device: Device = None,
    timeout: float | None = None,
) -> StateIterator:
    """Waits as get_state_dict() does, and then yields tensors that are yours to keep.

    Each is whole, unless `index` has slices for its name.

    It holds at most `budget` bytes at a time, or twice one tensor if that is more. `timeout` is
    for the wait, and again for each batch.
    """
    name, choice = step_name(step), _choice(after, version, group)

    def items() -> Generator[Any, None, None]:
        with chosen(fs, name, choice, Deadline(timeout)) as manifest:
            _refuse_stray(name, index, manifest["tensors"])
            yield manifest["version"]
            # A tensor is in the pool, too, while it is being copied out.
            for names in _in_groups(manifest, budget // 2):
                slices = {each: index[each] for each in names if index and each in index}
                rest, deadline = [each for each in names if each not in slices], Deadline(timeout)
                tensors = _fetch(fs, name, manifest, rest, (False, device, deadline))
                if slices:
                    tensors |= _fetch_slices(fs, name, manifest, slices, (device, deadline))
                yield from ((each, tensors.pop(each)) for each in names)

    return StateIterator(items())
