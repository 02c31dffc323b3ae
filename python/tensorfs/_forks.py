"""What a forked child needs: connections of its own, and the views that it has inherited.

Those views are held by the parent's connection, so the parent keeps them until the child has gone.
"""

import os
import threading
import weakref
from typing import Protocol

from tensorfs import _core


class Forgetful(Protocol):
    def _forget_parent(self) -> None: ...


watched: "weakref.WeakSet[Forgetful]" = weakref.WeakSet()


class _Fork(threading.local):
    pins: list[object]
    pipe: tuple[int, int] | None = None


_fork = _Fork()


def _before() -> None:
    _fork.pins = _core.pin_shared()
    _fork.pipe = os.pipe() if _fork.pins else None


def _outlast_child(pipe: int, pins: list[object]) -> None:
    os.read(pipe, 1)
    os.close(pipe)
    pins.clear()


def _in_parent() -> None:
    pins, pipe, _fork.pins = _fork.pins, _fork.pipe, []
    if pipe:
        os.close(pipe[1])
        threading.Thread(target=_outlast_child, args=(pipe[0], pins), daemon=True).start()


def _in_child() -> None:
    if _fork.pipe:
        os.close(_fork.pipe[0])
    _fork.pins = []
    for each in watched:
        each._forget_parent()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
