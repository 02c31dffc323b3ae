"""Nodes on loopback in a temporary folder, and their end."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import ClassVar

from harness.node import TENSORFS, Node
from harness.waiting import PATIENCE_S, eventually

ANY_PORT = "127.0.0.1:0"
NOT_INHERITED = ("NOTIFY_SOCKET", "TF_CONFIG", "TENSORFS_MOUNT", "TENSORFS_SOCKET")


class Cluster:
    """A sequence of nodes named a, b, c and so on. The first is the lead."""

    running: ClassVar[list["Cluster"]] = []

    def __init__(self, *flags, env=None, program=TENSORFS, mounted=True):
        # Not pytest's tmp_path: that is too long for a socket, and outlives the test.
        self.folder = Path(tempfile.mkdtemp(prefix="tensorfs-")).resolve()
        self.nodes = []
        self._flags = flags
        self._program = program
        self._mounted = mounted
        self._env = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
        self._env |= {"HOME": str(self.folder), **(env or {})}
        self.running.append(self)

    def __getitem__(self, index):
        return self.nodes[index]

    def __len__(self):
        return len(self.nodes)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def add(self, *flags, env=None):
        """Starts one more node, and returns it once every running node sees all the others."""
        # Of an option that is given twice, the later counts.
        flags = [*self._default_flags(), *self._flags, *flags]
        name = chr(ord("a") + len(self.nodes))
        env = self._env | (env or {})
        node = Node(self.folder, name, flags, env, self._program, self._mounted)
        self.nodes.append(node)
        node.start()
        # So that a lead which is started again is found again.
        node.flags += ["--listen", node.status("address")]
        eventually(self.agrees, f"node {name} to join")
        return node

    def _default_flags(self):
        return [
            *("--secret-file", self.folder / "secret"),
            *("--gpus", "none", "--host-memory", "1G"),
            *("--timeout", f"{2 * PATIENCE_S:g}"),
            # A busy machine must not pass for a dead node.
            *("--peer-timeout", f"{PATIENCE_S / 2:g}"),
            *("--listen", ANY_PORT),
            *(("--join", self[0].status("address")) if self.nodes else ()),
        ]

    def _live(self):
        return [node for node in self.nodes if node.daemon]

    def agrees(self):
        names = {node.name for node in self._live()}
        return len({node.status("view") for node in self._live()}) == 1 and all(
            names <= {row["NAME"] for row in node.table("nodes") if row["STATE"] == "up"}
            for node in self._live()
        )

    def logs(self):
        return "".join(
            f"node {node.name}: {line}\n"
            for node in self.nodes
            for line in node.log.read_text(errors="replace").splitlines()[-40:]
        )

    def send_signal(self, number):
        for node in self._live():
            node.daemon.send_signal(number)

    def close(self):
        """Cleans up whatever happens, and fails if a daemon crashed or would not end."""
        try:
            # The second request to stop skips the hand-over.
            for number in signal.SIGCONT, signal.SIGINT, signal.SIGTERM:
                self.send_signal(number)
            statuses = {node.name: node.daemon.wait(PATIENCE_S) for node in self._live()}
            assert not any(statuses.values()), f"exit statuses {statuses}\n{self.logs()}"
        finally:
            self._sweep()

    def _sweep(self):
        self.running.remove(self)
        for node in self._live():
            with contextlib.suppress(subprocess.TimeoutExpired):
                node.kill()
        for node in self.nodes if self._mounted else ():
            subprocess.run(["fusermount3", "-uzq", node.mount], check=False, timeout=PATIENCE_S)
        shutil.rmtree(self.folder, ignore_errors=True)
