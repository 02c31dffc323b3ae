#include "fs/daemon/transports.h"

#include <errno.h>

#include "tensor/desc.h"
#include "transport/p2p/p2p.h"
#include "transport/tcp/tcp.h"

static int create(struct tfs_store *store, const struct tfs_config *config,
		  enum tensorfs_transport via, struct tfs_transport **out, struct tfs_why *why)
{
	if (via != TENSORFS_VIA_TCP && config->cluster.encrypts)
		return tfs_fail(why, -ENOTSUP,
				"it cannot be encrypted, and this node has --encrypt");
	if (via == TENSORFS_VIA_RDMA)
		return tfs_verbs_create(&store->exchange, &store->memory, &config->verbs, out, why);
	if (via == TENSORFS_VIA_P2P)
		return tfs_p2p_create(&store->exchange, &store->memory, out, why);
	if (via == TENSORFS_VIA_NCCL)
		return tfs_nccl_create(&store->exchange, &store->memory, &config->nccl, out, why);
	*out = tfs_tcp_create(&store->cluster->listener, config->tcp_streams);
	return 0;
}

static int add(struct tfs_store *store, const struct tfs_config *config,
	       enum tensorfs_transport via, struct tfs_why *why)
{
	struct tfs_transport *transport;
	int err = create(store, config, via, &transport, why);

	if (!err) {
		tfs_exchange_add(&store->exchange, transport);
		return 0;
	}
	if (config->transport || (via == TENSORFS_VIA_RDMA && config->verbs.devices))
		return tfs_fail(why, err, "cannot use %s: %s", tfs_transport_name(via), why->text);
	tfs_event(store->events, err == -ENODEV ? "absent" : "fallback", "not using %s: %s",
		  tfs_transport_name(via), why->text);
	return 0;
}

int tfs_transports_add(struct tfs_store *store, const struct tfs_config *config,
		       struct tfs_why *why)
{
	static const enum tensorfs_transport preference[] = { TENSORFS_VIA_P2P, TENSORFS_VIA_RDMA,
							      TENSORFS_VIA_NCCL, TENSORFS_VIA_TCP };
	int err = 0;

	store->exchange.verifies = config->verifies;
	if (config->transport)
		return add(store, config, config->transport, why);

	/* A node that listens on no port has nobody to move a tensor to. */
	for (size_t i = 0; i < TFS_COUNT(preference) && !err; i++)
		if (tfs_config_has_peers(&config->cluster) || preference[i] == TENSORFS_VIA_TCP)
			err = add(store, config, preference[i], why);
	return err;
}
