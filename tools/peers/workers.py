"""Fresh processes for each measurement, so that the first turn is cold and a crash is survived."""

import contextlib
import gc
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

T = TypeVar("T")

DEADLINE_S = 300
EXIT_DEADLINE_S = 10

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["peers.rows"])


class MeasurementError(Exception):
    """Says why there is no figure."""


def _work(job: Callable[[], object], outcome: Connection) -> None:
    # A forked process copies its parent's pages when it first collects garbage. That is a cost of
    # this benchmark and not of a contender, so it must not fall into the cold run.
    gc.collect()
    # Peers log as they start, which is worth seeing only beside an error.
    with tempfile.TemporaryFile() as log, open(os.dup(sys.stderr.fileno()), "wb") as terminal:
        for stream in sys.stdout, sys.stderr:
            os.dup2(log.fileno(), stream.fileno())
        try:
            outcome.send(job())
        except MeasurementError as error:
            outcome.send(error)
        except Exception as error:
            log.seek(0)
            terminal.write(log.read() + traceback.format_exc().encode())
            terminal.flush()
            outcome.send(MeasurementError(f"{type(error).__name__}: {error}"))


@contextlib.contextmanager
def started(job: Callable[[], object]) -> Iterator[tuple[BaseProcess, Connection]]:
    reader, writer = _context.Pipe(duplex=False)
    process = _context.Process(target=_work, args=(job, writer))
    process.start()
    writer.close()
    try:
        yield process, reader
        process.join(EXIT_DEADLINE_S)
    finally:
        process.kill()
        process.join(EXIT_DEADLINE_S)


def run_together(*jobs: Callable[[], T], extra_s: float = 0) -> list[T]:
    """What each job returned. The first to fail ends the others."""
    allowed_s = DEADLINE_S + extra_s
    until = time.monotonic() + allowed_s
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(started(job)) for job in jobs]
        outcomes: dict[Connection, T] = {}
        while pending := [reader for _, reader in workers if reader not in outcomes]:
            ready = wait(pending, until - time.monotonic())
            if not ready:
                raise MeasurementError(f"it had not finished after {allowed_s} s")
            for process, reader in workers:
                if reader in ready:
                    outcomes[reader] = _outcome(process, reader)
        return [outcomes[reader] for _, reader in workers]


def _outcome(process: BaseProcess, reader: Connection) -> Any:
    try:
        outcome = reader.recv()
    except EOFError:
        process.join(EXIT_DEADLINE_S)
        raise MeasurementError(f"its process died with status {process.exitcode}") from None
    if isinstance(outcome, MeasurementError):
        raise outcome
    return outcome
