"""Doing several things at once, each in a thread of its own."""

import threading
from concurrent.futures import Future

from harness.waiting import PATIENCE_S, eventually


def in_background(work, *args, **kwargs):
    """A future of the call. One that hangs does not keep the process from ending."""
    future = Future()

    def run():
        try:
            future.set_result(work(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def together(work, count):
    """The results of work(0), work(1) and so on."""
    futures = [in_background(work, number) for number in range(count)]
    return [future.result(4 * PATIENCE_S) for future in futures]


def await_waiters(node, count=1):
    eventually(lambda: len(node.table("waiting")) == count, f"{count} waiters on {node.name}")
