"""The backend, made by SGLang's factory, between SGLang's host pools. No SGLang server runs."""

import dataclasses
import hashlib
import sys

import pytest
import torch
from harness import PATIENCE_S, Cluster
from harness.deadline import deadline
from sglang.srt.mem_cache import device_pool_info as infos
from sglang.srt.mem_cache.hicache_storage import (
    HiCacheStorageConfig,
    PoolHitPolicy,
    PoolName,
    PoolTransfer,
)
from sglang.srt.mem_cache.memory_pool_host import LogicalHostPool
from sglang.srt.mem_cache.pool_host.mamba import MambaPoolHost
from sglang.srt.mem_cache.pool_host.mha import AsymmetricMHATokenToKVPoolHost, MHATokenToKVPoolHost
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost
from sglang.srt.mem_cache.storage import StorageBackendFactory

import tensorfs

PAGE, PAGES, LAYERS, HEADS = 4, 16, 3, 2
CPU = torch.device("cpu")
SIZES = {"device_capacity_tokens": PAGE * PAGES, "start_layer": 0, "end_layer": LAYERS}
HASHES = [hashlib.sha256(bytes([page])).hexdigest() for page in range(PAGES)]
KEYS = HASHES[:3]


def layers(*shape, dtype):
    tensors = tuple(torch.zeros(PAGE * PAGES, *shape, dtype=dtype) for _ in range(LAYERS))
    return tensors, torch.tensor([each.data_ptr() for each in tensors], dtype=torch.uint64)


def randomized(pool, *buffers):
    for buffer in buffers:
        buffer.copy_(torch.randn(buffer.shape))
    return pool


def mha(layout="page_first", dtype=torch.bfloat16, width=8, v_width=None):
    k, k_pointers = layers(HEADS, width, dtype=dtype)
    v, v_pointers = layers(HEADS, v_width or width, dtype=dtype)
    buffers = infos.KVBuffers(
        k=k, v=v, k_data_ptrs=k_pointers, v_data_ptrs=v_pointers, layout=infos.KVBufferLayout.NHD
    )
    geometry = {"head_num": HEADS, "head_dim": width, "v_head_dim": v_width or width}
    info = infos.MHABufferInfo(buffers=buffers, page_size=PAGE, dtype=dtype, device=CPU, **geometry)
    if v_width:
        return AsymmetricMHATokenToKVPoolHost(info, 2, 0, PAGE, layout, False, **SIZES)
    pool = MHATokenToKVPoolHost(info, 2, 0, PAGE, layout, False, **SIZES)
    return randomized(pool, pool.kv_buffer)


def mla(layout="page_first"):
    buffers, pointers = layers(1, 24, dtype=torch.bfloat16)
    info = infos.MLABufferInfo(
        buffers=buffers,
        data_ptrs=pointers,
        layer_indices=tuple(range(LAYERS)),
        device_layer_num=LAYERS,
        page_size=PAGE,
        kv_lora_rank=16,
        qk_rope_head_dim=8,
        kv_cache_dim=24,
        dtype=torch.bfloat16,
        device=CPU,
    )
    pool = MLATokenToKVPoolHost(info, 2, 0, PAGE, layout, False, target_layer_num=LAYERS, **SIZES)
    return randomized(pool, pool.kv_buffer)


def mamba():
    info = infos.MambaStateBufferInfo(
        temporal=torch.zeros(LAYERS, PAGES, 2, 4, 4),
        conv=(torch.zeros(LAYERS, PAGES, 6, 4, dtype=torch.bfloat16),),
    )
    pool = MambaPoolHost(info, 2, 0, device_capacity=PAGES, pin_memory=False, layout="page_first")
    return randomized(pool, pool.temporal_buffer, *pool.conv_buffer)


def backend(node, step, pool, settings=None, **changes):
    extra = {"backend_name": "tensorfs", "module_path": "tensorfs.sglang", "class_name": "Storage"}
    extra |= {"interface_v1": 1, "mount": node, "step": step, **(settings or {})}
    config = HiCacheStorageConfig(0, 2, 0, 1, 0, 1, False, False, True, "org/model")
    config = dataclasses.replace(config, extra_config=extra, **changes)
    storage = StorageBackendFactory.create_backend("dynamic", config, pool)
    storage.register_mem_pool_host(pool)
    return storage


def slots(*pages):
    return torch.cat([torch.arange(page * PAGE, (page + 1) * PAGE) for page in pages])


def contents(pool, *pages):
    starts = [page * pool.page_size for page in pages]
    return [pool.get_data_page(start).view(torch.uint8).numpy().tobytes() for start in starts]


@pytest.fixture(scope="module")
def pair():
    with Cluster(mounted=False) as nodes:
        yield nodes.add(), nodes.add()


@pytest.mark.parametrize(
    ("make", "layout"),
    [(mha, each) for each in ("layer_first", "page_first", "page_first_direct", "page_head")]
    + [(mla, each) for each in ("layer_first", "page_first", "page_first_direct")],
)
def test_pages_cross_to_another_nodes_pool(pair, step, make, layout):
    source, target = make(layout), make(layout)
    writer, reader = backend(pair[0], step, source), backend(pair[1], step, target)
    others = contents(target, 0, 1, 3, 4, 6, 8)
    assert reader.batch_exists(KEYS) == 0
    assert writer.batch_set_v1(KEYS, slots(3, 0, 9)) == [True] * 3
    assert reader.batch_exists(HASHES) == 3
    assert reader.batch_get_v1(HASHES[:4], slots(7, 2, 5, 1)) == [True, True, True, False]
    assert contents(target, 7, 2, 5) == contents(source, 3, 0, 9)
    assert contents(target, 0, 1, 3, 4, 6, 8) == others


def test_zeroed_and_removed_pages_change_the_result(pair, step):
    source, target = mha(), mha()
    backend(pair[0], step, source).batch_set_v1(KEYS, slots(0, 1, 2))
    fs, reader = tensorfs.connect(pair[0]), backend(pair[1], step, target)
    names = {name.rpartition("/")[2]: name for name in fs.list(step)}
    fs.put(step, names[KEYS[0]], fs.get(step, names[KEYS[0]]).torch().zero_())
    fs.unlink(step, names[KEYS[1]])
    assert reader.batch_exists(KEYS) == 1
    assert reader.batch_get_v1(KEYS, slots(0, 1, 2)) == [True, False, True]
    assert not any(contents(target, 0)[0])
    assert contents(target, 2) == contents(source, 2)


def test_the_calls_that_copy_share_the_same_pages(pair, step):
    source, target = mha(), mha()
    writer, reader = backend(pair[0], step, source), backend(pair[1], step, target)
    assert writer.set(KEYS[0], source.get_data_page(0))
    assert writer.batch_set_v1(KEYS[1:2], slots(1)) == [True]
    assert reader.batch_get_v1(KEYS[:1], slots(5)) == [True]
    assert contents(target, 5) == contents(source, 0)
    pages = reader.batch_get(KEYS, [target.get_dummy_flat_data_page() for _ in KEYS])
    assert torch.equal(pages[1], source.get_data_page(PAGE))
    assert pages[2] is None and reader.get(KEYS[2]) is None and not reader.exists(KEYS[2])


def test_keys_cover_model_layout_dtype_and_rank(pair, step):
    def hits(pool=None, *settings, **changes):
        return backend(pair[1], step, pool or mha(), *settings, **changes).batch_exists(KEYS)

    backend(pair[0], step, mha()).batch_set_v1(KEYS, slots(0, 1, 2))
    assert hits() == hits(dp_rank=1) == 3
    assert hits(model_name="org-model") == hits(None, {"namespace": "v2"}) == 0
    assert hits(mha("layer_first")) == hits(mha(dtype=torch.float16)) == hits(mha(width=16)) == 0
    assert hits(tp_rank=1) == hits(tp_size=4) == hits(pp_rank=1) == hits(attn_cp_rank=1) == 0


@pytest.mark.parametrize(
    "name", [None, "../..", "/a//b/", "模型\0\n\udc80", "x" * 5000, "a;1;b;c;0:0"]
)
def test_any_model_name_is_a_key(pair, step, name):
    assert all(backend(pair[0], step, mha(), model_name=name).batch_set_v1(KEYS, slots(0, 1, 2)))
    assert backend(pair[1], step, mha(), model_name=name).batch_exists(KEYS) == 3


def hybrid(node, step, rank=0):
    storage = backend(node, step, mla(), is_mla_model=True, tp_rank=rank)
    storage.register_mem_host_pool_v2(mamba(), PoolName.MAMBA)
    storage.register_mem_host_pool_v2(mla(), PoolName.INDEXER)
    return storage


def test_a_hybrid_prefix_ends_where_every_pool_has_its_pages(pair, step):
    writer, reader = hybrid(pair[0], step), hybrid(pair[1], step)
    writer.batch_set_v1(HASHES[:6], slots(*range(6)))
    states = PoolTransfer(PoolName.MAMBA, torch.tensor([4, 5, 6]), keys=HASHES[1:6:2])
    index = PoolTransfer(PoolName.INDEXER, slots(*range(5)), keys=HASHES[:5])
    assert writer.batch_set_v2([states, index]) == {"mamba": [True] * 3, "indexer": [True] * 5}

    last = PoolTransfer(PoolName.MAMBA, keys=["any"], hit_policy=PoolHitPolicy.TRAILING_PAGES)
    found = reader.batch_exists_v2(HASHES, [last, PoolTransfer(PoolName.INDEXER)])
    assert (found.kv_hit_pages, found.restorable_prefix_pages) == (4, [2, 4])
    assert found.extra_pool_hit_pages == {"kv": 6, "mamba": 6, "indexer": 5}
    wanted = PoolTransfer(PoolName.MAMBA, torch.tensor([0, 1]), keys=HASHES[3:5])
    assert reader.batch_get_v2([wanted]) == {"mamba": [True, False]}
    source, target = (each.registered_pools["mamba"] for each in (writer, reader))
    assert contents(target, 0) == contents(source, 5)

    # MLA's pages are the same on every rank, and Mamba's states are not.
    other = hybrid(pair[1], step, rank=1)
    assert other.batch_exists_v2(HASHES, [PoolTransfer(PoolName.INDEXER)]).kv_hit_pages == 5
    assert other.batch_exists_v2(HASHES, [last]).kv_hit_pages == 0


def test_a_pool_without_bytes_stores_its_marks(pair, step):
    writer, reader = (backend(node, step, LogicalHostPool(PAGE * PAGES, PAGE)) for node in pair)
    assert writer.batch_set_v1(KEYS[:2], slots(0, 1)) == [True] * 2
    assert reader.batch_get_v1(KEYS, slots(0, 1, 2)) == [True, True, False]


def test_clearing_leaves_other_models(pair, step):
    ours, theirs = (backend(pair[0], step, mha(), model_name=name) for name in "ab")
    for storage in ours, theirs:
        storage.batch_set_v1(KEYS, slots(0, 1, 2))
    ours.clear()
    assert (ours.batch_exists(KEYS), theirs.batch_exists(KEYS)) == (0, 3)


def test_a_removed_step_becomes_a_cache_again(pair, step):
    storage, fs = backend(pair[0], step, mha()), tensorfs.connect(pair[0])
    fs.remove(step)
    assert storage.batch_set_v1(KEYS, slots(0, 1, 2)) == [True] * 3
    assert fs.configure(step)["cache"]


def test_a_small_pool_evicts_and_a_full_one_misses(cluster, step, caplog):
    [node] = cluster(1, "--host-memory", "8M", mounted=False)
    pool, everything = mha(width=8192), slots(*range(PAGES))
    storage, expected = backend(node, step, pool), contents(pool, *range(PAGES))
    assert sum(map(len, expected)) == 12 << 20
    assert storage.batch_set_v1(HASHES, everything) == [True] * PAGES
    pool.kv_buffer.zero_()
    loaded = storage.batch_get_v1(HASHES, everything)
    assert 0 < sum(loaded) < PAGES
    assert [a == b for a, b in zip(contents(pool, *range(PAGES)), expected, strict=True)] == loaded

    tensorfs.connect(node).put("weights", "w", bytes((8 << 20) - (256 << 10)))
    assert storage.batch_set_v1(KEYS, slots(0, 1, 2)) == [False] * 3
    assert "the cache misses" in caplog.text


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize("whose", ["the holder", "its own"])
def test_a_failed_node_is_a_miss(cluster, step, fault, whose):
    a, b = cluster(2, mounted=False)
    backend(b, step, mha()).batch_set_v1(KEYS, slots(0, 1, 2))
    reader = backend(a, step, mha(), {"timeout": 0.5})
    getattr(b if whose == "the holder" else a, fault)()
    with deadline(PATIENCE_S / 4):
        assert reader.batch_get_v1(KEYS, slots(0, 1, 2)) == [False] * 3
        assert reader.batch_exists(HASHES[3:]) == 0
        stored = reader.batch_set_v1(HASHES[3:], slots(*range(3, PAGES)))
    assert whose == "the holder" or not any(stored)


def test_a_restarted_node_is_used_again(cluster, step):
    [node] = cluster(1, mounted=False)
    storage = backend(node, step, mha())
    node.kill()
    assert storage.batch_exists(KEYS) == 0
    node.start()
    assert storage.batch_set_v1(KEYS, slots(0, 1, 2)) == [True] * 3
    assert storage.batch_exists(KEYS) == 3


def test_what_cannot_work_is_refused_at_the_start(pair, step, tmp_path):
    with pytest.raises(tensorfs.InvalidError, match="cannot store a Asymmetric"):
        backend(pair[0], step, mha(v_width=16))
    with pytest.raises(tensorfs.InvalidError, match="timeout=0"):
        backend(pair[0], step, mha(), {"timeout": 0})
    with pytest.raises(tensorfs.InvalidError, match="is it 'namespace'"):
        backend(pair[0], step, mha(), {"namspace": "v2"})
    with pytest.raises(tensorfs.NotMountedError):
        backend(tmp_path / "nowhere", step, mha())


def test_an_sglang_that_lacks_a_part_is_told_which_versions_work(pair, step, monkeypatch):
    monkeypatch.delattr("sglang.srt.mem_cache.hicache_storage.l3_page_span")
    monkeypatch.delitem(sys.modules, "tensorfs.sglang", raising=False)
    with pytest.raises(ImportError, match=r"works with sglang 1\.0\.1, and this is .*l3_page_span"):
        backend(pair[0], step, mha())
