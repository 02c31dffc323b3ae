"""Publishing a state dict, from one rank or many."""

import contextlib
import errno
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorfs import Connection, _errors
from tensorfs._arguments import Device, Step, options, step_name
from tensorfs.torch import _manifests, _pieces, _placements, _trees, _versions, _writers
from tensorfs.torch._manifests import Part
from tensorfs.torch._versions import Entry, Manifest
from tensorfs.torch._writers import Signature, Writer


@dataclass(frozen=True)
class Terms:
    """How a version is to be published, as put_state_dict() describes."""

    version: int | None
    timeout: float | None
    verify: bool = False
    delta: bool = False


@dataclass
class Draft:
    """One rank's part of a version, whose pieces are still to be published."""

    step: str
    version: int
    part: Part
    terms: Terms
    folder: str
    sources: dict[str, torch.Tensor] = field(default_factory=dict)
    bases: dict[str, str] = field(default_factory=dict)
    keys: dict[object, str] = field(default_factory=dict)  # by identity, to find tied pieces


def _part_key(version: int, rank: int) -> str:
    return f"v{version}/part.{rank}"


def _next_version(fs: Connection, step: str, rank: int, writer: Writer, asked: int | None) -> int:
    """A rank does not wait for the others, so its last version may not be whole yet."""
    newest = _versions.newest_number(fs, step)
    last_part = _part_key(writer.last_version, rank)
    if writer.last_version > newest and _versions.exist(fs, step, [last_part]):
        newest = writer.last_version
    if asked is not None and asked <= newest:
        raise _errors.invalid(f"step {step}: version {asked} is not after version {newest}")
    return asked or newest + 1


def _add_digests(draft: Draft, name: str, box: _pieces.Box, piece: torch.Tensor) -> None:
    digests = draft.part.setdefault("digests", {}).setdefault(name, {})
    where = f"{box.offsets} {box.sizes}"
    digests[f"some of {where}"] = _pieces.digest(piece, is_sampled=True)
    if draft.terms.verify:
        digests[f"all of {where}"] = _pieces.digest(piece, is_sampled=False)


def _add_tensor(draft: Draft, name: str, tensor: torch.Tensor) -> None:
    if name in draft.part["tensors"]:
        raise _errors.invalid(f"step {draft.step}, key {name!r}: two tensors have that name")
    pieces = _pieces.local_pieces(draft.step, name, tensor)
    entry = Entry(dtype=_pieces.dtype_name(tensor), shape=list(tensor.shape), pieces=[])
    draft.part["tensors"][name] = entry
    shards = _placements.shard_count(tensor) if _pieces.is_distributed(tensor) else 1
    for number, (box, piece) in enumerate(pieces):
        if shards < draft.part["by"]["size"]:
            _add_digests(draft, name, box, piece)
        if _pieces.is_first_replica(tensor):
            fresh = f"{draft.folder}.{number}/{name}" if number else f"{draft.folder}/{name}"
            key = draft.keys.setdefault(_pieces.identity(piece), fresh)
            draft.sources.setdefault(key, piece)
            entry["pieces"].append((key, list(box.offsets), list(box.sizes)))


def _lay_out(draft: Draft, state: Mapping[Any, Any]) -> None:
    def add(name: str, value: object) -> object:
        if isinstance(value, torch.Tensor):
            _add_tensor(draft, name, value)
            return _trees.Ref(name)
        try:
            _trees.encode(value)
        except OSError as error:
            raise _errors.about(draft.step, name, error) from None
        return value

    stored = _trees.store(_trees.rebuild(state, torch.Tensor, add))
    draft.part["values"] = stored["values"]
    if "nested" in stored:
        draft.part["nested"] = stored["nested"]


def _place(key: str) -> str:
    """What a piece's key has in common with that of the same piece in other versions."""
    return key.partition("/")[2]


def _name_bases(draft: Draft, writer: Writer) -> None:
    """A first piece names an absent base, so that its readers keep it for the second."""
    for key in draft.sources:
        draft.bases[key] = writer.pieces.get(_place(key), f"v0/{_place(key)}")
    draft.part["bases"] = [*draft.bases.values()]


def _discard(fs: Connection, step: str, keys: list[str]) -> None:
    with contextlib.suppress(OSError):
        fs.unlink(step, keys)


def _commit(fs: Connection, step: str, manifest: Manifest) -> None:
    """The caller has the lock. Several ranks may each find that their part was the last."""
    old = _versions.surviving(fs, step)
    if old and old["version"] >= manifest["version"]:
        is_same = json.dumps(old["tensors"]) == json.dumps(manifest["tensors"])
        if old["version"] == manifest["version"] and not is_same:
            message = f"step {step}: another writer has published version {old['version']}"
            raise _errors.make(errno.EEXIST, message)
        return
    _versions.replace(fs, step, old, manifest)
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


def _is_spread(state: Mapping[Any, Any]) -> bool:
    return any(
        _pieces.is_distributed(v) and v.device_mesh.size() > 1 for _, v in _trees.walk(state)
    )


@contextlib.contextmanager
def drafted(
    fs: Connection,
    step: str,
    state: Mapping[Any, Any],
    seat: tuple[int, int, str | None],
    terms: Terms,
) -> Iterator[Draft]:
    """The block publishes the pieces, and the part follows them if that succeeds.

    A lone writer has the lock throughout, so that no other takes its number. One of several
    ranks takes it only to make the version whole.
    """
    rank, size, run = seat
    options(terms.timeout)  # refuses a bad one before it is waited for
    if not isinstance(state, Mapping):
        raise _errors.invalid(f"step {step}: a {type(state).__name__} is not a state dict")
    if size == 1 and _is_spread(state):
        rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    if not 0 <= rank < size:
        raise _errors.invalid(f"step {step}: rank {rank} is not within a size of {size}")
    writer = _writers.find(fs, step, rank, size, run)
    with contextlib.ExitStack() as lock:
        if size == 1:
            lock.enter_context(_versions.locked(fs, step, terms.timeout))
        version = _next_version(fs, step, rank, writer, terms.version)
        part = Part(by=writer.sign(fs, step, size), tensors={}, values={})
        draft = Draft(step, version, part, terms, f"v{version}/{rank}-{writer.nonce}")
        _lay_out(draft, state)
        if terms.delta:
            _name_bases(draft, writer)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(_discard, fs, step, [*draft.sources])
            yield draft
            on_failure.pop_all()
        if parts := _offer(fs, step, version, rank, part):
            try:
                manifest = _manifests.join(step, version, parts)
            except OSError:
                _discard(fs, step, [_part_key(version, rank), *draft.sources])
                raise
            if size > 1:
                lock.enter_context(_versions.locked(fs, step, terms.timeout or None))
            _commit(fs, step, manifest)
        writer.calls, writer.last_version = writer.calls + 1, version
        writer.pieces.update((_place(key), key) for key in draft.sources)


def put_state_dict(
    fs: Connection,
    step: Step,
    state: Mapping[Any, Any],
    rank: int = 0,
    size: int = 1,
    *,
    version: int | None = None,
    run: str | None = None,
    delta: bool = False,
    verify: bool = False,
    device: Device = None,
    timeout: float | None = None,
) -> int:
    """Publishes this rank's part of the next version, and returns that version's number.

    Readers see the version once the last of `size` ranks has done so; no rank waits for another.
    With DTensors, `rank` and `size` default to those of torch.distributed.

    Parts with different `run`s never join. Ranks that are the default process group agree on one
    by themselves; others should give one that is new at each start of the job.

    With `delta`, a node that has read the last version is sent only what has changed. Tensors that
    several ranks give are compared by a sample, or with `verify` by every byte.
    """
    step, terms = step_name(step), Terms(version, timeout, verify, delta)
    with drafted(fs, step, state, (rank, size, run), terms) as draft:
        fs.put_many(step, draft.sources, base=draft.bases or None, device=device, timeout=timeout)
    return draft.version
