"""Ray's object store. The driver produces, and an actor consumes."""

import contextlib
import importlib
import os
from collections.abc import Iterator, Sequence
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from peers.handoff import settle
from peers.memory import assign, assign_model
from peers.tensors import Array, Tensors
from peers.trial import LOOPBACK, Times, Trial, require_private_network
from peers.workers import run_together

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # So that each turn reuses the warm memory of the one before.
    "RAY_free_objects_period_milliseconds": "0",
    # Or it would look for its address by the route to a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
AFTER_PUT = "Ray, after its put"


class Consumer:
    def __init__(self, trial: Trial) -> None:
        self.tensors = Tensors(trial.layout, 1)
        self.is_model = trial.layout.is_model
        assign_model(trial, 1)

    def next_turn(self) -> None:
        self.tensors.next_turn()

    def take(self, arrays: Sequence[Array]) -> float:
        if self.is_model:
            for own, stored in zip(self.tensors.arrays, arrays, strict=True):
                np.copyto(own, stored)
            arrays = self.tensors.arrays
        end = monotonic()
        self.tensors.check(arrays)
        return end


def _keep_to_this_host(trial: Trial) -> None:
    require_private_network()
    os.environ.update(SETTINGS, HOME=str(trial.folder))
    # Without this file it asks the clouds' metadata services, even with usage statistics off.
    (trial.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")


def _add_node(gcs_address: str, **options: object) -> Any:
    """As `ray start` would, which refuses to while Ray is kept to loopback."""
    parameters = importlib.import_module("ray._private.parameter").RayParams
    node = importlib.import_module("ray._private.node").Node
    return node(parameters(gcs_address=gcs_address, node_ip_address=LOOPBACK, **options))


@contextlib.contextmanager
def _cluster(trial: Trial, node_count: int) -> Iterator[Any]:
    """Gives the module. Each node has a resource that is named after its number."""
    _keep_to_this_host(trial)
    ray = importlib.import_module("ray")
    each = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 3 * trial.layout.bytes + (1 << 27)}
    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        context = ray.init(
            "local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level="ERROR",
            resources={"node0": 1},
            _temp_dir=str(trial.folder),
            **each,
        )
        for index in range(1, node_count):
            node = _add_node(
                context.address_info["gcs_address"], resources={f"node{index}": 1}, **each
            )
            stack.callback(node.kill_all_processes, check_alive=False, allow_graceful=True)
            for _, process in node.live_processes():
                assign(trial, index, process.pid)
        yield ray


def _hand_off(ray: Any, consumer: Any, tensors: Tensors) -> tuple[float, float]:
    tensors.next_turn()
    tensors.fill(tensors.arrays)
    ray.get(consumer.next_turn.remote())
    settle()
    start = monotonic()
    # One object for all the tensors, since each object has a cost.
    reference = ray.put(tensors.arrays)
    stored = monotonic()
    end: float = ray.get(consumer.take.remote(reference))
    return end - start, end - stored


def _drive(trial: Trial, node_count: int) -> list[tuple[float, float]]:
    tensors = Tensors(trial.layout, 0)
    assign_model(trial, 0)
    with _cluster(trial, node_count) as ray:
        place = {f"node{node_count - 1}": 1}
        consumer = ray.remote(resources=place)(Consumer).remote(trial)
        return [_hand_off(ray, consumer, tensors) for _ in trial.turns]


def time_ray(node_count: int, trial: Trial) -> dict[str, Times]:
    """Its put always copies, so the time after the put is given too, to set beside a publish."""
    (turns,) = run_together(partial(_drive, trial, node_count))
    with_put, after_put = zip(*turns, strict=True)
    if trial.layout.is_model:
        return {"Ray": trial.times(with_put)}
    return {"Ray": trial.times(with_put), AFTER_PUT: trial.times(after_put)}
