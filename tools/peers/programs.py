"""Running other programs, each with a deadline."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from peers.workers import DEADLINE_S, EXIT_DEADLINE_S, MeasurementError

START_DEADLINE_S = 30
TCP_LISTEN = "0A"

Env = Mapping[str, str] | None


def output_of(command: Sequence[str], env: Env = None) -> str:
    result = subprocess.run(
        command,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=DEADLINE_S,
        check=False,
    )
    if result.returncode:
        last_words = (result.stdout + result.stderr).strip().rpartition("\n")[2]
        raise MeasurementError(f"{command[0]} ended with status {result.returncode}: {last_words}")
    return result.stdout


@contextlib.contextmanager
def serving(command: Sequence[str], is_ready: Callable[[], bool], env: Env = None) -> Iterator[int]:
    """Gives the process id of a server, once it is ready. It never outlives this process."""
    server = subprocess.Popen(
        ["setpriv", "--pdeathsig", "TERM", *command],
        env={**os.environ, **(env or {})},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        until = time.monotonic() + START_DEADLINE_S
        while not is_ready():
            if server.poll() is not None or time.monotonic() > until:
                raise MeasurementError(f"this did not start: {' '.join(command)}")
            time.sleep(0.005)
        yield server.pid
    finally:
        server.terminate()
        try:
            server.wait(EXIT_DEADLINE_S)
        except subprocess.TimeoutExpired:
            server.kill()


def listening(
    command: Sequence[str], port: int, env: Env = None
) -> contextlib.AbstractContextManager[int]:
    # Dialling it to find out would use up a server that takes one client.
    def is_ready() -> bool:
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        return any(row[1].endswith(f":{port:04X}") and row[3] == TCP_LISTEN for row in rows)

    return serving(command, is_ready, env)
