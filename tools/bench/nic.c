/*
 * libibverbs at first hand, so that the baseline owes nothing to the transport it is set against.
 */
#include "tools/bench/nic.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/loader.h"
#include "common/text.h"
#include "tools/bench/case.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ)

#define VERBS_SYMBOLS(X)        \
	X(_ibv_query_gid_ex)    \
	X(ibv_alloc_pd)         \
	X(ibv_close_device)     \
	X(ibv_create_cq)        \
	X(ibv_create_qp)        \
	X(ibv_dealloc_pd)       \
	X(ibv_dereg_mr)         \
	X(ibv_destroy_cq)       \
	X(ibv_destroy_qp)       \
	X(ibv_free_device_list) \
	X(ibv_get_device_list)  \
	X(ibv_modify_qp)        \
	X(ibv_open_device)      \
	X(ibv_query_device)     \
	X(ibv_query_port)       \
	X(ibv_reg_dmabuf_mr)    \
	X(ibv_reg_mr_iova2)

/* The header hides the function behind a macro that would need linking. */
#undef ibv_query_port

#define SYMBOL(name) TFS_SYMBOL(struct api, name)

static struct api {
#define MEMBER(name) __typeof__(name) *(name);
	VERBS_SYMBOLS(MEMBER)
#undef MEMBER
} verbs;

/* Returns NULL, or what is wrong. */
static const char *load(void)
{
	static const struct tfs_symbol symbols[] = { VERBS_SYMBOLS(SYMBOL) };
	static struct tfs_why why;

	return tfs_library_load("libibverbs.so.1", symbols, TFS_COUNT(symbols), &verbs, &why)
		       ? why.text
		       : NULL;
}

static bool find_active_port(struct tfs_bench_nic *nic)
{
	struct ibv_device_attr limits;

	if (verbs.ibv_query_device(nic->context, &limits) || !limits.max_qp_rd_atom)
		return false;
	for (unsigned port = 1; port <= limits.phys_port_cnt; port++) {
		nic->port = (uint8_t)port;
		if (!verbs.ibv_query_port(nic->context, nic->port, (void *)&nic->port_state) &&
		    nic->port_state.state == IBV_PORT_ACTIVE)
			return true;
	}
	return false;
}

/* The first active device, or only the one that is wanted. */
static bool open_device(struct tfs_bench_nic *nic, const char *wanted)
{
	struct ibv_device **devices = verbs.ibv_get_device_list(NULL);

	*nic = (struct tfs_bench_nic){ 0 };
	for (size_t i = 0; devices && devices[i] && !nic->context; i++) {
		if ((wanted && strcmp(wanted, devices[i]->name)) ||
		    devices[i]->transport_type != IBV_TRANSPORT_IB)
			continue;
		nic->context = verbs.ibv_open_device(devices[i]);
		if (nic->context && !find_active_port(nic)) {
			verbs.ibv_close_device(nic->context);
			nic->context = NULL;
		}
	}
	if (devices)
		verbs.ibv_free_device_list(devices);
	return nic->context;
}

/* Whatever its name, such a device has a network interface for a parent. */
static bool is_software(const struct ibv_device *device)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/parent", device->ibdev_path);
	return access(path, F_OK) == 0 || !strncmp(device->name, "rxe", strlen("rxe"));
}

static bool may_lock_memory(void)
{
	struct rlimit limit;

	return geteuid() == 0 ||
	       (!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_max >= 8 * TFS_GIB);
}

void tfs_bench_verbs_probe(struct tfs_bench_host *host, const char *wanted)
{
	const char *why = load();
	struct tfs_bench_nic nic;

	if (why) {
		tfs_copy_text(host->no_rdma, sizeof(host->no_rdma), why);
		return;
	}
	if (!open_device(&nic, wanted)) {
		snprintf(host->no_rdma, sizeof(host->no_rdma),
			 "this host has no active InfiniBand or RoCE device%s%s",
			 wanted ? " named " : "", wanted ? wanted : "");
		return;
	}
	tfs_copy_text(host->rdma_device, sizeof(host->rdma_device), nic.context->device->name);
	host->rdma_is_software = is_software(nic.context->device);
	verbs.ibv_close_device(nic.context);
	if (!may_lock_memory())
		tfs_copy_text(host->no_rdma, sizeof(host->no_rdma),
			      "too little memory may be locked; set `ulimit -l unlimited`");
}

static void *require_made(void *object, const char *action)
{
	if (!object)
		tfs_bench_require_system(-1, action);
	return object;
}

static void change_state(struct ibv_qp *pair, struct ibv_qp_attr *state, int mask)
{
	int err = verbs.ibv_modify_qp(pair, state, IBV_QP_STATE | mask);

	if (err)
		tfs_bench_fail("cannot connect two queue pairs: %s", strerror(err));
}

static struct ibv_qp *create_pair(const struct tfs_bench_nic *nic)
{
	struct ibv_qp_init_attr shape = {
		.send_cq = nic->completions,
		.recv_cq = nic->completions,
		.cap = { .max_send_wr = TFS_BENCH_NIC_DEPTH,
			 .max_recv_wr = 1,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
	};
	struct ibv_qp_attr state = { .qp_state = IBV_QPS_INIT,
				     .port_num = nic->port,
				     .qp_access_flags = ACCESS };
	struct ibv_qp *pair =
		require_made(verbs.ibv_create_qp(nic->domain, &shape), "make a queue pair");

	change_state(pair, &state, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	return pair;
}

/* RoCE v2 counts for most, and then IPv4. */
static int gid_merit(const struct ibv_gid_entry *entry)
{
	struct in6_addr address;

	memcpy(&address, entry->gid.raw, sizeof(address));
	return 1 + 2 * (entry->gid_type == IBV_GID_TYPE_ROCE_V2) + IN6_IS_ADDR_V4MAPPED(&address);
}

static struct ibv_ah_attr own_address(const struct tfs_bench_nic *nic)
{
	struct ibv_ah_attr address = {
		.dlid = nic->port_state.lid,
		.port_num = nic->port,
		.is_global = nic->port_state.link_layer == IBV_LINK_LAYER_ETHERNET,
		.grh.hop_limit = 1,
	};
	int best = 0;

	for (int index = 0; address.is_global && index < nic->port_state.gid_tbl_len; index++) {
		struct ibv_gid_entry entry;

		if (verbs._ibv_query_gid_ex(nic->context, nic->port, index, &entry, 0,
					    sizeof(entry)) ||
		    gid_merit(&entry) <= best || index > UINT8_MAX)
			continue;
		best = gid_merit(&entry);
		address.grh.dgid = entry.gid;
		address.grh.sgid_index = (uint8_t)index;
	}
	return address;
}

static void connect_pair(const struct tfs_bench_nic *nic, struct ibv_qp *pair,
			 const struct ibv_qp *other, uint8_t reads)
{
	struct ibv_qp_attr state = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = nic->port_state.active_mtu,
		.dest_qp_num = other->qp_num,
		.ah_attr = own_address(nic),
		.max_dest_rd_atomic = reads,
		.max_rd_atomic = reads,
		.min_rnr_timer = 12,
		.timeout = 18,	/* about a second a try */
		.retry_cnt = 6, /* Soft-RoCE takes 7 to mean for ever */
	};

	change_state(pair, &state,
		     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	state.qp_state = IBV_QPS_RTS;
	change_state(pair, &state,
		     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
			     IBV_QP_MAX_QP_RD_ATOMIC);
}

void tfs_bench_nic_open(struct tfs_bench_nic *nic, const char *name)
{
	struct ibv_device_attr limits;
	struct rlimit limit;
	uint8_t reads;

	if (!getrlimit(RLIMIT_MEMLOCK, &limit))
		setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
	if (load() || !open_device(nic, name) || verbs.ibv_query_device(nic->context, &limits))
		tfs_bench_fail("cannot open the RDMA device %s", name);
	reads = (uint8_t)tfs_min(TFS_BENCH_NIC_DEPTH,
				 tfs_min(limits.max_qp_rd_atom, limits.max_qp_init_rd_atom));
	nic->domain = require_made(verbs.ibv_alloc_pd(nic->context), "make a protection domain");
	nic->completions =
		require_made(verbs.ibv_create_cq(nic->context, TFS_BENCH_NIC_DEPTH, NULL, NULL, 0),
			     "make a completion queue");
	nic->reader = create_pair(nic);
	nic->responder = create_pair(nic);
	connect_pair(nic, nic->reader, nic->responder, reads);
	connect_pair(nic, nic->responder, nic->reader, reads);
}

void tfs_bench_nic_close(struct tfs_bench_nic *nic)
{
	verbs.ibv_destroy_qp(nic->responder);
	verbs.ibv_destroy_qp(nic->reader);
	verbs.ibv_destroy_cq(nic->completions);
	verbs.ibv_dealloc_pd(nic->domain);
	verbs.ibv_close_device(nic->context);
}

struct ibv_mr *tfs_bench_nic_register(const struct tfs_bench_nic *nic, void *data, size_t size,
				      int dmabuf_fd)
{
	const unsigned flags = ACCESS | IBV_ACCESS_RELAXED_ORDERING;
	struct ibv_mr *region = NULL;

	if (dmabuf_fd >= 0)
		region = verbs.ibv_reg_dmabuf_mr(nic->domain, 0, size, (uintptr_t)data, dmabuf_fd,
						 (int)flags);
	return region ? region
		      : verbs.ibv_reg_mr_iova2(nic->domain, data, size, (uintptr_t)data, flags);
}

void tfs_bench_nic_deregister(struct ibv_mr *region)
{
	if (region)
		verbs.ibv_dereg_mr(region);
}
