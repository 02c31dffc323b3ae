"""Running the `tensorfs` command."""

import json
import os
import pty
import subprocess

from harness.node import TENSORFS
from harness.waiting import PATIENCE_S


def run(*words, status=0, **options):
    done = subprocess.run(
        [TENSORFS, *map(str, words)],
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
        **options,
    )
    assert done.returncode == status, done.stderr
    return done


def run_json(*words, **options):
    return json.loads(run(*words, "--json", **options).stdout)


def run_on_terminal(*words):
    """All that the command wrote, which must fit in a terminal's buffer."""
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
        command = [TENSORFS, *map(str, words)]
        subprocess.run(
            command,
            stdout=terminal,
            stderr=terminal,
            env=environment,
            timeout=PATIENCE_S,
            check=True,
        )
        os.write(theirs, b"\0")
        output = b""
        while not output.endswith(b"\0"):
            output += screen.read(4096)
    return output[:-1].decode()
