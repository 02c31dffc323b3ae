"""Functions in forked processes, which start at once since PyTorch is already imported."""

import multiprocessing
import sys
import traceback
import warnings

import pytest

from harness.waiting import PATIENCE_S

_context = multiprocessing.get_context("fork")


def _serve(pipe, function, arguments):
    if torch := sys.modules.get("torch"):
        # OpenMP's threads do not survive a fork.
        torch.set_num_threads(1)
    try:
        pipe.send((True, function(*arguments)))
    except BaseException:
        pipe.send((False, traceback.format_exc()))


class Fork:
    """Runs `function(*arguments)`, which should return plain data and not tensors."""

    def __init__(self, function, *arguments):
        self._pipe, theirs = _context.Pipe(duplex=False)
        self._process = _context.Process(target=_serve, args=(theirs, function, arguments))
        with warnings.catch_warnings():
            # JAX and Python warn of threads that the child does not use.
            warnings.simplefilter("ignore")
            self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def result(self):
        assert self._pipe.poll(6 * PATIENCE_S), "the forked process did not finish"
        has_returned, value = self._pipe.recv()
        if not has_returned:
            pytest.fail(f"in the forked process:\n{value}")
        self._process.join(PATIENCE_S)
        assert self._process.exitcode == 0
        return value

    def kill(self):
        self._process.kill()
        self._process.join(PATIENCE_S)
