/*
 * libibverbs, loaded at run time. Posting, polling and arming are inline in verbs.h and go through
 * the device's own table, so they need no symbol.
 */
#ifndef TFS_TRANSPORT_VERBS_API_H
#define TFS_TRANSPORT_VERBS_API_H

#include <infiniband/verbs.h>

#include "common/why.h"

/*
 * All exist from rdma-core 34 on. Write (tfs_ibv.ibv_query_port)(...): that name is also a macro.
 */
#define TFS_IBV_SYMBOLS(X)          \
	X(_ibv_query_gid_table)     \
	X(ibv_ack_async_event)      \
	X(ibv_ack_cq_events)        \
	X(ibv_alloc_pd)             \
	X(ibv_close_device)         \
	X(ibv_create_comp_channel)  \
	X(ibv_create_cq)            \
	X(ibv_create_qp)            \
	X(ibv_dealloc_pd)           \
	X(ibv_dereg_mr)             \
	X(ibv_destroy_comp_channel) \
	X(ibv_destroy_cq)           \
	X(ibv_destroy_qp)           \
	X(ibv_fork_init)            \
	X(ibv_free_device_list)     \
	X(ibv_get_async_event)      \
	X(ibv_get_cq_event)         \
	X(ibv_get_device_list)      \
	X(ibv_modify_qp)            \
	X(ibv_open_device)          \
	X(ibv_query_device)         \
	X(ibv_query_pkey)           \
	X(ibv_query_port)           \
	X(ibv_reg_dmabuf_mr)        \
	X(ibv_reg_mr_iova2)         \
	X(ibv_wc_status_str)

struct tfs_ibv_api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the second is a member's name
#define TFS_IBV_MEMBER(name) __typeof__(name) *name;
	TFS_IBV_SYMBOLS(TFS_IBV_MEMBER)
#undef TFS_IBV_MEMBER
	int (*get_fork_status)(void); /* NULL before rdma-core 35 */
};

extern struct tfs_ibv_api tfs_ibv;

/* Gives -ENODEV where the library is not installed. */
int tfs_ibv_load(struct tfs_why *why);

/* Explains the positive errno of a failed call, with its mend if one is known. Returns -EIO. */
int tfs_ibv_fail(struct tfs_why *why, int error, const char *device, const char *action);

#endif
