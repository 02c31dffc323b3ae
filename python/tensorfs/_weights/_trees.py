"""The containers and plain values of a state dict, and how JSON holds them without loss.

An outline is a state dict with a Ref in place of each tensor.
"""

import base64
import errno
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from tensorfs import _errors

_SCALARS = (str, int, float, type(None))


@dataclass(frozen=True)
class Ref:
    name: str


class _Nesting(TypedDict, total=False):
    nested: list[list[Any]]  # encoded keys and values, for what plain JSON would change


class Stored(_Nesting):
    """An outline in JSON. It leaves out the tensors at the top, whose keys are their names."""

    values: dict[str, Any]


def _children(value: object) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return iter(value.items())
    return enumerate(value) if isinstance(value, (list, tuple)) else iter(())


def _name(parent: str | None, key: object) -> str:
    return str(key) if parent is None else f"{parent}.{key}"


def contains(value: object, kinds: type | tuple[type, ...]) -> bool:
    return isinstance(value, kinds) or any(contains(each, kinds) for _, each in _children(value))


def walk(value: object, name: str | None = None) -> Iterator[tuple[str, Any]]:
    """Everything within a container, at any depth, by its keys joined with dots."""
    for key, child in _children(value):
        yield _name(name, key), child
        yield from walk(child, _name(name, key))


def rebuild(
    value: Any,
    kinds: type | tuple[type, ...],
    change: Callable[[str, Any], Any],
    name: str | None = None,
) -> Any:
    """A copy with `change` applied to each object of those kinds, and each value that has none."""
    if name is not None and (isinstance(value, kinds) or not contains(value, kinds)):
        return change(name, value)
    items = {k: rebuild(v, kinds, change, _name(name, k)) for k, v in _children(value)}
    if isinstance(value, Mapping):
        return items
    return tuple(items.values()) if isinstance(value, tuple) else list(items.values())


def with_tensors(outline: Mapping[Any, Any], tensors: Mapping[str, Any]) -> dict[Any, Any]:
    def resolve(_: str, value: object) -> object:
        return tensors[value.name] if isinstance(value, Ref) else value

    return dict(rebuild(outline, Ref, resolve))


def encode(value: object) -> Any:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, Ref):
        return {"tensor": value.name}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(each)] for key, each in value.items()]}
    if isinstance(value, (list, tuple)):
        return {"list" if isinstance(value, list) else "tuple": [*map(encode, value)]}
    raise _errors.make(
        errno.ENOTSUP,
        f"a {type(value).__name__} cannot be stored; use the framework's tensors, numbers, strings,"
        " bytes, None, and dicts, lists and tuples of those",
    )


def _decode(code: Any) -> Any:
    match code:
        case {"tensor": name}:
            return Ref(name)
        case {"bytes": text}:
            return base64.b64decode(text)
        case {"dict": items}:
            return {_decode(key): _decode(each) for key, each in items}
        case {"list": items}:
            return [*map(_decode, items)]
        case {"tuple": items}:
            return tuple(map(_decode, items))
    return code


def _is_json(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(each) for key, each in value.items())
    return all(map(_is_json, value)) if isinstance(value, list) else isinstance(value, _SCALARS)


def store(outline: Mapping[Any, Any]) -> Stored:
    stored = Stored(values={})
    for key, value in outline.items():
        if _is_json({key: value}):
            stored["values"][key] = value
        elif value != Ref(key):
            stored.setdefault("nested", []).append([encode(key), encode(value)])
    return stored


def load(stored: Stored) -> dict[Any, Any]:
    """The outline, less the tensors at its top."""
    return {**stored["values"], **_decode({"dict": stored.get("nested", [])})}


def are_equal(one: object, other: object) -> bool:
    """As ==, but NaN equals itself, and what cannot be stored equals nothing."""
    try:
        return json.dumps(encode(one)) == json.dumps(encode(other)) or one == other
    except _errors.UnsupportedError:
        return False


def merge(step: str, one: Any, other: Any, name: str | None = None) -> Any:
    """Joins two ranks' outlines. They may each have some of the keys of a dict of tensors."""
    are_dicts = isinstance(one, dict) and isinstance(other, dict)
    if are_dicts and (name is None or contains([one, other], Ref)):
        both = {k: merge(step, v, other[k], _name(name, k)) for k, v in one.items() if k in other}
        return one | other | both
    if not are_equal(one, other):
        raise _errors.invalid(f"step {step}, key {name!r}: the ranks give different values")
    return one


def overlay(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    """The old outline with the new one's values. Dicts of tensors keep their other keys."""
    inner = {
        key: overlay(old[key], each)
        for key, each in new.items()
        if isinstance(each, dict) and isinstance(old.get(key), dict) and contains(old[key], Ref)
    }
    return old | new | inner
