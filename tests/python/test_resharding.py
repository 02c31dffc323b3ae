"""FSDP on four ranks publishes, and tensor parallelism on two reads, over two mounts."""

import pytest
import torch
import torch._dynamo  # this and the checkpoints would take each forked rank seconds to import
import torch.distributed as dist
import torch.distributed.checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tensorfs
from tensorfs.torch import get_state_dict, iter_state_dict, put_state_dict, share_state_dict

TOKENS = torch.arange(5)


def make_model(seed):
    """Four divides none of the sizes, and one rank gets nothing of a size of five."""
    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Embedding(11, 5),
        torch.nn.Linear(5, 14),
        torch.nn.ReLU(),
        torch.nn.Linear(14, 5),
        torch.nn.Linear(5, 11, bias=False),
    )
    model[4].weight = model[0].weight
    model.register_buffer("plain", torch.rand(3))
    return model


def train(model):
    model(TOKENS).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    return model


def join(node, job, rank, shape):
    size = torch.Size(shape).numel()
    dist.init_process_group("gloo", f"tensorfs://{node / job}", rank=rank, world_size=size)
    return tensorfs.connect(node), init_device_mesh("cpu", shape)


def as_lists(state):
    return {
        k: (v.full_tensor() if isinstance(v, DTensor) else v).tolist() for k, v in state.items()
    }


def test_fsdp_on_four_ranks_feeds_tensor_parallelism_on_two(pair, step, fork):
    def trainer(rank):
        fs, mesh = join(pair[rank % 2], "trainers", rank, (4,))
        state = train(fully_shard(make_model(1), mesh=mesh)).state_dict()
        assert put_state_dict(fs, step, state) == 1
        return as_lists(state)

    def server(rank):
        fs, mesh = join(pair[rank], "servers", rank, (2,))
        plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
        model = parallelize_module(make_model(2), mesh, plan)
        get_state_dict(fs, step, out=model.state_dict())
        assert model[3].weight.to_local().shape == (5, 7)
        return as_lists(model.state_dict()), model(TOKENS).tolist()

    servers = [fork(server, rank) for rank in range(2)]
    trained, *_ = [each.result() for each in [fork(trainer, rank) for rank in range(4)]]

    fs, alone = tensorfs.connect(pair[0]), make_model(3)
    whole = get_state_dict(fs, step)
    assert as_lists(whole) == as_lists(dict(iter_state_dict(fs, step, budget=1))) == trained
    assert whole["4.weight"] is whole["0.weight"]
    assert not any(key.endswith("/4.weight") for key in fs.list(step))
    assert trained != as_lists(make_model(1).state_dict())
    alone.load_state_dict(whole)
    for each in servers:
        state, logits = each.result()
        assert state == trained
        torch.testing.assert_close(torch.tensor(logits), alone(TOKENS))


def test_any_placement_is_read_as_any_other(pair, step, fork):
    whole = torch.arange(7 * 5 * 3).reshape(7, 5, 3)
    kinds = [Replicate(), Shard(0), Shard(1), Shard(2)]
    placements = {f"{a}{b}": (a, b) for a in kinds for b in kinds}

    def exchange(rank):
        fs, mesh = join(pair[rank // 2], "mesh", rank, (2, 2))

        def spread(tensor, places):
            return distribute_tensor(tensor.clone(), mesh, places, src_data_rank=None)

        def read_every_way(step, **how):
            for places in placements.values():
                out = {name: spread(torch.zeros_like(whole), places) for name in placements}
                get_state_dict(fs, step, out=out, **how)
                expected = spread(whole, places).to_local()
                assert all(torch.equal(got.to_local(), expected) for got in out.values()), places

        state = {name: spread(whole, each) for name, each in placements.items()}
        put_state_dict(fs, step, state)
        read_every_way(step)
        with share_state_dict(fs, f"{step}-shared", state):
            read_every_way(f"{step}-shared", budget=65536)
            dist.barrier()
        if rank == 0:
            with pytest.raises(ValueError, match="shards do not make up its shape"):
                for each in 0, 1:
                    put_state_dict(fs, "few", {"w": spread(whole, kinds[1:3])}, each, 2)

    for each in [fork(exchange, rank) for rank in range(4)]:
        each.result()
    fs = tensorfs.connect(pair[0])
    stored = sum(fs.stat(step, key).nbytes for key in fs.list(step) if key.count("/") > 1)
    assert stored == len(placements) * whole.nbytes
