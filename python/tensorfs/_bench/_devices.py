"""What the cases do alike on a GPU and, for their tests, on the CPU."""

import time
from collections.abc import Callable

import torch

ELEMENT_BYTES = 2


def noise(device: str, *shape: int) -> torch.Tensor:
    """Whole numbers as wide as bfloat16, which has values that do not equal themselves."""
    return torch.empty(shape, dtype=torch.int16, device=device).random_()


def finish(device: str) -> None:
    """Waits for the current stream. Waiting for the whole GPU would time other threads' work."""
    if device != "cpu":
        torch.cuda.current_stream(device).synchronize()


def seconds_of(work: Callable[[], object], device: str) -> float:
    finish(device)
    started = time.perf_counter()
    work()
    finish(device)
    return time.perf_counter() - started


def require_equal(name: str, found: torch.Tensor, expected: torch.Tensor) -> None:
    if not torch.equal(found, expected.to(found.device)):
        raise RuntimeError(f"wrong data arrived in {name}")
    # The caller may now release pool memory that these kernels read.
    finish(str(found.device))
