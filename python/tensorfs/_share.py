"""Tensors that are published from the program's own memory."""

from __future__ import annotations

import threading

from tensorfs import _core, _errors
from tensorfs._aio import threaded
from tensorfs._arguments import options

# A share that the program drops goes on, as a put would, and so keeps its tensors.
_live: set[Share] = set()


class Share:
    """Do not change its tensors until withdraw() or keep() has returned.

    Leaving a `with` block withdraws it. So does the end of the process.
    """

    def __init__(self, step: str, keys: list[str], request: _core.Request) -> None:
        self.step, self.keys = step, tuple(keys)
        self._request: _core.Request | None = request
        self._is_kept = False
        self._lock = threading.Lock()
        _live.add(self)

    def _forget(self) -> None:
        self._request = None
        _live.discard(self)

    def withdraw(self, *, timeout: float | None = None) -> None:
        """Turns new readers away, waits for those under way, and fails them at the timeout.

        The keys live on only where a node has a whole copy. The tensors are yours again even if
        this raises, unless the timeout is no number of seconds.
        """
        terms = options(timeout)
        with self._lock:
            try:
                if self._request:
                    self._request.end_share(False, terms)
            finally:
                self._forget()

    def keep(self, *, timeout: float | None = None) -> None:
        """Copies the tensors into the pool, so that the keys stay. After an error it is shared."""
        with self._lock:
            if self._request:
                self._request.end_share(True, options(timeout))
                self._is_kept = True
                self._forget()
            elif not self._is_kept:
                raise _errors.invalid(f"step {self.step}: the share has been withdrawn")

    awithdraw = threaded(withdraw)
    akeep = threaded(keep)

    def __enter__(self) -> Share:
        return self

    def __exit__(self, *exception: object) -> None:
        self.withdraw()

    async def __aenter__(self) -> Share:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.awithdraw()

    def __repr__(self) -> str:
        state = "shared" if self._request else "kept" if self._is_kept else "withdrawn"
        return f"<tensorfs share of {len(self.keys)} in step {self.step}, {state}>"


Share.__module__ = "tensorfs"
