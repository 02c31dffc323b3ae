"""Two stages, each with half of a model's layers, train it and then generate text.

    a$ python pipeline.py first openai-community/gpt2     # its node has --task stage:0
    b$ python pipeline.py second openai-community/gpt2    # its node has --task stage:1

Activations go forward and gradients back on edge keys, which are queues between two devices.
"""

from argparse import Namespace
from typing import Any

import torch
from common import Model, command_line, likeliest

import tensorfs

FIRST, SECOND = "/job:stage/task:0/device:CPU:0", "/job:stage/task:1/device:CPU:0"
ACTIVATIONS = f"{FIRST};*;{SECOND};activations;0:0"
GRADIENTS = f"{SECOND};*;{FIRST};gradients;0:0"
TOKENS = f"{SECOND};*;{FIRST};tokens;0:0"


class Stage:
    """The model without the other stage's layers."""

    def __init__(self, name: str, is_first: bool) -> None:
        self.model = Model(name)
        net = self.model.net
        net.config.use_cache = False
        # The output layer is often tied to these, and the stages' copies would drift apart.
        net.get_input_embeddings().requires_grad_(False)
        self._layers = next(m for m in net.modules() if isinstance(m, torch.nn.ModuleList))
        half = len(self._layers) // 2
        del self._layers[slice(half, None) if is_first else slice(half)]
        self._optimiser = torch.optim.SGD(net.parameters(), lr=1e-4)

    def start(self, tokens: torch.Tensor) -> torch.Tensor:
        """Returns what leaves the last layer."""
        outputs: list[torch.Tensor] = []
        with self._layers[-1].register_forward_hook(lambda _, __, out: outputs.append(out)):
            self.model.net.base_model(tokens)
        return outputs[0]

    def finish(self, tokens: torch.Tensor, hidden: torch.Tensor) -> Any:
        """Runs the model with `hidden` as what enters the first layer."""
        with self._layers[0].register_forward_pre_hook(lambda _, inputs: (hidden, *inputs[1:])):
            return self.model.net(tokens, labels=tokens)

    def update(self) -> None:
        self._optimiser.step()
        self._optimiser.zero_grad()


def first(fs: tensorfs.Connection, args: Namespace) -> None:
    stage = Stage(args.model, is_first=True)
    tokens = stage.model.encode(args.prompt)
    for _ in range(args.updates):
        hidden = stage.start(tokens)
        fs.send(args.step, ACTIVATIONS, hidden)
        torch.autograd.backward(hidden, fs.recv(args.step, GRADIENTS).torch())
        stage.update()

    for _ in range(args.tokens):
        fs.send(args.step, ACTIVATIONS, stage.start(tokens))
        tokens = fs.recv(args.step, TOKENS).torch()
    print(repr(stage.model.decode(tokens)))


def second(fs: tensorfs.Connection, args: Namespace) -> None:
    stage = Stage(args.model, is_first=False)
    tokens = stage.model.encode(args.prompt)
    for _ in range(args.updates):
        hidden = fs.recv(args.step, ACTIVATIONS).torch().requires_grad_()
        loss = stage.finish(tokens, hidden).loss
        loss.backward()
        fs.send(args.step, GRADIENTS, hidden.grad)
        stage.update()
        print(f"loss {loss.item():.6f}")

    for _ in range(args.tokens):
        logits = stage.finish(tokens, fs.recv(args.step, ACTIVATIONS).torch()).logits
        tokens = torch.cat([tokens, likeliest(logits)], 1)
        fs.send(args.step, TOKENS, tokens)


if __name__ == "__main__":
    roles = {"first": first, "second": second}
    parser = command_line(__doc__, roles, step="pipeline")
    parser.add_argument("--updates", type=int, default=3)
    args = parser.parse_args()
    roles[args.role](tensorfs.connect(args.mount), args)
