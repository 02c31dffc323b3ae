"""Making the batches that Link.run() and Link.start() take."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorfs import _abi, _core, _errors
from tensorfs._arguments import Device, Step, Stream, options, step_name
from tensorfs._lending import Lender, buffer_types


def as_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else memoryview(data).tobytes()


def for_each_key(keys: Sequence[str], given: Any, pack: Callable[[Any], Any]) -> list[Any] | None:
    """An argument that is either one for all the keys, or a mapping with some keys' own."""
    if given is None:
        return None
    if not isinstance(given, Mapping):
        return [pack(given)] * len(keys)
    for stray in given.keys() - set(keys):
        raise _errors.invalid(
            f"an index or blocks are given for {stray!r}, which is not a key here"
        )
    return [pack(given.get(key)) for key in keys]


def publish(
    link: _core.Link,
    step: Step,
    keys: list[str],
    tensors: list[object],
    blocks: list[Any] | None,
    timeout: float | None,
    ttl: float | None,
    device: Device,
    flags: int,
    stream: Stream,
) -> list[Any]:
    name = step_name(step)
    if stream is None and buffer_types.issuperset(map(type, tensors)):
        try:
            terms = options(timeout, ttl, device, flags)
            return link.run(_abi.PUT, name, keys, tensors, None, blocks, terms)
        except _errors.UnsupportedError:
            pass  # as for NumPy's bfloat16, which needs a lender after all
    lender = Lender(False, stream)
    lent = lender.lend_all(name, keys, tensors)
    terms = options(timeout, ttl, device, flags, lender.stream())
    return link.run(_abi.PUT, name, keys, lent, None, blocks, terms)


def plan_read(
    step: Step,
    keys: list[str],
    into: Sequence[object] | None,
    indexes: list[Any] | None,
    blocks: list[Any] | None,
    terms: tuple[float | None, Device, int, Stream],
) -> tuple[Any, ...]:
    """A batch that copies keys into those tensors, or else into new ones."""
    name = step_name(step)
    timeout, device, flags, stream = terms
    if into is None:
        if blocks is not None:
            raise _errors.invalid(f"step {name}: blocks= needs out=, the cache to scatter into")
        return _abi.CLONE, name, keys, None, indexes, None, options(timeout, None, device, flags)
    if len(into) != len(keys):
        raise _errors.invalid(f"step {name}: out= has {len(into)} tensors for {len(keys)} keys")
    lender = Lender(True, stream)
    lent = lender.lend_all(name, keys, into)
    settings = options(timeout, None, device, flags, lender.stream())
    return _abi.GET, name, keys, lent, indexes, blocks, settings
