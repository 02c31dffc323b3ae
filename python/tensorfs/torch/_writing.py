"""Publishing a state dict, from one rank or many."""

import contextlib
import errno
import json
from collections.abc import Iterable, Iterator, Mapping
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
    keep: int = 1
    update: bool = False
    dtype: torch.dtype | None = None

    def __post_init__(self) -> None:
        options(self.timeout)  # refuses a bad one before it is waited for
        if not isinstance(self.keep, int) or self.keep < 1:
            raise _errors.invalid(f"keep= is 1 or more, and not {self.keep!r}")
        is_float = isinstance(self.dtype, torch.dtype) and self.dtype.is_floating_point
        if self.dtype is not None and not is_float:
            raise _errors.invalid(f"dtype= is one of PyTorch's floats, and not {self.dtype!r}")


@dataclass
class Draft:
    """One rank's part of a version, whose pieces are still to be published."""

    step: str
    version: int
    part: Part
    terms: Terms
    writer: Writer
    folder: str
    sources: dict[str, torch.Tensor] = field(default_factory=dict)
    published: list[str] = field(default_factory=list)  # keys that have left `sources`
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
    is_cast = tensor.is_floating_point() and tensor.element_size() > 1
    dtype = draft.terms.dtype if draft.terms.dtype and is_cast else tensor.dtype
    entry = Entry(dtype=str(dtype).removeprefix("torch."), shape=list(tensor.shape), pieces=[])
    draft.part["tensors"][name] = entry
    shards = _placements.shard_count(tensor) if _pieces.is_distributed(tensor) else 1
    for number, (box, piece) in enumerate(pieces):
        if shards < draft.part["by"]["size"]:
            _add_digests(draft, name, box, piece)
        if _pieces.is_first_replica(tensor):
            fresh = f"{draft.folder}.{number}/{name}" if number else f"{draft.folder}/{name}"
            key = draft.keys.setdefault(_pieces.identity(piece), fresh)
            if key == fresh:
                draft.sources[key] = piece if dtype == piece.dtype else piece.detach().to(dtype)
            entry["pieces"].append((key, list(box.offsets), list(box.sizes)))


def lay_out(draft: Draft, state: Mapping[Any, Any]) -> None:
    """Adds to the part, and to the pieces that are to be published."""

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
    draft.part["values"] |= stored["values"]
    if "nested" in stored:
        draft.part.setdefault("nested", []).extend(stored["nested"])


def _place(key: str) -> str:
    """What a piece's key has in common with that of the same piece in other versions."""
    return key.partition("/")[2]


def _put_pieces(fs: Connection, draft: Draft, device: Device) -> None:
    bases = None
    if draft.terms.delta:
        # A first piece names an absent base, so that its readers keep it for the second.
        last = draft.writer.pieces
        bases = {key: last.get(_place(key), f"v0/{_place(key)}") for key in draft.sources}
        draft.part.setdefault("bases", []).extend(bases.values())
    fs.put_many(draft.step, draft.sources, base=bases, device=device, timeout=draft.terms.timeout)
    draft.published += draft.sources
    # The same memory may hold another tensor next, which is not tied to these.
    draft.sources, draft.keys = {}, {}


def _discard(fs: Connection, step: str, keys: list[str]) -> None:
    with contextlib.suppress(OSError):
        fs.unlink(step, keys)


def _is_out(step: str, old: Manifest | None, new: Manifest) -> bool:
    """Several ranks may each find that their part was the last."""
    if not old or old["version"] < new["version"]:
        return False
    is_same = all(
        json.dumps(old["tensors"].get(n)) == json.dumps(e) for n, e in new["tensors"].items()
    )
    if old["version"] == new["version"] and not is_same:
        message = f"step {step}: another writer has published version {old['version']}"
        raise _errors.make(errno.EEXIST, message)
    return True


def _follow(fs: Connection, draft: Draft, old: Manifest | None, new: Manifest) -> Manifest:
    """Adds what the new version takes over from the old."""
    step, terms = draft.step, draft.terms
    if terms.update:
        new = _manifests.updated(step, old, new) if old else new
        if not old or not _versions.exist(fs, step, [*_versions.pieces_of(new)]):
            message = f"step {step}: there is no whole version to update; publish one first"
            raise _errors.make(errno.ENOENT, message)
    if old and terms.keep > 1:
        # A reader of the first format would free them.
        new["format"] = _versions.LAST_FORMAT
        new["kept"] = [*old.get("kept", ()), old["version"]][1 - terms.keep :]
    return new


def _commit(fs: Connection, draft: Draft, rank: int, parts: list[Part]) -> None:
    """The caller has the lock."""
    step = draft.step
    old = _versions.surviving(fs, step)
    try:
        manifest = _manifests.join(step, draft.version, parts)
        if _is_out(step, old, manifest):
            return
        manifest = _follow(fs, draft, old, manifest)
    except OSError:
        _discard(fs, step, [_part_key(draft.version, rank), *draft.published, *draft.sources])
        raise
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


def _is_spread(state: object) -> bool:
    return any(
        _pieces.is_distributed(v) and v.device_mesh.size() > 1 for _, v in _trees.walk(state)
    )


@contextlib.contextmanager
def drafted(
    fs: Connection,
    step: str,
    state: object,
    seat: tuple[int, int, str | None],
    terms: Terms,
) -> Iterator[Draft]:
    """The block lays out and publishes the pieces, and the part follows if that succeeds.

    A lone writer has the lock throughout, so that no other takes its number. One of several
    ranks takes it only to make the version whole.
    """
    rank, size, run = seat
    if not isinstance(state, Iterable) or isinstance(state, (torch.Tensor, torch.nn.Module)):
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
        if terms.version is None and 0 < writer.last_version < version:
            part["follows"] = writer.last_version
        draft = Draft(step, version, part, terms, writer, f"v{version}/{rank}-{writer.nonce}")
        try:
            yield draft
        except BaseException:
            _discard(fs, step, [*draft.published, *draft.sources])
            raise
        if parts := _offer(fs, step, version, rank, part):
            if size > 1:
                lock.enter_context(_versions.locked(fs, step, terms.timeout or None))
            _commit(fs, draft, rank, parts)
        writer.calls, writer.last_version = writer.calls + 1, version
        writer.pieces.update((_place(key), key) for key in draft.published)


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
    step, terms = step_name(step), Terms(version, timeout, verify, delta, keep, update, dtype)
    with drafted(fs, step, state, (rank, size, run), terms) as draft:
        for batch in [state] if isinstance(state, Mapping) else (dict([pair]) for pair in state):
            lay_out(draft, batch)
            _put_pieces(fs, draft, device)
    return draft.version
