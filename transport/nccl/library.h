/* NCCL, loaded at run time. Valid after tfs_nccl_load(). */
#ifndef TFS_TRANSPORT_NCCL_LIBRARY_H
#define TFS_TRANSPORT_NCCL_LIBRARY_H

#include <nccl.h>

#include "common/why.h"

#define TFS_NCCL_SYMBOLS(X)       \
	X(ncclCommAbort)          \
	X(ncclCommGetAsyncError)  \
	X(ncclCommInitRankConfig) \
	X(ncclGetErrorString)     \
	X(ncclGetLastError)       \
	X(ncclGetUniqueId)        \
	X(ncclGetVersion)         \
	X(ncclGroupEnd)           \
	X(ncclGroupStart)         \
	X(ncclRecv)               \
	X(ncclSend)

struct tfs_nccl_api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the second is a member's name
#define TFS_NCCL_MEMBER(name) __typeof__(name) *name;
	TFS_NCCL_SYMBOLS(TFS_NCCL_MEMBER)
#undef TFS_NCCL_MEMBER
};

extern struct tfs_nccl_api tfs_nccl_api;

/* At start-up. Touches no GPU. Gives -ENODEV where the library is not installed. */
int tfs_nccl_load(uint32_t *version, struct tfs_why *why);

struct tfs_nccl_setting {
	bool is_set;
	char text[256];
};

/* At start-up. As NCCL will find it: in the environment, or else in its nccl.conf files. */
struct tfs_nccl_setting tfs_nccl_setting(const char *name);
bool tfs_nccl_is_on(const char *name);

/* Turns a result into 0 or a negative errno. ncclInProgress is no error. */
int tfs_nccl_check(ncclResult_t result, const char *what, struct tfs_why *why);

/* Calls NCCL, and has the value 0 or a negative errno. */
#define TFS_NCCL(why, call, ...) tfs_nccl_check(tfs_nccl_api.call(__VA_ARGS__), #call, why)

/* A version code as the arguments for "%u.%u.%u". */
#define TFS_NCCL_RELEASE(version) (version) / 10000, (version) / 100 % 100, (version) % 100

#endif
