"""The README's first Python example, as it stands. It downloads GPT-2's weights, once."""

import ast
import json
import os
import re
import sys

import pytest
from harness import CHECKOUT, PATIENCE_S, run

TIMEOUT_S = 10 * PATIENCE_S
GPT2_BYTES = 4 * 124_439_808
# Runs after the example, while its nodes are still up.
REPORT = """
import json

def rows(fs, table):
    return dict(line.split(None, 1) for line in fs.sys(table).splitlines() if line)

weights = trained.state_dict()
metrics = rows(server, "metrics")
print(json.dumps({
    "differing": [name for name, w in served.state_dict().items() if not w.equal(weights[name])],
    "by_tcp": int(metrics['tensorfs_received_bytes_total{transport="tcp"}']),
    "inline": int(metrics['tensorfs_received_bytes_total{transport="inline"}']),
    "nodes": [rows(fs, "status") for fs in (trainer, server)],
}))
"""


@pytest.mark.deadline(TIMEOUT_S + PATIENCE_S)
def test_the_first_example_syncs_gpt2_over_tcp_without_a_mount(tmp_path):
    example = re.search(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.py").write_text(example + REPORT)
    # The nodes make their secret there. HOME stays, since the download is cached under it.
    env = {"XDG_CONFIG_HOME": str(tmp_path), "TF_CONFIG": ""}
    printed = run(sys.executable, tmp_path / "example.py", env=env, timeout=TIMEOUT_S)

    trained, served, report = printed.splitlines()[-3:]  # after the progress bars
    [text] = ast.literal_eval(served)
    assert served == trained and "the network was able to connect" in text
    report = json.loads(report)
    assert report["differing"] == []
    # Only the biases and the layer norms are small enough to ride in control messages.
    assert report["by_tcp"] + report["inline"] >= GPT2_BYTES > 1000 * report["inline"]
    for node in report["nodes"]:
        assert node["mount"] == "-" and not os.path.exists(node["state"])
