"""Fresh tensorfs nodes, with TCP forced."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from peers.memory import assign
from peers.namespaces import Host, inside
from peers.programs import serving
from peers.trial import LOOPBACK, Trial, free_port


def mount_of(trial: Trial, rank: int) -> Path:
    return trial.folder / f"node{rank}"


def _node(
    trial: Trial, rank: int, address: str, lead: str, flags: tuple[str, ...]
) -> contextlib.AbstractContextManager[int]:
    mount = mount_of(trial, rank)
    options = {
        "name": mount.name,
        "state": f"{mount}.state",
        "secret-file": trial.folder / "secret",
        "transport": "tcp",
        "gpus": "none",
        "handover-timeout": 0,
        **({"join": lead, "listen": f"{address}:0"} if rank else {"listen": lead}),
    }
    command = [str(trial.program), "mount", str(mount), "--foreground", *flags]
    command += [f"--{name}={value}" for name, value in options.items()]
    return serving(command, lambda: os.path.exists(mount / ".sys/status"))


def one_node(trial: Trial, *flags: str) -> contextlib.AbstractContextManager[int]:
    """Gives the daemon's process id."""
    return _node(trial, 0, LOOPBACK, f"{LOOPBACK}:{free_port()}", flags)


@contextlib.contextmanager
def two_nodes(trial: Trial, *flags: str) -> Iterator[list[int]]:
    """Gives the daemons' process ids."""
    lead = f"{LOOPBACK}:{free_port()}"
    with _node(trial, 0, LOOPBACK, lead, flags) as a, _node(trial, 1, LOOPBACK, lead, flags) as b:
        assign(trial, 0, a)
        assign(trial, 1, b)
        yield [a, b]


@contextlib.contextmanager
def a_node_on_each(hosts: list[Host], trial: Trial) -> Iterator[None]:
    lead = f"{hosts[0].address}:{free_port()}"
    with contextlib.ExitStack() as stack:
        for rank, host in enumerate(hosts):
            with inside(host.namespace):
                stack.enter_context(_node(trial, rank, host.address, lead, ()))
        yield


def resident_bytes(pid: int) -> int:
    """Without the pool, which is shared memory."""
    rows = map(str.split, Path(f"/proc/{pid}/status").read_text().splitlines())
    return 1024 * sum(int(row[1]) for row in rows if row[0] in ("RssAnon:", "RssFile:"))
