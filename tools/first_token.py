"""The time to the first token for a prompt that another vLLM server has seen.

Each contender is two servers. One is given a fresh prompt, and once that is saved, the clock runs
for a request of one token to the other. The contenders take turns. Run it by tools/engines.
"""

import argparse
import contextlib
import itertools
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from vllm_server import CACHE, REQUEST_S, Server

import tensorfs

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECOMPUTING = "recomputing"
SETTLE_S = 2  # a server polls for a while after its last step, which takes a core


def contenders(folder: Path) -> dict[str, list[str]]:
    example = {
        "kv_connector": "ExampleConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"shared_storage_path": str(folder / "blocks")},
    }
    return {
        "tensorfs": CACHE,
        "ExampleConnector": ["--kv-transfer-config", json.dumps(example)],
        RECOMPUTING: [],
    }


def await_saves(server: Server) -> None:
    """Its cache cannot be reset while blocks are held for a save."""
    deadline = time.monotonic() + REQUEST_S
    while not server.post("reset_prefix_cache")["success"]:
        if time.monotonic() > deadline:
            raise TimeoutError("the blocks were not saved")
        time.sleep(0.01)


def seconds(servers: list[Server], prompt: list[int]) -> float:
    *writers, reader = servers
    for writer in writers:
        writer.complete(prompt, max_tokens=1)
        await_saves(writer)
    before = reader.hits() if writers else 0
    time.sleep(SETTLE_S)
    began = time.perf_counter()
    reader.complete(prompt, max_tokens=1)
    taken = time.perf_counter() - began
    if writers and reader.hits() - before < len(prompt) - 32:
        raise RuntimeError(f"the prefix was not found:\n{reader.log.read_text()[-4000:]}")
    return taken


def main(args: argparse.Namespace, ending: contextlib.ExitStack) -> None:
    folder = Path(ending.enter_context(tempfile.TemporaryDirectory()))
    nodes = [tensorfs.start(listen="127.0.0.1:0")]
    nodes.append(tensorfs.start(join=nodes[0].address))
    room = "--max-model-len", str(args.tokens + 32), "--kv-cache-memory-bytes", str(256 << 20)
    servers: dict[str, list[Server]] = {}
    for name, flags in contenders(folder).items():
        for number, node in enumerate(nodes[: 1 if name == RECOMPUTING else 2]):
            server = Server(MODEL, node.mount, folder / f"{name}.{number}", *room, *flags)
            servers.setdefault(name, []).append(ending.enter_context(server))
    for server in itertools.chain(*servers.values()):
        server.await_start()

    samples: dict[str, list[float]] = {name: [] for name in servers}
    for seed in range(1 + args.runs):
        prompt = random.Random(seed).choices(range(1000, 30_000), k=args.tokens)
        for name, some in servers.items():
            samples[name].append(seconds(some, prompt) * 1e3)

    print(
        "| Contender | Cold, ms | Median | Min | Max | Beside tensorfs |\n|---|--:|--:|--:|--:|--:|"
    )
    for name, (cold, *warm) in samples.items():
        median, ours = statistics.median(warm), statistics.median(samples["tensorfs"][1:])
        figures = " | ".join(f"{each:.0f}" for each in (cold, median, min(warm), max(warm)))
        print(f"| {name} | {figures} | {median / ours:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=516, help="of the prompt")
    parser.add_argument("--runs", type=int, default=7, help="warm runs after the cold one")
    with contextlib.ExitStack() as stack:
        main(parser.parse_args(), stack)
