"""Network namespaces that end with this process. Nothing here changes the host's own settings."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from peers.programs import output_of
from peers.trial import LOOPBACK

CLONE_NEWNS, CLONE_NEWNET = 0x00020000, 0x40000000
CURRENT = Path("/proc/thread-self/ns/net")
TCP = Path("/proc/sys/net/ipv4")
DEVICE, SUBNET = "eth0", "192.0.2"
LOOPBACK_ROUTE = f"local {LOOPBACK} dev lo table local"
BY_DEFAULT, BY_ROUTE = "the namespace's default", "set on the namespace's routes"

_libc = ctypes.CDLL(None, use_errno=True)


def _require(status: int) -> None:
    if status:
        reason = os.strerror(ctypes.get_errno())
        raise OSError(f"it needs a network namespace of its own: {reason}")


def _run(*commands: str) -> None:
    for command in commands:
        output_of(command.split())


def enter_new() -> None:
    """Moves this thread, and so all that it starts from now on."""
    _require(_libc.unshare(CLONE_NEWNET))
    _run("ip link set lo up")


def enter(namespace: Path) -> None:
    with namespace.open() as file:
        _require(_libc.setns(file.fileno(), CLONE_NEWNET))


@contextlib.contextmanager
def _current() -> Iterator[Path]:
    """A path by which any process can enter this thread's present namespace."""
    with CURRENT.open() as file:
        yield Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")


@contextlib.contextmanager
def inside(namespace: Path) -> Iterator[None]:
    with _current() as before:
        enter(namespace)
        try:
            yield
        finally:
            enter(before)


def _create(stack: contextlib.ExitStack) -> Path:
    with inside(CURRENT):
        enter_new()
        return stack.enter_context(_current())


def show_devices_in_sysfs() -> None:
    """For this process alone. /sys lists the devices of the namespace that mounted it."""
    _require(_libc.unshare(CLONE_NEWNS))
    _run("mount --make-rprivate /", "mount -t sysfs sysfs /sys")


def available_congestion_controls() -> list[str]:
    return (TCP / "tcp_available_congestion_control").read_text().split()


def set_congestion_control(name: str, route: str = LOOPBACK_ROUTE) -> str:
    """Sets it for the new sockets of a namespace that was made here, and says how.

    A namespace's default can only be one that the host allows to every user. A route can name any,
    but then also overrides what a program chose before it connected.
    """
    if name in (TCP / "tcp_allowed_congestion_control").read_text().split():
        with contextlib.suppress(OSError):  # as in a container whose /proc/sys is read-only
            (TCP / "tcp_congestion_control").write_text(name)
            _run(f"ip route replace {route}")
            return BY_DEFAULT
    _run(f"ip route replace {route} congctl {name}")
    return BY_ROUTE


@dataclass(frozen=True)
class Host:
    namespace: Path
    address: str


def _limit(device: str, gbits: int | None) -> None:
    if gbits:
        _run(f"tc qdisc add dev {device} root tbf rate {gbits}gbit burst 256kb latency 20ms")


@contextlib.contextmanager
def linked_hosts(count: int, gbits: int | None, congestion: str | None) -> Iterator[list[Host]]:
    """Each has one link to a switch, with that rate in each direction, or with no limit."""
    with contextlib.ExitStack() as stack:
        switch = _create(stack)
        hosts = [Host(_create(stack), f"{SUBNET}.{1 + index}") for index in range(count)]
        with inside(switch):
            _run("ip link add name switch up type bridge")
            for index, host in enumerate(hosts):
                ends = f"name port{index} up master switch type veth peer name {DEVICE}"
                _run(f"ip link add {ends} netns {host.namespace}")
                _limit(f"port{index}", gbits)
        for host in hosts:
            with inside(host.namespace):
                _run(f"ip address add {host.address}/24 dev {DEVICE}", f"ip link set {DEVICE} up")
                _limit(DEVICE, gbits)
                if congestion:
                    set_congestion_control(congestion, f"{SUBNET}.0/24 dev {DEVICE}")
        yield hosts


def bytes_sent() -> int:
    """By this host on its link, as the kernel counts them: with headers, and what was resent."""
    rows = map(str.split, Path("/proc/thread-self/net/dev").read_text().splitlines())
    return next(int(row[9]) for row in rows if row[0] == f"{DEVICE}:")
