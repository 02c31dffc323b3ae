/* Registering memory with NICs: each segment once, when its pool maps it. */
#ifndef TFS_TRANSPORT_VERBS_REGIONS_H
#define TFS_TRANSPORT_VERBS_REGIONS_H

#include "gpu/rdma.h"
#include "transport/verbs/layout.h"
#include "transport/verbs/nic.h"

/* One range of memory, as one region, or several equal ones, on each of some NICs. */
struct tfs_regions {
	uint32_t set;			     /* the NICs that have all of it */
	char *why;			     /* the last reason why another has not, or NULL */
	struct ibv_mr *(*mrs)[TFS_NICS_MAX]; /* for each part */
	size_t part_count;
};

/* For workers. Tries each NIC in `set`. */
void tfs_regions_init(struct tfs_regions *regions, const struct tfs_nics *nics, uint32_t set,
		      struct tfs_address at, uint64_t size);
void tfs_regions_finish(struct tfs_regions *regions);

enum tfs_role {
	TFS_SOURCE, /* peers read it, by its remote keys */
	TFS_TARGET  /* this node reads into it, by its local keys */
};

void tfs_regions_get_keys(const struct tfs_regions *regions, size_t part, enum tfs_role role,
			  struct tfs_run *run);

/* Keeps the segments of one pool registered. */
struct tfs_registrar {
	struct tfs_pool_hook hook;
	struct tfs_pool *pool;
	struct tfs_nics *nics;
	uint32_t nearest;
	uint32_t registered; /* those, and the nearest of the ports that were up at the start */
	enum tfs_gpu_visibility visibility;
	struct tfs_regions
		*segments; /* the pool's worker writes one only while no block is backed by it */
	struct tfs_why last_reported;
};

/* At start-up and at the end: these turn the loop. `gpu` is NULL for the host's pool. */
struct tfs_registrar *tfs_registrar_create(struct tfs_nics *nics, struct tfs_pool *pool,
					   const struct tfs_gpu_info *gpu);
void tfs_registrar_destroy(struct tfs_registrar *registrar);

/* The nearest NICs that are up, of those that the pool is registered with. */
uint32_t tfs_registrar_choice(const struct tfs_registrar *registrar);

/* The NICs that are up and reach every block in place. With none, `why` explains. */
uint32_t tfs_registrar_reach(const struct tfs_registrar *registrar,
			     const struct tfs_transfer *transfer, struct tfs_why *why);

/* How one end of a transfer takes part. */
struct tfs_access {
	struct tfs_ports ports;
	bool is_staged;
	struct tfs_layout layout; /* without keys if it is staged */
};

/* Sets all but the layout, and tells the operator why if it has to stage. */
int tfs_registrar_plan(struct tfs_registrar *registrar, const struct tfs_transfer *transfer,
		       struct tfs_access *access, struct tfs_why *why);
void tfs_registrar_lay_out(const struct tfs_registrar *registrar,
			   const struct tfs_transfer *transfer, enum tfs_role role,
			   struct tfs_access *access);

#endif
