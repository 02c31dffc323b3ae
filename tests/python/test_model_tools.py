"""Orbax and the Hugging Face cache on the mount, with the one setting that the manual gives."""

import sys

import pytest
from harness import PATIENCE_S, run

import tensorfs

TIMEOUT_S = 8 * PATIENCE_S
pytestmark = pytest.mark.deadline(2 * TIMEOUT_S)

ORBAX = """
import sys, jax.numpy as jnp, orbax.checkpoint as ocp

def state(n):
    return {"w": jnp.arange(2.0**20).reshape(1024, -1) + n, "opt": {"count": jnp.array(n)}}

options = ocp.CheckpointManagerOptions(max_to_keep=2)
with ocp.CheckpointManager(sys.argv[1], options=options) as manager:
    for n in range(3):
        manager.save(n, args=ocp.args.StandardSave(state(n)))
with ocp.CheckpointManager(sys.argv[2]) as manager:
    restored = manager.restore(2, args=ocp.args.StandardRestore(state(0)))
    print(manager.all_steps(), (restored["w"] == state(2)["w"]).all(), restored["opt"]["count"])
"""

TOKENIZE = """
from transformers import AutoTokenizer
print(AutoTokenizer.from_pretrained("openai-community/gpt2")("Hello world")["input_ids"])
"""


@pytest.fixture
def folders(pair, step):
    with tensorfs.connect(pair[0]) as fs:
        fs.configure(step, timeout=0)
    return [node / f"{step}/folder" for node in pair]


def test_orbax_saves_on_one_node_and_restores_on_another(folders):
    printed = run(sys.executable, "-c", ORBAX, *folders, timeout=TIMEOUT_S)
    assert printed.splitlines()[-1] == "[1, 2] True 2"


def tokenize(home, **env):
    env |= {"HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
    return run(sys.executable, "-c", TOKENIZE, env=env, timeout=TIMEOUT_S).splitlines()[-1]


def test_two_nodes_fill_one_hugging_face_cache_at_once(folders, fork):
    for download in [fork(tokenize, home) for home in folders]:
        assert download.result() == "[15496, 995]"
    assert tokenize(folders[1], HF_HUB_OFFLINE="1") == "[15496, 995]"
