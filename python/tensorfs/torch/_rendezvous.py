"""torchrun's rendezvous, in the step `torchrun.ID`.

A run lasts until an agent closes it, and has the keys that start with its number. In each of its
rounds the agents choose ranks by PyTorch's own protocol, on the one key `RUN/state`.
"""

import contextlib
import errno
import logging
import time
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from tensorfs import Connection, StaleError, connect
from tensorfs._engines import importing
from tensorfs._errors import invalid
from tensorfs.torch._store import Store

with importing("torch", "2.13 to 2.16"):
    from torch._C._distributed_c10d import PrefixStore
    from torch.distributed import DistStoreError
    from torch.distributed.elastic.rendezvous import (
        RendezvousConnectionError,
        RendezvousInfo,
        RendezvousParameters,
        RendezvousTimeoutError,
        dynamic_rendezvous,
    )

_ATTEMPT_S = 2
_PAUSE_S = 0.2
_NO_STATE = b"no state is this text"
_log = logging.getLogger("tensorfs")


class _Backend(dynamic_rendezvous.RendezvousBackend):
    """A run's state, which is also its own token."""

    def __init__(self, fs: Connection, step: str, run: int, copies: int, timeout: float) -> None:
        self._fs, self._step, self._key = fs, step, f"{run}/state"
        self._copies, self._timeout = copies, timeout
        self._has_state = False
        self._failure: OSError | None = None

    @property
    def name(self) -> str:
        return "tensorfs"

    def get_state(self) -> tuple[bytes, Any] | None:
        # A comparison that fails is a read at the key's home, where the writes are ordered.
        _, state = self._compare_set(_NO_STATE, _NO_STATE)
        return None if state is None else (state, state)

    def set_state(self, state: bytes, token: Any = None) -> tuple[bytes, Any, bool] | None:
        is_set, now = self._compare_set(token or b"", state)
        return None if now is None else (now, now, is_set)

    def _fit_copies(self) -> None:
        """A write would wait for more nodes to join, if it wanted more copies than there are."""
        up = sum(row.endswith(" up") for row in self._fs.sys("nodes").splitlines())
        copies = max(min(self._copies, up), 1)
        if self._fs.configure(self._step)["copies"] != copies:
            self._fs.configure(self._step, copies=copies)

    def _attempt(self, expected: bytes, desired: bytes) -> tuple[bool, bytes | None]:
        self._fit_copies()
        is_set, now = self._fs.compare_set(
            self._step, self._key, expected, desired, timeout=_ATTEMPT_S
        )
        # PyTorch would start again from round 0, and read what that round has left.
        if now is None and self._has_state:
            raise StaleError(errno.ESTALE, f"step {self._step}: the run's state has been lost")
        self._has_state = now is not None
        return is_set, now

    def _compare_set(self, expected: bytes, desired: bytes) -> tuple[bool, bytes | None]:
        """Outlasts the failure of a node. An attempt that was made after all fails the next.

        Giving up is final. Otherwise, the agent could get through just as it exits, and would then
        close the run for the agents that have gone on without it.
        """
        deadline = time.monotonic() + self._timeout
        while not self._failure:
            try:
                return self._attempt(expected, desired)
            except OSError as error:
                if isinstance(error, StaleError) or time.monotonic() > deadline:
                    self._failure = error
                time.sleep(_PAUSE_S)
        raise RendezvousConnectionError(f"tensorfs: {self._failure}") from self._failure


def _all_are_present(info: RendezvousInfo) -> bool:
    """An agent that died while it waited is in the round all the same, until its heartbeat is old.

    The first agent to see all the others, or to give up on them, decides for all.
    """
    store, verdict = info.store, "present"
    try:
        store.set(f"/present.{info.rank}", "1")
        store.wait([f"/present.{rank}" for rank in range(info.world_size)])
    except (OSError, DistStoreError):
        verdict = "absent"
    return store.compare_set("/verdict", "", verdict) == b"present"


class _Handler(dynamic_rendezvous.DynamicRendezvousHandler):
    """PyTorch's handler, but for its reliance on the first agent and on workers that fail."""

    _world_size = 0

    def next_rendezvous(self) -> RendezvousInfo:
        deadline = time.monotonic() + self.settings.timeout.join.total_seconds()
        while time.monotonic() < deadline:
            # PyTorch would keep the workers' TCPStore of the first round, whose agent may be gone.
            self._bootstrap_store_info = self._shared_tcp_store_server = None
            with contextlib.suppress(OSError, DistStoreError):
                info = super().next_rendezvous()
                if _all_are_present(info):
                    self._world_size = info.world_size
                    return info
            _log.warning("tensorfs: an agent or a node failed in this round, so there is another")
        raise RendezvousTimeoutError("tensorfs: an agent or a node failed in every round")

    def num_nodes_waiting(self) -> int:
        """Not 0 after a loss either, which restarts workers that hang on a silent host."""
        waiting = super().num_nodes_waiting()
        with self._heartbeat_lock:
            state = self._state_holder.state
            is_whole = len(state.participants) == self._world_size
            is_over = not (is_whole and self._this_node in state.participants)
            return waiting or int(is_over and not state.closed)


def _positive(parameters: RendezvousParameters, name: str, default: int) -> int:
    value = parameters.get_as_int(name, default)
    if value is None or value < 1:
        raise invalid(f"--rdzv-conf {name}={value} is not a positive number")
    return value


def _open_run(fs: Connection, step: str, run: int, parameters: RendezvousParameters) -> _Handler:
    timeout = _positive(parameters, "read_timeout", 60)
    backend = _Backend(fs, step, run, _positive(parameters, "copies", 2), timeout)
    store = PrefixStore(str(run), Store(fs, step, timedelta(seconds=timeout)))
    plain = dynamic_rendezvous.create_handler(store, backend, parameters)
    return _Handler(plain._this_node, plain.settings, backend.name, store, plain._state_holder)


def _is_over(handler: _Handler) -> bool:
    try:
        return handler.is_closed()
    except RendezvousConnectionError as error:
        # Every node that had its state has ended.
        if isinstance(error.__cause__, StaleError):
            return True
        raise


def create_handler(parameters: RendezvousParameters) -> _Handler:
    """Joins the job's latest run, or starts the next if that is over."""
    if parameters.run_id == "none":
        raise invalid("give --rdzv-id, since that is all that tells a cluster's jobs apart")
    fs = connect(parameters.endpoint or None)
    step = "torchrun." + quote(parameters.run_id, safe="")
    runs = {key: int(head) for key in fs.list(step) if (head := key.partition("/")[0]).isdecimal()}
    run = max(runs.values(), default=0)
    while _is_over(handler := _open_run(fs, step, run, parameters)):
        run += 1
    # Agents of the run before this one may still be leaving. What stays goes with the next run.
    with contextlib.suppress(OSError):
        fs.unlink(step, [key for key in runs if runs[key] < run - 1])
    return handler
