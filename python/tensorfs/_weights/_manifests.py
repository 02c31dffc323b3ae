"""Joining the ranks' parts of a version into its manifest, if they agree, and looking into one."""

import errno
from collections.abc import Iterable, Iterator
from typing import Any, TypedDict

from tensorfs import _errors
from tensorfs._arguments import pack_index
from tensorfs._weights import _boxes, _trees, _versions
from tensorfs._weights._boxes import Box
from tensorfs._weights._versions import Entry, Extras, Manifest
from tensorfs._weights._writers import Signature


class _Checks(TypedDict, total=False):
    digests: dict[str, dict[str, str]]  # by a tensor's name, and then by what was hashed
    follows: int  # the rank's last version, unless it had none or chose this number


class Part(Extras, _Checks, _trees.Stored):
    by: Signature
    tensors: dict[str, Entry]


def _merge(step: str, name: str, entries: list[Entry]) -> Entry:
    """Of pieces that several ranks have, the first rank's is kept."""
    first, shape = entries[0], entries[0]["shape"]
    boxes: dict[Box, str] = {}
    for entry in entries:
        if {**entry, "pieces": None} != {**first, "pieces": None}:
            raise _errors.invalid(f"step {step}, key {name!r}: the ranks disagree on its type")
        for key, offsets, sizes in entry["pieces"]:
            boxes.setdefault(Box(tuple(offsets), tuple(sizes)), key)
    if not _boxes.tile([*boxes], shape):
        raise _errors.invalid(
            f"step {step}, key {name!r}: the ranks' shards do not make up its shape {shape};"
            " check rank= and size="
        )
    pieces = [(key, list(box.offsets), list(box.sizes)) for box, key in boxes.items()]
    return {**first, "pieces": pieces}


def _compare_digests(step: str, parts: list[Part]) -> None:
    first: dict[tuple[str, str], tuple[int, str]] = {}
    for rank, part in enumerate(parts):
        for name, digests in part.get("digests", {}).items():
            for subject, digest in digests.items():
                other, expected = first.setdefault((name, subject), (rank, digest))
                if digest != expected:
                    raise _errors.invalid(
                        f"step {step}, key {name!r}: ranks {other} and {rank} give different"
                        " values; publish it from one rank, or under a name for each"
                    )


def _refuse_values_among(step: str, outline: object, tensors: Iterable[str]) -> None:
    values = {name for name, each in _trees.walk(outline) if not _trees.contains(each, _trees.Ref)}
    for name in values.intersection(tensors):
        raise _errors.invalid(f"step {step}, key {name!r}: it names a tensor and another value")


def outline_of(manifest: Manifest) -> dict[Any, Any]:
    outline = _trees.load(manifest)
    nested = {each.name for _, each in _trees.walk(outline) if isinstance(each, _trees.Ref)}
    return {name: _trees.Ref(name) for name in manifest["tensors"] if name not in nested} | outline


def find_entry(step: str, manifest: Manifest, name: str) -> Entry:
    where = f"step {step}, key {name!r}: version {manifest['version']}"
    entry = manifest["tensors"].get(name)
    if entry is None:
        raise _errors.make(errno.ENOENT, f"{where} has no such tensor")
    if not _boxes.tile([Box(tuple(at), tuple(n)) for _, at, n in entry["pieces"]], entry["shape"]):
        raise _errors.invalid(f"{where} has pieces that overlap or leave gaps; publish it again")
    return entry


def sources_of(entry: Entry, wanted: Box) -> Iterator[tuple[str, bytes | None, Box]]:
    """Each key that has some of a box, the index into it unless that is all, and what it has."""
    for key, offsets, sizes in entry["pieces"]:
        stored = Box(tuple(offsets), tuple(sizes))
        both = stored if stored == wanted else stored.meet(wanted)
        if both.elements:
            yield key, None if both == stored else pack_index(both.within(stored)), both


def _make(version: int, tensors: dict[str, Entry], outline: dict[Any, Any]) -> Manifest:
    stored = _trees.store(outline)
    manifest = Manifest(
        format=_versions.FIRST_FORMAT, version=version, tensors=tensors, values=stored["values"]
    )
    if "nested" in stored:
        manifest["format"], manifest["nested"] = _versions.LAST_FORMAT, stored["nested"]
    return manifest


def _refuse_untying(step: str, old: dict[str, Entry], given: Iterable[str]) -> None:
    """The name that is left out would keep the old values, and a tied reader might get those."""
    replaced = {key: name for name in old.keys() & given for key, *_ in old[name]["pieces"]}
    for name in sorted(old.keys() - given):
        for key, *_ in old[name]["pieces"]:
            if key in replaced:
                raise _errors.invalid(
                    f"step {step}, key {name!r}: it is tied to {replaced[key]!r} in the last"
                    " version, so an update must give both"
                )


def updated(step: str, old: Manifest, new: Manifest) -> Manifest:
    """The new version, with all that only the old one has."""
    outline, both = (
        _trees.overlay(outline_of(old), outline_of(new)),
        old["tensors"] | new["tensors"],
    )
    names = [each.name for _, each in _trees.walk(outline) if isinstance(each, _trees.Ref)]
    if len(names) != len(set(names)):
        raise _errors.invalid(f"step {step}: an update must be nested as the last version is")
    _refuse_untying(step, old["tensors"], new["tensors"])
    manifest = _make(new["version"], {name: both[name] for name in names}, outline)
    # A reader of the first format would free the old pieces.
    manifest["format"] = _versions.LAST_FORMAT
    if "shared" in old:
        manifest["shared"] = old["shared"]
    if "bases" in new:
        manifest["bases"] = new["bases"]
    return manifest


def join(step: str, version: int, parts: list[Part]) -> Manifest:
    if len({part["follows"] for part in parts if "follows" in part}) > 1:
        raise _errors.invalid(
            f"step {step}: the ranks' calls for version {version} do not match, as when another"
            " writer has used the step; give every call version="
        )
    entries: dict[str, list[Entry]] = {}
    outline: dict[object, object] = {}
    for part in parts:
        outline = _trees.merge(step, outline, _trees.load(part))
        for name, entry in part["tensors"].items():
            entries.setdefault(name, []).append(entry)
    tensors = {name: _merge(step, name, each) for name, each in entries.items()}
    _refuse_values_among(step, outline, tensors)
    _compare_digests(step, parts)
    manifest = _make(version, tensors, outline)
    if shared := [key for part in parts for key in part.get("shared", ())]:
        manifest["shared"] = shared
    if bases := [key for part in parts for key in part.get("bases", ())]:
        manifest["bases"] = bases
    return manifest
