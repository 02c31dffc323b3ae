"""What the plug-ins cannot serve, and how a trainer's ranks divide a parameter."""

import json
import os
import sys
from types import SimpleNamespace

import pytest
import torch
from harness import Cluster, run
from stories import MODEL
from vllm.distributed.weight_transfer import ParamMeta, Replicate, Shard
from vllm_server import CACHE, Server

from tensorfs.vllm import _layout
from tensorfs.vllm._weights import Source
from tensorfs.vllm.trainer import _own_box


@pytest.mark.deadline(900)
def test_a_model_with_a_sliding_window_does_not_start(tmp_path):
    window = json.dumps({"sliding_window": 64, "layer_types": ["sliding_attention"] * 30})
    with Cluster(mounted=False) as nodes:
        flags = *CACHE, "--hf-overrides", window
        with Server(MODEL, os.fspath(nodes.add()), tmp_path / "log", *flags) as server:
            with pytest.raises(RuntimeError, match="did not start"):
                server.await_start()
            assert "TensorfsConnector cannot serve a model whose layers" in server.log.read_text()


@pytest.mark.parametrize(
    ("decode_parts", "draft", "backend", "cause"),
    [
        (2, "ngram", "tensorfs", "context parallelism"),
        (1, "eagle", "tensorfs", "a draft model"),
        (1, "ngram", "nccl", "another weight-transfer backend"),
    ],
)
def test_settings_that_would_give_wrong_kv_are_refused(decode_parts, draft, backend, cause):
    sizes = {"decode_context_parallel_size": decode_parts, "prefill_context_parallel_size": 1}
    config = SimpleNamespace(
        parallel_config=SimpleNamespace(**sizes),
        speculative_config=SimpleNamespace(method=draft),
        weight_transfer_config=SimpleNamespace(backend=backend),
    )
    with pytest.raises(ValueError, match=f"cannot serve .*{cause}"):
        _layout.check_engine(config)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "takes a step"),
        ({"step": "policy", "verison": 2}, "may take version, budget"),
        ({"step": "policy", "version": 0}, "version is a number from 1 up"),
        ({"step": "policy", "budget": "1G"}, "budget is a number"),
    ],
)
def test_a_wrong_setting_for_weights_is_named(given, cause):
    with pytest.raises(ValueError, match=cause):
        Source.parse(given)


def test_a_vllm_that_lacks_something_is_told_which_versions_work():
    program = """
import vllm.distributed.weight_transfer.base as base
del base.TrainerInitInfo
import tensorfs.vllm.trainer
"""
    printed = run(sys.executable, "-c", program, status=1)
    assert (
        "works with vllm 0.35, and this is 0.35.0: cannot import name 'TrainerInitInfo'" in printed
    )


@pytest.mark.parametrize(
    "placements",
    [(Shard(0), Shard(1)), (Replicate(), Shard(0)), (Shard(0), Shard(0)), (Shard(1), Replicate())],
)
def test_the_ranks_of_a_mesh_publish_each_element_once(placements):
    owners, whole = (5, 4, 3, 2, 1, 0), torch.arange(10).view(5, 2)
    layout = {"owners": owners, "mesh_shape": (2, 3), "placements": placements}
    meta, published = ParamMeta("w", whole.dtype, (5, 2), **layout), []
    for place, rank in enumerate(owners):
        local = whole
        for placement, count, at in zip(placements, (2, 3), divmod(place, 3), strict=True):
            if isinstance(placement, Shard):
                local = [*local.chunk(count, placement.dim), *[local[:0]] * count][at]
        if (box := _own_box(meta, rank, is_local=True)) is not None:
            part = whole[
                tuple(slice(o, o + n) for o, n in zip(box.offsets, box.sizes, strict=True))
            ]
            assert part.flatten().tolist() == local.flatten().tolist()
            published += part.flatten().tolist()
    assert sorted(published) == list(range(10))
