"""State dicts that cross the wire as what has changed."""

import json

import pytest
import torch
from test_state_dict import filled, versions_kept

import tensorfs
from tensorfs.torch import get_state_dict, iter_state_dict, put_state_dict, view_state_dict

SENT = "tensorfs_sent_bytes_total"


def weights(version):
    """Each version differs from the last in 1% of its elements."""
    draw = torch.Generator().manual_seed(0)
    bits = torch.randint(0, 1 << 14, (2, 512, 1024), generator=draw, dtype=torch.int16)
    for _ in range(version):
        bits += torch.rand(bits.shape, generator=draw) < 0.01
    return dict(zip("ab", bits.view(torch.bfloat16), strict=True))


READS = {
    "new": get_state_dict,
    "views": view_state_dict,
    "items": lambda fs, step: dict(iter_state_dict(fs, step)),
    "out": lambda fs, step: get_state_dict(fs, step, out=weights(0)),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("parts", [["ab"], ["a", "b"]])
def test_only_what_changed_is_sent_and_two_versions_stay(pair, step, read, parts):
    trainer, server = map(tensorfs.connect, pair)
    for version in 1, 2, 3, 5, 6, 7:
        state, before = weights(version), pair[0].metric(SENT)
        for rank, names in enumerate(parts):
            own = {name: state[name] for name in names}
            put_state_dict(trainer, step, own, rank, len(parts), version=version, delta=True)
        if version == 5:
            continue
        torch.testing.assert_close(dict(READS[read](server, step)), state, rtol=0, atol=0)
        share = (pair[0].metric(SENT) - before) / (2 * state["a"].nbytes)
        assert share >= 1 if version in (1, 6) else share < 0.025
    assert versions_kept(trainer, step) == {"v6", "v7"}
    assert json.loads(bytes(server.get(step, "manifest")))["format"] == 1


def test_a_version_that_is_read_keeps_its_base(pair, step):
    trainer, server = map(tensorfs.connect, pair)
    for version in 1, 2:
        put_state_dict(trainer, step, filled(version), delta=True)
    items = iter_state_dict(server, step)
    for version in 3, 4, 5:
        put_state_dict(trainer, step, filled(version), delta=True)
    assert versions_kept(trainer, step) == {"v1", "v2", "v4", "v5"}
    items.close()
    assert versions_kept(trainer, step) == {"v4", "v5"}
    put_state_dict(trainer, step, filled(6))
    assert versions_kept(trainer, step) == {"v6"}
