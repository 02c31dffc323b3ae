"""Reading one whole version of a state dict, however it was sharded."""

import errno
import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

import torch

from tensorfs import Connection, _abi, _core, _errors
from tensorfs._arguments import Device, Step, pack_index, step_name
from tensorfs._batches import plan_read
from tensorfs.torch import _pieces, _versions
from tensorfs.torch._pieces import Box
from tensorfs.torch._versions import Deadline, Entry, Manifest


class StateDict(dict[str, Any]):
    """A state dict, and the `version` that it is of."""

    version: int


def _result(manifest: Manifest, tensors: Mapping[str, Any]) -> StateDict:
    state = StateDict({**tensors, **manifest["values"]})
    state.version = manifest["version"]
    return state


def _find_entry(step: str, manifest: Manifest, name: str, tensor: torch.Tensor) -> Entry:
    where = f"step {step}, key {name!r}"
    entry = manifest["tensors"].get(name)
    if entry is None:
        raise _errors.make(
            errno.ENOENT, f"{where}: version {manifest['version']} has no such tensor"
        )
    dtype, shape = _pieces.dtype_name(tensor), list(tensor.shape)
    if (entry["dtype"], entry["shape"]) != (dtype, shape):
        raise _errors.invalid(
            f"{where}: it is {entry['dtype']} of shape {entry['shape']}, but the destination is"
            f" {dtype} of shape {shape}; make them agree"
        )
    return entry


def _moves(name: str, entry: Entry, tensor: torch.Tensor) -> Iterator[tuple[str, Any, Any]]:
    """Each key that has some of this rank's tensor, the index into it, and where that goes."""
    for wanted, local in _pieces.local_pieces(name, tensor):
        for key, offsets, sizes in entry["pieces"]:
            stored = Box(tuple(offsets), tuple(sizes))
            both = stored if stored == wanted else stored.meet(wanted)
            if both.elements:
                index = None if both == stored else pack_index(both.within(stored))
                yield key, index, local if both == wanted else local.detach()[both.within(wanted)]


def _fill(
    fs: Connection, step: str, manifest: Manifest, out: Mapping[str, Any], deadline: Deadline
) -> None:
    """Writes nothing until every byte is on this node."""
    moves = {
        (key, index, _pieces.identity(into)): into
        for name, tensor in out.items()
        if isinstance(tensor, torch.Tensor)
        for key, index, into in _moves(name, _find_entry(step, manifest, name, tensor), tensor)
    }
    keys, indexes = [move[0] for move in moves], [move[1] for move in moves]
    for landing in None, "cpu":
        terms = (deadline.left(), landing, _abi.ALL_OR_NONE | _abi.NO_WAIT, None)
        try:
            fs._attach().run(*plan_read(step, keys, list(moves.values()), indexes, None, terms))
            return
        except _errors.PoolFullError as error:
            # A GPU may have no room for the model twice.
            _errors.take_results(error)
            if landing or not any(into.is_cuda for into in moves.values()):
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
    entries = {name: manifest["tensors"][name] for name in names}
    keys = {name: e["pieces"][0][0] for name, e in entries.items() if len(e["pieces"]) == 1}
    read = fs.view_many if may_view else fs.get_many
    got = read(step, dict.fromkeys(keys.values()), device=device, timeout=deadline.left())
    tensors = {key: tensor.torch() for key, tensor in got.items()}
    joined = _allocate({name: e for name, e in entries.items() if name not in keys}, device)
    if joined:
        _fill(fs, step, manifest, joined, deadline)
    return {name: tensors[keys[name]] if name in keys else joined[name] for name in entries}


def get_state_dict(
    fs: Connection,
    step: Step,
    out: Mapping[str, Any] | None = None,
    after: int | None = None,
    *,
    device: Device = None,
    timeout: float | None = None,
) -> StateDict:
    """Waits for a version after `after`, and reads the newest. The result has its `version`.

    The tensors of `out` are filled in place, each DTensor with this rank's shard. After an error
    they are untouched. Without `out`, the tensors are new ones on `device`.
    """
    step, deadline = step_name(step), Deadline(timeout)
    with _versions.pinned(fs, step, after, deadline) as manifest:
        if out is None:
            how = (False, device, deadline)
            return _result(manifest, _fetch(fs, step, manifest, manifest["tensors"], how))
        _fill(fs, step, manifest, out, deadline)
        return _result(manifest, out)


def view_state_dict(
    fs: Connection,
    step: Step,
    after: int | None = None,
    *,
    device: Device = None,
    timeout: float | None = None,
) -> StateDict:
    """As get_state_dict(), without a copy: writing to one of its tensors crashes the process."""
    step, deadline = step_name(step), Deadline(timeout)
    with _versions.pinned(fs, step, after, deadline) as manifest:
        how = (True, device, deadline)
        return _result(manifest, _fetch(fs, step, manifest, manifest["tensors"], how))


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
