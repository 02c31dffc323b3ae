"""One daemon, its mount, and what `.sys` says about it."""

import os
import signal
import subprocess
from pathlib import Path

from harness.waiting import PATIENCE_S, eventually

CHECKOUT = Path(__file__).resolve().parents[3]
TENSORFS = Path(os.environ.get("TENSORFS_BIN", CHECKOUT / "build/tools/tensorfs")).resolve()
BUILD = TENSORFS.parent.parent

# Even if pytest is killed, the daemon unmounts and ends.
TIED_TO_PARENT = ["setpriv", "--pdeathsig", "TERM"]


class Node:
    """`node / "7/key"` is a path in its mount, and the node itself stands for the mount's path."""

    def __init__(self, folder, name, flags, env, program=TENSORFS):
        self.name = name
        self.mount = folder / name
        self.state = folder / f"{name}.state"
        self.log = folder / f"{name}.log"
        self.flags = flags
        self.env = env
        self.program = program
        self.daemon = None
        self.mount.mkdir()

    def __fspath__(self):
        return str(self.mount)

    def __truediv__(self, path):
        return self.mount / str(path)

    @property
    def pid(self):
        return self.daemon.pid

    def start(self):
        """Returns once the mount answers. A node that has ended can be started again."""
        command = [self.program, "mount", self.mount, "-f", "--name", self.name]
        with self.log.open("ab") as log:
            self.daemon = subprocess.Popen(
                [*TIED_TO_PARENT, *command, "--state", self.state, *self.flags],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        eventually(self._answers, f"node {self.name} to mount")

    def _answers(self):
        assert self.daemon.poll() is None, f"node {self.name} ended:\n{self.log.read_text()}"
        return os.path.exists(self / ".sys/status")

    def stop(self):
        """Leaves in good order, handing over what only this node holds."""
        self.thaw()
        self.daemon.terminate()
        status = self.daemon.wait(PATIENCE_S)
        self.daemon = None
        assert status == 0, f"node {self.name} ended with status {status}"

    def kill(self):
        """Crashes, and leaves a dead mount."""
        self.daemon.kill()
        self.daemon.wait(PATIENCE_S)
        self.daemon = None

    def freeze(self):
        self.daemon.send_signal(signal.SIGSTOP)
        stat = Path(f"/proc/{self.pid}/stat")
        eventually(lambda: ") T " in stat.read_text(), f"node {self.name} to stop")

    def thaw(self):
        self.daemon.send_signal(signal.SIGCONT)

    def table(self, name):
        """The rows of `.sys/<name>`, as dictionaries by column. The last takes what is left."""
        header, *rows = (self / ".sys" / name).read_text().splitlines()
        columns = header.split()
        cells = (row.split(maxsplit=len(columns) - 1) for row in rows)
        return [dict(zip(columns, row, strict=False)) for row in cells]

    def status(self, name):
        return next(row["VALUE"] for row in self.table("status") if row["NAME"] == name)

    def metric(self, series):
        """The value of `name{label="x"}`, or the sum over all labels of a bare name."""
        values = [
            float(line.rpartition(" ")[2])
            for line in (self / ".sys/metrics").read_text().splitlines()
            if line.startswith((series + " ", series + "{"))
        ]
        assert values, f"node {self.name} has no metric {series}"
        return sum(values)
