"""Exchange tensors between hosts through tensorfs.

fs = tensorfs.start(join="a:7000")    # or connect() to a node that is running
fs.put(7, "w", x)             # on one host
w = fs.get(7, "w").torch()    # on another, before or after
"""

from tensorfs import _aio, _core, _errors, _streams
from tensorfs._connection import Connection, connect, start
from tensorfs._errors import (
    AbortedError,
    HostDownError,
    InvalidError,
    NoDeviceError,
    NotMountedError,
    PoolFullError,
    StaleError,
    UnsupportedError,
)
from tensorfs._group import Group
from tensorfs._lending import Stack
from tensorfs._share import Share
from tensorfs._tensor import Buffer, Info, Tensor

__all__ = [
    "AbortedError",
    "Buffer",
    "Connection",
    "Group",
    "HostDownError",
    "Info",
    "InvalidError",
    "NoDeviceError",
    "NotMountedError",
    "PoolFullError",
    "Share",
    "Stack",
    "StaleError",
    "Tensor",
    "UnsupportedError",
    "connect",
    "start",
]
__version__ = _core.VERSION

_core.configure(Tensor, Buffer, _errors.make, _aio.check_cancelled, _streams.torch_streams)
