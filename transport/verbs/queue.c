#include "transport/verbs/queue.h"

#include <fcntl.h>
#include <unistd.h>

#include "transport/net/secret.h"

#define FIELD_24_BITS 0xffffffU
#define HOP_LIMIT 255

/* Seven tries give up after 1.9 s. To Soft-RoCE, 7 retries mean for ever. */
#define RETRY_TIMEOUT_MS 250
#define RETRIES 6
#define TIMEOUT_UNIT_NS UINT64_C(4096)

#define COLLECT_LIMIT_MS 2000
#define COLLECT_PAUSE_US 200

int tfs_queue_refuse(const struct tfs_nic *nic, struct tfs_why *why)
{
	return tfs_fail(
		why, -ENOTSUP,
		"%s has no reliable connections (RC) with READ over InfiniBand or RoCE; on such a NIC, use --transport nccl or tcp",
		nic->name);
}

static int open_completions(struct tfs_queue *queue, struct tfs_why *why)
{
	const struct tfs_nic *nic = queue->nic;

	if (queue->depth) {
		queue->channel = tfs_ibv.ibv_create_comp_channel(nic->context);
		if (!queue->channel)
			return tfs_ibv_fail(why, errno, nic->name, "make a completion channel");
		fcntl(queue->channel->fd, F_SETFL, O_NONBLOCK);
	}
	queue->cq = tfs_ibv.ibv_create_cq(nic->context, (int)tfs_max(queue->depth, 1), NULL,
					  queue->channel, 0);
	if (!queue->cq)
		return tfs_ibv_fail(why, errno, nic->name, "make a completion queue");

	int error = queue->depth ? ibv_req_notify_cq(queue->cq, 0) : 0;

	return error ? tfs_ibv_fail(why, error, nic->name, "report completions") : 0;
}

static int modify(struct tfs_queue *queue, struct ibv_qp_attr *attributes, int mask,
		  const char *action, struct tfs_why *why)
{
	int error = tfs_ibv.ibv_modify_qp(queue->qp, attributes, IBV_QP_STATE | mask);

	return error ? tfs_ibv_fail(why, error, queue->nic->name, action) : 0;
}

int tfs_queue_open(struct tfs_queue *queue, struct tfs_why *why)
{
	int err = open_completions(queue, why);

	if (err)
		return err;

	struct ibv_qp_init_attr shape = {
		.send_cq = queue->cq,
		.recv_cq = queue->cq,
		.cap = { .max_send_wr = (uint32_t)tfs_max(queue->depth, 1),
			 .max_recv_wr = 1,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};
	struct ibv_qp_attr initial = {
		.qp_state = IBV_QPS_INIT,
		.pkey_index = queue->own.pkey_index,
		.port_num = queue->nic->port_number,
		.qp_access_flags = queue->depth ? 0 : IBV_ACCESS_REMOTE_READ,
	};

	queue->qp = tfs_ibv.ibv_create_qp(queue->nic->pd, &shape);
	if (!queue->qp && errno == EOPNOTSUPP)
		return tfs_queue_refuse(queue->nic, why);
	if (!queue->qp)
		return tfs_ibv_fail(why, errno, queue->nic->name, "make a queue pair");

	/* Random, so that the late packets of an earlier queue pair of this number do not fit. */
	tfs_random(&queue->first_packet, sizeof(queue->first_packet));
	queue->first_packet &= FIELD_24_BITS;
	return modify(queue, &initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		      "prepare a queue pair", why);
}

static struct ibv_ah_attr route_of(const struct tfs_queue *queue)
{
	struct ibv_ah_attr route = {
		.dlid = (uint16_t)queue->other.port.lid,
		.sl = (uint8_t)(queue->nic->all->config->service_level & 0xf),
		.port_num = queue->nic->port_number,
		.is_global = queue->own.port.needs_route || queue->other.port.needs_route,
		.grh = { .sgid_index = queue->own.gid_index,
			 .hop_limit = HOP_LIMIT,
			 .traffic_class = (uint8_t)queue->nic->all->config->traffic_class },
	};

	memcpy(route.grh.dgid.raw, queue->other.port.gid.bytes, sizeof(route.grh.dgid.raw));
	return route;
}

/* A NIC takes it as a power of two, so this rounds up. */
static uint8_t timeout_exponent(const struct tfs_verbs_config *config)
{
	uint64_t ms = config->retry_timeout_ms ? config->retry_timeout_ms : RETRY_TIMEOUT_MS;
	uint8_t exponent = 1;

	while (TIMEOUT_UNIT_NS << exponent < ms * 1000000)
		exponent++;
	return exponent;
}

int tfs_queue_join(struct tfs_queue *queue, struct tfs_why *why)
{
	const struct tfs_port *own = &queue->own.port, *other = &queue->other.port;
	struct ibv_qp_attr receiving = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = (enum ibv_mtu)tfs_min(own->mtu, other->mtu),
		.dest_qp_num = queue->other.number,
		.rq_psn = queue->other.first_packet,
		.max_dest_rd_atomic = own->reads_served,
		.ah_attr = route_of(queue),
	};
	struct ibv_qp_attr sending = {
		.qp_state = IBV_QPS_RTS,
		.sq_psn = queue->first_packet,
		.timeout = timeout_exponent(queue->nic->all->config),
		.retry_cnt = RETRIES,
		.max_rd_atomic = (uint8_t)tfs_min((uint64_t)queue->nic->limits.max_qp_init_rd_atom,
						  other->reads_served),
	};
	int err = modify(queue, &receiving,
			 IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
			 "find a way to the other node's port", why);

	if (err)
		return err;
	return modify(queue, &sending,
		      IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			      IBV_QP_MAX_QP_RD_ATOMIC,
		      "start a queue pair", why);
}

/* Only a dead device runs into the limit, and destroying the queue pair then ends its work. */
static void collect(struct tfs_queue *queue, size_t outstanding)
{
	uint64_t deadline_ms = tfs_now_ms() + COLLECT_LIMIT_MS;
	struct ibv_wc completion;

	modify(queue, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, 0, "stop", NULL);
	while (outstanding && tfs_now_ms() < deadline_ms) {
		int count = ibv_poll_cq(queue->cq, 1, &completion);

		if (count < 0)
			return;
		if (!count)
			usleep(COLLECT_PAUSE_US);
		outstanding -= (size_t)count;
	}
}

void tfs_queue_close(struct tfs_queue *queue, size_t outstanding)
{
	if (queue->qp) {
		collect(queue, outstanding);
		tfs_ibv.ibv_destroy_qp(queue->qp);
	}
	if (queue->cq)
		tfs_ibv.ibv_destroy_cq(queue->cq);
	if (queue->channel)
		tfs_ibv.ibv_destroy_comp_channel(queue->channel);
	queue->qp = NULL;
	queue->cq = NULL;
	queue->channel = NULL;
}

void tfs_put_queue_end(struct tfs_buf *buf, const struct tfs_queue *queue)
{
	tfs_put_port(buf, &queue->own.port);
	tfs_put_u32(buf, queue->qp->qp_num);
	tfs_put_u32(buf, queue->first_packet);
}

void tfs_get_queue_end(struct tfs_reader *reader, struct tfs_queue_end *end)
{
	tfs_get_port(reader, &end->port);
	end->number = tfs_get_u32(reader);
	end->first_packet = tfs_get_u32(reader);
	tfs_reader_require(reader,
			   end->number <= FIELD_24_BITS && end->first_packet <= FIELD_24_BITS);
}
