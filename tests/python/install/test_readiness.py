"""What a node tells a service manager, whose socket the test provides."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE_S, eventually


class Manager:
    def __init__(self, listener, name):
        self.listener = listener
        self.env = {"NOTIFY_SOCKET": name}

    def hear(self):
        return dict(line.split("=", 1) for line in self.listener.recv(4096).decode().splitlines())


@pytest.fixture(params=["path", "abstract"])
def manager(request, cluster):
    path = str(cluster(0).folder / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.settimeout(PATIENCE_S)
        listener.bind(path if request.param == "path" else "\0" + path)
        yield Manager(listener, path if request.param == "path" else "@" + path)


def test_a_node_asks_for_time_and_says_when_it_is_ready_and_stopping(cluster, manager):
    (a,) = cluster(1, "--timeout", "900", "--handover-timeout", "500", env=manager.env)
    assert int(manager.hear()["EXTEND_TIMEOUT_USEC"]) > 900e6
    assert manager.hear() == {"READY": "1", "STATUS": f"Mounted at {a.mount}"}
    a.stop()
    stopping = manager.hear()
    assert stopping["STOPPING"] == "1"
    assert int(stopping["EXTEND_TIMEOUT_USEC"]) > 500e6


def test_a_node_is_not_ready_until_it_has_joined(cluster, manager):
    nodes = cluster(2)
    a, b = nodes
    b.stop()
    a.freeze()
    b.env |= manager.env
    with ThreadPoolExecutor() as pool:
        started = pool.submit(b.start)
        assert manager.hear()["STATUS"] == "Joining the cluster"
        manager.listener.settimeout(0.3)
        with pytest.raises(TimeoutError):
            manager.hear()
        manager.listener.settimeout(PATIENCE_S)
        a.thaw()
        assert manager.hear()["READY"] == "1"
        assert {row["NAME"] for row in b.table("nodes")} == {"a", "b"}
        started.result()
        # The daemon is tied to the thread that started it.
        b.stop()


def test_a_node_that_cannot_start_says_why_and_is_never_ready(cluster, manager):
    nodes = cluster(1)
    with pytest.raises(AssertionError, match="node b ended"):
        nodes.add("--cluster-id", "other", env=manager.env)
    nodes[1].kill()
    assert "READY" not in manager.hear()
    failure = manager.hear()
    assert "READY" not in failure
    assert "cluster" in failure["STATUS"]


def test_a_node_serves_on_when_its_manager_is_gone(cluster, tmp_path):
    (a,) = cluster(1, env={"NOTIFY_SOCKET": str(tmp_path / "gone")})
    eventually(lambda: "cannot tell NOTIFY_SOCKET" in a.log.read_text())
    (a / "1/key").write_text("served")
    assert (a / "1/key").read_text() == "served"
