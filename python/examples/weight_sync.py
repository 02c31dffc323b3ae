"""A trainer shares its weights after each update, and a server answers with the newest.

    a$ python weight_sync.py trainer openai-community/gpt2
    b$ python weight_sync.py server openai-community/gpt2

The weights go from one model's tensors into the other's, with no second copy of either.
Start them in either order, with any number of servers. Another --step starts afresh.
"""

from argparse import Namespace

import torch
from common import Model, command_line, likeliest

import tensorfs
from tensorfs.torch import get_state_dict, share_state_dict

BUDGET = 64 << 20  # the most that a server's read takes of its node's pool


def trainer(fs: tensorfs.Connection, args: Namespace) -> None:
    model = Model(args.model)
    tokens = model.encode(args.prompt)
    optimiser = torch.optim.SGD(model.net.parameters(), lr=1e-4)
    share = None
    for _ in range(args.versions):
        # These only read the weights, so servers fetch the last version meanwhile.
        optimiser.zero_grad()
        model.net(tokens, labels=tokens).loss.backward()
        if share:
            share.withdraw()  # waits for the servers that are reading
        optimiser.step()
        share = share_state_dict(fs, args.step, model.net.state_dict())
        print(f"published version {share.version}")
    if share:
        share.keep()  # the last version is copied, to outlive this process


@torch.no_grad()
def server(fs: tensorfs.Connection, args: Namespace) -> None:
    model = Model(args.model, with_weights=False)
    weights, version = model.net.state_dict(), 0
    while version < args.versions:
        version = get_state_dict(fs, args.step, out=weights, after=version, budget=BUDGET).version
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
