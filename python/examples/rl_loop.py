"""A small RL loop on one machine, with a node for the trainer and one for each vLLM server.

    python rl_loop.py [MODEL]

An FSDP trainer of two ranks updates two servers by deltas, a third starts late from its peers, and
all share a prefix cache. The ranks train on the CPU, and the servers take whatever vLLM finds.
"""

import argparse
import contextlib
import multiprocessing
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from common import Model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from vllm.distributed.weight_transfer import (
    HTTPVLLMWeightSyncClient,
    ModuleSource,
    WeightTransferTrainerFactory,
)
from vllm_server import CACHE, WEIGHTS, Server

import tensorfs
from tensorfs.torch import Store
from tensorfs.vllm.trainer import TensorfsTrainerInfo

RANKS = 2
WEATHER = "It was a quiet day, and the sun was warm on the road that led to the old mill. "
PROMPT = f"Anna has a pet tiger. {WEATHER * 5}\nQuestion: What pet does Anna have?\nAnna has a pet"

Rollout = tuple[list[int], float]  # the tokens after the prompt, and their advantage


class Trainer:
    """One rank. Every rank makes the same calls."""

    def __init__(self, name: str, socket: str, rank: int) -> None:
        fs = tensorfs.connect(socket)
        dist.init_process_group("gloo", store=Store(fs, "trainer"), rank=rank, world_size=RANKS)
        self.model, mesh = Model(name), init_device_mesh("cpu", (RANKS,))
        net = self.model.net
        for module in *net.model.layers, net:
            fully_shard(module, mesh=mesh)
        self.optimiser = torch.optim.AdamW(net.parameters(), lr=1e-6)
        info = TensorfsTrainerInfo("policy", RANKS, dtype=torch.bfloat16, fs=fs, rank=rank)
        self.sync = WeightTransferTrainerFactory.trainer_init(
            info, client=[], source=ModuleSource(net)
        )

    def learn(self, rollouts: list[Rollout]) -> None:
        """One step of REINFORCE, on those of rank 0."""
        given = [rollouts]
        dist.broadcast_object_list(given)
        own, prompt = given[0][dist.get_rank() :: RANKS], self.model.encode(PROMPT)
        self.optimiser.zero_grad()
        for answer, advantage in own:
            tokens = torch.cat([prompt, torch.tensor([answer])], 1)
            labels = tokens.masked_fill(torch.arange(tokens.shape[1]) < prompt.shape[1], -100)
            (advantage * self.model.net(tokens, labels=labels).loss).backward()
        self.optimiser.step()


def other_rank(args: argparse.Namespace, socket: str, rank: int) -> None:
    trainer = Trainer(args.model, socket, rank)
    trainer.sync.send_weights()
    for _ in range(args.rounds):
        trainer.learn([])
        trainer.sync.send_weights()


def sent_mb(nodes: list[tensorfs.Connection]) -> float:
    series = r"^tensorfs_sent_bytes_total\S* (\S+)$"
    counts = (re.findall(series, node.sys("metrics"), re.MULTILINE) for node in nodes)
    return sum(float(count) for some in counts for count in some) / 1e6


def roll_out(servers: list[Server], seed: int) -> list[Rollout]:
    """One answer from each server. The reward is its length in letters."""
    answers: list[Any] = []
    for number, server in enumerate(servers, 1):
        before = server.hits()
        terms = {"temperature": 1, "seed": seed + number, "return_token_ids": True}
        answers += server.complete(PROMPT, max_tokens=8, **terms)["choices"]
        hits = server.hits() - before
        print(f"  server {number}: {hits:3} tokens from the cache, {answers[-1]['text']!r}")
    mean = sum(len(answer["text"]) for answer in answers) / len(answers)
    return [(answer["token_ids"], len(answer["text"]) - mean) for answer in answers]


def update(trainer: Trainer, servers: list[Server], nodes: list[tensorfs.Connection]) -> None:
    began, before = time.monotonic(), sent_mb(nodes)
    trainer.sync.prefetch_weights()  # the servers could still generate
    fetched = time.monotonic()
    with contextlib.ExitStack() as pauses:
        for server in servers:
            pauses.enter_context(server.paused())
        trainer.sync.send_weights()
    ended, each = time.monotonic(), (sent_mb(nodes) - before) / len(servers)
    print(
        f"version {trainer.sync.version}: {each:.1f} MB to each server in {ended - began:.2f} s,"
        f" and {ended - fetched:.2f} s of it paused"
    )


def run(args: argparse.Namespace, ending: contextlib.ExitStack) -> None:
    logs = Path(ending.enter_context(tempfile.TemporaryDirectory()))
    nodes = [tensorfs.start(name="trainer", listen="127.0.0.1:0")]
    servers: list[Server] = []

    def add_server() -> None:
        name = f"server-{len(nodes)}"
        nodes.append(tensorfs.start(name=name, join=nodes[0].address))
        server = Server(args.model, nodes[-1].mount, logs / name, *WEIGHTS, *CACHE)
        servers.append(ending.enter_context(server))

    for rank in range(1, RANKS):
        spawn = multiprocessing.get_context("spawn")
        spawn.Process(target=other_rank, args=(args, nodes[0].mount, rank), daemon=True).start()
    add_server()
    add_server()
    trainer = Trainer(args.model, nodes[0].mount, 0)
    trainer.sync.send_weights()
    for server in servers:
        server.await_start()
        trainer.sync.clients.append(HTTPVLLMWeightSyncClient(server.url))
    print(f"version 1: {sent_mb(nodes) / len(servers):.1f} MB to each server, as it started")

    for number in range(args.rounds):
        trainer.learn(roll_out(servers, 10 * number))
        update(trainer, servers, nodes)

    before = sent_mb(nodes[:1]), sent_mb(nodes[1:])
    add_server()
    servers[-1].await_start()
    from_trainer, from_peers = sent_mb(nodes[:1]) - before[0], sent_mb(nodes[1:]) - before[1]
    print(
        f"server 3 starts: {from_peers:.1f} MB from peers, {from_trainer:.1f} MB from the trainer"
    )
    roll_out(servers, 10 * args.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3, help="how many updates")
    with contextlib.ExitStack() as stack:
        run(parser.parse_args(), stack)
