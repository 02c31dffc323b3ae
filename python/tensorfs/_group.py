"""Collectives over a named group."""

from __future__ import annotations

import errno
import threading
from typing import Any, Literal, TypeVar

from tensorfs import _core, _errors
from tensorfs._aio import threaded
from tensorfs._arguments import Stream, options
from tensorfs._lending import DLPACK_CUDA, Lender

_BARRIER, _BROADCAST, _ALL_GATHER, _ALL_REDUCE = range(4)
_REDUCTIONS = {"sum": 0, "min": 1, "max": 2}
_T = TypeVar("_T")


def _stack_like(tensor: Any, count: int) -> Any:
    if hasattr(tensor, "new_empty"):
        return tensor.new_empty((count, *tensor.shape))
    if hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] == DLPACK_CUDA:
        raise _errors.invalid("only PyTorch can make the result on a GPU; give out=")
    import numpy

    array = numpy.asarray(memoryview(tensor) if isinstance(tensor, bytes) else tensor)
    return numpy.empty((count, *array.shape), array.dtype.newbyteorder("="))


class Group:
    """Every rank makes the same calls in the same order, on contiguous tensors of one type.

    A call that fails names the ranks at fault, and ends the group for all of them.
    """

    def __init__(
        self, link: _core.Link, name: str, rank: int, size: int, timeout: float | None
    ) -> None:
        if not 0 <= rank < size < 2**32:
            raise _errors.invalid(f"group {name}: rank {rank} is not within a size of {size}")
        self.name, self.rank, self.size, self.timeout = name, rank, size, timeout
        self._group: _core.Group | None = _core.Group(link, name, rank, size)
        self._lock = threading.Lock()

    def _take_turn(self) -> None:
        if not self._lock.acquire(blocking=False):
            raise _errors.invalid(f"group {self.name}: another thread or task is in a collective")

    def _run(
        self,
        call: tuple[int, int],
        read: object,
        written: object,
        timeout: float | None,
        stream: Stream,
    ) -> None:
        lender = Lender(False, stream)
        try:
            read = None if read is None else lender.lend(read)
            lender.is_written = True
            written = None if written is None else lender.lend(written)
        except OSError as error:
            message = f"group {self.name}: {error.strerror}"
            raise _errors.make(error.errno or errno.EINVAL, message) from None
        terms = options(self.timeout if timeout is None else timeout, stream=lender.stream())
        self._take_turn()
        try:
            if self._group is None:
                raise _errors.invalid(f"group {self.name} is closed")
            # The library reads a timeout of 0 as none.
            self._group.run(*call, read, written, (terms[0] or terms[3], 0, 0, 0, terms[4]))
        finally:
            self._lock.release()

    def barrier(self, *, timeout: float | None = None) -> None:
        self._run((_BARRIER, 0), None, None, timeout, None)

    def broadcast(
        self, tensor: _T, root: int = 0, *, timeout: float | None = None, stream: Stream = None
    ) -> _T:
        """Fills `tensor` with the root's, and returns it."""
        if not 0 <= root < self.size:
            raise _errors.invalid(f"group {self.name}: the root, {root}, is not one of its ranks")
        read, written = (tensor, None) if root == self.rank else (None, tensor)
        self._run((_BROADCAST, root), read, written, timeout, stream)
        return tensor

    def all_gather(
        self, tensor: Any, *, out: Any = None, timeout: float | None = None, stream: Stream = None
    ) -> Any:
        """The ranks' tensors, stacked: in `out`, or else in a new PyTorch tensor or NumPy array."""
        out = _stack_like(tensor, self.size) if out is None else out
        self._run((_ALL_GATHER, 0), tensor, out, timeout, stream)
        return out

    def all_reduce(
        self,
        tensor: _T,
        op: Literal["sum", "min", "max"] = "sum",
        *,
        timeout: float | None = None,
        stream: Stream = None,
    ) -> _T:
        """Reduces `tensor` in place, and returns it. Every rank gets the same bits."""
        if op not in _REDUCTIONS:
            raise _errors.invalid(f'group {self.name}: op is "sum", "min" or "max", not {op!r}')
        self._run((_ALL_REDUCE, _REDUCTIONS[op]), None, tensor, timeout, stream)
        return tensor

    abarrier = threaded(barrier)
    abroadcast = threaded(broadcast)
    aall_gather = threaded(all_gather)
    aall_reduce = threaded(all_reduce)

    def close(self) -> None:
        """Frees this rank. Ranks that still wait for it fail."""
        self._take_turn()
        group, self._group = self._group, None
        self._lock.release()
        if group is not None:
            group.close()

    def __enter__(self) -> Group:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorfs group {self.name!r}, rank {self.rank} of {self.size}>"


Group.__module__ = "tensorfs"
