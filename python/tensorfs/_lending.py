"""Turns a framework's tensor into a buffer or a DLPack capsule, without importing the framework."""

import errno
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from tensorfs import _abi, _core, _errors, _kernels
from tensorfs._arguments import Stream, stream_handle
from tensorfs._streams import (
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    current_stream,
    is_on_borrowed_thread,
    join_default_streams,
)

DLPACK_CUDA = 2
_USER_DEFINED = 2  # of a NumPy dtype, as are those of ml_dtypes


def _unsupported(message: str) -> OSError:
    return _errors.make(errno.ENOTSUP, message)


class Stack:
    """Tensors of one dtype, shape and device, taken as one tensor with a new first dimension.

    Nothing is copied. `blocks=` counts the dimensions of one of them.
    """

    __slots__ = ("tensors",)

    def __init__(self, tensors: Iterable[object]) -> None:
        self.tensors = tuple(tensors)
        if not self.tensors or any(isinstance(tensor, Stack) for tensor in self.tensors):
            raise _errors.invalid("a stack is one or more tensors, none of them a stack")


Stack.__module__ = "tensorfs"


class OnGpu(list[object]):
    """A batch's tensors, of which some are on a GPU."""

    __slots__ = ("kernel",)
    kernel: Callable[[int, Any, int], bool] | None  # which the extension looks for


class Lender:
    """Lends the tensors of one call, and finds the one stream that orders them all."""

    __slots__ = ("_gpus", "_has_other_gpu", "_outlasts", "_stacks", "_stream", "is_written")

    def __init__(self, is_written: bool, stream: Stream, outlasts_call: bool = False) -> None:
        self.is_written, self._outlasts = is_written, outlasts_call
        self._stream = None if stream is None else stream_handle(stream)
        if self._stream == PER_THREAD_STREAM and is_on_borrowed_thread.get():
            self._stream = LEGACY_STREAM  # which waits for every thread's
        self._gpus: set[int] = set()  # where PyTorch's current stream counts
        self._has_other_gpu = False
        self._stacks: dict[Stack, list[object]] = {}

    def lend(self, tensor: object) -> object:
        kind = type(tensor)
        method = _methods.get(kind) or _methods.setdefault(kind, _method_for(kind))
        return method(self, tensor)

    def lend_all(
        self, step: str, keys: Sequence[object], tensors: Sequence[object]
    ) -> list[object]:
        lent: list[object] = []
        try:
            for tensor in tensors:
                lent.append(self.lend(tensor))
        except OSError as error:
            raise _errors.about(step, keys[len(lent)], error) from None
        if not self._gpus and not self._has_other_gpu:
            return lent
        strided = {
            item: tensor
            for item, tensor in enumerate(tensors)
            if _methods[type(tensor)] is Lender._lend_torch and _kernels.is_worthwhile(tensor)
        }
        on_gpu = OnGpu(lent)
        on_gpu.kernel = partial(_kernels.copy, strided, self.is_written) if strided else None
        return on_gpu

    def stream(self) -> int:
        """A stream belongs to one GPU, so on several, each one's default stream waits for it.

        The same beside another framework's tensor, which was lent on the default stream.
        """
        if self._stream is not None or not self._gpus:
            return self._stream or 0
        if len(self._gpus) == 1 and not self._has_other_gpu:
            return current_stream(*self._gpus)
        join_default_streams(self._gpus)
        return 0

    def _lend_own(self, tensor: Any) -> object:
        """The call is over with it by its end, so it notes no stream."""
        kind, gpu = tensor.__dlpack_device__()
        if kind == DLPACK_CUDA:
            self._gpus.add(gpu)
        try:
            return tensor._capsule(True, False)
        except BufferError as error:
            raise _unsupported(f"it cannot be had by DLPack: {error}") from None

    def _lend_itself(self, tensor: object) -> object:
        return tensor

    def _lend_stack(self, stack: Stack) -> object:
        """A batch names the same stack for each of its keys."""
        if stack not in self._stacks:
            self._stacks[stack] = [self.lend(tensor) for tensor in stack.tensors]
        return self._stacks[stack]

    def _refuse(self, tensor: object) -> object:
        raise _unsupported(
            f"a {type(tensor).__name__} is not a tensor; make an array or bytes of it"
        )

    def _lend_numpy(self, array: Any) -> object:
        dtype = array.dtype
        if dtype.isbuiltin != _USER_DEFINED:
            return array
        if dtype.name not in _abi.DTYPE_NUMBERS:
            raise _unsupported(f"tensors have no dtype {dtype.name}")
        return array.view(f"u{dtype.itemsize}"), _abi.DTYPE_NUMBERS[dtype.name]

    def _lend_numpy_scalar(self, scalar: Any) -> object:
        return scalar if self.is_written else self._lend_numpy(scalar.__array__())

    def _lend_torch(self, tensor: Any) -> object:
        torch = sys.modules["torch"]
        if tensor.is_conj() or tensor.is_neg():
            if self.is_written:
                raise _errors.invalid("the destination is a lazily conjugated or negated view")
            tensor = tensor.resolve_conj().resolve_neg()
        if tensor.requires_grad and self.is_written:
            torch.autograd.graph.increment_version(tensor)
        if _kernels.has_kernels(tensor):
            self._gpus.add(tensor.device.index)
        try:
            # A capsule keeps its tensor alive, but a parameter can be given other memory.
            return torch.utils.dlpack.to_dlpack(tensor.detach() if self._outlasts else tensor)
        except (BufferError, RuntimeError) as error:
            return self._lend_torch_as_bytes(tensor, error)

    def _lend_torch_as_bytes(self, tensor: Any, error: Exception) -> object:
        """Older releases of PyTorch have 8-bit floats, and no DLPack code for them."""
        torch = sys.modules["torch"]
        dtype = str(tensor.dtype).removeprefix("torch.")
        if not dtype.startswith(("float8", "float4")) or dtype not in _abi.DTYPE_NUMBERS:
            raise _unsupported(f"it is not a dense tensor in memory: {error}") from None
        return self._lend_torch(tensor.detach().view(torch.uint8)), _abi.DTYPE_NUMBERS[dtype]

    def _refuse_wrapper(self, tensor: object) -> object:
        raise _unsupported(
            f"a {type(tensor).__name__} has no memory of its own; give its local tensor,"
            " or use tensorfs.torch.put_state_dict"
        )

    def _lend_jax(self, array: Any) -> object:
        if self.is_written:
            raise _errors.invalid("a JAX array cannot be written to; use the result's .jax()")
        return self._lend_dlpack(array)

    def _lend_dlpack(self, tensor: Any) -> object:
        try:
            is_on_gpu = tensor.__dlpack_device__()[0] == DLPACK_CUDA
            self._has_other_gpu |= is_on_gpu
            order = {"stream": self._stream or LEGACY_STREAM} if is_on_gpu else {}
            try:
                return tensor.__dlpack__(max_version=(1, 1), **order)
            except TypeError:
                return tensor.__dlpack__(**order)
        except (BufferError, RuntimeError, TypeError) as error:
            raise _unsupported(f"it cannot be had by DLPack: {error}") from None


_Method = Callable[[Lender, Any], object]
_methods: dict[type, _Method] = {}


_BUFFERS = {bytes, bytearray, memoryview}


def need_no_lender(tensors: Sequence[Any]) -> bool:
    """Whether the extension can take them all as they are, which is quicker."""
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    for tensor in tensors:
        kind = type(tensor)
        if tensor.dtype.isbuiltin == _USER_DEFINED if kind is array else kind not in _BUFFERS:
            return False
    return True


def _method_for(kind: type) -> _Method:
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and issubclass(kind, numpy.ndarray):
        return Lender._lend_numpy
    if issubclass(kind, _core.Tensor):
        return Lender._lend_own
    if issubclass(kind, Stack):
        return Lender._lend_stack
    if issubclass(kind, (str, tuple, list, type(None))):
        return Lender._refuse
    if numpy and issubclass(kind, numpy.generic):
        return Lender._lend_numpy_scalar
    if torch and issubclass(kind, torch.Tensor):
        is_plain = getattr(kind, "__torch_dispatch__", None) is torch.Tensor.__torch_dispatch__
        return Lender._lend_torch if is_plain else Lender._refuse_wrapper
    if kind.__module__.startswith("jax"):
        return Lender._lend_jax
    return Lender._lend_dlpack if hasattr(kind, "__dlpack__") else Lender._lend_itself
