"""Reading one whole version as a pytree, each process only the shards that it is to have."""

import errno
import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec, Sharding

from tensorfs import Connection, Group, _abi, _errors
from tensorfs._arguments import Step, step_name
from tensorfs._batches import plan_read
from tensorfs._tensor import find_numpy_type, refuse_narrowing
from tensorfs._weights import _boxes, _manifests, _trees
from tensorfs._weights._boxes import Box
from tensorfs._weights._choosing import Choice, read_chosen
from tensorfs._weights._versions import Deadline, Entry, Manifest
from tensorfs.jax import _processes, _pytrees

_ALIGNMENT = 64  # JAX takes host memory as it is only if it is aligned so
_TYPED = (*_pytrees.ARRAYS, jax.ShapeDtypeStruct)


class VersionedTree(NamedTuple):
    tree: Any
    version: int


@dataclass
class _Array:
    """An array that is being read, and the host memory for each distinct shard of this process."""

    entry: Entry
    shape: tuple[int, ...]  # for random keys, less the last dimension of their data
    dtype: Any
    sharding: Sharding | None
    is_numpy: bool
    shards: dict[Box, Any] = field(default_factory=dict)


def _on_current_mesh(spec: PartitionSpec, memory_kind: str | None = None) -> Sharding:
    mesh = jax.sharding.get_mesh()
    if mesh.empty:
        raise OSError(errno.EINVAL, f"{spec} names no devices; read within jax.set_mesh()")
    try:
        return NamedSharding(mesh, spec, memory_kind=memory_kind)
    except ValueError as error:
        raise OSError(errno.EINVAL, str(error)) from None


def _sharding_of(leaf: object) -> Sharding | None:
    """An array that JAX is free to move stays so, or it could not be used with sharded ones."""
    if isinstance(leaf, jax.Array) and not leaf.committed:
        return None
    if isinstance(leaf, PartitionSpec):
        return _on_current_mesh(leaf)
    sharding = leaf if isinstance(leaf, Sharding) else getattr(leaf, "sharding", None)
    if isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, AbstractMesh):
        # As jax.eval_shape() gives.
        return (
            None if sharding.mesh.empty else _on_current_mesh(sharding.spec, sharding.memory_kind)
        )
    return sharding if isinstance(sharding, Sharding) else None


def _shardings(step: str, leaves: Mapping[str, object]) -> list[Sharding]:
    found = []
    for name, leaf in leaves.items():
        with _errors.naming(step, name):
            found.append(_sharding_of(leaf))
    return [each for each in found if each is not None]


def _stored_dtype(entry: Entry) -> Any:
    return find_numpy_type(_abi.DTYPE_NUMBERS[entry["dtype"]])[1]


def _stored_type(entry: Entry) -> tuple[tuple[int, ...], Any]:
    if "prng" not in entry:
        return tuple(entry["shape"]), _stored_dtype(entry)
    keys = jax.eval_shape(
        lambda: jax.random.wrap_key_data(jnp.zeros(entry["shape"], "uint32"), impl=entry["prng"])
    )
    return keys.shape, keys.dtype


def _allocate(shape: tuple[int, ...], dtype: Any) -> Any:
    memory = numpy.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, numpy.uint8)
    return numpy.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def _local_indexes(array: _Array) -> list[Any]:
    if array.sharding is None:
        return [()]
    try:
        array.sharding.shard_shape(array.shape)
        return [*array.sharding.addressable_devices_indices_map(array.shape).values()]
    except (ValueError, IndexError, NotImplementedError) as error:
        message = f"its shape {list(array.shape)} does not take that sharding: {error}"
        raise OSError(errno.EINVAL, message) from None


def _prepare(entry: Entry, leaf: object, may_cast: bool) -> _Array:
    shape, dtype = _stored_type(entry)
    if isinstance(leaf, _TYPED):
        may_cast &= not ("prng" in entry or _pytrees.is_random_key(leaf.dtype))
        if leaf.shape != shape or (leaf.dtype != dtype and not may_cast):
            raise OSError(
                errno.EINVAL,
                f"it is {dtype} of shape {list(shape)}, but like= has {leaf.dtype} of shape"
                f" {list(leaf.shape)}; make them agree",
            )
        dtype = leaf.dtype
    is_numpy = isinstance(leaf, (numpy.ndarray, numpy.generic))
    if not is_numpy and "prng" not in entry:
        refuse_narrowing(dtype, "give like= a NumPy array there, or a narrower one and cast=True")
    array = _Array(entry, shape, dtype, _sharding_of(leaf), is_numpy)
    boxes = dict.fromkeys(_boxes.sliced(entry["shape"], each) for each in _local_indexes(array))
    array.shards = {box: _allocate(box.sizes, _stored_dtype(entry)) for box in boxes}
    return array


def _fill(fs: Connection, step: str, arrays: list[_Array], deadline: Deadline) -> None:
    keys, indexes, into = [], [], []
    for array in arrays:
        for box, shard in array.shards.items():
            for key, index, both in _manifests.sources_of(array.entry, box):
                keys.append(key)
                indexes.append(index)
                into.append(shard[(*both.within(box), ...)])
    # A piece that has gone never comes back, so none is waited for.
    terms = (deadline.left(), "cpu", _abi.ALL_OR_NONE | _abi.NO_WAIT, None)
    try:
        fs._attach().run(*plan_read(step, keys, into, indexes, None, terms))
    except BaseException as error:
        _errors.take_results(error)
        raise


def _convert(array: _Array, shard: Any) -> Any:
    if "prng" in array.entry:
        return jax.random.wrap_key_data(shard, impl=array.entry["prng"])
    if shard.dtype == array.dtype:
        return shard
    with numpy.errstate(invalid="ignore"):
        converted = shard.astype(array.dtype)
    if not jnp.issubdtype(array.dtype, jnp.inexact) and not numpy.array_equal(converted, shard):
        raise OSError(errno.ERANGE, f"it has values that {array.dtype} cannot hold")
    return converted


def _assemble(array: _Array) -> Any:
    shards = {box: _convert(array, array.shards.pop(box)) for box in list(array.shards)}
    if array.sharding is None:
        [whole] = shards.values()
        return whole if array.is_numpy else jax.device_put(whole)

    def shard_at(index: object) -> Any:
        return shards[_boxes.sliced(array.entry["shape"], index or ())]

    return jax.make_array_from_callback(array.shape, array.sharding, shard_at, array.dtype)


def _read_arrays(
    fs: Connection,
    step: str,
    manifest: Manifest,
    leaves: Mapping[str, object],
    how: tuple[bool, Deadline],
) -> dict[str, Any]:
    may_cast, deadline = how
    arrays = {}
    for name, leaf in leaves.items():
        entry = _manifests.find_entry(step, manifest, name)
        with _errors.naming(step, name):
            arrays[name] = _prepare(entry, leaf, may_cast)
    _fill(fs, step, [*arrays.values()], deadline)
    results = {}
    for name, array in arrays.items():
        with _errors.naming(step, name):
            results[name] = _assemble(array)
    return results


def _plain_values(step: str, manifest: Manifest, leaves: Mapping[str, object]) -> dict[str, Any]:
    """For the leaves that name no tensor.

    A counter often starts as a Python number and becomes an array, so either stands for the other.
    """
    stored = dict(_trees.walk(_trees.load(manifest)))
    names = [name for name in leaves if name not in manifest["tensors"]]
    for name in names:
        where = f"step {step}, key {name!r}: version {manifest['version']}"
        if name not in stored or _trees.contains(stored[name], _trees.Ref):
            raise _errors.make(errno.ENOENT, f"{where} has no such leaf")
        leaf, value = leaves[name], stored[name]
        if isinstance(leaf, _TYPED) and (leaf.shape or not isinstance(value, (int, float))):
            raise _errors.invalid(f"{where} has {reprlib.repr(value)} there, and no array")
    return {name: stored[name] for name in names}


def _name_leaves(step: str, like: Any) -> tuple[dict[str, object], Any]:
    paths, structure = jax.tree_util.tree_flatten_with_path(like)
    leaves: dict[str, object] = {}
    for path, leaf in paths:
        name = _pytrees.name_of(path)
        if not path or name in leaves:
            fault = f"has the name {name!r} twice" if path else "is a pytree, or one Sharding"
            raise _errors.invalid(f"step {step}: like= {fault}")
        if isinstance(leaf, jax.core.Tracer):
            raise _errors.make(errno.ENOTSUP, f"step {step}: like= is being traced")
        leaves[name] = leaf
    return leaves, structure


def get_tree(
    fs: Connection,
    step: Step,
    like: Any = None,
    after: int | None = None,
    *,
    version: int | None = None,
    group: Group | None = None,
    cast: bool = False,
    timeout: float | None = None,
) -> VersionedTree:
    """Waits for a version after `after`, and returns the newest as a new tree, with its number.

    The tree has the structure of `like`, and each array the sharding of its leaf there: an array,
    a ShapeDtypeStruct, a Sharding or a PartitionSpec. A NumPy leaf gives a NumPy array. With one
    sharding for `like`, or none, the whole version comes in dicts, lists and tuples.

    All processes that the shardings span make the call, and get the same version. `version` reads
    exactly that one, the ranks of a `group` agree on one, and `cast` converts to the dtypes of
    `like`.
    """
    name, deadline = step_name(step), Deadline(timeout)
    is_whole = like is None or isinstance(like, (Sharding, PartitionSpec))
    leaves, structure = ({"": like}, None) if is_whole else _name_leaves(name, like)

    def read_whole(manifest: Manifest) -> VersionedTree:
        wanted = dict.fromkeys(manifest["tensors"], like)
        arrays = _read_arrays(fs, name, manifest, wanted, (cast, deadline))
        tree = _trees.with_tensors(_manifests.outline_of(manifest), arrays)
        return VersionedTree(tree, manifest["version"])

    def read_like(manifest: Manifest) -> VersionedTree:
        found = _plain_values(name, manifest, leaves)
        wanted = {each: leaf for each, leaf in leaves.items() if each not in found}
        found |= _read_arrays(fs, name, manifest, wanted, (cast, deadline))
        tree = jax.tree_util.tree_unflatten(structure, [found[each] for each in leaves])
        return VersionedTree(tree, manifest["version"])

    shardings, must_agree = _shardings(name, leaves), version is None and group is None
    with _processes.readers(fs, name, shardings if must_agree else (), timeout) as readers:
        choice = Choice(after, version, group or readers)
        return read_chosen(fs, name, choice, deadline, read_whole if is_whole else read_like)
