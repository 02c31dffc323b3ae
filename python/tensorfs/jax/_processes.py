"""What the processes of one jax.distributed job do together."""

import contextlib
import hashlib
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

import jax
from jax.sharding import Sharding

from tensorfs import Connection, Group, _errors

_RUN_KEY = "tensorfs/run"
_RUN_TIMEOUT_MS = 10_000


def run_of_job() -> str | None:
    """Through the coordinator's store and not a collective, since no writer waits for another."""
    try:
        # JAX has no public way to its store.
        from jax._src.distributed import global_state

        store = global_state.client
    except (ImportError, AttributeError):
        return None
    if store is None:
        return None
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # unless this process is the first
        store.key_value_set(_RUN_KEY, secrets.token_hex(8))
    try:
        return str(store.blocking_key_value_get(_RUN_KEY, _RUN_TIMEOUT_MS))
    except jax.errors.JaxRuntimeError:
        return None


@contextlib.contextmanager
def readers(
    fs: Connection, step: str, shardings: Iterable[Sharding], timeout: float | None
) -> Iterator[Group | None]:
    """The processes that those shardings span, if this is one of several.

    If they took different versions, one array would have shards of each.
    """
    devices: set[Any] = {device for each in set(shardings) for device in each.device_set}
    processes = sorted({device.process_index for device in devices})
    if len(processes) < 2 or jax.process_index() not in processes:
        yield None
        return
    run = run_of_job()
    if run is None:
        raise _errors.invalid(f"step {step}: the job's store does not answer; give version=")
    name = "jax." + hashlib.sha256(repr((run, step, processes)).encode()).hexdigest()[:16]
    rank = processes.index(jax.process_index())
    with fs.group(name, rank, len(processes), timeout=timeout or None) as group:
        yield group
