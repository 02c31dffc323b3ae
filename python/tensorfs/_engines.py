"""What the plug-ins for other people's engines have in common."""

import contextlib
import hashlib
import logging
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module, metadata
from itertools import compress
from typing import Any

from tensorfs._arguments import Stream
from tensorfs._connection import connect
from tensorfs._errors import PoolFullError, invalid

_WARNING_INTERVAL_S = 60
_log = logging.getLogger("tensorfs")

Pages = Mapping[str, int] | None  # where each key is along the first dimension of its tensor


@contextlib.contextmanager
def importing(engine: str, working_versions: str) -> Iterator[None]:
    """Around a plug-in's imports from its engine: names the versions that have what is missing."""
    try:
        yield
    except ImportError as error:
        found = next((each.version for each in metadata.distributions(name=engine)), None)
        raise ImportError(
            f"tensorfs's plug-in works with {engine} {working_versions}, and "
            f"{f'this is {found}' if found else 'none is installed'}: {error}"
        ) from error


def torchrun_handler() -> Callable[[Any], Any]:
    """Every torchrun loads this entry point, whatever its backend, so it imports nothing yet."""

    def create_handler(parameters: Any) -> Any:
        return import_module("tensorfs.torch._rendezvous").create_handler(parameters)

    return create_handler


def key_prefix(model: str, *facts: object) -> str:
    """One folder for each model and whatever else decides a block's bytes, for any model name."""
    readable = re.sub(r"[^A-Za-z0-9_-]+", "-", model)[-64:].strip("-")
    return f"{readable}-{hashlib.sha256(ascii((model, *facts)).encode()).hexdigest()[:32]}/"


class Cache:
    """A cache step for an engine's threads, to which every failure after the start is a miss."""

    def __init__(self, settings: Mapping[str, Any], default_step: str) -> None:
        self._step = settings.get("step", default_step)
        self.timeout = float(settings.get("timeout", 10))
        if not 0 < self.timeout < math.inf:
            raise invalid(f"timeout={self.timeout} is not a positive number of seconds")
        self._quiet_until = self._resting_until = 0.0
        self._fs = connect(settings.get("mount"))
        self._make_cache_step()

    def _make_cache_step(self) -> None:
        if not self._fs._configure(self._step, "", self.timeout)["cache"]:
            self._fs._configure(self._step, "cache=1", self.timeout)

    @contextlib.contextmanager
    def _missing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, TimeoutError):
                self._resting_until = time.monotonic() + self.timeout
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _WARNING_INTERVAL_S
                _log.warning("tensorfs: the cache misses, because of this: %s", error)

    def _is_awake(self) -> bool:
        """Not for a while after a timeout, or every request would wait for a silent node."""
        return time.monotonic() >= self._resting_until

    def match(self, keys: Sequence[str]) -> int:
        with self._missing_on_failure():
            return self._fs.match(self._step, keys, timeout=self.timeout) if self._is_awake() else 0
        return 0

    def wait_for(self, keys: Sequence[str]) -> None:
        """Returns at the timeout, too."""
        if self._is_awake():
            with contextlib.suppress(OSError):
                self._fs.wait_for(self._step, keys, timeout=self.timeout)

    def find(self, keys: Sequence[str]) -> list[bool]:
        """As exists(), but what is found counts as used, and is kept for the load that follows."""

        def look(part: slice) -> list[bool]:
            found = self._fs.exists(self._step, keys[part], timeout=self.timeout)
            self._fs.match(self._step, compress(keys[part], found), timeout=self.timeout)
            return found

        return self._in_parts(len(keys), look)

    def _terms(self, keys: Sequence[str], pages: Pages, stream: Stream) -> dict[str, Any]:
        blocks = {key: (0, [pages[key]]) for key in keys} if pages else None
        return {"blocks": blocks, "stream": stream, "timeout": self.timeout}

    def load(
        self,
        keys: Sequence[str],
        into: Sequence[object],
        pages: Pages = None,
        stream: Stream = None,
    ) -> list[bool]:
        """Says which it has filled. The others may be partly written."""

        def read(part: slice) -> list[bool]:
            terms = self._terms(keys[part], pages, stream)
            got = self._fs.get_many(self._step, keys[part], out=into[part], missing="skip", **terms)
            return [key in got for key in keys[part]]

        return self._in_parts(len(keys), read)

    def save(
        self,
        keys: Sequence[str],
        values: Sequence[object],
        pages: Pages = None,
        stream: Stream = None,
    ) -> list[bool]:
        """Says which are stored, by this call or an earlier one."""

        def write(part: slice) -> list[bool]:
            # A step that was removed has lost its settings, and would keep the values for ever.
            self._make_cache_step()
            tensors = dict(zip(keys[part], values[part], strict=True))
            terms = self._terms(keys[part], pages, stream)
            self._fs.put_many(self._step, tensors, device="cpu", existing="skip", **terms)
            return [True] * len(keys[part])

        return self._in_parts(len(keys), write)

    def _in_parts(self, count: int, move: Callable[[slice], list[bool]]) -> list[bool]:
        """A batch must fit in the node's pool, so one that does not is halved."""
        outcomes: list[bool] = []
        size = count
        with self._missing_on_failure():
            while len(outcomes) < count and self._is_awake():
                try:
                    outcomes += move(slice(len(outcomes), len(outcomes) + size))
                except PoolFullError:
                    size //= 2
                    if not size:
                        raise
        return outcomes + [False] * (count - len(outcomes))

    def clear(self, prefix: str) -> None:
        """Raises if it fails, since the caller relies on the values being gone."""
        self._fs.unlink(self._step, self._fs.list(self._step, prefix))

    def close(self) -> None:
        self._fs.close()
