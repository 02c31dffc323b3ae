"""A trainer and two vLLM servers, each on a node of its own, against one plain server.

`wide` has three tensor-parallel workers, and a pool that is smaller than the model. `narrow` has
one worker, and so few blocks that a handful of requests preempt each other.
"""

import contextlib
import functools
import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import torch
from harness import Cluster, eventually
from stories import BLOCK, BLOCKS, HEADS, MODEL, checkpoint, noisy, story
from vllm.distributed.weight_transfer import (
    HTTPVLLMWeightSyncClient,
    ParamMeta,
    WeightSource,
    WeightTransferTrainerFactory,
)
from vllm_server import CACHE, WEIGHTS, Server

import tensorfs
from tensorfs.vllm.trainer import TensorfsTrainerInfo

pytestmark = pytest.mark.deadline(900)

MODEL_BYTES = 2 * 134_515_008
BUDGET, CACHE_TIMEOUT_S = 16 << 20, 5
ANIMALS = ["tiger", "horse", "snake", "rabbit", "monkey", "lion"]
RECEIVED = "tensorfs_received_bytes_total"


def answer(server, animal="tiger", **terms):
    """The text, and how many tokens the connector offered."""
    before = server.hits()
    return server.text(story(animal), max_tokens=2, **terms), server.hits() - before


def likelihoods(server):
    """Of a prompt that is too short to be cached. Any changed weight changes them."""
    return server.complete("Once upon a", logprobs=5)["choices"][0]["logprobs"]["top_logprobs"]


class Weights(WeightSource):
    def __init__(self, state):
        self.state = state

    @functools.cached_property
    def metadata(self):
        return [ParamMeta(name, w.dtype, tuple(w.shape)) for name, w in self.state.items()]

    def iter_full(self):
        yield from self.state.items()


class Job:
    def __init__(self, nodes):
        self.nodes, self.fs = nodes, tensorfs.connect(nodes[0])
        self.original = checkpoint()
        info = TensorfsTrainerInfo("policy", fs=self.fs, rank=0)
        self.trainer = WeightTransferTrainerFactory.trainer_init(
            info, client=[], source=Weights(self.original)
        )
        self.trainer.send_weights()
        self.narrow = self.wide = None

    @property
    def servers(self):
        return self.narrow, self.wide

    def update(self, state):
        self.trainer.source = Weights(state)
        with self.narrow.paused(), self.wide.paused():
            self.trainer.send_weights()

    def forget(self):
        for server in self.servers:
            server.forget()

    def keys(self):
        return self.fs.list("vllm")

    def cache(self, animal="tiger"):
        """Returns the keys that this adds."""
        before = set(self.keys())
        answer(self.narrow, animal)
        self.forget()
        return sorted(set(self.keys()) - before)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with Server(MODEL, "", tmp_path_factory.mktemp("plain") / "log") as server:
        server.await_start()
        texts = {animal: server.text(story(animal), max_tokens=2) for animal in ANIMALS}
        assert all(animal in text for animal, text in texts.items())
        return texts | {"likelihoods": likelihoods(server)}


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    logs = tmp_path_factory.mktemp("servers")
    cache = json.loads(CACHE[1]) | {"kv_connector_extra_config": {"timeout": CACHE_TIMEOUT_S}}
    flags = [*WEIGHTS, CACHE[0], json.dumps(cache)]
    few_blocks = "--num-gpu-blocks-override", "18"
    budget = "--model-loader-extra-config", json.dumps({"step": "policy", "budget": BUDGET})
    with Cluster(mounted=False) as nodes, contextlib.ExitStack() as servers:
        _, b, c = nodes.add(), nodes.add(), nodes.add("--host-memory", "192M")
        job = Job(nodes)
        job.narrow = servers.enter_context(
            Server(MODEL, os.fspath(b), logs / "narrow", *flags, *few_blocks)
        )
        job.wide = servers.enter_context(
            Server(MODEL, os.fspath(c), logs / "wide", *flags, *budget, "-tp", "3")
        )
        for server in job.servers:
            server.await_start()
            job.trainer.clients.append(HTTPVLLMWeightSyncClient(server.url))
        job.received_at_start = c.metric(RECEIVED)
        yield job


@pytest.fixture
def job(plain, started):
    """With the original weights, and nothing cached."""
    if started.trainer.source.state is not started.original:
        started.update(started.original)
    started.forget()
    started.fs.unlink("vllm", started.keys())
    return started


def test_servers_start_from_published_weights(job, plain):
    assert likelihoods(job.narrow) == plain["likelihoods"]
    assert answer(job.wide) == (plain["tiger"], 0)
    # With no room for a copy, workers that read whole tensors would move it up to three times.
    assert MODEL_BYTES <= job.received_at_start < 1.05 * MODEL_BYTES


def test_noisy_weights_change_the_text_and_the_originals_restore_it(job, plain):
    job.update(noisy(job.original))
    assert all(answer(server)[0] != plain["tiger"] for server in job.servers)
    job.update(job.original)
    assert likelihoods(job.narrow) == plain["likelihoods"]
    assert answer(job.wide)[0] == plain["tiger"]


def test_an_update_moves_only_what_changed_and_before_the_pause(job, plain):
    node, state = job.nodes[1], {name: w.clone() for name, w in job.original.items()}
    for weight in state.values():
        weight.view(-1)[::200] *= 1.25
    job.trainer.source, before = Weights(state), node.metric(RECEIVED)
    job.trainer.prefetch_weights()
    fetched = node.metric(RECEIVED)
    assert 0.005 * MODEL_BYTES < fetched - before < 0.03 * MODEL_BYTES
    assert likelihoods(job.narrow) == plain["likelihoods"]
    job.update(state)
    assert node.metric(RECEIVED) - fetched < 0.001 * MODEL_BYTES
    assert likelihoods(job.narrow) != plain["likelihoods"]


def test_an_update_that_fails_early_says_that_the_old_weights_are_kept(job, plain):
    wrong = job.original | {"model.norm.weight": torch.ones(7, dtype=torch.bfloat16)}
    with pytest.raises(RuntimeError) as failure:
        job.update(wrong)
    assert str(failure.value).count("still has its old weights") == 2
    assert "model.norm.weight" in str(failure.value)
    assert likelihoods(job.narrow) == plain["likelihoods"]
    assert answer(job.wide)[0] == plain["tiger"]


def test_an_update_to_a_version_that_never_comes_ends_at_its_timeout(job, plain):
    for server in job.servers:
        server.post("start_weight_update")
        server.post("update_weights", update_info={"step": "policy", "version": 999, "timeout": 1})
        with pytest.raises(RuntimeError, match=r"still has its old weights.*published in time"):
            server.post("finish_weight_update")
        assert answer(server)[0] == plain["tiger"]


def test_an_update_that_fails_late_says_so_and_the_next_mends_it(job, plain):
    with pytest.raises(RuntimeError) as failure:
        job.update(noisy(job.original) | {"model.stray": torch.ones(1)})
    assert str(failure.value).count("has lost its old weights") == 2
    job.update(job.original)
    assert likelihoods(job.narrow) == plain["likelihoods"]
    assert answer(job.wide)[0] == plain["tiger"]


def test_a_prefix_is_shared_both_ways_across_tensor_parallelism(job, plain):
    for animal, (first, second) in zip(ANIMALS, [job.servers, job.servers[::-1]], strict=False):
        assert answer(first, animal) == (plain[animal], 0)
        first.forget()
        assert answer(second, animal) == (plain[animal], BLOCKS * BLOCK)
    job.forget()
    assert len(job.keys()) == 2 * BLOCKS * HEADS


def test_zeroed_blocks_change_the_text(job, plain):
    keys = job.cache()
    zeros = {key: torch.zeros_like(job.fs.get("vllm", key).torch()) for key in keys}
    job.fs.unlink("vllm", keys)
    job.fs.put_many("vllm", zeros)
    for server in job.servers:
        text, hits = answer(server)
        assert text != plain["tiger"] and hits == BLOCKS * BLOCK


def test_whichever_block_is_evicted_is_computed_again(job, plain):
    one_head, found = job.cache()[:BLOCKS], []
    for key in one_head:
        job.fs.unlink("vllm", [key])
        text, hits = answer(job.wide)
        assert text == plain["tiger"]
        found.append(hits)
        job.forget()
    assert sorted(found) == [0, BLOCK, 2 * BLOCK]


def test_a_block_that_is_matched_and_cannot_be_loaded_is_computed_again(job, plain):
    keys = job.cache()[-BLOCKS:]
    job.fs.unlink("vllm", keys)
    job.fs.put_many("vllm", dict.fromkeys(keys, torch.zeros(1)))
    for server in job.servers:
        assert answer(server) == (plain["tiger"], BLOCKS * BLOCK)


def test_new_weights_never_meet_old_kv(job, plain):
    job.update(noisy(job.original))
    assert job.cache()
    job.update(job.original)
    assert answer(job.wide) == (plain["tiger"], 0)
    job.forget()
    assert answer(job.narrow) == (plain["tiger"], BLOCKS * BLOCK)


def test_kv_that_outlives_an_update_with_no_pause_is_not_shared(job, plain):
    job.update(noisy(job.original))
    answer(job.narrow)
    eventually(job.keys, "the blocks to be saved")
    job.trainer.source = Weights(job.original)
    job.trainer.send_weights()
    answer(job.narrow)  # vLLM itself may use the old blocks for this
    job.forget()
    assert answer(job.wide)[0] == plain["tiger"]


def test_prefill_hands_off_to_decode(job, plain):
    for animal, (prefill, decode) in zip(ANIMALS, [job.servers, job.servers[::-1]], strict=False):
        terms = {"do_remote_decode": True, "do_remote_prefill": False}
        first = prefill.complete(story(animal), max_tokens=1, kv_transfer_params=terms)
        handed = first["kv_transfer_params"]
        assert answer(decode, animal, kv_transfer_params=handed) == (plain[animal], BLOCKS * BLOCK)
    # Blocks that never come are computed, after the timeout.
    assert answer(job.narrow, "snake", kv_transfer_params=handed) == (plain["snake"], 0)


def assert_nothing_is_held(job):
    for server in job.servers:
        eventually(lambda s=server: not s.metric("num_requests_running"), "the requests to end")
        eventually(
            lambda s=server: s.post("reset_prefix_cache")["success"], "all blocks to be free"
        )
    for node in job.nodes:
        eventually(lambda n=node: not n.table("pins") + n.table("waiting"), "no pin and no wait")


def test_preempted_requests_answer_rightly_and_leak_nothing(job, plain):
    for animal in ANIMALS[:3]:
        job.cache(animal)
    before = job.narrow.metric("num_preemptions_total")
    reply = job.narrow.complete(list(map(story, ANIMALS)), max_tokens=20, ignore_eos=True)
    for animal, choice in zip(ANIMALS, reply["choices"], strict=True):
        assert choice["text"].startswith(plain[animal])
    assert job.narrow.metric("num_preemptions_total") > before
    assert_nothing_is_held(job)
    assert [answer(job.wide, a) for a in ANIMALS] == [(plain[a], BLOCKS * BLOCK) for a in ANIMALS]


@contextlib.contextmanager
def abandoned_request(server, **terms):
    """Its client hangs up at the end of the block."""
    body = json.dumps({"prompt": story("tiger"), "max_tokens": 300, "ignore_eos": True, **terms})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as client:
        client.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
        yield


def test_aborted_requests_leak_nothing(job, plain):
    with abandoned_request(job.narrow):
        eventually(job.keys, "the first block to be saved")
    terms = {"do_remote_decode": True}
    handed = job.narrow.complete(story("horse"), kv_transfer_params=terms)["kv_transfer_params"]
    with abandoned_request(job.wide, prompt=story("snake"), kv_transfer_params=handed):
        eventually(lambda: job.nodes[2].table("waiting"), "decode to wait for its blocks")
    assert_nothing_is_held(job)
    assert answer(job.wide) == (plain["tiger"], BLOCKS * BLOCK)


def test_a_frozen_node_means_recomputation(job, plain):
    job.cache()
    job.nodes[1].freeze()
    try:
        with ThreadPoolExecutor() as threads:
            assert [text for text, _ in threads.map(answer, job.servers)] == [plain["tiger"]] * 2
    finally:
        job.nodes[1].thaw()


def test_a_dead_node_means_recomputation_and_is_used_again_when_it_is_back(job, plain):
    job.cache("horse")
    job.nodes[1].kill()
    try:
        assert [answer(server, "horse")[0] for server in job.servers] == [plain["horse"]] * 2
    finally:
        job.nodes[1].start()
    eventually(job.nodes.agrees, "the node to be back")
    time.sleep(CACHE_TIMEOUT_S)  # for which a connector leaves alone a node that has timed out
    job.cache()
    assert answer(job.wide) == (plain["tiger"], BLOCKS * BLOCK)
