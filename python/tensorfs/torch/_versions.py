"""The versions of a state dict in a step.

    manifest                  JSON: the newest whole version, and the pieces of each tensor
    v<N>/<writer>/<name>      a piece
    v<N>/part.<rank>          what one of several ranks has published
    v<N>/reader.<nonce>       tied to a reader's process, and keeps the version from being freed
    writer.<nonce>            tied to the process of one of several ranks

A reader puts its key and then looks at the manifest; whoever frees changes the manifest and then
looks for readers. So one of the two always sees the other.
"""

import contextlib
import json
import re
import secrets
import time
from collections.abc import Iterator
from typing import Any, TypedDict

from tensorfs import Connection, Tensor, _abi, _errors
from tensorfs._arguments import options
from tensorfs._batches import plan_put

FORMAT = 1
MANIFEST = "manifest"
GONE = (FileNotFoundError, _errors.HostDownError, _errors.StaleError)
_VERSION_KEY = re.compile(r"v(?P<version>\d+)/((?P<reader>reader\.)|(?P<part>part\.))?")


class Entry(TypedDict):
    dtype: str
    shape: list[int]
    pieces: list[tuple[str, list[int], list[int]]]  # key, offsets, sizes


class Manifest(TypedDict):
    format: int
    version: int
    tensors: dict[str, Entry]
    values: dict[str, Any]  # whatever else the state dict has


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._start = time.monotonic()

    def left(self) -> float | None:
        if not self._timeout:
            return self._timeout
        return max(self._timeout - (time.monotonic() - self._start), 0.001)


def _parse(step: str, found: Tensor) -> Manifest:
    try:
        manifest: Manifest = json.loads(bytes(found))
        if manifest["format"] == FORMAT and isinstance(manifest["version"], int):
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


def _await_newer(fs: Connection, step: str, after: int, deadline: Deadline) -> tuple[Manifest, int]:
    seen = 0
    while True:
        terms = options(deadline.left(), None, "cpu", _abi.CHANGED)
        try:
            [found] = fs._attach().run(_abi.CLONE, step, [MANIFEST], [seen], None, None, terms)
        except (TimeoutError, FileNotFoundError) as error:
            if not seen:
                raise
            message = f"step {step}: no version after {after} was published in time"
            raise type(error)(error.errno, message) from None
        manifest, seen = _parse(step, found), found.info.id
        if manifest["version"] > after:
            return manifest, seen


def tie(fs: Connection, step: str, key: str) -> Tensor:
    """Publishes an empty key that lasts until the result is released, or this process ends."""
    batch = plan_put(step, [key], [b""], None, (None, None, "cpu", _abi.TIED, None))
    tied: Tensor = fs._attach().run(*batch)[0]
    return tied


def exist(fs: Connection, step: str, keys: list[str]) -> bool:
    try:
        fs.wait_for(step, keys, timeout=0)
    except GONE:
        return False
    return True


def free_unneeded(fs: Connection, step: str, newest: Manifest) -> None:
    """Frees the older versions that nobody reads, and the pieces that the newest does not use."""
    keys = [key for key in map(_VERSION_KEY.match, fs.list(step)) if key]
    older = [key for key in keys if int(key["version"]) < newest["version"]]
    read = {key["version"] for key in older if key["reader"] and exist(fs, step, [key.string])}
    used = {piece[0] for entry in newest["tensors"].values() for piece in entry["pieces"]}
    pieces = {
        key.string
        for key in keys
        if int(key["version"]) == newest["version"] and not key["reader"] and not key["part"]
    }
    fs.unlink(step, [*(key.string for key in older if key["version"] not in read), *pieces - used])


def _has_changed(fs: Connection, step: str, seen: int) -> bool:
    try:
        return fs.stat(step, MANIFEST).id != seen
    except FileNotFoundError:
        return True


def _unpin(fs: Connection, step: str, pin: Tensor, seen: int) -> None:
    # The next publisher frees what this cannot.
    with contextlib.suppress(OSError):
        pin.release()
        if _has_changed(fs, step, seen) and (newest := current(fs, step)):
            free_unneeded(fs, step, newest)


@contextlib.contextmanager
def pinned(fs: Connection, step: str, after: int | None, deadline: Deadline) -> Iterator[Manifest]:
    """Waits for a version after that one, and keeps all its keys until the block ends."""
    while True:
        manifest, seen = _await_newer(fs, step, after or 0, deadline)
        pin = tie(fs, step, f"v{manifest['version']}/reader.{secrets.token_hex(8)}")
        try:
            if not _has_changed(fs, step, seen):
                yield manifest
                return
        finally:
            _unpin(fs, step, pin, seen)
