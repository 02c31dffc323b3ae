"""Weight sync between two nodes, with random tensors of the shapes of GPT-2's."""

import pytest
import torch
from harness import devices
from harness.devices import SideStream

import tensorfs
from tensorfs.torch import get_state_dict, put_state_dict, share_state_dict, view_state_dict

WIDTH, LAYERS, WORDS, POSITIONS = 768, 12, 50257, 1024
PARAMETERS = 124_439_808
VERSIONS = [1, 2, 3]
BY_TCP = 'tensorfs_received_bytes_total{transport="tcp"}'


def gpt2_shapes():
    weights = {"ln_f": (WIDTH,)}
    for layer in range(LAYERS):
        weights |= {
            f"h.{layer}.ln_1": (WIDTH,),
            f"h.{layer}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"h.{layer}.attn.c_proj": (WIDTH, WIDTH),
            f"h.{layer}.ln_2": (WIDTH,),
            f"h.{layer}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"h.{layer}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    return {
        "wte.weight": (WORDS, WIDTH),
        "wpe.weight": (POSITIONS, WIDTH),
        **{f"{name}.weight": shape for name, shape in weights.items()},
        **{f"{name}.bias": shape[-1:] for name, shape in weights.items()},
    }


def gpt2_state(make, device):
    state = {name: make(shape, device=device) for name, shape in gpt2_shapes().items()}
    assert sum(tensor.numel() for tensor in state.values()) == PARAMETERS
    return state | {"lm_head.weight": state["wte.weight"]}


def differing(state, expected):
    return [name for name, each in expected.items() if not state[name].to(each.device).equal(each)]


def sync_weights(nodes, trainer_device, server_device):
    """Returns the share of the weights that came by TCP."""
    trained, served = gpt2_state(torch.rand, trainer_device), gpt2_state(torch.zeros, server_device)
    training, serving = SideStream(trainer_device), SideStream(server_device)
    with tensorfs.connect(nodes[0]) as trainer, tensorfs.connect(nodes[1]) as server:
        for version in VERSIONS:
            with training.current():
                training.delay()
                for tensor in trained.values():
                    tensor.add_(1)
                assert put_state_dict(trainer, "weights", trained) == version
            with serving.current():
                serving.delay()
                served["wpe.weight"].zero_()
                got = get_state_dict(server, "weights", out=served, after=version - 1)
            serving.finish()
            assert got.version == version and not differing(served, trained)
        received = nodes[1].metric("tensorfs_received_bytes_total")
        assert received / (4 * PARAMETERS) == pytest.approx(len(VERSIONS), abs=0.01)
        share = nodes[1].metric(BY_TCP) / received

        viewed = view_state_dict(server, "weights", device=server_device)
        assert {str(tensor.device) for tensor in viewed.values()} == {server_device}
        assert viewed["lm_head.weight"].data_ptr() == viewed["wte.weight"].data_ptr()
        assert not differing(viewed, trained)

        with training.current():
            training.delay()
            for tensor in trained.values():
                tensor.add_(1)
            in_place = share_state_dict(trainer, "weights", trained)
        with in_place, serving.current():
            serving.delay()
            served["wpe.weight"].zero_()
            get_state_dict(server, "weights", out=served, after=VERSIONS[-1], budget=64 << 20)
        serving.finish()
        assert not differing(served, trained)
    return share


@pytest.mark.parametrize("device", devices.DEVICES)
def test_every_version_arrives_over_tcp(device, cluster):
    devices.require(device)
    nodes = cluster(2, "--transport", "tcp", *devices.node_flags(device), mounted=False)
    assert sync_weights(nodes, device, device) > 0.99


@pytest.mark.gpu
def test_every_version_arrives_over_nccl_or_rdma(cluster, request):
    devices.require("cuda:0")
    request.getfixturevalue("driver").require_nccl()
    gpus = ["cuda:0", "cuda:1" if torch.cuda.device_count() > 1 else "cuda:0"]
    # NCCL is not forced, since a state dict's manifest is in host memory.
    nodes = cluster(0, env={"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}, mounted=False)
    for number, gpu in enumerate(gpus):
        # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
        env = {"NCCL_HOSTID": f"tensorfs-test-{number}"} if gpus[0] == gpus[1] else {}
        nodes.add(*devices.node_flags(gpu), env=env)
    assert sync_weights(nodes, *gpus) < 0.01, nodes[1].sys("events")
