"""`vllm serve` on a CPU, and a question that only a prompt's first blocks can answer."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32  # tokens
START_S = 900

ON_A_CPU = {
    "PYTHONPATH": os.pathsep.join(
        filter(None, [str(Path(__file__).with_name("stand_ins")), os.environ.get("PYTHONPATH")])
    ),
    "VLLM_TARGET_DEVICE": "cpu",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_CPU_CI_ENV": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "OMP_NUM_THREADS": "1",
}
SMALL = [
    *("--dtype", "bfloat16", "--enforce-eager", "--max-model-len", "512"),
    *("--block-size", str(BLOCK), "--kv-cache-memory-bytes", str(64 << 20)),
    *("--compilation-config", '{"custom_ops": ["none"]}', "--host", "127.0.0.1"),
]
CONNECTOR = ["--kv-transfer-config", '{"kv_connector": "TensorfsConnector", "kv_role": "kv_both"}']
PLUGINS = [
    *("--load-format", "tensorfs", "--model-loader-extra-config", '{"step": "policy"}'),
    *("--weight-transfer-config", '{"backend": "tensorfs"}', *CONNECTOR),
]


def checkpoint():
    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def story(animal):
    """Of three blocks and some tokens."""
    weather = "It was a quiet day, and the sun was warm on the road that led to the old mill. "
    return f"Anna has a pet {animal}. {weather * 5}\nQuestion: What pet does Anna have?\nAnna has a pet"


class Server:
    def __init__(self, log, *flags, node=None, env=None):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{port}", log
        env = os.environ | ON_A_CPU | {"VLLM_SERVER_DEV_MODE": "1"} | (env or {})
        env |= {"TENSORFS_SOCKET": os.fspath(node)} if node else {}
        command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--port", str(port)]
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                [*command, *SMALL, *flags], env=env, stdout=file, stderr=file, process_group=0
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def await_start(self):
        deadline = time.monotonic() + START_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(requests.ConnectionError):
                if requests.get(f"{self.url}/health", timeout=60).ok:
                    return self
            time.sleep(0.5)
        raise AssertionError(f"vLLM did not start:\n{self.log.read_text()[-6000:]}")

    def post(self, path, **body):
        response = requests.post(f"{self.url}/{path}", json=body or None, timeout=300)
        assert response.ok, f"{response.text}\n{self.log.read_text()[-6000:]}"
        return json.loads(response.text or "null")

    def complete(self, prompt, max_tokens=4, **terms):
        return self.post(
            "v1/completions", prompt=prompt, max_tokens=max_tokens, temperature=0, **terms
        )

    def text(self, prompt, **terms):
        return self.complete(prompt, **terms)["choices"][0]["text"]

    def metric(self, name):
        text = requests.get(f"{self.url}/metrics", timeout=60).text
        return sum(map(float, re.findall(rf"^vllm:{name}{{.*}} (\S+)$", text, re.MULTILINE)))

    def hits(self):
        """The tokens that the connector has offered."""
        return self.metric("external_prefix_cache_hits_total")

    @contextlib.contextmanager
    def paused(self):
        """Also empties the engine's own prefix cache, once its saves have ended."""
        self.post("pause?mode=wait")
        try:
            yield
        finally:
            self.post("resume")

    def forget(self):
        with self.paused():
            pass
