"""Which version a reader takes: the newest, a given one, or one that its ranks agree on."""

import contextlib
import errno
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from tensorfs import Connection, Group, _errors
from tensorfs.torch import _versions
from tensorfs.torch._versions import Deadline, Manifest

_FAILED = 0  # in place of a version


@dataclass(frozen=True)
class Choice:
    after: int | None
    version: int | None
    group: Any

    def __post_init__(self) -> None:
        if self.version is not None and (self.after is not None or self.version < 1):
            raise _errors.invalid("version= is 1 or more, and cannot be given with after=")

    @property
    def is_free(self) -> bool:
        """Whether the reader may go on to a later version by itself."""
        return self.version is None and self.group is None


def _extremes(group: Any, version: int) -> tuple[int, int]:
    """The lowest and the highest of the ranks' versions."""
    if isinstance(group, Group):
        group.all_reduce(both := torch.tensor([-version, version], device="cpu"), "max")
        return -int(both[0]), int(both[1])
    versions = [version] * dist.get_world_size(group)
    dist.all_gather_object(versions, version, group)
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
                if choice.group is not None:
                    _extremes(choice.group, _FAILED)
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
