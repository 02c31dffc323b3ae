"""The CUDA driver of a GPU test: the double, or NVIDIA's if TENSORFS_TEST_GPU is "real"."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.node import BUILD
from harness.waiting import PATIENCE_S

DOUBLES = Path(os.environ.get("TENSORFS_TEST_DOUBLES", BUILD / "tests/doubles"))
IS_REAL = os.environ.get("TENSORFS_TEST_GPU") == "real"


class Driver:
    """`cuda` is the initialised library, through ctypes. The daemons load the same one."""

    def __init__(self, folder, monkeypatch):
        self.is_real = IS_REAL
        self.folder = folder
        if not self.is_real:
            self._choose_double(monkeypatch)
        try:
            self.cuda = ctypes.CDLL("libcuda.so.1")
        except OSError:
            pytest.skip("this machine has no NVIDIA driver")
        assert hasattr(self.cuda, "cuda_double_read") != self.is_real, (
            "this process has loaded the other driver already; run the gpu tests by themselves"
        )
        count = ctypes.c_int()
        if self.cuda.cuInit(0) or self.cuda.cuDeviceGetCount(ctypes.byref(count)):
            pytest.skip("the driver shows no GPU")
        self.gpu_count = count.value

    def _choose_double(self, monkeypatch):
        if not (DOUBLES / "libcuda.so.1").exists():
            pytest.skip(f"the CUDA double is not built in {DOUBLES}")
        monkeypatch.setenv("CUDA_DOUBLE_DIR", str(self.folder))
        monkeypatch.setenv("LD_LIBRARY_PATH", str(DOUBLES), prepend=":")
        # This process read its search path when it started, but finds by name what is loaded.
        ctypes.CDLL(str(DOUBLES / "libcuda.so.1"))

    def require_nccl(self):
        if not self.is_real and not (DOUBLES / "libnccl.so.2").exists():
            pytest.skip("the NCCL double is not built, for want of nccl.h")
        # Not in this process, where PyTorch may have loaded one that no other process finds.
        load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libnccl.so.2')"]
        if self.is_real and subprocess.call(load, stderr=subprocess.DEVNULL, timeout=PATIENCE_S):
            pytest.skip("this machine has no libnccl.so.2; LD_LIBRARY_PATH can lead to one")

    def require_double(self, purpose):
        if self.is_real:
            pytest.skip(f"only the double can {purpose}")

    def reset_counts(self):
        (self.folder / "counts").write_text("")

    def counted(self, name):
        """In this process, since reset_counts(). The double's README has the names."""
        lines = map(str.split, (self.folder / "counts").read_text().splitlines())
        return sum(int(line[2]) for line in lines if line[:2] == [str(os.getpid()), name])

    def violations(self):
        """What the double has reported, from any process."""
        report = self.folder / "report"
        return report.read_text() if report.exists() else ""
