/* Well-formed views, keys and messages, from which the fuzz targets build their seeds. */
#include "tests/fuzz/samples.h"

#include <stdio.h>

#include "cluster/topology/topology.h"
#include "fs/rendezvous/rendezvous.h"

#define CPU_OF(task) "/job:worker/replica:0/task:" #task "/device:CPU:0"

uint64_t sample_incarnation(unsigned node)
{
	return (uint64_t)(node % SAMPLE_NODES + 1) << 32;
}

const char *sample_key(unsigned key)
{
	static const char *const keys[SAMPLE_KEYS] = {
		"a",
		"b",
		"c",
		"d",
		CPU_OF(0) ";*;" CPU_OF(2) ";out;0:0",
		CPU_OF(2) ";*;" CPU_OF(0) ";in;0:0",
	};

	return keys[key % SAMPLE_KEYS];
}

static void add_member(struct tfs_view *view, unsigned node)
{
	struct tfs_member member = { .incarnation = sample_incarnation(node),
				     .is_lead = node == SAMPLE_LEAD };
	struct tfs_host host = {
		.network = "hall,rack",
		.nic_count = 1,
		.nics = { { .name = "eth0", .speed_mbps = 1000 } },
		.gpu_count = node,
		.gpus = { { .uuid = { 1 }, .name = "one" }, { .uuid = { 2 }, .name = "two" } },
	};
	struct tfs_buf description = { 0 };

	snprintf(member.name, sizeof(member.name), "n%u", node);
	snprintf(member.task, sizeof(member.task), "worker:%u", node);
	snprintf(member.address, sizeof(member.address), "127.0.0.1:%u", node + 1);
	snprintf(host.boot_id, sizeof(host.boot_id), "boot%u", node);
	tfs_member_describe(&member, &host, &description);
	tfs_view_add(view, &member);
	tfs_buf_finish(&description);
}

struct tfs_view sample_view(uint64_t number)
{
	struct tfs_view view = { .number = number };

	for (unsigned node = 0; node < SAMPLE_NODES; node++)
		add_member(&view, node);
	tfs_topology_number(&view, SAMPLE_NODES);
	return view;
}

struct tfs_meta sample_meta(uint64_t size)
{
	return (struct tfs_meta){
		.desc = { .size = size, .dtype = TENSORFS_UINT8, .rank = 1, .shape = { size } },
		.owner = sample_incarnation(SAMPLE_PEER),
		.space = TENSORFS_HOST,
		.mode = 0644,
	};
}

void sample_message(struct tfs_message message, unsigned key, uint64_t size, struct tfs_buf *out)
{
	static const char zeros[TFS_INLINE_MAX];
	const struct tfs_meta facts = sample_meta(size);
	struct tfs_buf meta = { 0 }, holders = { 0 }, record = { 0 };

	tfs_meta_encode(&facts, &meta);
	tfs_put_u64(&holders, facts.owner);
	message.step = SAMPLE_STEP;
	message.key = sample_key(key);
	message.flags |= tfs_key_is_edge(message.key) ? TFS_MF_EDGE : 0;
	message.meta = tfs_buf_bytes(&meta);
	message.holders = tfs_buf_bytes(&holders);
	if (!message.id)
		message.id = facts.owner + 1 + key;
	if (message.type == TFS_MSG_UPDATE) {
		message.update_kind = (key + (size > sizeof(zeros))) % TFS_UPDATE_KINDS;
		message.operand = message.expected = (struct tfs_bytes){ "1", 1 };
	} else if (message.type == TFS_MSG_LOCK) {
		tfs_lock_encode(&(struct tfs_lock){ 0, size, TFS_LOCK_EXCLUSIVE }, &record);
		message.operand = tfs_buf_bytes(&record);
	} else if (message.type == TFS_MSG_STEP) {
		tfs_step_record_encode(&(struct tfs_step_record){ .is_made = true }, &record);
		message.step_record = tfs_buf_bytes(&record);
	} else if (size <= sizeof(zeros)) {
		message.data = (struct tfs_bytes){ zeros, size };
		message.flags |= TFS_MF_HAS_DATA;
	}
	tfs_message_encode(&message, out);
	tfs_buf_finish(&meta);
	tfs_buf_finish(&holders);
	tfs_buf_finish(&record);
}
