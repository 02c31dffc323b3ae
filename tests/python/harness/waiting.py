"""How long a test waits for anything."""

import os
import time

# Every wait ends with its event, so this only stops a hang. It is far above what a busy machine
# needs, and says nothing about how fast anything should be.
PATIENCE_S = float(os.environ.get("TENSORFS_TEST_PATIENCE", "60"))


def eventually(condition, what="the condition"):
    """Returns the first true value of `condition()`, or fails when patience runs out."""
    until = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < until, f"waited {PATIENCE_S:g} s for {what}"
        time.sleep(0.005)
    return value
