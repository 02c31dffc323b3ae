"""One `LLM` in this process, which starts from files, and whose weights change in other ways."""

import json
import os

import pytest
import torch
from harness import Cluster
from safetensors.torch import save_file
from stories import BLOCK, BLOCKS, HEADS, MODEL, checkpoint, noisy, story

import tensorfs
from tensorfs.torch import put_state_dict

pytestmark = pytest.mark.deadline(900)


class Engine:
    def __init__(self, node):
        from vllm import LLM

        self.fs = tensorfs.connect(node)
        self.llm = LLM(
            MODEL,
            dtype="bfloat16",
            enforce_eager=True,
            max_model_len=512,
            block_size=BLOCK,
            kv_cache_memory_bytes=64 << 20,
            enable_lora=True,
            weight_transfer_config={"backend": "tensorfs"},
            kv_transfer_config={"kv_connector": "TensorfsConnector", "kv_role": "kv_both"},
        )

    def answer(self, animal, **terms):
        """The text, and how many tokens were not computed. vLLM's own cache is empty afterwards."""
        from vllm import SamplingParams

        greedy = SamplingParams(temperature=0, max_tokens=1)
        [reply] = self.llm.generate(story(animal), greedy, use_tqdm=False, **terms)
        assert self.llm.reset_prefix_cache()
        return reply.outputs[0].text, reply.num_cached_tokens

    def reload(self, state):
        self.llm.collective_rpc("reload_weights", kwargs={"weights_iterator": state.items()})

    def update(self, state):
        put_state_dict(self.fs, "policy", state)
        self.llm.start_weight_update()
        self.llm.update_weights({"update_info": {"step": "policy"}})
        self.llm.finish_weight_update()


@pytest.fixture(scope="module")
def engine():
    with Cluster(mounted=False) as nodes, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORFS_MOUNT", os.fspath(nodes.add()))
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        yield Engine(nodes[0])


def test_its_blocks_are_saved_and_free_when_generate_returns(engine):
    assert engine.answer("tiger") == (" tiger", 0)
    assert len(engine.fs.list("vllm")) == BLOCKS * HEADS
    assert engine.answer("tiger") == (" tiger", BLOCKS * BLOCK)


def write_adapter(folder, scale):
    settings = {"r": 8, "lora_alpha": 8, "target_modules": ["down_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    torch.manual_seed(0)
    matrices = {
        f"base_model.model.model.layers.{layer}.mlp.down_proj.lora_{half}.weight": torch.randn(
            shape
        )
        * scale
        for layer in range(30)
        for half, shape in (("A", (8, 1536)), ("B", (576, 8)))
    }
    save_file(matrices, folder / "adapter_model.safetensors")


def test_an_adapter_that_is_replaced_never_meets_its_old_kv(engine, tmp_path):
    from vllm.lora.request import LoRARequest

    write_adapter(tmp_path, 1)
    assert engine.answer("horse", lora_request=LoRARequest("a", 1, str(tmp_path)))[0] != " horse"
    write_adapter(tmp_path, 0)
    assert engine.answer("horse", lora_request=LoRARequest("a", 2, str(tmp_path))) == (" horse", 0)


def test_a_first_update_that_lacks_tensors_fails(engine):
    name = "model.layers.0.self_attn.q_proj.weight"
    with pytest.raises(RuntimeError, match=r"has lost its old weights.*has nothing for"):
        engine.update({name: checkpoint()[name]})
    engine.update(checkpoint())
    assert engine.answer("lion")[0] == " lion"


def test_weights_that_are_reloaded_unannounced_meet_no_other_weights_kv(engine):
    engine.update(checkpoint())
    engine.answer("lion")
    engine.reload(noisy(checkpoint()))
    for _ in range(2):  # the first finds that the weights have changed, and saves nothing
        assert engine.answer("snake")[0] != " snake"
    assert engine.answer("snake")[1] == BLOCKS * BLOCK
    engine.reload(checkpoint())
    assert [engine.answer("snake")[0] for _ in range(2)] == [" snake"] * 2
