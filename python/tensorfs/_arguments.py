"""From what users pass to the few plain forms that the extension takes."""

import math
import operator
import struct
import sys
from array import array
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex

from tensorfs import _abi
from tensorfs._errors import invalid

Step = SupportsIndex | str
Device = Any  # "cpu", "cuda:1", a torch.device, or None for wherever suits
Stream = Any  # a CUDA stream of any framework, or its handle
Base = str | tuple[Step, str]
Blocks = tuple[int, Any]  # an axis, and positions along it
Options = tuple[int, int, int, int, int]  # timeout, ttl, device, flags, stream

_SETTING_SECONDS_MAX = 365 * 24 * 3600
_MILLISECONDS_MAX = 2**62
_INT64_MIN, _INT64_MAX = -(2**63), 2**63 - 1
_RANGE = struct.Struct("=qqqII")


def step_name(step: Step) -> str:
    if isinstance(step, str):
        return step
    number = operator.index(step)
    if number < 0:
        raise invalid(f"step {number} is negative; a step is a number from 0, or a name")
    return str(number)


def _milliseconds(seconds: float, name: str) -> int:
    if not seconds >= 0:
        raise invalid(f"{name}={seconds} is not a number of seconds")
    return math.ceil(min(seconds * 1000, _MILLISECONDS_MAX))


def _current_gpu() -> int:
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0


def device_number(device: Device) -> int:
    kind, _, ordinal = str(device).partition(":")
    if kind == "cpu":
        return _abi.HOST
    if kind == "cuda" and (not ordinal or (ordinal.isdecimal() and len(ordinal) < 5)):
        return _abi.FIRST_GPU + (int(ordinal) if ordinal else _current_gpu())
    raise invalid(f'there is no device {device!r}; give "cpu" or one like "cuda:0"')


def device_name(number: int) -> str:
    return f"cuda:{number - _abi.FIRST_GPU}" if number >= _abi.FIRST_GPU else "cpu"


def dtype_number(dtype: object) -> int:
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if name not in _abi.DTYPE_NUMBERS:
        raise invalid(f"there is no dtype {name!r}; give one of {', '.join(_abi.DTYPE_NUMBERS)}")
    return _abi.DTYPE_NUMBERS[name]


def stream_handle(stream: Stream) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle: Any = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    return int(handle)


def options(
    timeout: float | None = None,
    ttl: float | None = None,
    device: Device = None,
    flags: int = 0,
    stream: int = 0,
) -> Options:
    return (
        0 if timeout is None else _milliseconds(timeout, "timeout"),
        0 if ttl is None else max(_milliseconds(ttl, "ttl"), 1),
        _abi.AUTO if device is None else device_number(device),
        flags | _abi.NO_WAIT if timeout == 0 else flags,
        stream,
    )


def print_setting(name: str, value: Any) -> str:
    if isinstance(value, str) and len(value.split()) != 1:
        raise invalid(f"{value!r} is not a value for {name}")
    if isinstance(value, bool) and name == "cache":
        return f"cache={value:d}"
    if isinstance(value, str) or name in ("copies", "cache", "quota"):
        return f"{name}={value}"
    if name == "device":
        gpu = device_number(value) - _abi.FIRST_GPU
        return f"device=cuda:{gpu}" if gpu >= 0 else "device=cpu"
    return f"{name}={min(_milliseconds(value, name) / 1000, _SETTING_SECONDS_MAX):.3f}"


def choose(name: str, choice: str, flags: Mapping[str, int]) -> int:
    if choice not in flags:
        raise invalid(f"{name}={choice!r} is not one of {', '.join(map(repr, flags))}")
    return flags[choice]


def pack_base(base: Base | None) -> tuple[str | None, str] | None:
    if base is None or isinstance(base, str):
        return None if base is None else (None, base)
    if not isinstance(base, tuple) or len(base) != 2:
        raise invalid(f"a base is a key, or a tuple of a step and a key, and not {base!r}")
    return step_name(base[0]), base[1]


def pack_sizes(sizes: Iterable[SupportsIndex] | SupportsIndex) -> bytes:
    try:
        return array(
            "Q", map(operator.index, sizes if isinstance(sizes, Iterable) else [sizes])
        ).tobytes()
    except OverflowError:
        raise invalid(f"{sizes} has a number that is negative, or far too large") from None


def _bound(position: SupportsIndex | None, otherwise: int) -> int:
    if position is None:
        return otherwise
    return max(_INT64_MIN, min(operator.index(position), _INT64_MAX))


def _pack_range(part: Any) -> bytes:
    if part is Ellipsis:
        return _RANGE.pack(0, 0, 0, _abi.ELLIPSIS, 0)
    if part is None:
        return _RANGE.pack(0, 0, 0, _abi.NEW_AXIS, 0)
    if isinstance(part, slice):
        step = _bound(part.step, 1)
        first, last = (_INT64_MAX, _INT64_MIN) if step < 0 else (0, _INT64_MAX)
        return _RANGE.pack(_bound(part.start, first), _bound(part.stop, last), step, _abi.SLICE, 0)
    if isinstance(part, bool) or getattr(part, "ndim", 0) > 0 or not hasattr(part, "__index__"):
        raise invalid(f"an index is made of integers, slices, ... and None, not of {part!r}")
    return _RANGE.pack(_bound(part, 0), 0, 0, _abi.POSITION, 0)


def pack_index(index: object) -> bytes | None:
    if index is None:
        return None
    return b"".join(map(_pack_range, index if isinstance(index, tuple) else (index,)))


def pack_blocks(blocks: Blocks | None) -> tuple[int, bytes] | None:
    if blocks is None:
        return None
    try:
        axis, ids = blocks
        return axis, array("q", ids.tolist() if hasattr(ids, "tolist") else ids).tobytes()
    except (TypeError, ValueError, OverflowError):
        raise invalid("blocks= is an axis and a list of whole numbers, as in (1, [4, 7])") from None
