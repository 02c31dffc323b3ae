"""Ends a test that hangs, by ever stronger means."""

import contextlib
import faulthandler
import signal
import sys
import threading

import pytest

from harness.cluster import Cluster
from harness.waiting import PATIENCE_S


def _kill_daemons():
    for cluster in Cluster.running:
        cluster.send_signal(signal.SIGKILL)


@contextlib.contextmanager
def deadline(seconds):
    """Fails the test by a signal. One that is blocked in a mount is then freed by killing the
    daemons, and one that still holds the interpreter ends the run with every thread's stack."""

    def expire(*_):
        pytest.fail(f"not finished after {seconds:g} s")

    killer = threading.Timer(seconds + PATIENCE_S, _kill_daemons)
    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    killer.start()
    faulthandler.dump_traceback_later(seconds + 4 * PATIENCE_S, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        killer.cancel()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
