"""Models that change a little from one version to the next, and are published as bfloat16."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch

from peers.tensors import Array
from peers.trial import Trial

PUBLISHED = torch.bfloat16
CHANGED_PERCENT = 1
GPT2, LEARNING_RATE, TOKENS_PER_STEP = "openai-community/gpt2", 1e-6, 128

State = dict[str, torch.Tensor]


def _bits(tensor: torch.Tensor) -> Array:
    return tensor.to(PUBLISHED).view(torch.int16).reshape(-1).numpy()


def zeros(trial: Trial) -> State:
    return {name: torch.zeros(each, dtype=PUBLISHED) for name, each in trial.layout.shapes.items()}


def digests(state: State) -> dict[str, bytes]:
    return {name: hashlib.sha256(_bits(tensor).data).digest() for name, tensor in state.items()}


def check(state: State, wanted: dict[str, bytes]) -> None:
    for name, digest in digests(state).items():
        if digest != wanted[name]:
            raise ValueError(f"{name} arrived with wrong bytes")


def percent_changed(old: State, new: State) -> float:
    changed = sum(np.count_nonzero(_bits(old[name]) != _bits(new[name])) for name in old)
    return 100 * int(changed) / sum(tensor.numel() for tensor in old.values())


class Trainer(ABC):
    """Every contender's goes through the same versions."""

    state: State

    @abstractmethod
    def __init__(self, trial: Trial) -> None: ...

    @abstractmethod
    def step(self) -> None:
        """Changes `state` in place."""


class RandomChanges(Trainer):
    def __init__(self, trial: Trial) -> None:
        self.random = np.random.default_rng(0)
        self.state = zeros(trial)
        for bits in map(_bits, self.state.values()):
            bits[:] = np.frombuffer(self.random.bytes(bits.nbytes), np.int16)

    def step(self) -> None:
        for bits in map(_bits, self.state.values()):
            count = round(len(bits) * CHANGED_PERCENT / 100)
            places = self.random.choice(len(bits), count, replace=False)
            bits[places] ^= self.random.integers(1, 1 << 16, count, np.uint16).view(np.int16)


def _pretrained() -> tuple[torch.nn.Module, Iterator[torch.Tensor]]:
    """With batches of the English text that every Python has, the topics of help()."""
    from pydoc_data.topics import topics

    from transformers import GPT2LMHeadModel, GPT2Tokenizer

    tokenizer = GPT2Tokenizer.from_pretrained(GPT2, local_files_only=True)
    tokens = torch.tensor([tokenizer(" ".join("".join(topics.values()).split()))["input_ids"]])
    model = GPT2LMHeadModel.from_pretrained(GPT2, local_files_only=True, dtype=torch.float32)
    return model, iter(torch.split(tokens, TOKENS_PER_STEP, 1))


def _untrained(trial: Trial) -> tuple[torch.nn.Module, Iterator[torch.Tensor]]:
    """For a quick run, which downloads nothing."""
    from transformers import GPT2Config, GPT2LMHeadModel

    words, width = trial.layout.shapes["wte.weight"]
    layers = sum(name.endswith("ln_1.bias") for name in trial.layout.shapes)
    config = GPT2Config(vocab_size=words, n_embd=width, n_layer=layers, n_head=1)
    batches = torch.randint(words, (len(trial.turns), 1, TOKENS_PER_STEP))
    return GPT2LMHeadModel(config), iter(batches)


class AdamW(Trainer):
    """GPT-2 with float32 master weights."""

    def __init__(self, trial: Trial) -> None:
        torch.manual_seed(0)
        self.model, self.batches = _untrained(trial) if trial.is_quick else _pretrained()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), LEARNING_RATE, fused=True)
        self.state = self.model.train().get_submodule("transformer").state_dict()

    def step(self) -> None:
        batch = next(self.batches)
        self.model(batch, labels=batch).loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
