"""What the examples share: their command line, and a Hugging Face language model."""

import argparse
from collections.abc import Iterable
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


def command_line(about: str | None, roles: Iterable[str], step: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("role", choices=list(roles))
    parser.add_argument("model", help="a Hugging Face name or folder: openai-community/gpt2")
    parser.add_argument(
        "--mount",
        help="a node's mount or socket ($TENSORFS_MOUNT, or $TENSORFS_SOCKET, or /tensorfs)",
    )
    parser.add_argument("--step", default=step, help="the step in which the roles meet")
    parser.add_argument("--prompt", default="A file system for tensors lets every host of a job")
    parser.add_argument("--tokens", type=int, default=12, help="how many to generate")
    return parser


class Model:
    """Dropout is off, so that every run gives the same tokens."""

    def __init__(self, name: str, with_weights: bool = True) -> None:
        factory: Any = AutoModelForCausalLM
        if with_weights:
            self.net = factory.from_pretrained(name, dtype=torch.float32).eval()
        else:
            self.net = factory.from_config(AutoConfig.from_pretrained(name)).float().eval()
        self._tokenizer: Any = AutoTokenizer.from_pretrained(name)

    def encode(self, text: str) -> torch.Tensor:
        return torch.tensor([self._tokenizer.encode(text)])

    def decode(self, tokens: torch.Tensor) -> str:
        return str(self._tokenizer.decode(tokens[0]))


def likeliest(logits: torch.Tensor) -> torch.Tensor:
    return logits[:, -1:].argmax(-1)
