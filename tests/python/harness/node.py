"""One daemon, its mount, and what `.sys` says about it."""

import os
import signal
import subprocess
from pathlib import Path

import tensorfs
from harness.waiting import PATIENCE_S, eventually

CHECKOUT = Path(__file__).resolve().parents[3]
TENSORFS = Path(os.environ.get("TENSORFS_BIN", CHECKOUT / "build/tools/tensorfs")).resolve()
BUILD = TENSORFS.parent.parent

# Even if pytest is killed, the daemon unmounts and ends.
TIED_TO_PARENT = ["setpriv", "--pdeathsig", "TERM"]


class Node:
    """`node / "7/key"` is a path in its mount, and the node itself stands for the mount's path.

    One that is not `mounted` only serves a socket, and stands for that.
    """

    def __init__(self, folder, name, flags, env, program=TENSORFS, mounted=True):
        self.name = name
        self.mount = folder / name if mounted else None
        self.socket = None if mounted else folder / f"{name}.sock"
        self.state = folder / f"{name}.state"
        self.log = folder / f"{name}.log"
        self.flags = flags
        self.env = env
        self.program = program
        self.daemon = None
        if mounted:
            self.mount.mkdir()

    def __fspath__(self):
        return str(self.mount or self.socket)

    def __truediv__(self, path):
        return self.mount / str(path)

    @property
    def pid(self):
        return self.daemon.pid

    def start(self):
        """Returns once the node answers. One that has ended can be started again."""
        if self.mount:
            command = [*TIED_TO_PARENT, self.program, "mount", self.mount]
        else:
            command = [self.program, "serve", "--socket", self.socket, f"--parent={os.getpid()}"]
        with self.log.open("ab") as log:
            self.daemon = subprocess.Popen(
                [*command, "-f", "--name", self.name, "--state", self.state, *self.flags],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        eventually(self._answers, f"node {self.name} to answer")

    def _answers(self):
        assert self.daemon.poll() is None, f"node {self.name} ended:\n{self.log.read_text()}"
        try:
            return self.sys("status")
        except OSError:
            return False

    def sys(self, name):
        if self.mount:
            return (self / ".sys" / name).read_text()
        with tensorfs.connect(self) as fs:
            return fs.sys(name)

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
        header, *rows = self.sys(name).splitlines()
        columns = header.split()
        cells = (row.split(maxsplit=len(columns) - 1) for row in rows)
        return [dict(zip(columns, row, strict=False)) for row in cells]

    def status(self, name):
        return next(row["VALUE"] for row in self.table("status") if row["NAME"] == name)

    def metric(self, series):
        """The value of `name{label="x"}`, or the sum over all labels of a bare name."""
        values = [
            float(line.rpartition(" ")[2])
            for line in self.sys("metrics").splitlines()
            if line.startswith((series + " ", series + "{"))
        ]
        assert values, f"node {self.name} has no metric {series}"
        return sum(values)
