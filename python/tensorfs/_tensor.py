"""What reads and allocations give."""

from __future__ import annotations

import errno
import importlib
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tensorfs import _abi, _core, _errors
from tensorfs._arguments import Stream, device_name, options, stream_handle
from tensorfs._streams import current_stream, is_torchs

if TYPE_CHECKING:
    import jax
    import numpy.typing
    import torch

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_DEAD = 0x1
_UNKNOWN_STREAM = -1
_Self = TypeVar("_Self", bound="Tensor")


class Info(NamedTuple):
    """A key as it was published. `id` differs for every value that the key has had."""

    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    device: str
    dead: bool
    id: int


def describe(facts: _core._Facts) -> Info:
    dtype, shape, size, device, flags, _, value = facts
    return Info(
        _core.DTYPES[dtype][0], shape, size, device_name(device), bool(flags & _DEAD), value
    )


_numpy_types: dict[int, tuple[Any, Any]] = {}


def find_numpy_type(number: int) -> tuple[Any, Any]:
    """With NumPy's class, since even a repeated import costs more than making the array."""
    import numpy

    name = _core.DTYPES[number][0]
    is_exotic = name.startswith(("bfloat", "float8", "float4", "complex32"))
    try:
        dtype = numpy.dtype(
            getattr(importlib.import_module("ml_dtypes"), name) if is_exotic else name
        )
    except (ImportError, AttributeError):
        message = f"NumPy has no dtype {name}; install ml_dtypes, or use .torch()"
        raise _errors.make(errno.ENOTSUP, message) from None
    return _numpy_types.setdefault(number, (numpy.ndarray, dtype))


def refuse_narrowing(dtype: Any, advice: str) -> None:
    """Unless told otherwise, JAX takes 64-bit numbers as 32-bit ones, and says nothing."""
    import jax

    if (narrowed := jax.dtypes.canonicalize_dtype(dtype)) != dtype:
        message = f"JAX would narrow {dtype} to {narrowed}; set jax_enable_x64, or {advice}"
        raise _errors.make(errno.ENOTSUP, message)


class Tensor(_core.Tensor):
    """A dense tensor on the host or a GPU.

    The arrays made from it share its memory, which lasts as long as any of them does. Writing to
    the memory of a view crashes the process, since PyTorch has no read-only tensors.
    """

    __slots__ = ()

    @property
    def info(self) -> Info:
        return describe(self._facts)

    @property
    def dtype(self) -> str:
        return _core.DTYPES[self._type[0]][0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._type[1]

    @property
    def nbytes(self) -> int:
        return self._facts[2]

    @property
    def device(self) -> str:
        return self.info.device

    @property
    def dead(self) -> bool:
        """Whether it marks a branch that was not taken."""
        return self.info.dead

    @property
    def transport(self) -> str:
        """What brought it here: "tcp", "rdma", "p2p", "nccl", "inline", "copy" or "local"."""
        return self._facts[5]

    def torch(self) -> torch.Tensor:
        import torch
        from torch.utils.dlpack import from_dlpack

        dtype = self.dtype
        if not hasattr(torch, dtype):
            raise _errors.make(errno.ENOTSUP, f"this PyTorch has no dtype {dtype}")
        if (gpu := self._facts[3] - _abi.FIRST_GPU) >= 0:
            self._lend_on(gpu, current_stream(gpu))
        if not dtype.startswith(("float8", "float4")):
            return from_dlpack(self._capsule(False, False))
        return from_dlpack(self._capsule(False, True)).view(getattr(torch, dtype))

    def numpy(self) -> numpy.typing.NDArray[Any]:
        """Of a tensor on the host. bfloat16 and the 8-bit floats need the package ml_dtypes."""
        number, shape = self._type
        ndarray, dtype = _numpy_types.get(number) or find_numpy_type(number)
        array: numpy.typing.NDArray[Any] = ndarray(shape, dtype, self._bytes)
        return array

    def jax(self) -> jax.Array:
        """Raises if JAX would change its dtype, as it does those of 64 bits by default."""
        import jax.dlpack

        refuse_narrowing(find_numpy_type(self._type[0])[1], "convert .numpy() yourself")
        array: jax.Array = jax.dlpack.from_dlpack(self)
        return array

    def _lend_on(self, gpu: int, stream: int) -> None:
        self._note_stream(stream if is_torchs(gpu, stream) else _UNKNOWN_STREAM)

    def record_stream(self, stream: Stream) -> None:
        """Keeps a GPU tensor's memory, once it is dropped, until the work on `stream` is over.

        Without any such call, it waits for all streams that might use it. With one, name every
        stream but PyTorch's current one. Each must outlive the tensor.
        """
        self._note_stream(0 if stream is None else stream_handle(stream), True)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._facts[3] - _abi.FIRST_GPU
        return (_DLPACK_CUDA, gpu) if gpu >= 0 else (_DLPACK_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """No stream has to wait, since a tensor is complete before it is handed out."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a tensor is only lent where it lies; copy the array afterwards")
        if (gpu := self._facts[3] - _abi.FIRST_GPU) >= 0:
            self._lend_on(gpu, stream or 0)
        return self._capsule(max_version is not None and max_version[0] >= 1, False)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __repr__(self) -> str:
        kind = "view" if self.readonly else "tensor"
        return f"<tensorfs {kind} {self.dtype}{list(self.shape)} on {self.device}>"


class Buffer(Tensor):
    """Uninitialised pool memory, to fill in place and then publish without a copy."""

    __slots__ = ("_key", "_step", "_ttl")
    _step: str
    _key: str
    _ttl: float | None

    def publish(
        self,
        *,
        ttl: float | None = None,
        timeout: float | None = None,
        exclusive: bool = False,
        stream: Stream = None,
    ) -> None:
        """Waits for the work on `stream`, by default PyTorch's current one. Write no more after."""
        gpu = self._facts[3] - _abi.FIRST_GPU
        handle = 0 if gpu < 0 else current_stream(gpu) if stream is None else stream_handle(stream)
        flags = _abi.EXCLUSIVE if exclusive else 0
        ttl = self._ttl if ttl is None else ttl
        self._publish(self._step, self._key, options(timeout, ttl, None, flags, handle))


Tensor.__module__ = Buffer.__module__ = Info.__module__ = "tensorfs"
