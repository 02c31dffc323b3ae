"""Which version a reader takes: the newest, a given one, or one that its ranks agree on."""

import contextlib
import errno
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from tensorfs import Connection, Group, _errors
from tensorfs._weights import _versions
from tensorfs._weights._versions import Deadline, Manifest

_FAILED = 0  # in place of a version
PARTLY_WRITTEN = "; the destination is partly written"  # as the library says it
_Read = TypeVar("_Read")

Gather = Callable[[int], list[int]]  # from this rank's number to those of all ranks


@dataclass(frozen=True)
class Choice:
    after: int | None
    version: int | None
    group: Group | Gather | None

    def __post_init__(self) -> None:
        if self.version is not None and (self.after is not None or self.version < 1):
            raise _errors.invalid("version= is 1 or more, and cannot be given with after=")

    @property
    def is_free(self) -> bool:
        """Whether the reader may go on to a later version by itself."""
        return self.version is None and self.group is None

    def give_up(self) -> None:
        """In place of choosing, so that the other ranks do not wait for this one."""
        if self.group is not None:
            _extremes(self.group, _FAILED)


def _extremes(group: Group | Gather, version: int) -> tuple[int, int]:
    """The lowest and the highest of the ranks' versions."""
    if isinstance(group, Group):
        group.all_reduce(both := array("q", [-version, version]), "max")
        return -both[0], both[1]
    versions = group(version)
    return min(versions), max(versions)


@contextlib.contextmanager
def chosen(fs: Connection, step: str, choice: Choice, deadline: Deadline) -> Iterator[Manifest]:
    """Waits for the version, and keeps it until the block ends.

    The ranks of a group each take the newest, and take it again until all have the same one.
    """
    after = choice.after
    while True:
        with contextlib.ExitStack() as pin:
            try:
                pinned = _versions.pinned(fs, step, after, deadline, choice.version)
                manifest = pin.enter_context(pinned)
            except OSError:
                choice.give_up()
                raise
            lowest = highest = manifest["version"]
            if choice.group is not None:
                lowest, highest = _extremes(choice.group, lowest)
            if lowest == _FAILED:
                raise _errors.make(errno.ECANCELED, f"step {step}: another rank got no version")
            if lowest == highest:
                yield manifest
                return
        if choice.version is not None:
            raise _errors.invalid(f"step {step}: the ranks ask for different versions")
        after = highest - 1


def has_written(error: BaseException) -> bool:
    return isinstance(error, OSError) and PARTLY_WRITTEN in str(error.strerror)


def read_chosen(
    fs: Connection,
    step: str,
    choice: Choice,
    deadline: Deadline,
    read: Callable[[Manifest], _Read],
) -> _Read:
    """Waits on if the version is withdrawn under it, as long as nothing has been written."""
    while True:
        with chosen(fs, step, choice, deadline) as manifest:
            try:
                return read(manifest)
            except _versions.GONE as error:
                may_wait = choice.is_free and not has_written(error)
                if not may_wait or not _versions.is_withdrawn(fs, step, manifest):
                    raise
