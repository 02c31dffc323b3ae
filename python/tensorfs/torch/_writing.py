"""Publishing a state dict, from one rank or many."""

import contextlib
import errno
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tensorfs import Connection, _errors
from tensorfs._arguments import Device, Step, step_name
from tensorfs.torch import _pieces, _versions, _writers
from tensorfs.torch._versions import Entry, Manifest, Sharing
from tensorfs.torch._writers import Signature, Writer


class Part(Sharing):
    by: Signature
    tensors: dict[str, Entry]
    values: dict[str, Any]


def _part_key(version: int, rank: int) -> str:
    return f"v{version}/part.{rank}"


def _next_version(fs: Connection, step: str, rank: int, writer: Writer, asked: int | None) -> int:
    """A rank does not wait for the others, so its last version may not be whole yet."""
    try:
        manifest = _versions.current(fs, step)
        newest = manifest["version"] if manifest else 0
    except (_errors.StaleError, _errors.HostDownError):
        newest = writer.last_version
    last_part = _part_key(writer.last_version, rank)
    if writer.last_version > newest and _versions.exist(fs, step, [last_part]):
        newest = writer.last_version
    if asked is not None and asked <= newest:
        raise _errors.invalid(f"step {step}: version {asked} is not after version {newest}")
    return asked or newest + 1


def _check_value(step: str, name: str, value: object) -> None:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        message = (
            f"this {type(value).__name__} is neither a tensor nor JSON; flatten the state dict"
        )
        raise _errors.about(step, name, OSError(errno.ENOTSUP, message)) from None


def _lay_out(
    step: str, state: Mapping[str, Any], folder: str, part: Part
) -> dict[str, torch.Tensor]:
    """Fills in the part, and returns what to publish."""
    keys: dict[object, str] = {}
    sources: dict[str, torch.Tensor] = {}
    for name, value in state.items():
        if not isinstance(value, torch.Tensor):
            _check_value(step, name, value)
            part["values"][name] = value
            continue
        entry = Entry(dtype=_pieces.dtype_name(value), shape=list(value.shape), pieces=[])
        part["tensors"][name] = entry
        pieces = _pieces.local_pieces(name, value) if _pieces.is_first_replica(value) else []
        for number, (box, piece) in enumerate(pieces):
            if box.elements:
                fresh = f"{folder}.{number}/{name}" if number else f"{folder}/{name}"
                key = keys.setdefault(_pieces.identity(piece), fresh)
                sources.setdefault(key, piece)
                entry["pieces"].append((key, list(box.offsets), list(box.sizes)))
    return sources


def _merge(step: str, name: str, entries: list[Entry]) -> Entry:
    """Of pieces that several ranks have, the first rank's counts."""
    dtype, shape = entries[0]["dtype"], entries[0]["shape"]
    boxes: dict[_pieces.Box, str] = {}
    for entry in entries:
        if (entry["dtype"], entry["shape"]) != (dtype, shape):
            raise _errors.invalid(f"step {step}, key {name!r}: the ranks disagree on its type")
        for key, offsets, sizes in entry["pieces"]:
            boxes.setdefault(_pieces.Box(tuple(offsets), tuple(sizes)), key)
    if sum(box.elements for box in boxes) != _pieces.whole(shape).elements:
        raise _errors.invalid(
            f"step {step}, key {name!r}: the ranks' shards do not make up its shape {shape};"
            " check rank= and size="
        )
    pieces = [(key, list(box.offsets), list(box.sizes)) for box, key in boxes.items()]
    return Entry(dtype=dtype, shape=shape, pieces=pieces)


def _complete(fs: Connection, step: str, version: int, parts: list[Part]) -> None:
    entries: dict[str, list[Entry]] = {}
    for part in parts:
        for name, entry in part["tensors"].items():
            entries.setdefault(name, []).append(entry)
    manifest = Manifest(
        format=_versions.FORMAT,
        version=version,
        tensors={name: _merge(step, name, each) for name, each in entries.items()},
        values={name: value for part in reversed(parts) for name, value in part["values"].items()},
    )
    if shared := [key for part in parts for key in part.get("shared", ())]:
        manifest["shared"] = shared
    fs.put(step, _versions.MANIFEST, json.dumps(manifest).encode(), device="cpu")
    # The version is out, whatever happens here, and the next one frees what this cannot.
    with contextlib.suppress(OSError):
        _versions.free_unneeded(fs, step, manifest)


def _gather_parts(fs: Connection, step: str, version: int, own: Signature) -> list[Part] | None:
    """Every rank's, if they are all there."""
    keys = [_part_key(version, rank) for rank in range(own["size"])]
    if not _versions.exist(fs, step, keys):
        return None
    try:
        found = fs.get_many(step, keys, device="cpu", timeout=0)
    except _versions.GONE:
        return None
    parts: list[Part] = [json.loads(bytes(each)) for each in found.values()]
    is_mixed = any(_writers.is_left_over(fs, step, part["by"], own) for part in parts)
    return None if is_mixed else parts


def _offer(fs: Connection, step: str, version: int, rank: int, own: Part) -> list[Part] | None:
    if own["by"]["size"] == 1:
        return [own]
    fs.put(step, _part_key(version, rank), json.dumps(own).encode(), device="cpu")
    return _gather_parts(fs, step, version, own["by"])


def _is_spread(state: Mapping[str, Any]) -> bool:
    return any(_pieces.is_distributed(v) and v.device_mesh.size() > 1 for v in state.values())


@dataclass
class Draft:
    """One rank's part of a version, whose pieces are still to be published."""

    version: int
    part: Part
    sources: dict[str, torch.Tensor]


@contextlib.contextmanager
def drafted(
    fs: Connection,
    step: str,
    state: Mapping[str, Any],
    seat: tuple[int, int, str | None],
    version: int | None,
) -> Iterator[Draft]:
    """The block publishes the pieces, and the part follows them if that succeeds."""
    rank, size, run = seat
    if size == 1 and _is_spread(state):
        rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    if not 0 <= rank < size:
        raise _errors.invalid(f"step {step}: rank {rank} is not within a size of {size}")
    writer = _writers.find(fs, step, rank, size, run)
    version = _next_version(fs, step, rank, writer, version)
    part = Part(by=writer.sign(fs, step, size), tensors={}, values={})
    sources = _lay_out(step, state, f"v{version}/{rank}-{writer.nonce}", part)
    try:
        yield Draft(version, part, sources)
    except BaseException:
        with contextlib.suppress(OSError):
            fs.unlink(step, sources)
        raise
    if parts := _offer(fs, step, version, rank, part):
        _complete(fs, step, version, parts)
    writer.calls, writer.last_version = writer.calls + 1, version


def put_state_dict(
    fs: Connection,
    step: Step,
    state: Mapping[str, Any],
    rank: int = 0,
    size: int = 1,
    *,
    version: int | None = None,
    run: str | None = None,
    device: Device = None,
    timeout: float | None = None,
) -> int:
    """Publishes this rank's part of the next version, and returns that version's number.

    Readers see the version once the last of `size` ranks has done so; no rank waits for another.
    With DTensors, `rank` and `size` default to those of torch.distributed.

    Parts with different `run`s never join. Ranks that are the default process group agree on one
    by themselves; others should give one that is new at each start of the job.
    """
    step = step_name(step)
    with drafted(fs, step, state, (rank, size, run), version) as draft:
        fs.put_many(step, draft.sources, device=device, timeout=timeout)
    return draft.version
