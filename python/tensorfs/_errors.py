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
    """ENOTTY or ENOTCONN: no node is mounted there, or it has gone."""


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


def invalid(message: str) -> OSError:
    return make(errno.EINVAL, message)


def about(step: object, key: object, error: OSError) -> OSError:
    """The same error, naming the step and the key as the library's own do."""
    return make(error.errno or errno.EINVAL, f"step {step}, key {key!r}: {error.strerror}")


def take_results(error: BaseException) -> list[Any]:
    """What each item of a batch that raised came to: its errno if it failed."""
    return list(vars(error).pop("_results", ()))
