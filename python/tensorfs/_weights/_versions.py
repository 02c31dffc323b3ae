"""The versions of a state dict in a step.

    manifest                  JSON: the newest whole version, and the pieces of each tensor
    v<N>/<writer>/<name>      a piece
    v<N>/manifest             the manifest that N had, if it is kept or needs other versions' keys
    v<N>/part.<rank>          what one of several ranks has published
    v<N>/rank.<r>.of.<size>   empty, and there until N is whole, for `status` to see who is missing
    v<N>/reader.<nonce>       tied to a reader's process, and keeps the version from being freed
    fetching.<N>.<nonce>      tied to an engine's worker while it fetches N ahead of an update
    number.<N>.<suffix>       held by another node than the manifest, so that N is not forgotten
    publishing                no key, but a name reserved by the writer whose turn it is
    writer.<nonce>            tied to the process of one of several ranks
    withdrawing.<nonce>.<N>   tied to a rank that is taking its shared pieces back

A reader puts its key and then looks at the manifest; whoever frees changes the manifest and then
looks for readers. So one of the two always sees the other. In the same way, a rank that
withdraws puts its key and then looks for readers, and a reader looks for that key after its own.
"""

import contextlib
import errno
import json
import re
import secrets
import time
from collections.abc import Callable, Iterator
from typing import TypedDict

from tensorfs import Connection, Tensor, _abi, _errors
from tensorfs._aio import check_cancelled
from tensorfs._arguments import options
from tensorfs._batches import plan_put, plan_question
from tensorfs._weights._trees import Stored

FIRST_FORMAT, LAST_FORMAT = 1, 2
MANIFEST = "manifest"
GONE = (FileNotFoundError, _errors.HostDownError, _errors.StaleError)
_POLL_MIN_S, _POLL_MAX_S = 0.0005, 0.02
_UNTOLD_TIMEOUT_S = 300.0  # for a daemon of 0.1.0, which cannot tell its own
_LOCK = "publishing"
_NUMBER_TRIES = 32
_NUMBER_TIMEOUT = 2.0
_NUMBER_KEY = re.compile(r"number\.(\d+)\.")
_VERSION_KEY = re.compile(r"v(?P<version>\d+)/((?P<reader>reader\.)|(?P<record>part\.|manifest$))?")


class _Meaning(TypedDict, total=False):
    prng: str  # the generator, if the tensor is the data of JAX's random keys


class Entry(_Meaning):
    dtype: str
    shape: list[int]
    pieces: list[tuple[str, list[int], list[int]]]  # key, offsets, sizes


class Extras(TypedDict, total=False):
    shared: list[str]  # for each rank that shares its pieces, the key that it puts to withdraw
    bases: list[str]  # older pieces, against which this version's travel as deltas
    kept: list[int]  # older versions that can still be read
    only_on: str  # the publisher's node, if no other could be given the version's number


class Manifest(Extras, Stored):
    format: int
    version: int
    tensors: dict[str, Entry]


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._start = time.monotonic()

    def left(self) -> float | None:
        if not self._timeout:
            return self._timeout
        return max(self._timeout - (time.monotonic() - self._start), 0.001)


def _status(fs: Connection) -> dict[str, str]:
    return dict(line.split(None, 1) for line in fs.sys("status").splitlines())


def _node_timeout(fs: Connection) -> float:
    return float(_status(fs)["timeout"])


def _step_timeout(fs: Connection, step: str) -> float:
    try:
        return float(fs.configure(step)["timeout"])
    except _errors.InvalidError:
        return _UNTOLD_TIMEOUT_S


def _poll(
    condition: Callable[[], bool], timeout: float | None, default: Callable[[], float]
) -> bool:
    """For a key to go, which a node has no way to wait for. Returns whether that came about."""
    if condition():
        return True
    if timeout is None:
        timeout = default()
    start = time.monotonic()
    while (waited := time.monotonic() - start) < timeout:
        time.sleep(min(max(waited / 50, _POLL_MIN_S), _POLL_MAX_S))
        check_cancelled()
        if condition():
            return True
    return False


def _parse(step: str, found: Tensor) -> Manifest:
    try:
        manifest: Manifest = json.loads(bytes(found))
        is_known = FIRST_FORMAT <= manifest["format"] <= LAST_FORMAT
        if is_known and isinstance(manifest["version"], int):
            return manifest
    except (ValueError, TypeError, KeyError):
        pass
    raise _errors.invalid(
        f"step {step}, key '{MANIFEST}': it is no manifest that this package can read;"
        " upgrade it, or use another step"
    )


def current(fs: Connection, step: str) -> Manifest | None:
    try:
        return _parse(step, fs.get(step, MANIFEST, device="cpu", timeout=0))
    except FileNotFoundError:
        return None


def _archived(fs: Connection, step: str, version: int) -> Manifest:
    return _parse(step, fs.get(step, f"v{version}/{MANIFEST}", device="cpu", timeout=0))


def surviving(fs: Connection, step: str) -> Manifest | None:
    try:
        return current(fs, step)
    except GONE:
        return None


def _numbers(keys: list[str]) -> dict[str, int]:
    return {key: int(found[1]) for key in keys if (found := _NUMBER_KEY.match(key))}


def newest_number(fs: Connection, step: str) -> int:
    """Of the newest version that was whole, even if its manifest has been lost."""
    if manifest := surviving(fs, step):
        return manifest["version"]
    try:
        return max(_numbers(fs.list(step)).values(), default=0)
    except FileNotFoundError:
        return 0


def _holders(fs: Connection, step: str, key: str) -> str:
    [(_, names)] = fs._attach().run(*plan_question(_abi.HOLDERS, step, key, options()))
    return str(names, errors="backslashreplace")


def _record_number(fs: Connection, step: str, manifest: Manifest) -> None:
    """A counter is held by its key's home, so some name puts one on another node.

    The lead is no key's home. If it is the only other node, readers record the number instead.
    """
    here = _status(fs)["name"]
    rows = [row.split() for row in fs.sys("nodes").splitlines()]
    if any(name != here and role != "lead" and state == "up" for name, *_, role, state in rows):
        for attempt in range(_NUMBER_TRIES):
            with contextlib.suppress(*GONE):
                key = f"number.{manifest['version']}.{attempt}"
                # A silent member holds up the counters that it may have, so try another name.
                fs.add(step, key, 1, timeout=_NUMBER_TIMEOUT)
                if _holders(fs, step, key) != here:
                    return
                fs.unlink(step, key)
    manifest["only_on"] = here


def _record_read(fs: Connection, step: str, manifest: Manifest, reader_key: str) -> None:
    if "only_on" in manifest and (here := _holders(fs, step, reader_key)) != manifest["only_on"]:
        # The read must not wait for the step's copies, nor fail for want of them.
        with contextlib.suppress(OSError):
            fs.put(step, f"number.{manifest['version']}.{here}", b"", device="cpu", timeout=0)


def replace(fs: Connection, step: str, old: Manifest | None, new: Manifest) -> None:
    """Makes a version the newest. The caller has the lock."""
    with contextlib.suppress(_errors.InvalidError):  # a daemon of 0.1.0 cannot name holders
        _record_number(fs, step, new)
    if old and ("bases" in old or old["format"] > FIRST_FORMAT or "kept" in new):
        fs.put(step, f"v{old['version']}/{MANIFEST}", json.dumps(old).encode(), device="cpu")
    fs.put(step, MANIFEST, json.dumps(new).encode(), device="cpu")


def _await_newer(
    fs: Connection, step: str, after: int, withdrawn: int, deadline: Deadline
) -> tuple[Manifest, int]:
    """Returns a manifest and its id. `withdrawn` is the id of one to pass over, or 0."""
    seen = withdrawn
    while True:
        terms = options(deadline.left(), None, "cpu", _abi.CHANGED)
        try:
            [found] = fs._attach().run(_abi.CLONE, step, [MANIFEST], [seen], None, None, terms)
        except (TimeoutError, FileNotFoundError) as error:
            if not seen:
                raise
            message = f"step {step}: no version after {after} was published in time"
            if seen == withdrawn:
                message = f"step {step}: the newest version has been withdrawn, and no other came"
            raise type(error)(error.errno, message) from None
        manifest, seen = _parse(step, found), found.info.id
        if manifest["version"] > after:
            return manifest, seen


def tie(fs: Connection, step: str, key: str, timeout: float | None = None) -> Tensor:
    """Publishes an empty key that lasts until the result is released, or this process ends."""
    batch = plan_put(step, [key], [b""], None, (timeout, None, "cpu", _abi.TIED, None))
    tied: Tensor = fs._attach().run(*batch)[0]
    return tied


@contextlib.contextmanager
def held(fs: Connection, step: str, key: str, timeout: float | None = None) -> Iterator[None]:
    """Ties a key for the length of a block."""
    tied = tie(fs, step, key, timeout)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            tied.release()


@contextlib.contextmanager
def locked(fs: Connection, step: str, timeout: float | None) -> Iterator[None]:
    """Keeps other writers from replacing the manifest, until the block or this process ends.

    A reservation also ends with its node. A tied key would stay, and shut out every later writer.
    """
    taken: list[Tensor] = []

    def take() -> bool:
        with contextlib.suppress(FileExistsError):
            taken.extend(fs._ask(_abi.RESERVE, step, [_LOCK]))
        return bool(taken)

    try:
        # Writers take turns even in a step whose reads do not wait.
        if not _poll(take, timeout, lambda: _step_timeout(fs, step) or _node_timeout(fs)):
            raise _errors.make(errno.ETIMEDOUT, f"step {step}: another writer is still publishing")
        yield
    finally:
        for reservation in taken:
            with contextlib.suppress(OSError):
                reservation.release()


def exist(fs: Connection, step: str, keys: list[str]) -> bool:
    try:
        fs.wait_for(step, keys, timeout=0)
    except GONE:
        return False
    return True


def _any_exists(fs: Connection, step: str, keys: list[str]) -> bool:
    try:
        return bool(fs._ask(_abi.STAT, step, keys))
    except GONE as error:
        return any(not isinstance(found, int) for found in _errors.take_results(error))


def pieces_of(manifest: Manifest) -> set[str]:
    return {piece[0] for entry in manifest["tensors"].values() for piece in entry["pieces"]}


def is_withdrawn(fs: Connection, step: str, manifest: Manifest) -> bool:
    """Or is about to be. The pieces go before the key that announces it, so they are seen last."""
    return "shared" in manifest and (
        _any_exists(fs, step, manifest["shared"]) or not exist(fs, step, [*pieces_of(manifest)])
    )


def fetching(version: int) -> str:
    return f"fetching.{version}."


def await_gone(fs: Connection, step: str, prefix: str, timeout: float | None) -> bool:
    """Returns whether the keys that start so now went in time."""
    keys = [key for key in fs.list(step) if key.startswith(prefix)]
    return not keys or _poll(
        lambda: not _any_exists(fs, step, keys), timeout, lambda: _step_timeout(fs, step)
    )


def await_readers(fs: Connection, step: str, version: int, timeout: float | None) -> bool:
    return await_gone(fs, step, f"v{version}/reader.", timeout)


def _needs(manifest: Manifest) -> set[str]:
    return pieces_of(manifest).union(manifest.get("bases", ()))


def free_unneeded(fs: Connection, step: str, newest: Manifest) -> None:
    """Frees all up to the newest version that neither it nor one that is kept or read needs."""
    listing = fs.list(step)
    keys = [key for key in map(_VERSION_KEY.match, listing) if key]
    older = [key for key in keys if int(key["version"]) < newest["version"]]
    kept = {int(k["version"]) for k in older if k["reader"] and exist(fs, step, [k.string])}
    kept.update(newest.get("kept", ()))
    needed = _needs(newest)
    for version in kept:
        with contextlib.suppress(FileNotFoundError):
            needed |= _needs(_archived(fs, step, version))
    unused = {key.string for key in older if int(key["version"]) not in kept} | {
        key.string
        for key in keys
        if int(key["version"]) == newest["version"] and not (key["reader"] or key["record"])
    }
    numbers = _numbers(listing)
    highest = max(numbers.values(), default=0)
    fs.unlink(step, [*unused - needed, *(key for key, n in numbers.items() if n < highest)])


def _has_changed(fs: Connection, step: str, seen: int) -> bool:
    try:
        return fs.stat(step, MANIFEST).id != seen
    except FileNotFoundError:
        return True


def _free_if_replaced(fs: Connection, step: str, seen: int) -> None:
    # The next publisher frees what this cannot.
    with contextlib.suppress(OSError):
        if _has_changed(fs, step, seen) and (newest := current(fs, step)):
            free_unneeded(fs, step, newest)


def _may_live_on(
    fs: Connection, step: str, manifest: Manifest, seen: int, deadline: Deadline
) -> bool:
    """Waits out a withdrawal, since nodes may have whole copies that outlast it."""

    def has_ended() -> bool:
        return not _any_exists(fs, step, manifest["shared"]) or _has_changed(fs, step, seen)

    if not _poll(has_ended, deadline.left(), lambda: _step_timeout(fs, step)):
        number = errno.ENOENT if deadline.left() == 0 else errno.ETIMEDOUT
        raise _errors.make(number, f"step {step}: version {manifest['version']} is being withdrawn")
    return not is_withdrawn(fs, step, manifest)


@contextlib.contextmanager
def pinned(
    fs: Connection, step: str, after: int | None, deadline: Deadline, exact: int | None = None
) -> Iterator[Manifest]:
    """Waits for a readable version after that one, or the `exact` one, and keeps all its keys."""
    withdrawn = 0
    while True:
        newest, seen = _await_newer(
            fs, step, exact - 1 if exact else after or 0, withdrawn, deadline
        )
        version = exact or newest["version"]
        if version not in (newest["version"], *newest.get("kept", ())):
            raise _errors.make(
                errno.ENOENT, f"step {step}: version {version} is not kept; see keep="
            )
        reader_key = f"v{version}/reader.{secrets.token_hex(8)}"
        try:
            with held(fs, step, reader_key):
                if _has_changed(fs, step, seen):
                    continue
                manifest = newest if version == newest["version"] else _archived(fs, step, version)
                if not is_withdrawn(fs, step, manifest):
                    _record_read(fs, step, newest, reader_key)
                    yield manifest
                    return
        finally:
            _free_if_replaced(fs, step, seen)
        if not _may_live_on(fs, step, manifest, seen, deadline):
            if exact:
                raise _errors.make(errno.ENOENT, f"step {step}: version {exact} has been withdrawn")
            withdrawn = seen
