"""A cache step as the KV connector uses it: whatever goes wrong is a miss."""

import contextlib
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import tensorfs
from tensorfs._arguments import Step, options
from tensorfs.vllm import _importing

with _importing():
    from vllm.logger import init_logger

logger = init_logger("vllm.tensorfs")

_REST_S = 5.0  # after a failure, so that not every request waits for a node that is silent
_RENEWAL_S = 1.0
_Result = TypeVar("_Result")


class Cache:
    def __init__(self, step: Step = "kv", timeout: float = 5.0) -> None:
        if not isinstance(timeout, (int, float)) or timeout <= 0:
            raise ValueError(f"the timeout of TensorfsConnector is in seconds, and not {timeout!r}")
        options(timeout)
        self._fs, self._step, self.timeout = tensorfs.connect(), step, timeout
        self._resting_until = self._configured_until = 0.0
        self._configure()

    def _configure(self) -> None:
        """Removing the step, as one does to empty it, also removes its settings."""
        if time.monotonic() >= self._configured_until:
            if not self._fs.configure(self._step)["cache"]:
                self._fs.configure(self._step, cache=True)
            self._configured_until = time.monotonic() + _RENEWAL_S

    def _or_else(self, miss: _Result, call: Callable[[], _Result]) -> _Result:
        if time.monotonic() < self._resting_until:
            return miss
        try:
            return call()
        except OSError as error:
            logger.warning("No KV is shared for %g s: %s", _REST_S, error)
            self._resting_until = time.monotonic() + _REST_S
            return miss

    def match(self, keys: list[str]) -> int:
        return self._or_else(0, lambda: self._fs.match(self._step, keys, timeout=self.timeout))

    def wait_for(self, keys: list[str]) -> None:
        def wait() -> None:
            with contextlib.suppress(TimeoutError):
                self._fs.wait_for(self._step, keys, timeout=self.timeout)

        self._or_else(None, wait)

    def get(
        self, out: Mapping[str, Any], blocks: Mapping[str, Any], stream: Any
    ) -> Collection[str]:
        terms: dict[str, Any] = {"blocks": blocks, "timeout": self.timeout, "stream": stream}
        return self._or_else(
            {}, lambda: self._fs.get_many(self._step, out=out, missing="skip", **terms)
        )

    def put(self, tensors: Mapping[str, Any], blocks: Mapping[str, Any], stream: Any) -> None:
        def put() -> None:
            self._configure()
            terms: dict[str, Any] = {"blocks": blocks, "timeout": self.timeout, "stream": stream}
            # A GPU's memory is the engine's.
            self._fs.put_many(self._step, tensors, existing="skip", device="cpu", **terms)

        self._or_else(None, put)
