"""A connection to the node on this host, and all that can be done with keys."""

from __future__ import annotations

import builtins
import errno
import operator
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex

from tensorfs import _abi, _core, _errors, _forks, _nodes
from tensorfs._aio import Plan, awaitable, blocking, threaded
from tensorfs._arguments import (
    Base,
    Blocks,
    Device,
    Step,
    Stream,
    choose,
    dtype_number,
    options,
    pack_base,
    pack_blocks,
    pack_index,
    pack_sizes,
    print_setting,
    step_name,
)
from tensorfs._batches import (
    as_bytes,
    for_each_key,
    plan_put,
    plan_question,
    plan_read,
    with_budget,
)
from tensorfs._group import Group
from tensorfs._lending import Lender
from tensorfs._share import Share
from tensorfs._tensor import Buffer, Info, Tensor, describe

_SHARDS_MAX = 65536
_IF_EXISTING = {"replace": 0, "skip": _abi.SKIP_EXISTING}
_IF_MISSING = {"wait": 0, "skip": _abi.SKIP_MISSING}
_first = operator.itemgetter(0)


def _nothing(results: list[Any]) -> None:
    pass


def _unskipped(keys: list[str], values: Sequence[Any], results: list[Any]) -> dict[str, Any]:
    """The result of a key that was skipped is its errno."""
    rows = zip(keys, values, results, strict=True)
    return {key: value for key, value, result in rows if not isinstance(result, int)}


def _count_leading(results: list[Any]) -> int:
    return results.index(errno.ENOENT) if errno.ENOENT in results else len(results)


def connect(mount: str | os.PathLike[str] | None = None) -> Connection:
    """Attaches to the node whose mount or socket is at that path.

    If there is none, it tries the socket that $TENSORFS_SOCKET names. The default is
    $TENSORFS_MOUNT, or else that socket, or else /tensorfs.
    """
    return Connection(_core.default_path() if mount is None else mount)


def start(**settings: object) -> Connection:
    """Runs a node that ends with this process, and connects to it. It needs no mount.

    The keywords are the options of `tensorfs serve`, as in `listen=":7000"`, `join="a:7000"`,
    `name="b"`, `socket="/tmp/b.sock"` and `host_memory="8G"`. Returns once the node has joined.
    """
    return Connection(_nodes.start(settings))


def _listed(keys: str | Iterable[str]) -> list[str]:
    return [keys] if isinstance(keys, (str, bytes)) else list(keys)


class Connection:
    """Any thread may use it. It reconnects by itself after a fork, and after its node restarts.

    A `timeout` is in seconds: None is the step's or the node's, and 0 does not wait. Each call
    that waits has an asyncio form, whose name starts with an "a".
    """

    def __init__(self, mount: str | os.PathLike[str]) -> None:
        self.mount = os.path.abspath(mount)
        self._is_closed = False
        try:
            link = _core.Link(os.fsencode(self.mount), False)
        except OSError as error:
            raise _errors.of_connecting(error) from None
        self._link: _core.Link | None = link
        self._path = link.path()
        _forks.watched.add(self)

    def _attach(self) -> _core.Link:
        if self._is_closed:
            raise _errors.make(errno.ENOTCONN, f"the connection to {self.mount} is closed")
        try:
            link = self._link = self._link or _core.Link(self._path, True)
        except OSError as error:
            raise _errors.make(errno.ENOTCONN, str(error.strerror)) from None
        return link

    def _forget_parent(self) -> None:
        self._link = None

    def close(self) -> None:
        """Tensors and groups that came through it stay usable."""
        self._is_closed, self._link = True, None

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return connect, (self.mount,)

    def __repr__(self) -> str:
        return f"<tensorfs connection to {self.mount}>"

    @property
    def incarnation(self) -> int:
        """The node's, for the second field of the edge keys that it sends."""
        return self._attach().incarnation()

    @property
    def address(self) -> str:
        """Where the node listens, as another node's `join`. Empty if it does not."""
        rows = dict(line.split(None, 1) for line in self.sys("status").splitlines())
        # Not None, since start(join=None) forms a new cluster and so would hide the mistake.
        return "" if rows["address"] == "-" else rows["address"]

    def sys(self, name: str) -> str:
        """What the file .sys/<name> holds, such as "waiting" or "nodes". It needs no mount."""
        [(_, text)] = self._attach().run(*plan_question(_abi.SYS, None, name, options()))
        return str(text, errors="backslashreplace")

    def trim(self, device: Device = None, *, timeout: float | None = None) -> int:
        """Gives back the node's unused pool memory and spare copies, on one device or on all.

        Returns how many bytes that was, once they are free for this process to allocate.
        """
        batch = plan_question(_abi.TRIM, None, "", options(timeout, None, device))
        [(_, size)] = self._attach().run(*batch)
        return int(size)

    def stop(self, *, force: bool = False) -> None:
        """Has the node hand its tensors over and stop.

        If some would be lost, it raises and the node stays, unless `force` is given.
        """
        self._attach().run(_abi.STOP, None, [""], [(b"", b"", bool(force))], None, None, options())
        _nodes.await_exit(self.mount)

    def _put(
        self,
        step: Step,
        key: str,
        tensor: object,
        *,
        device: Device = None,
        ttl: float | None = None,
        timeout: float | None = None,
        blocks: Blocks | None = None,
        base: Base | None = None,
        exclusive: bool = False,
        wait_for_room: bool = False,
        dead: bool = False,
        stream: Stream = None,
    ) -> Plan[None]:
        """Publishes a copy of any DLPack or buffer object, or of the `blocks` of it.

        `base` is an older key, or (step, key). Nodes that have that fetch only what has changed.
        """
        flags = (
            exclusive * _abi.EXCLUSIVE
            | wait_for_room * _abi.WAIT_FOR_ROOM
            | dead * _abi.PUT_AS_DEAD
        )
        pages = None if blocks is None else [pack_blocks(blocks)]
        terms = (timeout, ttl, device, flags, stream)
        bases = None if base is None else [pack_base(base)]
        batch = plan_put(step, [key], [tensor], pages, terms, _abi.PUT, bases)
        return self._link or self._attach(), batch, _nothing

    def _put_many(
        self,
        step: Step,
        tensors: Mapping[str, object],
        *,
        device: Device = None,
        ttl: float | None = None,
        timeout: float | None = None,
        blocks: Blocks | Mapping[str, Blocks] | None = None,
        base: Step | Mapping[str, Base] | None = None,
        exclusive: bool = False,
        existing: str = "replace",
        wait_for_room: bool = False,
        stream: Stream = None,
    ) -> Plan[builtins.list[str] | None]:
        """As put(), in one batch. `blocks` is for all the keys, or a mapping with each one's.

        `base` is the step that has the older tensors under the same keys, or such a mapping.
        With `existing="skip"`, it leaves keys that exist alone, and returns those that it stored.
        """
        keys, sources = list(tensors), list(tensors.values())
        skips = choose("existing", existing, _IF_EXISTING)
        flags = exclusive * _abi.EXCLUSIVE | wait_for_room * _abi.WAIT_FOR_ROOM
        flags |= skips or _abi.MUST_FIT
        pages = for_each_key(keys, blocks, pack_blocks)
        if base is not None and not isinstance(base, Mapping):
            base = {key: (base, key) for key in keys}
        terms, bases = (timeout, ttl, device, flags, stream), for_each_key(keys, base, pack_base)
        batch = plan_put(step, keys, sources, pages, terms, _abi.PUT, bases)
        if skips:
            return self._attach(), batch, lambda got: list(_unskipped(keys, keys, got))
        return self._attach(), batch, _nothing

    def _share(
        self,
        step: Step,
        key: str,
        tensor: object,
        *,
        ttl: float | None = None,
        timeout: float | None = None,
        blocks: Blocks | None = None,
        exclusive: bool = False,
        stream: Stream = None,
    ) -> Plan[Share]:
        """Publishes the tensor's own memory, with no copy, until the Share is withdrawn."""
        return self._share_many(
            step,
            {key: tensor},
            ttl=ttl,
            timeout=timeout,
            blocks=blocks,
            exclusive=exclusive,
            stream=stream,
        )

    def _share_many(
        self,
        step: Step,
        tensors: Mapping[str, object],
        *,
        ttl: float | None = None,
        timeout: float | None = None,
        blocks: Blocks | Mapping[str, Blocks] | None = None,
        exclusive: bool = False,
        stream: Stream = None,
    ) -> Plan[Share]:
        """As share(), with one Share for them all. If any fails, none stays shared."""
        keys, sources = list(tensors), list(tensors.values())
        pages = for_each_key(keys, blocks, pack_blocks)
        terms = (timeout, ttl, None, exclusive * _abi.EXCLUSIVE, stream)
        batch = plan_put(step, keys, sources, pages, terms, _abi.SHARE)
        return self._attach(), batch, lambda got: Share(batch[1], keys, got[0])

    def _send(
        self,
        step: Step,
        edge_key: str,
        tensor: object,
        *,
        device: Device = None,
        timeout: float | None = None,
        dead: bool = False,
        stream: Stream = None,
    ) -> Plan[None]:
        """Queues a copy on an edge key, on the node of its source device."""
        flags = _abi.EDGE_ONLY | dead * _abi.PUT_AS_DEAD
        batch = plan_put(step, [edge_key], [tensor], None, (timeout, None, device, flags, stream))
        return self._attach(), batch, _nothing

    def _empty(
        self,
        step: Step,
        key: str,
        shape: Iterable[SupportsIndex] | SupportsIndex,
        dtype: object,
        *,
        device: Device = None,
        ttl: float | None = None,
        timeout: float | None = None,
        wait_for_room: bool = False,
    ) -> Plan[Buffer]:
        """Memory to fill in place, whose publish() then copies nothing."""
        name, terms = (
            step_name(step),
            options(timeout, None, device, wait_for_room * _abi.WAIT_FOR_ROOM),
        )
        try:
            wanted = (dtype_number(dtype), pack_sizes(shape))
        except OSError as error:
            raise _errors.about(name, key, error) from None

        def name_buffer(results: builtins.list[Buffer]) -> Buffer:
            [buffer] = results
            buffer._step, buffer._key, buffer._ttl = name, key, ttl
            return buffer

        return self._attach(), (_abi.ALLOC, name, [key], [wanted], None, None, terms), name_buffer

    def _get(
        self,
        step: Step,
        key: str,
        *,
        out: Any = None,
        device: Device = None,
        timeout: float | None = None,
        index: object = None,
        blocks: Blocks | None = None,
        consume: bool = False,
        budget: int | None = None,
        stream: Stream = None,
    ) -> Plan[Any]:
        """Waits for a key, and gives a Tensor that is yours to change, or fills and returns `out`.

        Only what `index` selects is moved. `blocks` scatters it over those positions of `out`.
        `consume` removes the key, and no other consumer gets this value. With a `budget`, it
        streams into `out` through at most so many bytes of pool, and the node keeps no copy.
        """
        batch = plan_read(
            step,
            [key],
            None if out is None else [out],
            None if index is None else [pack_index(index)],
            None if blocks is None else [pack_blocks(blocks)],
            (timeout, device, consume * _abi.CONSUME, stream),
            budget,
        )
        return self._link or self._attach(), batch, _first if out is None else lambda _: out

    def _get_many(
        self,
        step: Step,
        keys: Iterable[str] | None = None,
        *,
        out: Mapping[str, Any] | Sequence[Any] | None = None,
        device: Device = None,
        timeout: float | None = None,
        index: object = None,
        blocks: Blocks | Mapping[str, Blocks] | None = None,
        consume: bool = False,
        missing: str = "wait",
        budget: int | None = None,
        stream: Stream = None,
    ) -> Plan[dict[str, Any]]:
        """As get(), in one batch. `index` and `blocks` are for all the keys, or mappings.

        Unless it consumes, nothing is written until every key has arrived. If it does and then
        fails, the error's `taken` has what it took. With a `budget`, nothing is written until
        every key is found to fit; after a later failure, the error's `whole` names what did land.
        With `missing="skip"`, it waits for no key, and the result has only those that it found.
        """
        if keys is None and not isinstance(out, Mapping):
            raise _errors.invalid("give the keys, or out= as a mapping from keys to tensors")
        names = _listed(keys if keys is not None else out or ())
        into = (
            None
            if out is None
            else [out[k] for k in names]
            if isinstance(out, Mapping)
            else list(out)
        )
        flags = _abi.CONSUME if consume else _abi.ALL_OR_NONE if budget is None else 0
        flags |= choose("missing", missing, _IF_MISSING)
        batch = plan_read(
            step,
            names,
            into,
            for_each_key(names, index, pack_index),
            for_each_key(names, blocks, pack_blocks),
            (timeout, device, flags, stream),
            budget,
        )
        return self._attach(), batch, lambda got: _unskipped(names, into or got, got)

    def _view(
        self,
        step: Step,
        key: str,
        *,
        device: Device = None,
        timeout: float | None = None,
        index: object = None,
        consume: bool = False,
    ) -> Plan[Tensor]:
        """Waits for a key and maps it: no copy, shared and read-only."""
        indexes = None if index is None else [pack_index(index)]
        op, terms = _abi.RECV if consume else _abi.VIEW, options(timeout, None, device)
        batch = (op, step_name(step), [key], None, indexes, None, terms)
        return self._link or self._attach(), batch, _first

    def _view_many(
        self,
        step: Step,
        keys: Iterable[str],
        *,
        device: Device = None,
        timeout: float | None = None,
        index: object = None,
        consume: bool = False,
    ) -> Plan[dict[str, Tensor]]:
        """As view(), in one batch."""
        names = _listed(keys)
        indexes = for_each_key(names, index, pack_index)
        op, terms = _abi.RECV if consume else _abi.VIEW, options(timeout, None, device)
        batch = (op, step_name(step), names, None, indexes, None, terms)
        return self._attach(), batch, lambda got: dict(zip(names, got, strict=True))

    def _recv(
        self,
        step: Step,
        edge_key: str,
        *,
        out: Any = None,
        device: Device = None,
        timeout: float | None = None,
        stream: Stream = None,
    ) -> Plan[Any]:
        """Takes an edge key's next value, as get() gives one, on the node of its destination."""
        into, flags = None if out is None else [out], _abi.EDGE_ONLY | _abi.CONSUME
        terms = (timeout, device, flags, stream)
        batch = plan_read(step, [edge_key], into, None, None, terms)
        return self._attach(), batch, _first if out is None else lambda _: out

    def _wait_for(
        self, step: Step, keys: str | Iterable[str], *, timeout: float | None = None
    ) -> Plan[None]:
        """Waits until the keys are published, without moving them."""
        batch = (_abi.WAIT, step_name(step), _listed(keys), None, None, None, options(timeout))
        return self._attach(), batch, _nothing

    def _look_up(
        self, step: Step, keys: Iterable[str], timeout: float | None, flags: int
    ) -> tuple[Any, ...]:
        terms = options(timeout, flags=_abi.SKIP_MISSING | flags)
        return _abi.STAT, step_name(step), _listed(keys), None, None, None, terms

    def _exists(
        self, step: Step, keys: Iterable[str], *, timeout: float | None = None
    ) -> Plan[builtins.list[bool]]:
        """Says of each key whether it exists, in one round trip."""
        batch = self._look_up(step, keys, timeout, 0)
        return self._attach(), batch, lambda got: [result is None for result in got]

    def _match(self, step: Step, keys: Iterable[str], *, timeout: float | None = None) -> Plan[int]:
        """The length of the leading run of keys that exist.

        In a cache step they count as used, and are safe from eviction for 2 s, or until read.
        """
        return self._attach(), self._look_up(step, keys, timeout, _abi.LEASE), _count_leading

    def put_shard(
        self,
        step: Step,
        key: str,
        shard: object,
        *,
        shape: Iterable[SupportsIndex],
        offsets: Iterable[SupportsIndex],
        rank: int,
        size: int,
        device: Device = None,
        ttl: float | None = None,
        timeout: float | None = None,
        stream: Stream = None,
    ) -> None:
        """Publishes the part at `offsets` of a tensor of `shape`, as one of `size` ranks."""
        name, lender = step_name(step), Lender(False, stream)
        [lent] = lender.lend_all(name, [key], [shard])
        terms = options(timeout, ttl, device, 0, lender.stream())
        self._attach().put_shard(
            name, key, terms, lent, pack_sizes(offsets), pack_sizes(shape), rank, size
        )

    def get_shard(
        self,
        step: Step,
        key: str,
        *,
        out: Any,
        offsets: Iterable[SupportsIndex],
        timeout: float | None = None,
        budget: int | None = None,
        stream: Stream = None,
    ) -> Any:
        """Fills `out` with the part at `offsets` of a tensor that was published in shards."""
        name, lender = step_name(step), Lender(True, stream)
        [lent] = lender.lend_all(name, [key], [out])
        terms = with_budget(options(timeout, stream=lender.stream()), budget)
        self._attach().get_shard(name, key, terms, lent, pack_sizes(offsets))
        return out

    async def aget_shard(
        self,
        step: Step,
        key: str,
        *,
        out: Any,
        offsets: Iterable[SupportsIndex],
        timeout: float | None = None,
        budget: int | None = None,
        stream: Stream = None,
    ) -> Any:
        """As get_shard(). It takes a thread only once every rank has published its shard."""
        started = time.monotonic()

        def left() -> float | None:
            return timeout and max(timeout - (time.monotonic() - started), 0.001)

        # A rank publishes where its shard lies last, and that starts with the number of ranks.
        place = await self.aget(step, f"{key}/place.0", timeout=timeout)
        size = min(int.from_bytes(bytes(place)[:8], sys.byteorder), _SHARDS_MAX)
        await self.await_for(step, [f"{key}/place.{rank}" for rank in range(size)], timeout=left())
        read = threaded(self.get_shard, waits=False)
        return await read(
            step, key, out=out, offsets=offsets, timeout=left(), budget=budget, stream=stream
        )

    def _add(
        self,
        step: Step,
        key: str,
        amount: int = 1,
        *,
        ttl: float | None = None,
        timeout: float | None = None,
    ) -> Plan[int]:
        """Adds to a counter, which is decimal text or absent, atomically. Returns the sum."""
        if not -(2**63) <= operator.index(amount) < 2**63:
            raise OverflowError(f"step {step}, key {key!r}: a counter has 64 bits")
        operand = b"%d" % amount
        batch = plan_question(_abi.ADD, step, key, options(timeout, ttl), body=operand)
        return self._attach(), batch, lambda got: int(got[0][1])

    def _append(
        self,
        step: Step,
        key: str,
        data: bytes | str,
        *,
        ttl: float | None = None,
        timeout: float | None = None,
    ) -> Plan[None]:
        """Appends to a key's bytes atomically, up to 1 MiB in all."""
        batch = plan_question(_abi.APPEND, step, key, options(timeout, ttl), body=as_bytes(data))
        return self._attach(), batch, _nothing

    def _compare_set(
        self,
        step: Step,
        key: str,
        expected: bytes | str,
        desired: bytes | str,
        *,
        ttl: float | None = None,
        timeout: float | None = None,
    ) -> Plan[tuple[bool, bytes | None]]:
        """Stores `desired` if the key holds `expected`, or is absent and that is empty.

        Returns whether it did, and what the key holds now.
        """
        old, new = as_bytes(expected), as_bytes(desired)
        batch = plan_question(_abi.COMPARE_SET, step, key, options(timeout, ttl), old, new)
        return self._attach(), batch, lambda got: (False, got[0][1]) if got[0][0] else (True, new)

    def _ask(self, op: int, step: Step, keys: builtins.list[Any]) -> builtins.list[Any]:
        return self._attach().run(op, step_name(step), keys, None, None, None, options())

    def list(self, step: Step | None = None, prefix: str = "") -> builtins.list[str]:
        """The keys of a step, or else the steps, that start with `prefix`, sorted."""
        return self._attach().list(None if step is None else step_name(step), prefix)

    def stat(self, step: Step, key: str) -> Info:
        """Describes a key without waiting or moving it. FileNotFoundError if it is absent."""
        return describe(self._ask(_abi.STAT, step, [key])[0])

    def unlink(self, step: Step, keys: str | Iterable[str]) -> int:
        """Removes keys everywhere, and returns how many of them there were."""
        try:
            return len(self._ask(_abi.UNLINK, step, _listed(keys)))
        except FileNotFoundError as error:
            outcomes = _errors.take_results(error)
        for number in set(outcomes) - {None, errno.ENOENT}:
            raise _errors.make(number, f"step {step}: {os.strerror(number)}; some keys remain")
        return outcomes.count(None)

    def configure(
        self,
        step: Step,
        *,
        copies: int | str | None = None,
        ttl: float | str | None = None,
        timeout: float | str | None = None,
        device: Device = None,
        cache: bool | str | None = None,
        quota: int | str | None = None,
    ) -> dict[str, Any]:
        """Changes a step's settings on every node, and returns all that are in force.

        None leaves one as it is, and "default" unsets it. A `device` is numbered as on each node.
        """
        given = {"copies": copies, "ttl": ttl, "timeout": timeout, "device": device}
        given |= {"cache": cache, "quota": quota}
        changes = " ".join(print_setting(*item) for item in given.items() if item[1] is not None)
        return self._configure(step, changes, None)

    def _configure(self, step: Step, changes: str, timeout: float | None) -> dict[str, Any]:
        batch = plan_question(_abi.CONFIGURE, step, changes, options(timeout))
        [(_, text)] = self._attach().run(*batch)
        now = dict(word.split("=") for word in text.decode().split())
        times = {name: float(now[name]) for name in ("ttl", "timeout")}
        limits = {"cache": now["cache"] == "1", "quota": int(now["quota"])}
        return {"copies": int(now["copies"]), **times, "device": now["device"], **limits}

    def abort(self, step: Step, reason: str) -> None:
        """Fails every present and later send and wait in the step, until it is removed."""
        self._ask(_abi.ABORT, step, [reason or "no reason was given"])

    def remove(self, step: Step) -> None:
        """Removes the step and its keys everywhere, and cancels its present waiters."""
        self._ask(_abi.REMOVE, step, [None])

    def group(self, name: Step, rank: int, size: int, *, timeout: float | None = None) -> Group:
        """One rank of the group that meets in the step `name`, at its first collective."""
        return Group(self._attach(), step_name(name), rank, size, timeout)

    get, aget = blocking(_get), awaitable(_get)
    get_many, aget_many = blocking(_get_many), awaitable(_get_many)
    view, aview = blocking(_view), awaitable(_view)
    view_many, aview_many = blocking(_view_many), awaitable(_view_many)
    recv, arecv = blocking(_recv), awaitable(_recv)
    wait_for, await_for = blocking(_wait_for), awaitable(_wait_for)
    exists, aexists = blocking(_exists), awaitable(_exists)
    match, amatch = blocking(_match), awaitable(_match)
    put, aput = blocking(_put), awaitable(_put)
    put_many, aput_many = blocking(_put_many), awaitable(_put_many)
    share, ashare = blocking(_share), awaitable(_share)
    share_many, ashare_many = blocking(_share_many), awaitable(_share_many)
    send, asend = blocking(_send), awaitable(_send)
    empty, aempty = blocking(_empty), awaitable(_empty)
    add, aadd = blocking(_add), awaitable(_add)
    append, aappend = blocking(_append), awaitable(_append)
    compare_set, acompare_set = blocking(_compare_set), awaitable(_compare_set)
    aput_shard = threaded(put_shard, waits=False)


Connection.__module__ = "tensorfs"
