"""A trainer publishes its weights after each update, and a server answers with the newest.

    a$ python weight_sync.py trainer openai-community/gpt2
    b$ python weight_sync.py server openai-community/gpt2

Start them in either order, with any number of servers. Another --step starts afresh.
"""

from argparse import Namespace

import torch
from common import Model, command_line, likeliest

import tensorfs
from tensorfs.torch import get_state_dict, put_state_dict


def trainer(fs: tensorfs.Connection, args: Namespace) -> None:
    model = Model(args.model)
    tokens = model.encode(args.prompt)
    optimiser = torch.optim.SGD(model.net.parameters(), lr=1e-4)
    for _ in range(args.versions):
        optimiser.zero_grad()
        model.net(tokens, labels=tokens).loss.backward()
        optimiser.step()
        version = put_state_dict(fs, args.step, model.net.state_dict())
        print(f"published version {version}")


@torch.no_grad()
def server(fs: tensorfs.Connection, args: Namespace) -> None:
    model = Model(args.model, with_weights=False)
    version = 0
    while version < args.versions:
        version = get_state_dict(fs, args.step, out=model.net.state_dict(), after=version).version
        tokens = model.encode(args.prompt)
        for _ in range(args.tokens):
            tokens = torch.cat([tokens, likeliest(model.net(tokens).logits)], 1)
        print(f"version {version}: {model.decode(tokens)!r}")


if __name__ == "__main__":
    roles = {"trainer": trainer, "server": server}
    parser = command_line(__doc__, roles, step="weights")
    parser.add_argument("--versions", type=int, default=3, help="the one to stop at")
    args = parser.parse_args()
    roles[args.role](tensorfs.connect(args.mount), args)
