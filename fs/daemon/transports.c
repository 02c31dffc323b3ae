#include "fs/daemon/transports.h"

#include <errno.h>

#include "tensor/desc.h"
#include "transport/tcp/tcp.h"

static int create(struct tfs_node *node, enum tensorfs_transport via, struct tfs_transport **out,
		  struct tfs_why *why)
{
	const struct tfs_config *config = node->config;

	if (via == TENSORFS_VIA_RDMA)
		return tfs_verbs_create(&node->exchange, &node->memory, &config->verbs, out, why);
	if (via == TENSORFS_VIA_NCCL)
		return tfs_nccl_create(&node->exchange, &node->memory, &config->nccl, out, why);
	*out = tfs_tcp_create(&node->listener, config->tcp_streams);
	return 0;
}

static int add(struct tfs_node *node, enum tensorfs_transport via, struct tfs_why *why)
{
	struct tfs_transport *transport;
	int err = create(node, via, &transport, why);

	if (!err) {
		tfs_exchange_add(&node->exchange, transport);
		return 0;
	}
	if (node->config->transport || (via == TENSORFS_VIA_RDMA && node->config->verbs.devices))
		return tfs_fail(why, err, "cannot use %s: %s", tfs_transport_name(via), why->text);
	tfs_event(&node->events, err == -ENODEV ? "absent" : "fallback", "not using %s: %s",
		  tfs_transport_name(via), why->text);
	return 0;
}

int tfs_transports_add(struct tfs_node *node, struct tfs_why *why)
{
	static const enum tensorfs_transport preference[] = { TENSORFS_VIA_RDMA, TENSORFS_VIA_NCCL,
							      TENSORFS_VIA_TCP };
	const struct tfs_config *config = node->config;
	int err = 0;

	if (config->transport)
		return add(node, config->transport, why);

	/* A node that listens on no port has nobody to move a tensor to. */
	for (size_t i = 0; i < TFS_COUNT(preference) && !err; i++)
		if (config->listen || config->join || preference[i] == TENSORFS_VIA_TCP)
			err = add(node, preference[i], why);
	return err;
}
