"""Prints what the driver and NCCL say of themselves, as lines of `name: value`.

It is a program of its own since a broken driver can hang or crash whatever loads it.
"""

import ctypes
from ctypes import byref, c_int
from pathlib import Path


def path_of(library: str) -> str:
    lines = Path("/proc/self/maps").read_text().splitlines()
    return next((line.split(maxsplit=5)[-1] for line in lines if f"/{library}." in line), "?")


def describe_cuda() -> None:
    cuda, number = ctypes.CDLL("libcuda.so.1"), c_int()
    cuda.cuDriverGetVersion(byref(number))
    kind = "THE TEST DOUBLE, as" if hasattr(cuda, "cuda_double_read") else "for"
    version = f"{number.value // 1000}.{number.value % 1000 // 10}"
    print(f"Driver: {kind} CUDA {version}, {path_of('libcuda')}")
    if status := cuda.cuInit(0) or cuda.cuDeviceGetCount(byref(number)):
        print(f"GPUs: none, since CUDA starts with error {status}")
        return
    for ordinal in range(number.value):
        device, size, name = c_int(), ctypes.c_size_t(), ctypes.create_string_buffer(256)
        cuda.cuDeviceGet(byref(device), ordinal)
        cuda.cuDeviceGetName(name, len(name), device)
        cuda.cuDeviceTotalMem_v2(byref(size), device)
        print(f"GPU {ordinal}: {name.value.decode(errors='replace')}, {size.value >> 20} MiB")


def describe_nccl() -> None:
    number = c_int()
    ctypes.CDLL("libnccl.so.2").ncclGetVersion(byref(number))
    code = number.value
    print(f"NCCL: {code // 10000}.{code // 100 % 100}.{code % 100}, {path_of('libnccl')}")


if __name__ == "__main__":
    for title, describe in ("Driver", describe_cuda), ("NCCL", describe_nccl):
        try:
            describe()
        except OSError as error:
            print(f"{title}: none ({error})")
