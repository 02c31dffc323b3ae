"""Each example across two mounts, against the same work in one process.

The model is small and random, unless $TENSORFS_TEST_MODEL names one.
"""

import contextlib
import io
import os
import runpy
import sys

import pytest
import torch
from harness import CHECKOUT
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
)

import tensorfs

EXAMPLES = CHECKOUT / "python/examples"
PROMPT = "A file system for tensors lets every host of a job"
TOKENS, UPDATES = 12, 3


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    if name := os.environ.get("TENSORFS_TEST_MODEL"):
        return name
    folder = tmp_path_factory.mktemp("model")
    words = [*PROMPT.split(), *map(str, range(100))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    torch.manual_seed(0)
    # With the usual small weights it would repeat one token, whatever its cache held.
    sizes = {"n_embd": 32, "n_layer": 4, "n_head": 2, "initializer_range": 0.5}
    config = GPT2Config(vocab_size=len(words), bos_token_id=None, eos_token_id=None, **sizes)
    GPT2LMHeadModel(config).save_pretrained(folder)
    return str(folder)


def in_one_process(name, updates, trains_embeddings=True):
    """Returns the losses, and the text that the model then generates."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.get_input_embeddings().requires_grad_(trains_embeddings)
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = torch.tensor([tokenizer.encode(PROMPT)])
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=1e-4), []
    for _ in range(updates):
        optimiser.zero_grad()
        loss = model(prompt, labels=prompt).loss
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    [tokens] = model.generate(prompt, max_new_tokens=TOKENS, do_sample=False, eos_token_id=None)
    assert len(set(tokens[-TOKENS:].tolist())) > 3
    return losses, repr(tokenizer.decode(tokens))


def play(example, role, model, node, variable=None):
    """Returns the lines that it prints. It is told its node by `variable`, or else by --mount."""
    sys.path.insert(0, str(EXAMPLES))
    sys.dont_write_bytecode = True
    sys.argv = [example, role, model]
    if variable:
        os.environ.pop("TENSORFS_MOUNT", None)
        os.environ[variable] = os.fspath(node)
    else:
        sys.argv += ["--mount", os.fspath(node)]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    return printed.getvalue().splitlines()


def test_the_server_answers_as_the_trainer_would(pair, model, fork):
    server = fork(play, "weight_sync.py", "server", model, pair[1])
    published = fork(play, "weight_sync.py", "trainer", model, pair[0]).result()
    assert published == [f"published version {number}" for number in (1, 2, 3)]
    _, text = fork(in_one_process, model, UPDATES).result()
    assert server.result()[-1] == f"version {UPDATES}: {text}"


def test_decode_continues_from_prefills_pages(pair, model, fork):
    decode = fork(
        play, "kv_handoff.py", "decode", model, pair[1].status("socket"), "TENSORFS_SOCKET"
    )
    fork(play, "kv_handoff.py", "prefill", model, pair[0], "TENSORFS_MOUNT").result()
    _, text = fork(in_one_process, model, 0).result()
    assert decode.result()[0].partition(": ")[2] == text
    assert tensorfs.connect(pair[0]).list("request") == []


def test_two_stages_train_and_generate_as_the_whole_model(cluster, model, fork):
    nodes = cluster(0)
    a, b = (nodes.add("--task", f"stage:{number}") for number in (0, 1))
    first = fork(play, "pipeline.py", "first", model, a)
    second = fork(play, "pipeline.py", "second", model, b)
    losses, text = fork(in_one_process, model, UPDATES, False).result()
    assert [float(line.split()[1]) for line in second.result()] == pytest.approx(losses, abs=1e-5)
    assert first.result() == [text]
