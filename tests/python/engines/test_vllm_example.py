import re
import sys

import pytest
from harness import CHECKOUT, run

TIMEOUT_S = 1500
MODEL_MB = 269


@pytest.mark.deadline(TIMEOUT_S + 60)
def test_the_rl_loop_syncs_by_deltas_and_shares_its_cache(tmp_path):
    example, env = CHECKOUT / "python/examples/rl_loop.py", {"XDG_CONFIG_HOME": str(tmp_path)}
    printed = run(sys.executable, example, "--rounds", "2", env=env, timeout=TIMEOUT_S)

    whole, *deltas = map(float, re.findall(r"^version \d: (\S+) MB", printed, re.MULTILINE))
    assert whole == pytest.approx(MODEL_MB, rel=0.02), printed
    assert len(deltas) == 2 and all(0 < delta < MODEL_MB / 20 for delta in deltas), printed
    [(from_peers, from_trainer)] = re.findall(r"(\S+) MB from peers, (\S+) MB", printed)
    assert float(from_peers) > float(from_trainer), printed
    rollouts = re.findall(r"server (\d): +(\d+) tokens from the cache, (.*)", printed)
    hits = [(int(server), int(tokens)) for server, tokens, _ in rollouts]
    assert hits == [(1, 0), (2, 96)] * 3 + [(3, 96)], printed
    assert sum("tiger" in text for *_, text in rollouts) > len(rollouts) / 2, printed
