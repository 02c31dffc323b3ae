"""The nodes that this process has started: children of it, which end when it does."""

import atexit
import contextlib
import errno
import os
import subprocess
import sys
from collections.abc import Mapping

from tensorfs import _command, _errors

_EXIT_USAGE = 2
# A node's own limits on handing over and on stopping end it sooner, unless it is frozen.
_EXIT_TIMEOUT_S = 120
_PROGRESS = "tensorfs: still waiting"

_running: dict[str, subprocess.Popen[bytes]] = {}  # by socket


def _text(value: object) -> str:
    if isinstance(value, (list, tuple)):
        return ",".join(map(_text, value))
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)


def _arguments(settings: Mapping[str, object]) -> list[str]:
    given = {
        name: value for name, value in settings.items() if value is not None and value is not False
    }
    for name in given.keys() & {"parent", "help"}:
        raise _errors.invalid(f"start() takes no {name}=")
    if given.get("join") == "":
        raise _errors.invalid(
            "join= is empty, as is the address of a node that does not listen;"
            ' start that one with listen=, such as "127.0.0.1:0"'
        )
    mountpoint = given.pop("mountpoint", None)
    options = [
        "--" + name.replace("_", "-") + ("" if value is True else "=" + _text(value))
        for name, value in given.items()
    ]
    options.append(f"--parent={os.getpid()}")
    if mountpoint is None:
        return ["serve", *options]
    return ["mount", *options, "--", _text(mountpoint)]


def _await_socket(node: subprocess.Popen[bytes]) -> str:
    """Once it is ready, a node prints its socket and moves its standard error to its log."""
    complaints = []
    for line in map(os.fsdecode, node.stderr or ()):
        if line.startswith(_PROGRESS):
            print(line, end="", file=sys.stderr)
        else:
            complaints.append(line.strip().removeprefix("tensorfs: "))
    assert node.stdout
    if socket := os.fsdecode(node.stdout.readline()).removesuffix("\n"):
        return socket
    status = node.wait()
    reason = "; ".join(complaints) or f"it ended with status {status}"
    number = errno.EINVAL if status == _EXIT_USAGE else errno.EIO
    raise _errors.make(number, f"cannot start a node: {reason}")


def start(settings: Mapping[str, object]) -> str:
    """Returns the node's socket. The node's own --timeout bounds the wait."""
    node = subprocess.Popen(
        [_command.executable(), *_arguments(settings)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if settings.get("foreground") else subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the program, which may well go on afterwards
    )
    try:
        socket = _await_socket(node)
    except BaseException:
        node.terminate()
        _reap(node)
        raise
    finally:
        for pipe in filter(None, [node.stdout, node.stderr]):
            pipe.close()
    _running[socket] = node
    return socket


def _reap(node: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        node.wait(_EXIT_TIMEOUT_S)


def await_exit(socket: str) -> None:
    """For a node that has agreed to stop. Does nothing unless this process started it."""
    if node := _running.pop(socket, None):
        _reap(node)


def _stop_all() -> None:
    """A node would notice by itself, but the next program may want its port or its socket."""
    for node in _running.values():
        node.terminate()
    for socket in list(_running):
        await_exit(socket)


def _disown_all() -> None:
    for node in _running.values():
        node.returncode = 0  # or Python warns of a child that is still running
    _running.clear()


atexit.register(_stop_all)
os.register_at_fork(after_in_child=_disown_all)
