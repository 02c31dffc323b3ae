"""A torch.distributed.Store in a step, and the init_method that makes one."""

import contextlib
import errno
import os
import secrets
import struct
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qs, unquote, urlparse

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore
from torch._C._distributed_c10d import Store as TorchStore
from torch.distributed.rendezvous import register_rendezvous_handler

from tensorfs import Connection, _abi, _errors, connect
from tensorfs._arguments import Step, options, step_name
from tensorfs._batches import as_bytes
from tensorfs._tensor import describe
from tensorfs._weights._versions import Deadline

_LENGTH = struct.Struct("<I")
_RUN_PREFIX = "run."

# Removing a queue with its last item could lose a push, so this is left in its place.
_DRAINED = b"\xff\xff\xff\xff a drained queue of tensorfs.torch.Store\n"

# PyTorch keeps only the C++ half of a store alive, and that calls into this half.
_stores: list["Store"] = []


class StoreTimeoutError(TimeoutError, dist.DistStoreError):
    """What tensorfs raises for a timeout, and what PyTorch's own stores do."""


@contextlib.contextmanager
def _timing_out_as_a_store() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise StoreTimeoutError(error.errno, error.strerror) from None


def _seconds(timeout: timedelta) -> float:
    return timeout.total_seconds() or float("inf")


def _split(queue: bytes) -> Iterator[bytes]:
    start = len(_DRAINED) if queue.startswith(_DRAINED) else 0
    while start < len(queue):
        end = start + _LENGTH.size + _LENGTH.unpack_from(queue, start)[0]
        yield queue[start + _LENGTH.size : end]
        start = end


def _without(queue: bytes, head: bytes) -> bytes:
    return queue.removeprefix(_DRAINED)[_LENGTH.size + len(head) :] or _DRAINED


class Store(TorchStore):
    """Each key of the store is a key of the step, so `ls` and `cat` show them.

    As with a FileStore, a step that an earlier run has used still has that run's keys.
    """

    def __init__(
        self,
        mount: str | os.PathLike[str] | Connection,
        step: Step,
        timeout: timedelta | None = None,
    ) -> None:
        super().__init__()
        self._fs = mount if isinstance(mount, Connection) else connect(mount)
        self._step = step_name(step)
        if timeout is not None:
            self.set_timeout(timeout)
        _stores.append(self)

    @property
    def _timeout(self) -> float:
        return _seconds(self.timeout)  # type: ignore[attr-defined]

    def set(self, key: str, value: bytes | str) -> None:
        self.multi_set([key], [value])

    def get(self, key: str) -> bytes:
        return self.multi_get([key])[0]

    def multi_set(self, keys: Sequence[str], values: Sequence[bytes | str]) -> None:
        tensors = dict(zip(keys, map(as_bytes, values), strict=True))
        with _timing_out_as_a_store():
            self._fs.put_many(self._step, tensors, device="cpu", timeout=self._timeout)

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        with _timing_out_as_a_store():
            got = self._fs.get_many(self._step, keys, device="cpu", timeout=self._timeout)
        return [bytes(got[key]) for key in keys]

    def _await_keys(self, keys: Sequence[str], deadline: Deadline) -> None:
        """As in a TCPStore, a queue counts only while it has items."""
        batch = (self._step, list(keys), None, None, None, options(deadline.left()))
        for key, facts in zip(keys, self._fs._attach().run(_abi.WAIT, *batch), strict=True):
            is_drained, seen = describe(facts).nbytes == len(_DRAINED), 0
            while is_drained:
                value, seen = self._read_changed(key, seen, deadline)
                is_drained = value == _DRAINED

    def _read_changed(self, key: str, seen: int, deadline: Deadline) -> tuple[bytes, int]:
        terms = options(deadline.left(), None, "cpu", _abi.CHANGED)
        [got] = self._fs._attach().run(_abi.CLONE, self._step, [key], [seen], None, None, terms)
        return bytes(got), got.info.id

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        seconds = self._timeout if timeout is None else _seconds(timeout)
        with _timing_out_as_a_store():
            self._await_keys(keys, Deadline(seconds))

    def check(self, keys: Sequence[str]) -> bool:
        try:
            self._await_keys(keys, Deadline(0))
        except FileNotFoundError:
            return False
        return True

    def add(self, key: str, value: int) -> int:
        with _timing_out_as_a_store():
            return self._fs.add(self._step, key, value, timeout=self._timeout)

    def append(self, key: str, value: bytes | str) -> None:
        with _timing_out_as_a_store():
            self._fs.append(self._step, key, value, timeout=self._timeout)

    def compare_set(
        self, key: str, expected_value: bytes | str, desired_value: bytes | str
    ) -> bytes:
        with _timing_out_as_a_store():
            _, now = self._fs.compare_set(
                self._step, key, expected_value, desired_value, timeout=self._timeout
            )
        return as_bytes(expected_value) if now is None else now

    def delete_key(self, key: str) -> bool:
        return bool(self._fs.unlink(self._step, key))

    def list_keys(self) -> list[str]:
        return self._fs.list(self._step)

    def num_keys(self) -> int:
        return len(self.list_keys())

    def has_extended_api(self) -> bool:
        return True

    def clone(self) -> "Store":
        return Store(self._fs, self._step, self.timeout)  # type: ignore[attr-defined]

    def queue_push(self, key: str, value: bytes | str) -> None:
        """A queue is one value of at most 1 MiB, with a length before each item."""
        data = as_bytes(value)
        self.append(key, _LENGTH.pack(len(data)) + data)

    def queue_len(self, key: str) -> int:
        try:
            return sum(1 for _ in _split(self._read_changed(key, 0, Deadline(0))[0]))
        except FileNotFoundError:
            return 0

    def _pop(self, key: str, deadline: Deadline) -> bytes:
        seen = 0
        while True:
            queue, seen = self._read_changed(key, seen, deadline)
            head = next(_split(queue), None)
            if head is None:
                continue
            rest = _without(queue, head)
            if self._fs.compare_set(self._step, key, queue, rest, timeout=self._timeout)[0]:
                return head

    def queue_pop(self, key: str, block: bool = True) -> bytes:
        try:
            with _timing_out_as_a_store():
                return self._pop(key, Deadline(self._timeout if block else 0))
        except FileNotFoundError:
            message = f"step {self._step}, key {key!r}: the queue is empty"
            raise dist.QueueEmptyError(message) from None

    # The names by which PyTorch's C++ calls them.
    deleteKey = delete_key
    getNumKeys = num_keys


def _start_run(fs: Connection, step: str, rank: int, size: int, timeout: timedelta) -> str:
    """Agrees on a prefix, so that no rank reads an address that an earlier run left behind."""
    nonce = bytearray(secrets.token_bytes(8))
    with _timing_out_as_a_store(), fs.group(step, rank, size, timeout=_seconds(timeout)) as group:
        if rank == 0:
            fs.unlink(step, [key for key in fs.list(step) if key.startswith(_RUN_PREFIX)])
        return _RUN_PREFIX + group.broadcast(nonce).hex()


def _setting(query: dict[str, list[str]], name: str, url: str) -> int:
    value = int(query.get(name, ["-1"])[0])
    value = value if value >= 0 else int(os.environ.get(name.upper(), "-1"))
    if value < 0:
        raise _errors.make(errno.EINVAL, f"{url}: give {name}=, or set ${name.upper()}")
    return value


def _rendezvous(
    url: str, timeout: timedelta = dist.constants.default_pg_timeout, **_: Any
) -> Iterator[tuple[TorchStore, int, int]]:
    parts = urlparse(url)
    mount, step = os.path.split(unquote(parts.path).rstrip("/"))
    if parts.netloc or not step:
        raise _errors.invalid(f"{url} is not like tensorfs:///tensorfs/job, with three slashes")
    rank, size = (_setting(parse_qs(parts.query), name, url) for name in ("rank", "world_size"))
    fs = connect(mount)
    while True:
        prefix = _start_run(fs, step, rank, size, timeout)
        yield PrefixStore(prefix, Store(fs, step, timeout)), rank, size


register_rendezvous_handler("tensorfs", _rendezvous)  # type: ignore[no-untyped-call]
