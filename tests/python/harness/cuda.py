"""The least of a GPU framework, over ctypes: streams, and arrays that speak DLPack."""

import contextlib
import ctypes
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np
from numpy.lib.stride_tricks import as_strided

DLPACK_CUDA, NON_BLOCKING, UNTIMED = 2, 1, 2
CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4}

_wrap = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_unwrap = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Managed(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("context", c_void_p),
        ("deleter", c_void_p),
    )


class Gpu(contextlib.ExitStack):
    """One device, and a `stream` that the default one does not wait for. Closing frees it all."""

    def __init__(self, ordinal=0):
        super().__init__()
        self.cuda, self.ordinal = ctypes.CDLL("libcuda.so.1"), ordinal
        self.context, self.event = c_void_p(), c_void_p()
        assert not self.cuda.cuInit(0)
        assert not self.cuda.cuDevicePrimaryCtxRetain(byref(self.context), ordinal)
        self.callback(self.cuda.cuDevicePrimaryCtxRelease_v2, ordinal)
        self.stream = self.new_stream()
        self.call("cuEventCreate", byref(self.event), UNTIMED)
        self.callback(self.call, "cuEventDestroy_v2", self.event)

    def call(self, name, *args):
        assert not self.cuda.cuCtxPushCurrent_v2(self.context)
        status = getattr(self.cuda, name)(*args)
        assert not self.cuda.cuCtxPopCurrent_v2(byref(c_void_p()))
        assert not status, f"{name} gave {status}"

    def new_stream(self):
        stream = c_void_p()
        self.call("cuStreamCreate", byref(stream), NON_BLOCKING)
        self.callback(self.call, "cuStreamDestroy_v2", stream)
        return stream

    @contextlib.contextmanager
    def blocking(self, stream):
        """Holds up the stream, as a kernel that waits for another rank would."""
        libc, semaphore = ctypes.CDLL(None), (c_uint64 * 8)()
        libc.sem_init(semaphore, 0, 0)
        self.call("cuLaunchHostFunc", stream, libc.sem_wait, semaphore)
        try:
            yield
        finally:
            libc.sem_post(semaphore)
            self.call("cuStreamSynchronize", stream)

    @contextlib.contextmanager
    def capturing(self, stream):
        """Fails at its end if the capture was spoilt."""
        self.call("cuStreamBeginCapture_v2", stream, 0)
        yield
        self.call("cuStreamEndCapture", stream, byref(c_void_p()))

    def allocate(self, size):
        pointer = c_uint64()
        self.call("cuMemAlloc_v2", byref(pointer), c_size_t(size))
        self.callback(self.call, "cuMemFree_v2", pointer)
        self.callback(self.call, "cuCtxSynchronize")
        return pointer.value

    def queue_write(self, pointer, values, stream=None):
        """They land only when the stream gets that far."""
        staged, size = c_uint64(self.allocate(values.nbytes)), c_size_t(values.nbytes)
        self.call("cuMemcpyHtoD_v2", staged, values.tobytes(), size)
        self.call("cuStreamSynchronize", None)
        self.call("cuMemcpyDtoDAsync_v2", c_uint64(pointer), staged, size, stream or self.stream)

    def read(self, pointer, like):
        """Does not wait for `stream`."""
        values = np.empty(like.shape, like.dtype)
        size = c_size_t(values.nbytes)
        self.call("cuMemcpyDtoH_v2", c_void_p(values.ctypes.data), c_uint64(pointer), size)
        return values

    def array(self, values):
        pointer = self.allocate(values.nbytes)
        self.queue_write(pointer, values)
        return Array(self, pointer, values.copy())

    def pointer_of(self, tensor):
        """What a consumer finds in the capsule of a tensor that should be on this device."""
        assert tensor.__dlpack_device__() == (DLPACK_CUDA, self.ordinal)
        capsule = tensor.__dlpack__(stream=self.stream.value)
        managed = Managed.from_address(_unwrap(capsule, b"dltensor"))
        assert tuple(managed.device) == (DLPACK_CUDA, self.ordinal)
        return managed.data + managed.byte_offset

    def values_of(self, tensor):
        return self.read(self.pointer_of(tensor), np.empty(tensor.shape, tensor.dtype))


class Array:
    """Device memory that is laid out as `model`, which is `base` or a view of it."""

    def __init__(self, gpu, pointer, base, model=None):
        self.gpu, self.pointer, self.base = gpu, pointer, base
        self.model = model = base if model is None else model
        self.offset = model.ctypes.data - base.ctypes.data
        numbers = c_int64 * model.ndim
        self.managed = Managed(
            *(pointer, (DLPACK_CUDA, gpu.ordinal), model.ndim),
            *(CODES[model.dtype.name.rstrip("0123456789")], 8 * model.itemsize, 1),
            numbers(*model.shape),
            numbers(*(stride // model.itemsize for stride in model.strides)),
            self.offset,
        )

    def viewed(self, view):
        return Array(self.gpu, self.pointer, self.base, view(self.model))

    def numpy(self):
        flat = self.gpu.read(self.pointer, self.base).reshape(-1)
        return as_strided(
            flat[self.offset // flat.itemsize :], self.model.shape, self.model.strides
        )

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.gpu.ordinal

    def __dlpack__(self, *, stream):
        self.gpu.call("cuEventRecord", self.gpu.event, self.gpu.stream)
        self.gpu.call("cuStreamWaitEvent", c_void_p(stream), self.gpu.event, 0)
        return _wrap(ctypes.addressof(self.managed), b"dltensor", None)
