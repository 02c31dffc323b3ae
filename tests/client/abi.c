/* Programs that were built against ABI version 1 depend on every number here. */
#include <tensorfs/group.h>
#include <tensorfs/ioctl.h>
#include <tensorfs/tensorfs.h>

#include "tests/fixtures/unit.h"

#define assert_size(type, size) assert_int_equal(sizeof(struct tensorfs_##type), size)
#define assert_offset(type, member, offset) \
	assert_int_equal(offsetof(struct tensorfs_##type, member), offset)

static void tensors_and_calls_keep_their_layout(void **state)
{
	assert_size(desc, 272);
	assert_offset(desc, size, 0);
	assert_offset(desc, dtype, 8);
	assert_offset(desc, rank, 12);
	assert_offset(desc, flags, 14);
	assert_offset(desc, shape, 16);

	assert_size(entry, 336);
	assert_offset(entry, status, 0);
	assert_offset(entry, space, 4);
	assert_offset(entry, handle, 8);
	assert_offset(entry, pointer, 16);
	assert_offset(entry, key_offset, 24);
	assert_offset(entry, key_length, 28);
	assert_offset(entry, transport, 32);
	assert_offset(entry, data_offset, 36);
	assert_offset(entry, data_length, 40);
	assert_offset(entry, head_length, 44);
	assert_offset(entry, id, 48);
	assert_offset(entry, written_mib, 56);
	assert_offset(entry, desc, 64);

	assert_size(range, 32);
	assert_offset(range, stop, 8);
	assert_offset(range, step, 16);
	assert_offset(range, kind, 24);

	assert_size(terms, 320);
	assert_offset(terms, timeout_ms, 0);
	assert_offset(terms, ttl_ms, 8);
	assert_offset(terms, flags, 16);
	assert_offset(terms, token, 20);
	assert_offset(terms, budget, 24);
	assert_offset(terms, step, 64);

	assert_size(call, 3752);
	assert_offset(call, abi_version, 0);
	assert_offset(call, client, 8);
	assert_offset(call, terms, 16);
	assert_offset(call, entry, 336);
	assert_offset(call, key, 672);
	assert_offset(call, message, 1704);
}

static void batches_and_notes_keep_their_layout(void **state)
{
	assert_size(info, 1680);
	assert_offset(info, abi_version, 0);
	assert_offset(info, pid, 4);
	assert_offset(info, incarnation, 8);
	assert_offset(info, node, 16);
	assert_offset(info, socket, 80);
	assert_offset(info, gpu_count, 1104);
	assert_offset(info, spin_us, 1108);
	assert_offset(info, features, 1112);
	assert_offset(info, gpus, 1168);

	assert_size(batch, 2400);
	assert_offset(batch, state, 0);
	assert_offset(batch, op, 4);
	assert_offset(batch, count, 8);
	assert_offset(batch, notify, 12);
	assert_offset(batch, status, 16);
	assert_offset(batch, terms, 32);
	assert_offset(batch, message, 352);

	assert_size(submit, 24);
	assert_offset(submit, client, 8);
	assert_offset(submit, offset, 16);

	assert_size(stop, 2064);
	assert_offset(stop, message, 16);

	assert_size(note, 64);
	assert_offset(note, type, 0);
	assert_offset(note, status, 4);
	assert_offset(note, space, 8);
	assert_offset(note, id, 16);
	assert_offset(note, offset, 24);
	assert_offset(note, size, 32);
	assert_offset(note, view_base, 40);
	assert_offset(note, fill_base, 48);

	assert_size(span, 32);
	assert_offset(span, rank, 4);
	assert_offset(span, offset, 8);
	assert_offset(span, size, 16);
	assert_offset(span, pointer, 24);
	assert_size(axis, 16);
	assert_offset(axis, stride, 8);
}

static void library_structures_keep_their_layout(void **state)
{
	assert_size(tensor, 336);
	assert_offset(tensor, device, 8);
	assert_offset(tensor, transport, 12);
	assert_offset(tensor, handle, 16);
	assert_offset(tensor, id, 24);
	assert_offset(tensor, index, 32);
	assert_offset(tensor, strides, 40);
	assert_offset(tensor, blocks, 48);
	assert_offset(tensor, desc, 64);

	assert_size(options, 96);
	assert_offset(options, ttl_ms, 8);
	assert_offset(options, device, 16);
	assert_offset(options, flags, 20);
	assert_offset(options, stream, 24);
	assert_offset(options, poll, 32);
	assert_offset(options, context, 40);
	assert_offset(options, budget, 48);

	assert_size(index, 16);
	assert_offset(index, count, 8);
	assert_size(blocks, 24);
	assert_offset(blocks, ids, 8);
	assert_offset(blocks, count, 16);
	assert_size(shard, 24);
	assert_offset(shard, size, 4);
	assert_offset(shard, shape, 8);
	assert_offset(shard, offsets, 16);

	assert_size(item, 352);
	assert_offset(item, status, 8);
	assert_offset(item, tensor, 16);
}

static void ioctls_keep_their_numbers(void **state)
{
	assert_int_equal(TENSORFS_IOC_ALLOC, 0xcea8d701);
	assert_int_equal(TENSORFS_IOC_PUBLISH, 0xcea8d702);
	assert_int_equal(TENSORFS_IOC_VIEW, 0xcea8d703);
	assert_int_equal(TENSORFS_IOC_RECV, 0xcea8d704);
	assert_int_equal(TENSORFS_IOC_STAT, 0xcea8d705);
	assert_int_equal(TENSORFS_IOC_RELEASE, 0xcea8d706);
	assert_int_equal(TENSORFS_IOC_UNLINK, 0xcea8d707);
	assert_int_equal(TENSORFS_IOC_ABORT, 0xcea8d708);
	assert_int_equal(TENSORFS_IOC_REMOVE, 0xcea8d709);
	assert_int_equal(TENSORFS_IOC_WAIT, 0xcea8d70a);
	assert_int_equal(TENSORFS_IOC_RESERVE, 0xcea8d70b);
	assert_int_equal(TENSORFS_IOC_LIST, 0xcea8d70c);
	assert_int_equal(TENSORFS_IOC_ADD, 0xcea8d70d);
	assert_int_equal(TENSORFS_IOC_APPEND, 0xcea8d70e);
	assert_int_equal(TENSORFS_IOC_COMPARE_SET, 0xcea8d70f);
	assert_int_equal(TENSORFS_IOC_INFO, 0x8690d780);
	assert_int_equal(TENSORFS_IOC_BATCH, 0x4018d781);
	assert_int_equal(TENSORFS_IOC_STOP, 0xc810d782);
	assert_int_equal(TENSORFS_IOC_DESCRIBE, 0xcea8d783);
	assert_int_equal(TENSORFS_IOC_POINTER, 0xcea8d784);
}

static void flags_and_kinds_keep_their_numbers(void **state)
{
	assert_int_equal(TENSORFS_NO_WAIT, 0x1);
	assert_int_equal(TENSORFS_EXCLUSIVE, 0x2);
	assert_int_equal(TENSORFS_WAIT_FOR_ROOM, 0x4);
	assert_int_equal(TENSORFS_EDGE_ONLY, 0x8);
	assert_int_equal(TENSORFS_CHANGED, 0x10);
	assert_int_equal(TENSORFS_TIED, 0x20);
	assert_int_equal(TENSORFS_KEEP, 0x40);
	assert_int_equal(TENSORFS_MATCH, 0x100);
	assert_int_equal(TENSORFS_NO_GPU_SPARE, 0x200);
	assert_int_equal(TENSORFS_OWN_ON_GPU, 0x400);
	assert_int_equal(TENSORFS_SKIP_MISSING, 0x800);
	assert_int_equal(TENSORFS_SKIP_EXISTING, 0x1000);
	assert_int_equal(TENSORFS_LEASE, 0x2000);
	assert_int_equal(TENSORFS_MUST_FIT, 0x8000);
	assert_int_equal(TENSORFS_CONSUME, 0x10000);
	assert_int_equal(TENSORFS_ALL_OR_NONE, 0x20000);
	assert_int_equal(TENSORFS_ALL_STREAMS, 0x40000);

	assert_int_equal(TENSORFS_STACKED, 0x2);
	assert_int_equal(TENSORFS_HAS_TOKENS, 0x1);
	assert_int_equal(TENSORFS_HAS_MUST_FIT, 0x8);
	assert_int_equal(TENSORFS_HAS_CACHES, 0x2);
	assert_int_equal(TENSORFS_NOTE_MOVED, 8);
	assert_int_equal(TENSORFS_NOTE_READ, 71);
	assert_int_equal(TENSORFS_NOTE_WRITE, 72);
	assert_int_equal(TENSORFS_SPANS_SIZE_MAX, 32768);
	assert_int_equal(TENSORFS_BUDGET_MIN, 65536);

	assert_int_equal(TENSORFS_OP_TRIM, 20);
	assert_int_equal(TENSORFS_OP_SHARE, 21);
	assert_int_equal(TENSORFS_OP_WITHDRAW, 22);
	assert_int_equal(TENSORFS_OP_KEEP, 23);
	assert_int_equal(TENSORFS_OP_COPY_IN, 24);
	assert_int_equal(TENSORFS_OP_CONFIGURE, 25);
	assert_int_equal(TENSORFS_OP_PUT, 64);
	assert_int_equal(TENSORFS_OP_GET, 65);
	assert_int_equal(TENSORFS_OP_CLONE, 66);
	assert_int_equal(TENSORFS_SLICE, 0);
	assert_int_equal(TENSORFS_POSITION, 1);
	assert_int_equal(TENSORFS_ELLIPSIS, 2);
	assert_int_equal(TENSORFS_NEW_AXIS, 3);
	assert_int_equal(TENSORFS_SUM, 0);
	assert_int_equal(TENSORFS_MIN, 1);
	assert_int_equal(TENSORFS_MAX, 2);
	assert_int_equal(TENSORFS_PRIVATE, UINT64_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(tensors_and_calls_keep_their_layout),
		cmocka_unit_test(batches_and_notes_keep_their_layout),
		cmocka_unit_test(library_structures_keep_their_layout),
		cmocka_unit_test(ioctls_keep_their_numbers),
		cmocka_unit_test(flags_and_kinds_keep_their_numbers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
