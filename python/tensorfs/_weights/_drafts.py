"""Publishing one rank's part of a version, and the version itself if that part was the last."""

import contextlib
import errno
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorfs import Connection, _errors
from tensorfs._arguments import Device, options
from tensorfs._weights import _manifests, _trees, _versions, _writers
from tensorfs._weights._boxes import Box
from tensorfs._weights._manifests import Part
from tensorfs._weights._versions import Entry, Manifest
from tensorfs._weights._writers import Signature, Writer

# A sample of a piece is its elements at the first multiples of the stride, modulo their count.
SAMPLES = 1024
SAMPLE_STRIDE = 2**31 - 1  # a prime, so that samples fall in all rows and columns


@dataclass(frozen=True)
class Terms:
    """How a version is to be published, as put_state_dict() describes."""

    version: int | None
    timeout: float | None
    verify: bool = False
    delta: bool = False
    keep: int = 1
    update: bool = False

    def __post_init__(self) -> None:
        options(self.timeout)  # refuses a bad one before it is waited for
        if not isinstance(self.keep, int) or self.keep < 1:
            raise _errors.invalid(f"keep= is 1 or more, and not {self.keep!r}")


@dataclass
class Draft:
    """One rank's part of a version, whose pieces are still to be published."""

    step: str
    version: int
    part: Part
    terms: Terms
    writer: Writer
    folder: str
    sources: dict[str, object] = field(default_factory=dict)
    published: list[str] = field(default_factory=list)  # keys that have left `sources`
    keys: dict[object, str] = field(default_factory=dict)  # by identity, to find tied pieces


def _part_key(version: int, rank: int) -> str:
    return f"v{version}/part.{rank}"


def _rank_key(version: int, rank: int, size: int) -> str:
    return f"v{version}/rank.{rank}.of.{size}"


def _next_version(fs: Connection, step: str, rank: int, writer: Writer, asked: int | None) -> int:
    """A rank does not wait for the others, so its last version may not be whole yet."""
    newest = _versions.newest_number(fs, step)
    last_part = _part_key(writer.last_version, rank)
    if writer.last_version > newest and _versions.exist(fs, step, [last_part]):
        newest = writer.last_version
    if asked is not None and asked <= newest:
        raise _errors.invalid(f"step {step}: version {asked} is not after version {newest}")
    return asked or newest + 1


def add_entry(draft: Draft, name: str, entry: Entry) -> None:
    if name in draft.part["tensors"]:
        raise _errors.invalid(f"step {draft.step}, key {name!r}: two tensors have that name")
    draft.part["tensors"][name] = entry


def add_digests(draft: Draft, name: str, box: Box, content: Callable[[bool], memoryview]) -> None:
    """For a piece that other ranks have too. `content` gives its bytes, or if True a sample's."""
    digests = draft.part.setdefault("digests", {}).setdefault(name, {})
    for extent in ("some", "all") if draft.terms.verify else ("some",):
        digest = hashlib.sha256(content(extent == "some")).hexdigest()[:32]
        digests[f"{extent} of {box.offsets} {box.sizes}"] = digest


def add_piece(
    draft: Draft, name: str, number: int, box: Box, identity: object, source: Callable[[], object]
) -> None:
    """Pieces with one `identity` are tied, and only the first is asked for its `source`."""
    fresh = f"{draft.folder}.{number}/{name}" if number else f"{draft.folder}/{name}"
    key = draft.keys.setdefault(identity, fresh)
    if key == fresh:
        draft.sources[key] = source()
    draft.part["tensors"][name]["pieces"].append((key, list(box.offsets), list(box.sizes)))


def lay_out(
    draft: Draft,
    state: Mapping[Any, Any],
    kinds: type | tuple[type, ...],
    add_tensor: Callable[[str, Any], None],
) -> None:
    """Adds the plain values to the part, and has the framework add its `kinds` of tensor."""

    def add(name: str, value: object) -> object:
        if isinstance(value, kinds):
            add_tensor(name, value)
            return _trees.Ref(name)
        try:
            _trees.encode(value)
        except OSError as error:
            raise _errors.about(draft.step, name, error) from None
        return value

    stored = _trees.store(_trees.rebuild(state, kinds, add))
    draft.part["values"] |= stored["values"]
    if "nested" in stored:
        draft.part.setdefault("nested", []).extend(stored["nested"])


def _place(key: str) -> str:
    """What a piece's key has in common with that of the same piece in other versions."""
    return key.partition("/")[2]


def put_pieces(fs: Connection, draft: Draft, device: Device) -> None:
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
        records = _part_key(draft.version, rank), _rank_key(draft.version, rank, len(parts))
        _discard(fs, step, [*records, *draft.published, *draft.sources])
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
    # Before the part, so that whoever makes the version whole finds this key and frees it.
    fs.put(step, _rank_key(version, rank, own["by"]["size"]), b"", device="cpu")
    fs.put(step, _part_key(version, rank), json.dumps(own).encode(), device="cpu")
    return _gather_parts(fs, step, version, own["by"])


@contextlib.contextmanager
def drafted(
    fs: Connection, step: str, rank: int, size: int, run: str | None, terms: Terms
) -> Iterator[Draft]:
    """The block lays out and publishes the pieces, and the part follows if that succeeds.

    A lone writer has the lock throughout, so that no other takes its number. One of several
    ranks takes it only to make the version whole.
    """
    if not 0 <= rank < size:
        raise _errors.invalid(f"step {step}: rank {rank} is not within a size of {size}")
    writer = _writers.find(fs, step, rank, run)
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
