"""`vllm serve` as a child of this process, on a port of loopback."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

START_S, REQUEST_S = 900, 300

# Several fit on one GPU, and start quickly. Of a flag that is given twice, the later counts.
SMALL = [
    *("--dtype", "bfloat16", "--enforce-eager", "--max-model-len", "512", "--block-size", "32"),
    *("--kv-cache-memory-bytes", str(64 << 20), "--gpu-memory-utilization", "0.1"),
]
WEIGHTS = [
    *("--load-format", "tensorfs", "--model-loader-extra-config", '{"step": "policy"}'),
    *("--weight-transfer-config", '{"backend": "tensorfs"}'),
]
CACHE = ["--kv-transfer-config", '{"kv_connector": "TensorfsConnector", "kv_role": "kv_both"}']

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    """It ends with its `with` block. `node` is the socket of its node."""

    def __init__(self, model: str, node: str, log: Path, *flags: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{port}", log
        # Only in this mode does vLLM have the routes that pause it and update its weights.
        env = os.environ | {"VLLM_SERVER_DEV_MODE": "1", "TENSORFS_MOUNT": node}
        vllm = Path(sys.executable).with_name("vllm")
        command = [str(vllm), "serve", model, "--host", "127.0.0.1", "--port", str(port)]
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                [*command, *SMALL, *flags],
                env=env,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _ask(self, path: str, body: bytes | None = None) -> str:
        headers = {"Content-Type": "application/json"}
        try:
            request = urllib.request.Request(f"{self.url}/{path}", body, headers)
            with _direct.open(request, timeout=REQUEST_S) as response:
                return str(response.read().decode())
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"{path}: {error}: {error.read().decode()}") from error

    def await_start(self) -> None:
        deadline = time.monotonic() + START_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(urllib.error.URLError):
                self._ask("health")
                return
            time.sleep(0.5)
        raise RuntimeError(f"vLLM did not start:\n{self.log.read_text()[-20_000:]}")

    def post(self, path: str, **body: object) -> Any:
        return json.loads(self._ask(path, json.dumps(body).encode()) or "null")

    def complete(self, prompt: object, **terms: object) -> Any:
        terms = {"prompt": prompt, "max_tokens": 4, "temperature": 0} | terms
        return self.post("v1/completions", **terms)

    def text(self, prompt: str, **terms: object) -> str:
        return str(self.complete(prompt, **terms)["choices"][0]["text"])

    def metric(self, name: str) -> float:
        values = re.findall(rf"^vllm:{name}{{.*}} (\S+)$", self._ask("metrics"), re.MULTILINE)
        if not values:
            raise KeyError(f"vLLM has no metric {name}")
        return sum(map(float, values))

    def hits(self) -> int:
        """How many tokens the connector has found so far."""
        return int(self.metric("external_prefix_cache_hits_total"))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Lets the requests and their saves end, and empties the engine's own prefix cache."""
        self.post("pause?mode=wait")
        try:
            yield
        finally:
            self.post("resume")

    def forget(self) -> None:
        with self.paused():
            pass
