/* The RDMA ports that a node uses, and whether they are up. */
#ifndef TFS_TRANSPORT_VERBS_NIC_H
#define TFS_TRANSPORT_VERBS_NIC_H

#include "transport/verbs/api.h"
#include "transport/verbs/choice.h"
#include "transport/verbs/verbs.h"

/* What can change while a port is in use. Workers get a copy. */
struct tfs_nic_address {
	struct tfs_port port;
	uint8_t gid_index;
	uint16_t pkey_index;
};

struct tfs_nic {
	struct tfs_nics *all;
	char name[IBV_SYSFS_NAME_MAX + 4]; /* device:port */
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr limits;
	uint8_t port_number;
	_Atomic bool is_dead; /* for good: the device was removed, or failed */

	/* Loop thread. */
	struct tfs_nic_address address;
	struct tfs_watch events;
	bool is_querying, is_stale;

	/* The worker's, while `is_querying`. */
	struct tfs_job query;
	struct tfs_nic_address found;
	int err;
	struct tfs_why why;
};

struct tfs_nics {
	/* The caller's to set. */
	struct tfs_exchange *exchange;
	struct tfs_workers *workers;
	const struct tfs_verbs_config *config;
	void (*lost)(struct tfs_nics *nics, unsigned index); /* its connections no longer work */

	struct tfs_nic at[TFS_NICS_MAX];
	struct tfs_pci_place places[TFS_NICS_MAX];
	unsigned count;
	bool takes_inactive;  /* while they are being opened */
	uint32_t up;	      /* loop thread */
	uint64_t region_size; /* a power of two that every NIC can register as one region */
};

/* Blocks. Opens the configured ports, which must all work, or else every port that does or may. */
int tfs_nics_open(struct tfs_nics *nics, struct tfs_why *why);
void tfs_nics_close(struct tfs_nics *nics); /* after tfs_nics_unwatch(), and the workers' end */

/* Blocks. Fails unless the port is active and has a usable GID and partition key. */
int tfs_nic_query(const struct tfs_nic *nic, struct tfs_nic_address *address, struct tfs_why *why);

/* Follows the ports as they go down, come up and change their addresses. */
void tfs_nics_watch(struct tfs_nics *nics);
void tfs_nics_unwatch(struct tfs_nics *nics);

/* Those of `set` that are up. */
void tfs_nics_describe(const struct tfs_nics *nics, uint32_t set, struct tfs_ports *ports);

static inline uint32_t tfs_nics_every(const struct tfs_nics *nics)
{
	return TFS_NIC(nics->count) - 1;
}

#endif
