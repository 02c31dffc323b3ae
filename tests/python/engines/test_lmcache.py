"""The adapter in LMCache's real servers, and alone between LMCache's real classes.

The servers' clients are those of LMCache's vLLM connector, on KV caches of random numbers.
"""

import contextlib
import json
import os
import select
import socket
import subprocess
import sys

import pytest
import torch
import zmq
from harness import PATIENCE_S, eventually
from harness.node import TIED_TO_PARENT
from lmcache.integration.vllm import vllm_multi_process_adapter as clients
from lmcache.v1.distributed.api import MemoryLayoutDesc, ObjectKey
from lmcache.v1.distributed.l2_adapters import create_l2_adapter
from lmcache.v1.distributed.l2_adapters.plugin_l2_adapter import PluginL2AdapterConfig
from lmcache.v1.memory_management import MemoryFormat, MemoryObjMetadata, TensorMemoryObj
from lmcache.v1.multiprocess.token_codec import pack_token_ids

import tensorfs

BLOCK, CHUNK, TOKENS = 16, 32, 96


def adapter_config(node, **settings):
    names = {"type": "plugin", "module_path": "tensorfs.lmcache", "class_name": "L2Adapter"}
    return names | {"adapter_params": {"mount": os.fspath(node), **settings}}


class Server:
    def __init__(self, node, port, log):
        self.port, self.log = port, log
        command = [
            *(*TIED_TO_PARENT, sys.executable, "-m", "lmcache.v1.multiprocess.server"),
            *("--host", "127.0.0.1", "--port", str(port), "--chunk-size", str(CHUNK)),
            *("--l1-size-gb", "0.05", "--no-l1-use-lazy", "--eviction-policy", "LRU"),
            *("--supported-transfer-mode", "auto", "--disable-observability"),
            *("--l2-adapter", json.dumps(adapter_config(node))),
        ]
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

    def listens(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Engine:
    """What an engine's scheduler and its one worker do with a server."""

    def __init__(self, server):
        eventually(server.listens, "LMCache's server")
        url = f"tcp://127.0.0.1:{server.port}"
        alone = clients.ParallelStrategy(False, 1, 0, 1, 1, 1)
        common = zmq.Context.instance(), "org/model", BLOCK, alone
        self.scheduler = clients.LMCacheMPSchedulerAdapter([url], *common)
        self.worker = clients.LMCacheMPWorkerAdapter(url, *common)
        self.kv = torch.randn(3, 2, 20, BLOCK, 2, 8).bfloat16()
        layers = {f"layer.{number}": layer for number, layer in enumerate(self.kv)}
        self.worker.register_kv_caches(layers, layout_hints={"kv_layout": "NHD"})

    def store(self, prompt, blocks):
        operation = clients.LoadStoreOp(prompt, [blocks], 0, TOKENS)
        name = f"store {prompt.hex()}"
        self.worker.submit_store_request(name, operation, self.worker.create_recorded_event())
        assert self.worker.store_futures.pop(name).result(PATIENCE_S)

    def load(self, prompt, blocks):
        """Returns how many tokens it found."""
        name = f"load {prompt.hex()}"
        self.scheduler.maybe_submit_lookup_request(name, prompt)
        [found] = eventually(
            lambda: [n for n in [self.scheduler.check_lookup_result(name)] if n is not None]
        )
        if found:
            operation = clients.LoadStoreOp(prompt, [blocks[: found // BLOCK]], 0, found)
            self.worker.submit_retrieve_request(
                name, operation, self.worker.create_recorded_event()
            )
            eventually(lambda: name in self.worker.get_finished(set())[1], "the load")
            assert not self.worker.get_block_ids_with_load_errors()
        return found

    def close(self):
        self.worker.shutdown()
        self.scheduler.shutdown()


def test_servers_on_two_nodes_share_their_chunks(cluster, tmp_path):
    a, b = cluster(2, mounted=False)
    fs = tensorfs.connect(a)
    source, target = [3, 1, 4, 15, 9, 2], [6, 5, 13, 8, 0, 7]
    with contextlib.ExitStack() as stack:
        # The network namespace is this run's own, so the ports are free.
        servers = [Server(a, 15551, tmp_path / "a.log"), Server(b, 15552, tmp_path / "b.log")]
        for server in servers:
            stack.callback(server.process.wait, PATIENCE_S)
            stack.callback(server.process.kill)
        writer, reader = (stack.enter_context(contextlib.closing(Engine(s))) for s in servers)

        def store(first_token):
            prompt, before = pack_token_ids(range(first_token, first_token + TOKENS)), keys()
            writer.store(prompt, source)
            eventually(lambda: len(keys() - before) == TOKENS // CHUNK, "the chunks")
            return prompt, keys() - before

        def keys():
            return set(fs.list("lmcache"))

        prompt, _ = store(1000)
        assert reader.load(prompt, target) == TOKENS
        assert torch.equal(reader.kv[:, :, target], writer.kv[:, :, source])

        prompt, chunks = store(2000)
        fs.put_many("lmcache", {key: bytes(fs.stat("lmcache", key).nbytes) for key in chunks})
        assert reader.load(prompt, target) == TOKENS
        assert not reader.kv[:, :, target].any()

        prompt, chunks = store(3000)
        fs.unlink("lmcache", chunks.pop())
        found = reader.load(prompt, target) // BLOCK
        assert found < len(target)
        assert torch.equal(reader.kv[:, :, target[:found]], writer.kv[:, :, source[:found]])

        prompt, _ = store(4000)
        b.kill()
        assert reader.load(prompt, target) == 0
        b.start()
        eventually(lambda: all(tensorfs.connect(b).exists("lmcache", keys())), "the node to rejoin")
        prompt, _ = store(5000)
        assert reader.load(prompt, target) == TOKENS


@pytest.fixture
def adapter():
    with contextlib.ExitStack() as stack:

        def make(node, **settings):
            config = PluginL2AdapterConfig.from_dict(adapter_config(node, **settings))
            return stack.enter_context(contextlib.closing(create_l2_adapter(config)))

        yield make


def chunk(shape=(2, 4, 8), dtype=torch.bfloat16):
    data = torch.randn(shape).to(dtype)
    facts = MemoryObjMetadata(data.shape, dtype, 0, data.nbytes, 1, fmt=MemoryFormat.KV_2LTD)
    facts.shapes, facts.dtypes = [data.shape], [dtype]
    return TensorMemoryObj(data.view(torch.uint8).flatten(), facts, None)


def key(**changes):
    return ObjectKey(**{"chunk_hash": b"hash", "model_name": "org/model", "kv_rank": 0} | changes)


def when_ready(fd, take):
    def poll():
        return select.select([fd], [], [], 0)[0] and [each for each in [take()] if each is not None]

    return eventually(poll, "a task to end")[0]


def stores(l2, name, value):
    task = l2.submit_store_task([name], [value])
    done = when_ready(l2.get_store_event_fd(), lambda: l2.pop_completed_store_tasks().get(task))
    return done.is_successful()


def hits(l2, name, into):
    """Whether the lookup finds it, and whether the load does."""
    layouts = {name.object_group_id: MemoryLayoutDesc(into.get_shapes(), into.get_dtypes())}
    lookup, load = (
        l2.submit_lookup_and_lock_task([name], layouts),
        l2.submit_load_task([name], [into]),
    )
    fd = l2.get_lookup_and_lock_event_fd()
    found = when_ready(fd, lambda: l2.query_lookup_and_lock_result(lookup))
    return found.test(0), when_ready(
        l2.get_load_event_fd(), lambda: l2.query_load_result(load)
    ).test(0)


def test_keys_cover_model_layout_dtype_and_rank(cluster, adapter):
    a, b = cluster(2, mounted=False)
    reader, value, into = adapter(b), chunk(), chunk()
    assert stores(adapter(a), key(), value)
    for other in (
        key(model_name="org-model"),
        key(kv_rank=1),
        key(object_group_id=1),
        key(cache_salt="tenant"),
    ):
        assert hits(reader, other, into) == (False, False)
    # Each has as many bytes as the chunk that was stored.
    for other in chunk(dtype=torch.float16), chunk(shape=(2, 8, 4)):
        assert hits(reader, key(), other) == (False, False)
    assert hits(adapter(b, namespace="v2"), key(), into) == (False, False)
    assert hits(reader, key(), into) == (True, True)
    assert torch.equal(into.raw_data, value.raw_data)


def test_a_task_that_fails_still_ends(cluster, adapter):
    [node] = cluster(1, "--host-memory", "8M", mounted=False)
    l2 = adapter(node)
    assert not stores(l2, key(), chunk(shape=(5 << 20,)))
    assert not stores(l2, key(), None)
    assert stores(l2, key(model_name="../模型" * 500), chunk())
    node.kill()
    assert not stores(l2, key(), chunk())
    assert hits(l2, key(), chunk()) == (False, False)


def test_a_mistyped_setting_is_refused(adapter, tmp_path):
    with pytest.raises(tensorfs.InvalidError, match="has 'name_space'"):
        adapter(tmp_path, name_space="v2")


def test_an_lmcache_that_lacks_a_part_is_told_which_versions_work(adapter, tmp_path, monkeypatch):
    monkeypatch.delattr("lmcache.v1.distributed.api.MemoryTags")
    monkeypatch.delitem(sys.modules, "tensorfs.lmcache", raising=False)
    with pytest.raises(ImportError, match=r"works with lmcache 0\.5\.7, and this is .*MemoryTags"):
        adapter(tmp_path)
