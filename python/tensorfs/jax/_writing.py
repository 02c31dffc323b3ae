"""Publishing a pytree, from one process or many."""

import contextlib
import errno
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy
from jax.sharding import Sharding

from tensorfs import Connection, _abi, _errors
from tensorfs._arguments import Device, Step, step_name
from tensorfs._weights import _boxes, _drafts, _trees
from tensorfs._weights._boxes import Box
from tensorfs._weights._drafts import SAMPLE_STRIDE, SAMPLES, Draft, Terms
from tensorfs._weights._versions import Entry
from tensorfs.jax import _processes, _pytrees


def _describe(array: Any, floats: numpy.dtype[Any] | None) -> Entry:
    if isinstance(array, jax.core.Tracer):
        raise OSError(errno.ENOTSUP, "it is being traced; publish outside jax.jit")
    if isinstance(array, jax.Array) and array.is_deleted():
        raise OSError(errno.EINVAL, "it has been deleted or donated")
    if _pytrees.is_random_key(array.dtype):
        generator = jax.random.key_impl(array)
        if not isinstance(generator, str):
            raise OSError(errno.ENOTSUP, "its generator has no name; publish its key_data()")
        shape = jax.eval_shape(jax.random.key_data, array).shape
        return Entry(dtype="uint32", shape=list(shape), pieces=[], prng=generator)
    if array.dtype.name not in _abi.DTYPE_NUMBERS:
        raise OSError(errno.ENOTSUP, f"tensors have no dtype {array.dtype.name}")
    if getattr(getattr(getattr(array, "sharding", None), "spec", None), "unreduced", None):
        raise OSError(errno.ENOTSUP, "its shards are partial sums; reshard it first")
    is_cast = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize > 1
    dtype = floats if floats is not None and is_cast else array.dtype
    return Entry(dtype=dtype.name, shape=list(array.shape), pieces=[])


def _local_pieces(array: Any, shape: list[int]) -> dict[Box, tuple[Any, bool]]:
    """What this process has of an array, and whether each is the first of its replicas."""
    if not isinstance(array, jax.Array):
        return {_boxes.whole(shape): (array, True)} if array.size else {}
    pieces: dict[Box, tuple[Any, bool]] = {}
    is_key = _pytrees.is_random_key(array.dtype)
    for shard in array.addressable_shards:
        box, is_first = _boxes.sliced(shape, shard.index), shard.replica_id == 0
        if box.elements and (is_first or box not in pieces):
            pieces[box] = jax.random.key_data(shard.data) if is_key else shard.data, is_first
    return pieces


def _source(piece: Any, dtype: str) -> object:
    """A GPU's memory is lent. NumPy sees the host's with no copy, and fetches any other."""
    is_on_gpu = isinstance(piece, jax.Array) and piece.platform() == "gpu"
    source = piece if is_on_gpu else numpy.asarray(piece)
    return source if source.dtype.name == dtype else source.astype(dtype)


def _content(piece: Any, is_sampled: bool) -> memoryview:
    piece = _source(piece, piece.dtype.name)
    if is_sampled and piece.size > SAMPLES:
        positions = numpy.arange(SAMPLES) * SAMPLE_STRIDE % piece.size
        piece = piece[numpy.unravel_index(positions, piece.shape)]
    return numpy.ascontiguousarray(piece).reshape(-1).view(numpy.uint8).data


@lru_cache(maxsize=256)  # a model has many arrays, and few shardings and shapes
def _repeats_across_processes(sharding: Sharding, shape: tuple[int, ...]) -> bool:
    indexes: Mapping[Any, Any] = sharding.devices_indices_map(shape)
    holders: dict[Box, int] = {}
    return any(
        holders.setdefault(_boxes.sliced(shape, index), device.process_index)
        != device.process_index
        for device, index in indexes.items()
    )


def _add_array(draft: Draft, floats: numpy.dtype[Any] | None, name: str, array: Any) -> None:
    with _errors.naming(draft.step, name):
        entry = _describe(array, floats)
    _drafts.add_entry(draft, name, entry)
    is_compared = draft.part["by"]["size"] > 1 and (
        not _is_spread(array) or _repeats_across_processes(array.sharding, array.shape)
    )
    pieces = _local_pieces(array, entry["shape"])
    for number, (box, (piece, is_first)) in enumerate(pieces.items()):
        if is_compared:
            _drafts.add_digests(draft, name, box, partial(_content, piece))
        if is_first:
            source = partial(_source, piece, entry["dtype"])
            _drafts.add_piece(draft, name, number, box, (id(array), box), source)


def _is_spread(value: object) -> bool:
    is_concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return is_concrete and not value.sharding.is_fully_addressable  # type: ignore[attr-defined]


def _float_type(dtype: Any) -> numpy.dtype[Any]:
    with contextlib.suppress(TypeError):
        found: numpy.dtype[Any] = numpy.dtype(dtype)
        if jnp.issubdtype(found, jnp.floating) and found.name in _abi.DTYPE_NUMBERS:
            return found
    raise _errors.invalid(f"dtype= is one of JAX's floats of 8 bits or more, and not {dtype!r}")


def put_tree(
    fs: Connection,
    step: Step,
    tree: Any,
    rank: int = 0,
    size: int = 1,
    *,
    version: int | None = None,
    run: str | None = None,
    delta: bool = False,
    verify: bool = False,
    keep: int = 1,
    update: bool = False,
    dtype: Any = None,
    device: Device = None,
    timeout: float | None = None,
) -> int:
    """Publishes this process's shards of the next version, and returns that version's number.

    If an array spans processes, `rank` and `size` default to those of jax.distributed, and every
    process makes the call. The rest is as for tensorfs.torch.put_state_dict().
    """
    step, terms = step_name(step), Terms(version, timeout, verify, delta, keep, update)
    floats, state = None if dtype is None else _float_type(dtype), _pytrees.as_state_dict(tree)
    if state is None:
        raise _errors.invalid(f"step {step}: a lone {type(tree).__name__} has no name; use a dict")
    if size == 1 and any(_is_spread(each) for _, each in _trees.walk(state)):
        rank, size = jax.process_index(), jax.process_count()
    run = run or (_processes.run_of_job() if 1 < size <= jax.process_count() else None)
    with _drafts.drafted(fs, step, rank, size, run, terms) as draft:
        _drafts.lay_out(draft, state, _pytrees.ARRAYS, partial(_add_array, draft, floats))
        _drafts.put_pieces(fs, draft, device)
    return draft.version
