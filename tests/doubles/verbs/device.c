/* Devices with other limits, tables and faults than the real ones have. */
#include <endian.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "interposer.h"

#define ABSENT_QUEUE_PAIR 0xfffff0

/* A limited member of the default partition, an empty slot, and a full member of two others. */
static const uint16_t pkeys[] = { 0x7fff, 0, 0x8001, 0x8002 };

/* All the devices of a test have one provider. */
static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static bool has_failed(const struct ibv_context *context)
{
	static _Atomic uint64_t reads;

	return applies("failing", context) && reads++ >= number_setting("fail-after", 0);
}

/* A wrong key makes the real queue pair fail, and flush what follows, as any fault would. */
static int post_send(struct ibv_qp *qp, struct ibv_send_wr *chain, struct ibv_send_wr **refused)
{
	uint64_t count = 0, size = 0;

	for (struct ibv_send_wr *request = chain; request; request = request->next) {
		if (request->sg_list->length > number_setting("max-message", UINT64_MAX)) {
			fprintf(stderr, "verbs double: a READ exceeds the port's limit\n");
			abort();
		}
		if (has_failed(qp->context))
			request->wr.rdma.rkey = ~request->wr.rdma.rkey;
		count++;
		size += request->sg_list->length;
	}
	record("post %s %" PRIu64 " %" PRIu64 "\n", qp->context->device->name, size, count);
	return real_post_send(qp, chain, refused);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);

	if (context) {
		real_post_send = context->ops.post_send;
		context->ops.post_send = post_send;
	}
	return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	int error = REAL(ibv_query_device)(context, device_attr);

	if (!error)
		device_attr->max_mr_size = number_setting("max-region", device_attr->max_mr_size);
	return error;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
		   struct _compat_ibv_port_attr *port_attr)
{
	struct ibv_port_attr *port = (struct ibv_port_attr *)port_attr;
	int error = REAL(ibv_query_port)(context, port_num, port_attr);

	if (error)
		return error;
	port->max_msg_sz = (uint32_t)number_setting("max-message", port->max_msg_sz);
	if (applies("down", context))
		port->state = IBV_PORT_DOWN;
	if (applies("partitioned", context))
		port->pkey_tbl_len = sizeof(pkeys) / sizeof(pkeys[0]);
	return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	if (!applies("partitioned", context))
		return REAL(ibv_query_pkey)(context, port_num, index, pkey);
	*pkey = htobe16(pkeys[index]);
	return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	if (qp_init_attr->qp_type == IBV_QPT_RC && applies("no-rc", pd->context)) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	return REAL(ibv_create_qp)(pd, qp_init_attr);
}

/* Packets for a queue pair that does not exist are dropped, so READs really time out. */
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct ibv_qp_attr changed = *attr;

	if (attr_mask & IBV_QP_TIMEOUT)
		record("connect %s %u\n", qp->context->device->name, attr->timeout);
	if (attr_mask & IBV_QP_PKEY_INDEX && applies("partitioned", qp->context)) {
		record("pkey %s %u\n", qp->context->device->name, pkeys[attr->pkey_index]);
		changed.pkey_index = 0;
	}
	if (applies("unanswered", qp->context))
		changed.dest_qp_num = ABSENT_QUEUE_PAIR;
	return REAL(ibv_modify_qp)(qp, &changed, attr_mask);
}

/* Entries that a careless choice would take, at indexes where the real table has nothing. */
static const struct ibv_gid_entry decoys[] = {
	{ { { 0 } }, 200, 1, IBV_GID_TYPE_ROCE_V2 },
	{ { { [10] = 0xff, 0xff, 192, 0, 2, 1 } }, 201, 1, IBV_GID_TYPE_ROCE_V1 },
	{ { { [10] = 0xff, 0xff, 169, 254, 0, 1 } }, 202, 1, IBV_GID_TYPE_ROCE_V2 },
	{ { { [10] = 0xff, 0xff, 192, 0, 2, 1 } }, 203, 1, IBV_GID_TYPE_ROCE_V2 },
};

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			     size_t max_entries, uint32_t flags, size_t entry_size)
{
	size_t added = applies("odd-gids", context) ? sizeof(decoys) / sizeof(decoys[0]) : 0;

	if (applies("no-gids", context))
		return 0;
	if (max_entries <= added || entry_size != sizeof(decoys[0]))
		return -EINVAL;
	memcpy(entries, decoys, added * sizeof(decoys[0]));

	ssize_t count = REAL(_ibv_query_gid_table)(context, entries + added, max_entries - added,
						   flags, entry_size);

	return count < 0 ? count : count + (ssize_t)added;
}
