"""Publishing a state dict from the model's own memory."""

from __future__ import annotations

import contextlib
import errno
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from tensorfs import Connection, Share, connect
from tensorfs._aio import threaded
from tensorfs._arguments import Step, options, step_name
from tensorfs._weights import _versions
from tensorfs._weights._drafts import Terms
from tensorfs._weights._versions import Deadline
from tensorfs.torch import _writing


class StateShare:
    """One rank's part of a `version`. Do not change its tensors until withdraw() or keep() returns.

    Leaving a `with` block withdraws it. So does the end of the process.
    """

    def __init__(self, fs: Connection, version: int, pieces: Share, notice_key: str) -> None:
        self.step, self.version = pieces.step, version
        self._fs, self._pieces, self._notice_key = fs, pieces, notice_key
        self._state = "shared"
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def _without_readers(self, timeout: float | None) -> Iterator[float | None]:
        """Yields the time that is left. The pieces alone would wait only for who has them open."""
        deadline = Deadline(timeout)
        with contextlib.ExitStack() as afterwards:
            try:
                fs = connect(self._fs.mount) if self._fs._is_closed else self._fs
                afterwards.enter_context(_versions.held(fs, self.step, self._notice_key, timeout))
                have_gone = _versions.await_readers(fs, self.step, self.version, deadline.left())
                left = deadline.left() if have_gone else 0
            except OSError as error:
                # What keeps this from the step, such as an abort, keeps readers from it too.
                if error.errno == errno.EINTR:
                    raise
                left = deadline.left()
            yield left

    def withdraw(self, *, timeout: float | None = None) -> None:
        """Turns new readers away, waits for those under way, and fails them at the timeout.

        The version lives on only if nodes have whole copies of all its pieces. The tensors are
        yours again even if this raises.
        """
        options(timeout)  # refuses a bad one while nothing has changed
        with self._lock:
            if self._state != "shared":
                return
            self._state = "withdrawn"
            try:
                if timeout != 0:
                    with self._without_readers(timeout) as left:
                        self._pieces.withdraw(timeout=left)
            finally:
                self._pieces.withdraw(timeout=0)

    def keep(self, *, timeout: float | None = None) -> None:
        """Copies the tensors into the pool, so that they stay. After an error it is shared."""
        with self._lock:
            self._pieces.keep(timeout=timeout)
            self._state = "kept"

    awithdraw = threaded(withdraw)
    akeep = threaded(keep, waits=False)

    def __enter__(self) -> StateShare:
        return self

    def __exit__(self, *exception: object) -> None:
        self.withdraw()

    async def __aenter__(self) -> StateShare:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.awithdraw()

    def __repr__(self) -> str:
        return f"<tensorfs share of version {self.version} in step {self.step}, {self._state}>"


def share_state_dict(
    fs: Connection,
    step: Step,
    state: Mapping[Any, Any],
    rank: int = 0,
    size: int = 1,
    *,
    version: int | None = None,
    run: str | None = None,
    verify: bool = False,
    timeout: float | None = None,
) -> StateShare:
    """As put_state_dict(), with no copy: readers are served from the tensors themselves."""
    step, terms = step_name(step), Terms(version, timeout, verify)
    with contextlib.ExitStack() as on_failure:
        with _writing.drafted(fs, step, state, (rank, size, run), terms) as draft:
            _writing.lay_out(draft, dict(state))
            pieces = fs.share_many(step, draft.sources, timeout=timeout)
            on_failure.callback(pieces.withdraw, timeout=0)
            notice_key = f"withdrawing.{draft.part['by']['writer']}.{draft.version}"
            draft.part["shared"] = [notice_key]
        on_failure.pop_all()
    return StateShare(fs, draft.version, pieces, notice_key)


async def ashare_state_dict(
    fs: Connection,
    step: Step,
    state: Mapping[Any, Any],
    rank: int = 0,
    size: int = 1,
    *,
    version: int | None = None,
    run: str | None = None,
    verify: bool = False,
    timeout: float | None = None,
) -> StateShare:
    """As share_state_dict(). If the task is cancelled, nothing stays shared."""
    made: list[StateShare] = []

    def share() -> None:
        made.append(
            share_state_dict(
                fs,
                step,
                state,
                rank,
                size,
                version=version,
                run=run,
                verify=verify,
                timeout=timeout,
            )
        )

    try:
        await threaded(share)()
    except BaseException:
        if made:
            await made[0].awithdraw(timeout=0)
        raise
    return made[0]
