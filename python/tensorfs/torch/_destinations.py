"""What `out=` may be: a module, or containers of tensors, NumPy arrays and other values."""

import copy
import errno
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from tensorfs import _errors
from tensorfs._weights import _trees
from tensorfs._weights._manifests import outline_of
from tensorfs._weights._versions import Manifest
from tensorfs.torch import _pieces

Out = Mapping[Any, Any] | torch.nn.Module


def _array_kinds() -> tuple[type, ...]:
    numpy = sys.modules.get("numpy")
    return (torch.Tensor, numpy.ndarray) if numpy else (torch.Tensor,)


def _is_extra_state(name: str) -> bool:
    """A module makes it anew for each state dict, so filling it would not reach the module."""
    return "_extra_state" in name.split(".")


def _as_tensor(step: str, name: str, array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    dtype = getattr(torch, array.dtype.name, None)
    is_fillable = array.flags.writeable and array.dtype.isnative
    if not is_fillable or dtype is None or min(array.strides, default=0) < 0:
        message = "this array is read-only, reversed, or not of numbers that PyTorch has"
        raise _errors.about(step, name, OSError(errno.EINVAL, message))
    # PyTorch takes no array of the dtypes that ml_dtypes adds.
    bits = array if array.dtype.kind == "c" else array.view(f"i{array.itemsize}")
    return torch.from_numpy(bits).view(dtype)


class Destination:
    """The `tensors` of an `out` that are filled in place, by name, and its other values."""

    def __init__(self, step: str, out: Out) -> None:
        self._step = step
        self._module = out if isinstance(out, torch.nn.Module) else None
        self._state = out.state_dict() if isinstance(out, torch.nn.Module) else out
        if not isinstance(self._state, Mapping):
            raise _errors.invalid(f"step {step}: out= is a dict or a module")
        self.tensors: dict[str, torch.Tensor] = {}
        self._others: dict[str, Any] = {}
        self._applied = [k for k in self._state if self._module is not None and _is_extra_state(k)]
        in_place = {key: each for key, each in self._state.items() if key not in self._applied}
        _trees.rebuild(in_place, _array_kinds(), self._add)

    def _add(self, name: str, value: object) -> None:
        if name in self.tensors:
            raise _errors.invalid(f"step {self._step}, key {name!r}: out= has that name twice")
        if isinstance(value, _array_kinds()):
            self.tensors[name] = _as_tensor(self._step, name, value)
        else:
            self._others[name] = value

    def names_to_fetch(self, manifest: Manifest) -> list[str]:
        """The tensors within a module's extra state, which are read as new ones."""
        outline = outline_of(manifest)
        for name in self._applied:
            if name not in outline:
                message = f"version {manifest['version']} has no such value"
                raise _errors.about(self._step, name, OSError(errno.ENOENT, message))
        within = _trees.walk([outline[name] for name in self._applied])
        return [each.name for _, each in within if isinstance(each, _trees.Ref)]

    def warn_of_stale(self, manifest: Manifest) -> None:
        stored = dict(_trees.walk(_trees.load(manifest)))
        stale = [name for name in self.tensors if _is_extra_state(name)] + [
            name
            for name, value in self._others.items()
            if name not in stored or not _trees.are_equal(value, stored[name])
        ]
        if stale:
            warnings.warn(
                f"step {self._step}: out= cannot take {', '.join(map(repr, stale))} in place;"
                " pass the module itself as out=, or load the result",
                RuntimeWarning,
                stacklevel=2,
            )

    def mark_changed(self) -> None:
        """So that autograd refuses a backward pass that needs the old values."""
        for tensor in self.tensors.values():
            for each in tensor, _pieces.local_tensor(tensor):
                if not each.is_inference():
                    torch.autograd.graph.increment_version(each)

    def finish(self, manifest: Manifest, fetched: Mapping[str, Any]) -> dict[Any, Any]:
        """Returns `out` with the version's other values, which a module is also given."""
        outline = outline_of(manifest)
        plain = {n: v for n, v in _trees.walk(outline) if not _trees.contains(v, _trees.Ref)}
        state = _trees.rebuild(self._state, _array_kinds(), plain.get)
        state |= _trees.with_tensors({name: outline[name] for name in self._applied}, fetched)
        if self._module is not None:
            # Tensors that are its own are not copied again. Those that a hook of its state_dict()
            # had copied reach it only in this way. The copy keeps the metadata that hooks need.
            own: Any = copy.copy(self._state)
            own.update(state)
            self._module.load_state_dict(own)
        rest = {k: v for k, v in outline.items() if not _trees.contains(v, _trees.Ref)}
        return {**state, **rest}
