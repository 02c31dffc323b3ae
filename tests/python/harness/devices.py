"""PyTorch's devices, so that one test serves both a GPU and a host that has none."""

import pytest
import torch

from harness.driver import IS_REAL

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
DELAY_CYCLES = 4 * 10**8  # a fifth of a second at 2 GHz


def require(device):
    if device == "cpu":
        return
    if not IS_REAL:
        pytest.skip("PyTorch on CUDA needs kernels, which the double lacks")
    if not torch.cuda.is_available():
        pytest.skip(f"PyTorch {torch.__version__} can use no GPU here")


def node_flags(device):
    """For a node that has 3 GiB on that device."""
    if device == "cpu":
        return "--host-memory", "3G"
    return "--gpus", str(torch.device(device).index), "--gpu-memory", "3G"


class SideStream:
    """A stream that waits for no other, and that none waits for. On the CPU it does nothing."""

    def __init__(self, device):
        self._is_cuda = device != "cpu"
        self._module = torch.cuda if self._is_cuda else torch.cpu
        self._stream = torch.cuda.Stream(device) if self._is_cuda else torch.cpu.Stream()
        self.argument = self._stream if self._is_cuda else None  # for stream=
        # What was made before it must be complete.
        self._module.synchronize(device)

    def current(self):
        return self._module.stream(self._stream)

    def delay(self):
        """The work that follows is then still queued when tensorfs is called."""
        if self._is_cuda:
            with self.current():
                torch.cuda._sleep(DELAY_CYCLES)

    def finish(self):
        if self._is_cuda:
            self._stream.synchronize()
