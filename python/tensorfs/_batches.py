"""Making the batches that Link.run() and Link.start() take."""

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorfs import _abi, _errors
from tensorfs._arguments import Device, Options, Step, Stream, options, step_name
from tensorfs._lending import Lender, need_no_lender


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
            f"an index, a base or blocks are given for {stray!r}, which is not a key here"
        )
    return [pack(given.get(key)) for key in keys]


def plan_put(
    step: Step,
    keys: list[str],
    tensors: list[object],
    blocks: list[Any] | None,
    terms: tuple[float | None, float | None, Device, int, Stream],
    op: int = _abi.PUT,
    bases: list[Any] | None = None,
) -> tuple[Any, ...]:
    """A batch that publishes copies of those tensors, or with SHARE the tensors themselves."""
    name = step_name(step)
    timeout, ttl, device, flags, stream = terms
    if stream is None and need_no_lender(tensors):
        return op, name, keys, tensors, bases, blocks, options(timeout, ttl, device, flags)
    lender = Lender(False, stream, op == _abi.SHARE)
    lent = lender.lend_all(name, keys, tensors)
    settings = options(timeout, ttl, device, flags, lender.stream())
    return op, name, keys, lent, bases, blocks, settings


def plan_question(
    op: int, step: Step | None, key: str, terms: Options, head: bytes = b"", body: bytes = b""
) -> tuple[Any, ...]:
    """A batch whose one result is an errno and the node's answer."""
    return (
        op,
        None if step is None else step_name(step),
        [key],
        [(head, body, 0)],
        None,
        None,
        terms,
    )


def with_budget(terms: Options, budget: int | None) -> tuple[int, ...]:
    # The library refuses 1 with its reason, and would take 0 for no budget.
    return terms if budget is None else (*terms, min(max(operator.index(budget), 1), sys.maxsize))


def plan_read(
    step: Step,
    keys: list[str],
    into: Sequence[object] | None,
    indexes: list[Any] | None,
    blocks: list[Any] | None,
    terms: tuple[float | None, Device, int, Stream],
    budget: int | None = None,
) -> tuple[Any, ...]:
    """A batch that copies keys into those tensors, or else into new ones."""
    name = step_name(step)
    timeout, device, flags, stream = terms
    if into is None:
        if blocks is not None:
            raise _errors.invalid(f"step {name}: blocks= needs out=, the cache to scatter into")
        if budget is not None:
            raise _errors.invalid(f"step {name}: budget= needs out=, the memory to stream into")
        return _abi.CLONE, name, keys, None, indexes, None, options(timeout, None, device, flags)
    if len(into) != len(keys):
        raise _errors.invalid(f"step {name}: out= has {len(into)} tensors for {len(keys)} keys")
    lender = Lender(True, stream)
    lent = lender.lend_all(name, keys, into)
    settings = options(timeout, None, device, flags, lender.stream())
    return _abi.GET, name, keys, lent, indexes, blocks, with_budget(settings, budget)
