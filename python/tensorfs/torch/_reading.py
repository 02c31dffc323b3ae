"""Reading one whole version of a state dict, however it was sharded."""

import errno
import functools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorfs import Connection, _abi, _core, _errors
from tensorfs._arguments import Device, Step, options, pack_index, step_name
from tensorfs._batches import plan_read
from tensorfs.torch import _pieces, _versions
from tensorfs.torch._destinations import Destination, Out, outline_of, with_tensors
from tensorfs.torch._pieces import Box
from tensorfs.torch._versions import Deadline, Entry, Manifest

_PARTLY_WRITTEN = "; the destination is partly written"  # as the library says it
_NAMES_SHOWN = 8


class StateDict(dict[Any, Any]):
    """A state dict, and the `version` that it is of."""

    version: int


def _result(manifest: Manifest, items: Mapping[Any, Any]) -> StateDict:
    state = StateDict(items)
    state.version = manifest["version"]
    return state


def _find_entry(step: str, manifest: Manifest, name: str) -> Entry:
    where = f"step {step}, key {name!r}: version {manifest['version']}"
    entry = manifest["tensors"].get(name)
    if entry is None:
        raise _errors.make(errno.ENOENT, f"{where} has no such tensor")
    if not _pieces.tile([Box(tuple(at), tuple(n)) for _, at, n in entry["pieces"]], entry["shape"]):
        raise _errors.invalid(f"{where} has pieces that overlap or leave gaps; publish it again")
    return entry


def _check_fit(step: str, name: str, entry: Entry, tensor: torch.Tensor) -> None:
    where = f"step {step}, key {name!r}"
    dtype, shape = _pieces.dtype_name(tensor), list(tensor.shape)
    if (entry["dtype"], entry["shape"]) != (dtype, shape):
        raise _errors.invalid(
            f"{where}: it is {entry['dtype']} of shape {entry['shape']}, but the destination is"
            f" {dtype} of shape {shape}; make them agree"
        )


def _moves(
    step: str, name: str, entry: Entry, tensor: torch.Tensor
) -> Iterator[tuple[str, Any, Any]]:
    """Each key that has some of this rank's tensor, the index into it, and where that goes."""
    pieces = _pieces.local_pieces(step, name, tensor)
    _check_fit(step, name, entry, tensor)
    for wanted, local in pieces:
        for key, offsets, sizes in entry["pieces"]:
            stored = Box(tuple(offsets), tuple(sizes))
            both = stored if stored == wanted else stored.meet(wanted)
            if both.elements:
                index = None if both == stored else pack_index(both.within(stored))
                yield key, index, local if both == wanted else local.detach()[both.within(wanted)]


@dataclass
class _Moves:
    """The items of one batch. Tied tensors are moved once."""

    keys: list[str] = field(default_factory=list)
    into: list[torch.Tensor] = field(default_factory=list)
    indexes: list[bytes | None] = field(default_factory=list)
    of_name: dict[str, list[int]] = field(default_factory=dict)


def _plan(step: str, manifest: Manifest, out: Mapping[str, Any]) -> _Moves:
    moves, numbers = _Moves(), dict[object, int]()
    for name, tensor in out.items():
        own = moves.of_name[name] = []
        for key, index, into in _moves(step, name, _find_entry(step, manifest, name), tensor):
            own.append(numbers.setdefault((key, index, _pieces.identity(into)), len(numbers)))
            if len(numbers) > len(moves.keys):
                moves.keys.append(key)
                moves.into.append(into)
                moves.indexes.append(index)
    return moves


def _fill(fs: Connection, step: str, moves: _Moves, deadline: Deadline) -> None:
    """Writes nothing until every byte is on this node."""
    for landing in None, "cpu":
        terms = (deadline.left(), landing, _abi.ALL_OR_NONE | _abi.NO_WAIT, None)
        try:
            fs._attach().run(*plan_read(step, moves.keys, moves.into, moves.indexes, None, terms))
            return
        except _errors.PoolFullError as error:
            # A GPU may have no room for the model twice.
            _errors.take_results(error)
            if landing or not any(into.is_cuda for into in moves.into):
                raise


def _has_written(error: BaseException) -> bool:
    return isinstance(error, OSError) and _PARTLY_WRITTEN in str(error.strerror)


def _name_whole(error: BaseException, moves: _Moves) -> None:
    """The library names pieces, and the caller knows only the state dict's names."""
    results = _errors.take_results(error)
    landed = {number for number, result in enumerate(results) if result is None}
    whole = [name for name, own in moves.of_name.items() if landed and landed.issuperset(own)]
    vars(error)["whole"] = whole
    if isinstance(error, OSError) and _has_written(error):
        cause = str(error.strerror).partition(_PARTLY_WRITTEN)[0]
        shown = [*map(repr, whole[:_NAMES_SHOWN]), *["..."] * (len(whole) > _NAMES_SHOWN)]
        error.strerror = (
            f"{cause}{_PARTLY_WRITTEN}, with {len(whole)} of {len(moves.of_name)} tensors whole"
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
        text: torch.empty(entry["shape"], dtype=getattr(torch, entry["dtype"]), device=device)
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
    entries = {name: _find_entry(step, manifest, name) for name in names}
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


def _read_newest(
    fs: Connection,
    step: str,
    after: int | None,
    deadline: Deadline,
    read: Callable[[Manifest], Mapping[str, Any]],
) -> StateDict:
    """Waits on if the version is withdrawn under it, as long as nothing has been written."""
    while True:
        with _versions.pinned(fs, step, after, deadline) as manifest:
            try:
                return _result(manifest, read(manifest))
            except _versions.GONE as error:
                if _has_written(error) or not _versions.is_withdrawn(fs, step, manifest):
                    raise


def _read_new(
    fs: Connection, step: str, after: int | None, how: tuple[bool, Device, Deadline]
) -> StateDict:
    def read(manifest: Manifest) -> dict[Any, Any]:
        tensors = _fetch(fs, step, manifest, manifest["tensors"], how)
        return with_tensors(outline_of(manifest), tensors)

    return _read_newest(fs, step, after, how[2], read)


def get_state_dict(
    fs: Connection,
    step: Step,
    out: Out | None = None,
    after: int | None = None,
    *,
    budget: int | None = None,
    device: Device = None,
    timeout: float | None = None,
) -> StateDict:
    """Waits for a version after `after`, and reads the newest. The result has its `version`.

    The tensors of `out` are filled in place, each DTensor with this rank's shard. After an error
    they are untouched. A module is also given its extra state. Without `out`, the tensors are new
    ones on `device`.

    With a `budget`, it streams into `out` through at most so many bytes of pool. An error may then
    say that `out` is partly written, and its `whole` has the names that did land.
    """
    name, deadline = step_name(step), Deadline(timeout)

    def fill(out: Destination, manifest: Manifest) -> Mapping[Any, Any]:
        moves, extra = _plan(name, manifest, out.tensors), out.names_to_fetch(manifest)
        fetched = _fetch(fs, name, manifest, extra, (False, device, deadline)) if extra else {}
        out.warn_of_stale(manifest)
        out.mark_changed()
        if budget is None:
            _fill(fs, name, moves, deadline)
        else:
            _stream(fs, name, moves, budget, deadline)
        return out.finish(manifest, fetched)

    try:
        if budget is not None:
            # An empty batch refuses a bad budget now, and not after a long wait.
            fs.get_many(name, [], out=None if out is None else [], budget=budget, timeout=timeout)
        if out is None:
            return _read_new(fs, name, after, (False, device, deadline))
        read = functools.partial(fill, Destination(name, out))
        return _read_newest(fs, name, after, deadline, read)
    except BaseException as error:
        if budget is not None:
            vars(error).setdefault("whole", [])
        raise


def view_state_dict(
    fs: Connection,
    step: Step,
    after: int | None = None,
    *,
    device: Device = None,
    timeout: float | None = None,
) -> StateDict:
    """As get_state_dict(), without a copy: writing to one of its tensors crashes the process."""
    return _read_new(fs, step_name(step), after, (True, device, Deadline(timeout)))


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
    budget: int = 1 << 30,
    device: Device = None,
    timeout: float | None = None,
) -> StateIterator:
    """Waits as get_state_dict() does, and then yields whole tensors that are yours to keep.

    It holds at most `budget` bytes at a time, or twice one tensor if that is more. `timeout` is
    for the wait, and again for each batch.
    """
    name = step_name(step)

    def items() -> Generator[Any, None, None]:
        with _versions.pinned(fs, name, after, Deadline(timeout)) as manifest:
            yield manifest["version"]
            # A tensor is in the pool, too, while it is being copied out.
            for names in _in_groups(manifest, budget // 2):
                tensors = _fetch(fs, name, manifest, names, (False, device, Deadline(timeout)))
                yield from ((each, tensors.pop(each)) for each in names)

    return StateIterator(items())
