"""Every error is an OSError. These are for the errnos that Python has no subclass for."""

import errno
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


def make(number: int, message: str) -> OSError:
    return _CLASSES.get(number, OSError)(number, message)


def of_connecting(error: OSError) -> OSError:
    """The same error, as a NotMountedError if it says that there is no node."""
    classes = {
        errno.ENOENT: _NoNodeError,
        errno.ENOTTY: _NoNodeError,
        errno.ENOTCONN: _NoNodeError,
        errno.ECONNREFUSED: _NoListenerError,
        errno.ENOTDIR: _NoFolderError,
    }
    return classes.get(error.errno or 0, type(error))(error.errno, error.strerror)


def invalid(message: str) -> OSError:
    return make(errno.EINVAL, message)


def about(step: object, key: object, error: OSError) -> OSError:
    """The same error, naming the step and the key as the library's own do."""
    return make(error.errno or errno.EINVAL, f"step {step}, key {key!r}: {error.strerror}")


def take_results(error: BaseException) -> list[Any]:
    """What each item of a batch that raised came to: its errno if it failed."""
    return list(vars(error).pop("_results", ()))
