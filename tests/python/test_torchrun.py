"""Real torchrun agents, whose workers add up their ranks through Gloo."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import CHECKOUT, PATIENCE_S, eventually, run
from harness.node import TIED_TO_PARENT

import tensorfs

pytest.importorskip("torch")

from torch.distributed.elastic.rendezvous import RendezvousConnectionError, RendezvousParameters

from tensorfs.torch._rendezvous import create_handler

# It notes each start in a file, and then does nothing that could fail until it is told to.
WORKER = """
import os, pathlib, sys, time, torch, torch.distributed as dist

notes, agent = pathlib.Path(sys.argv[1]), os.getppid()
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
with notes.open("a") as file:
    print(dist.get_rank(), dist.get_world_size(), int(total), file=file)
while os.getppid() == agent and not (notes.parent / "finish").exists():
    if notes.with_suffix(".fail").exists():
        notes.with_suffix(".fail").unlink()
        os._exit(1)
    time.sleep(0.05)
os._exit(0)
"""


class Agent:
    def __init__(self, folder, name, node, env, size):
        self.notes, self.log = folder / name, folder / f"{name}.log"
        self.notes.touch()
        command = [
            *(*TIED_TO_PARENT, sys.executable, "-m", "torch.distributed.run"),
            *("--rdzv-backend", "tensorfs", "--rdzv-endpoint", node, "--rdzv-id", "my job"),
            *("--rdzv-conf", "last_call_timeout=2,keep_alive_interval=1,keep_alive_max_attempt=6"),
            *("--nnodes", size, "--max-restarts", "3", "--local-addr", "127.0.0.1"),
            *("--log-dir", folder, folder / "worker.py", self.notes),
        ]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log)

    def starts(self):
        return [tuple(map(int, line.split())) for line in self.notes.read_text().splitlines()]

    def await_start(self, size):
        """Returns the rank of its next worker in a world of that size."""

        def started():
            starts = [start for start in self.starts() if start[1] == size]
            assert starts or self.process.poll() is None, self.log.read_text()
            return starts

        rank, _, total = eventually(started, f"a worker among {size}")[-1]
        assert total == size * (size + 1) // 2
        self.notes.write_text("")
        return rank

    def await_success(self):
        assert self.process.wait(PATIENCE_S) == 0, self.log.read_text()
        assert "Error waiting on exit barrier" not in self.log.read_text()


@pytest.fixture
def installed(tmp_path):
    """The environment in which the entry points are found, as the wheel would declare them."""
    tomllib = pytest.importorskip("tomllib")
    groups = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["entry-points"]
    info = tmp_path / "site/tensorfs_client-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tensorfs-client\nVersion: 0\n")
    points = "".join(f"{name} = {to}\n" for name, to in groups["torchrun.handlers"].items())
    (info / "entry_points.txt").write_text(f"[torchrun.handlers]\n{points}")
    return {"PYTHONPATH": os.pathsep.join([str(info.parent), *sys.path])}


@pytest.fixture
def launch(tmp_path, installed):
    (tmp_path / "worker.py").write_text(WORKER)
    agents = []

    def start(node, size):
        agents.append(Agent(tmp_path, f"agent{len(agents)}", node, installed, size))
        return agents[-1]

    yield start
    for agent in agents:
        agent.process.kill()
        agent.process.wait(PATIENCE_S)


def ranks(agents):
    return sorted(agent.await_start(len(agents)) for agent in agents)


def test_a_job_outlives_a_worker_a_newcomer_and_its_first_host(cluster, launch, tmp_path):
    a, b, c = cluster(3, mounted=False)
    first, second = launch(a, "2:3"), launch(b, "2:3")
    assert ranks([first, second]) == [0, 1]

    second.notes.with_suffix(".fail").touch()
    assert ranks([first, second]) == [0, 1]

    third = launch(c, "2:3")
    assert ranks([first, second, third]) == [0, 1, 2]

    # The oldest process has rank 0 and the workers' TCPStore, and its node leads the cluster.
    # No other worker notices.
    first.process.send_signal(signal.SIGKILL)
    a.kill()
    assert ranks([second, third]) == [0, 1]
    (tmp_path / "finish").touch()
    second.await_success()
    third.await_success()


def test_an_id_serves_a_second_run_on_a_mount(cluster, launch, tmp_path):
    [node] = cluster(1)
    (tmp_path / "finish").touch()
    for _ in range(2):
        agent = launch(node, "1")
        agent.await_success()
        assert agent.starts() == [(0, 1, 1)]


def test_other_backends_load_none_of_it(installed):
    program = """
import sys
from torch.distributed.elastic.rendezvous import rendezvous_handler_registry as registry
assert {"tensorfs", "c10d", "static"} <= registry._registry.keys()
assert "tensorfs.torch" not in sys.modules
"""
    assert "Exception" not in run(sys.executable, "-c", program, env=installed)


@pytest.fixture
def handler():
    """Makes what an agent has, in this process."""
    made = []

    def make(node, least=1, most=1, job="job", **settings):
        settings = {"keep_alive_interval": 1, "last_call_timeout": 1, "join_timeout": 60} | settings
        endpoint = os.fspath(node)
        made.append(
            create_handler(
                RendezvousParameters(
                    "tensorfs", endpoint, job, least, most, "127.0.0.1", **settings
                )
            )
        )
        return made[-1]

    yield make
    for each in made:
        each._stop_heartbeats()


def meet(*handlers):
    with ThreadPoolExecutor() as threads:
        infos = list(threads.map(lambda each: each.next_rendezvous(), handlers))
    return [(info.rank, info.world_size) for info in infos]


def test_runs_remove_the_keys_of_all_but_the_last(cluster, handler):
    [node] = cluster(1, mounted=False)
    earlier = None
    for _ in range(4):
        agent = handler(node)
        assert meet(agent) == [(0, 1)]
        assert earlier is None or earlier.is_closed()
        assert agent.shutdown()
        earlier = agent
    assert {key[0] for key in tensorfs.connect(node).list("torchrun.job")} == {"2", "3"}


@pytest.mark.parametrize("lost", [0, 1])
def test_the_state_outlives_either_of_two_nodes(cluster, handler, lost):
    nodes = list(cluster(2, mounted=False))
    agents = [handler(node, 2, 2, read_timeout=5, keep_alive_max_attempt=60) for node in nodes]
    assert meet(*agents) == [(0, 2), (1, 2)]
    nodes.pop(lost).kill()
    assert agents[1 - lost].shutdown()
    assert len(agents[1 - lost]._state_holder.state.participants) == 2
    assert meet(handler(nodes[0])) == [(0, 1)]


@pytest.mark.parametrize("silent", [0, 1])
def test_the_state_outlives_a_silent_node_of_three(cluster, handler, silent):
    nodes = list(cluster(3, "--peer-timeout", "3", mounted=False))
    lost = nodes.pop(silent)
    # Several jobs, so that the states have different homes.
    settings = {"read_timeout": 30, "keep_alive_max_attempt": 60}
    agents = [handler(nodes[0], job=f"org/{job}", **settings) for job in range(8)]
    assert meet(*agents) == [(0, 1)] * 8
    lost.freeze()
    assert meet(*agents) == [(0, 1)] * 8
    # A new state would be in round 0. One whose round met the silent node has held it again.
    assert min(agent._state_holder.state.round for agent in agents) >= 1


def test_a_run_whose_state_is_lost_fails(cluster, handler):
    [node] = cluster(1, mounted=False)
    agent = handler(node)
    meet(agent)
    tensorfs.connect(node).remove("torchrun.job")
    with pytest.raises(RendezvousConnectionError, match="state has been lost"):
        meet(agent)


def test_an_id_serves_again_after_its_only_node_has_crashed(cluster, handler):
    [node] = cluster(1, mounted=False)
    agent = handler(node)
    meet(agent)
    agent._stop_heartbeats()
    node.kill()
    node.start()
    assert meet(handler(node)) == [(0, 1)]


def test_an_agent_that_has_lost_its_node_does_not_close_the_run(cluster, handler):
    a, b = cluster(2, mounted=False)
    stays, goes = handler(a, 2, 2), handler(b, 2, 2, read_timeout=1)
    meet(stays, goes)
    b.kill()
    with pytest.raises(RendezvousConnectionError):
        eventually(goes.is_closed)
    b.start()
    assert not goes.shutdown()
    assert not handler(a, 2, 2).is_closed()
    assert {key[0] for key in tensorfs.connect(a).list("torchrun.job")} == {"0"}


@pytest.mark.parametrize("rank", [0, 1])
def test_a_round_with_an_agent_that_died_waiting_is_held_again(cluster, handler, rank, caplog):
    [node] = cluster(1, mounted=False)
    settings = {"read_timeout": 1, "keep_alive_max_attempt": 4}
    agents = [handler(node, 1, 2, **settings) for _ in range(2)]
    dead = agents.pop(rank)
    dead._op_executor._state = dead._state_holder.state
    dead._op_executor._add_to_participants()
    dead._state_holder.mark_dirty()
    assert dead._state_holder.sync()
    assert meet(*agents) == [(0, 1)]
    assert "there is another" in caplog.text


def test_mistakes_are_named(cluster, handler, tmp_path):
    [node] = cluster(1, mounted=False)
    with pytest.raises(tensorfs.InvalidError, match="give --rdzv-id"):
        handler(node, job="none")
    with pytest.raises(tensorfs.InvalidError, match="copies=0"):
        handler(node, copies=0)
    with pytest.raises(tensorfs.NotMountedError, match="nowhere"):
        handler(tmp_path / "nowhere")


def test_a_torch_that_lacks_a_part_is_told_which_versions_work(monkeypatch):
    monkeypatch.delattr("torch.distributed.elastic.rendezvous.RendezvousInfo")
    monkeypatch.delitem(sys.modules, "tensorfs.torch._rendezvous")
    with pytest.raises(ImportError, match=r"works with torch 2\.13 to 2\.16, and this is 2\."):
        __import__("tensorfs.torch._rendezvous")
