"""Every error is an OSError. These are for the errnos that Python has no subclass for."""

import contextlib
import errno
from collections.abc import Iterator
from typing import Any


class AbortedError(OSError):
    """ECANCELED: the step was aborted or removed."""


class StaleError(OSError):
    """ESTALE: the key names, or was held only by, an incarnation that has ended."""


class HostDownError(ConnectionError):
    """EHOSTDOWN: every holder is unreachable, or the key's home is."""


class PoolFullError(OSError):
    """ENOSPC: the node's pool has no room."""


class NoDeviceError(OSError):
    """ENODEV: the node or this process lacks that device."""


class NotMountedError(ConnectionError):
    """There is no node at that path, or it has gone."""


class _NoNodeError(NotMountedError, FileNotFoundError):
    """Only from connect(). Elsewhere, FileNotFoundError means that a key is absent."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_no_node, (self.errno, self.strerror)


class _NoListenerError(_NoNodeError, ConnectionRefusedError):
    """The socket of a node that has died."""


class _NoFolderError(_NoNodeError, NotADirectoryError):
    """A path that is an ordinary file, or leads through one."""


class InvalidError(OSError, ValueError):
    """EINVAL, E2BIG, ENAMETOOLONG or ERANGE: an argument is malformed, or past a limit."""


class UnsupportedError(OSError, TypeError):
    """ENOTSUP: the object is not a tensor of numbers, or a library that it needs is missing."""


_CLASSES: dict[int, type[OSError]] = {
    errno.ECANCELED: AbortedError,
    errno.ESTALE: StaleError,
    errno.EHOSTDOWN: HostDownError,
    errno.ENOSPC: PoolFullError,
    errno.ENODEV: NoDeviceError,
    errno.ENOTTY: NotMountedError,
    errno.ENOTCONN: NotMountedError,
    errno.EINVAL: InvalidError,
    errno.E2BIG: InvalidError,
    errno.ENAMETOOLONG: InvalidError,
    errno.ERANGE: InvalidError,
    errno.ENOTSUP: UnsupportedError,
}

for _class in _CLASSES.values():
    _class.__module__ = "tensorfs"

_NO_NODE_CLASSES = {
    errno.ENOENT: _NoNodeError,
    errno.ENOTTY: _NoNodeError,
    errno.ENOTCONN: _NoNodeError,
    errno.ECONNREFUSED: _NoListenerError,
    errno.ENOTDIR: _NoFolderError,
}

# A traceback should show the name by which a program can catch the error.
for _class in _NO_NODE_CLASSES.values():
    _class.__module__ = "tensorfs"
    _class.__name__ = _class.__qualname__ = NotMountedError.__name__


def make(number: int, message: str) -> OSError:
    return _CLASSES.get(number, OSError)(number, message)


def _of_no_node(number: int, message: str) -> OSError:
    return _NO_NODE_CLASSES[number](number, message)


def of_connecting(error: OSError) -> OSError:
    """The same error, as a NotMountedError if it says that there is no node."""
    if error.errno not in _NO_NODE_CLASSES:
        return type(error)(error.errno, error.strerror)
    return _of_no_node(error.errno, f"{error.strerror}; or run a node with tensorfs.start()")


def invalid(message: str) -> OSError:
    return make(errno.EINVAL, message)


def about(step: object, key: object, error: OSError) -> OSError:
    """The same error, naming the step and the key as the library's own do."""
    return make(error.errno or errno.EINVAL, f"step {step}, key {key!r}: {error.strerror}")


@contextlib.contextmanager
def naming(step: object, key: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise about(step, key, error) from None


def take_results(error: BaseException) -> list[Any]:
    """What each item of a batch that raised came to: its errno if it failed."""
    return list(vars(error).pop("_results", ()))
