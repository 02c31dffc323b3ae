"""FSDP on four ranks publishes, and tensor parallelism on two reads, over two mounts."""

import random

import pytest
import torch
import torch._dynamo  # this and the checkpoints would take each forked rank seconds to import
import torch.distributed as dist
import torch.distributed.checkpoint
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard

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
        get_state_dict(fs, step, out=model)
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


def test_a_strided_shard_is_right_and_a_false_account_is_refused(pair, step, fork):
    def exchange(rank):
        fs, mesh = join(pair[rank], "strided", rank, (2,))

        def spread(local, place):
            return DTensor.from_local(local, mesh, [place], shape=(8,), stride=(1,))

        fused = _StridedShard(0, split_factor=2)
        own = torch.tensor([[1.0, 2, 5, 6], [3.0, 4, 7, 8]][rank])
        put_state_dict(fs, step, {"w": spread(own, fused)})
        assert get_state_dict(fs, step)["w"].tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
        out = torch.nn.Parameter(spread(torch.zeros(4), fused))
        loss = out.square()
        get_state_dict(fs, step, out={"w": out.detach()})
        assert torch.equal(out.to_local(), own)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward(out.detach())
        with pytest.raises(ValueError, match=r"'w': its placements give .*\[4\], but .*\[3\]"):
            put_state_dict(fs, step, {"w": spread(own[:3], Shard(0))})
        with pytest.raises(TypeError, match="'w': it is placed as Partial"):
            put_state_dict(fs, step, {"w": spread(torch.ones(8), Partial())})
        try:
            put_state_dict(fs, step, {"w": spread(torch.ones(8) * rank, Replicate())})
        except ValueError as error:
            return str(error)
        finally:
            dist.barrier()
        return ""

    errors = [each.result() for each in [fork(exchange, rank) for rank in range(2)]]
    assert any("ranks 0 and 1 give different values" in error for error in errors)


def test_a_sharded_trainer_sends_a_sharded_server_only_what_changed(pair, step, fork):
    old = torch.arange(1024 * 1024, dtype=torch.int32).reshape(1024, 1024)

    def exchange(rank):
        trainer, mesh = join(pair[0], "deltas", rank, (2,))
        server, sent = tensorfs.connect(pair[1]), []
        for whole in old, old + (old % 100 == 0), old + (old % 50 == 0):
            rows, columns = (
                distribute_tensor(whole, mesh, [Shard(dim)], src_data_rank=None) for dim in (0, 1)
            )
            before, out = pair[0].metric("tensorfs_sent_bytes_total"), torch.zeros_like(columns)
            version = put_state_dict(trainer, step, {"w": rows}, delta=True)
            get_state_dict(server, step, out={"w": out}, after=version - 1)
            assert torch.equal(out.to_local(), columns.to_local())
            dist.barrier()
            sent.append((pair[0].metric("tensorfs_sent_bytes_total") - before) / whole.nbytes)
            dist.barrier()
        assert sent[0] >= 1 and max(sent[1:]) < 0.025

    for each in [fork(exchange, rank) for rank in range(2)]:
        each.result()


def random_placement(draw, dimensions):
    dim = draw.randrange(dimensions)
    strided = _StridedShard(dim, split_factor=draw.choice([2, 2, 3]))
    return draw.choice([Replicate(), Shard(dim), Shard(dim), strided, strided])


def can_be_gathered(tensor):
    """full_tensor() may not undo distribute_tensor() if a strided shard cuts a shard again."""
    first, *rest = tensor.placements
    return first.is_replicate() or not any(
        isinstance(each, _StridedShard) and each.dim == first.dim for each in rest
    )


def test_seeded_meshes_placements_and_shapes_agree_with_full_tensor(pair, step, fork):
    def exchange(rank):
        fs, line = join(pair[rank % 2], "seeded", rank, (4,))
        meshes = [line, init_device_mesh("cpu", (2, 2)), init_device_mesh("cpu", (1, 4))]
        meshes.append(DeviceMesh("cpu", [[0, 2], [1, 3]]))
        draw, wholes, state, out = random.Random(0), {}, {}, {}

        def spread(tensor):
            mesh = draw.choice(meshes)
            places = [random_placement(draw, tensor.ndim) for _ in range(mesh.ndim)]
            return distribute_tensor(tensor.clone(), mesh, places, src_data_rank=None)

        for name in map(str, range(60)):
            shape = torch.Size(draw.randint(1, 13) for _ in range(draw.randint(1, 3)))
            wholes[name] = torch.arange(1, shape.numel() + 1).reshape(shape)
            state[name], out[name] = spread(wholes[name]), spread(wholes[name] * 0)
        put_state_dict(fs, step, state, verify=True)
        got = get_state_dict(fs, step)
        get_state_dict(fs, step, out=out)
        for name, whole in wholes.items():
            about = whole.shape, state[name].placements, out[name].placements
            assert torch.equal(got[name], whole), about
            expected = distribute_tensor(
                whole, out[name].device_mesh, out[name].placements, src_data_rank=None
            )
            assert torch.equal(out[name].to_local(), expected.to_local()), about
            for tensor in filter(can_be_gathered, [state[name], out[name]]):
                assert torch.equal(tensor.full_tensor(), got[name]), about

    for each in [fork(exchange, rank) for rank in range(4)]:
        each.result()
