/*
 * GPUs and NICs as this process finds them, by the very code with which a daemon starts. No GPU
 * gets a context, so a job that has filled one is not disturbed.
 */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/text.h"
#include "gpu/rdma.h"
#include "tools/cli/observe/checks.h"
#include "transport/exchange.h"
#include "transport/host.h"
#include "transport/nccl/nccl.h"
#include "transport/verbs/verbs.h"

#define NO_GPU_MEND "see the check of cuda"

/* As much of a node as a transport needs. */
struct rig {
	struct tfs_loop *loop;
	struct tfs_events events;
	struct tfs_memory memory;
	struct tfs_exchange exchange;
};

static void examine_with_rig(struct tfs_checking *checking,
			     void (*check)(struct tfs_checking *, struct rig *))
{
	struct rig *rig = tfs_alloc(sizeof(*rig));
	struct tfs_why why = { "cannot make an event loop" };

	if (tfs_loop_create(&rig->loop)) {
		tfs_find_why(checking, TFS_VERDICT_FAILURE, "raise ulimit -n", &why);
		free(rig);
		return;
	}
	rig->events.is_muted = true;
	rig->exchange = (struct tfs_exchange){ .loop = rig->loop, .events = &rig->events };
	tfs_exchange_init(&rig->exchange);
	if (tfs_memory_init(&rig->memory, rig->loop, &(struct tfs_memory_config){ 0 }, &why))
		tfs_find_why(checking, TFS_VERDICT_FAILURE, "see what nvidia-smi says", &why);
	else
		check(checking, rig);
	tfs_exchange_finish(&rig->exchange);
	tfs_memory_finish(&rig->memory);
	tfs_events_finish(&rig->events);
	tfs_loop_destroy(rig->loop);
	free(rig);
}

static void find_note(void *checking, const struct tfs_why *note)
{
	tfs_find_why(checking, TFS_VERDICT_WARNING, "see docs/gpus.md", note);
}

static void check_cuda(struct tfs_checking *checking, struct rig *rig)
{
	const struct tfs_memory *memory = &rig->memory;
	const json_t *status = checking->node->status;
	bool has_device = !access("/dev/nvidiactl", F_OK);

	if (!memory->gpu_count && *memory->left_out.text) {
		find_note(checking, &memory->left_out);
		return;
	}
	if (!memory->gpu_count) {
		tfs_find_why(
			checking, has_device ? TFS_VERDICT_WARNING : TFS_VERDICT_ABSENT,
			"for GPU tensors, install NVIDIA's driver for CUDA 12 or later; give a container --gpus all",
			&memory->no_gpus);
		return;
	}
	tfs_find(checking, TFS_VERDICT_OK, NULL, "the driver has %u GPU%s: %s, with %s",
		 memory->gpu_count, memory->gpu_count == 1 ? "" : "s", memory->gpus[0].name,
		 tfs_size_text(memory->gpus[0].memory).text);
	tfs_memory_each_note(memory, find_note, checking);
	if (status && !tfs_row_count(status, "gpus"))
		tfs_find(checking, TFS_VERDICT_WARNING,
			 "unless it was given --gpus none, see why in .sys/events",
			 "the daemon uses none of them");
}

static enum tfs_verdict verdict_on(int err)
{
	return err == -ENODEV ? TFS_VERDICT_ABSENT : TFS_VERDICT_WARNING;
}

/* A daemon can have another environment than this process. One with no peers needs no transport. */
static void check_use(struct tfs_checking *checking, const char *transport)
{
	const json_t *status = checking->node->status;

	if (tfs_row_count(status, "nodes") > 1 &&
	    !strstr(tfs_row_text(status, "transports"), transport))
		tfs_find(checking, TFS_VERDICT_WARNING,
			 "unless it was given --transport, see why in .sys/events",
			 "the daemon does not use it");
}

static void check_nccl(struct tfs_checking *checking, struct rig *rig)
{
	static const struct tfs_nccl_config config;
	struct tfs_transport *transport;
	struct tfs_why why;

	if (!rig->memory.gpu_count) {
		tfs_find(checking, TFS_VERDICT_ABSENT, NO_GPU_MEND,
			 "there is no GPU to use it for");
		return;
	}

	int err = tfs_nccl_create(&rig->exchange, &rig->memory, &config, &transport, &why);

	if (err) {
		tfs_find_why(checking, verdict_on(err),
			     "install NCCL 2.18 or later, or put its folder in LD_LIBRARY_PATH",
			     &why);
		return;
	}
	tfs_exchange_add(&rig->exchange, transport);
	tfs_find(checking, TFS_VERDICT_OK, NULL, "libnccl.so.2 loads, and is recent enough");
	check_use(checking, "nccl");
}

/* The transport tells of its ports in events: "TIME KIND sentence". */
static void relay_events(struct tfs_checking *checking, const struct tfs_events *events)
{
	for (size_t i = 0; i < tfs_min(events->total, TFS_EVENTS_KEPT); i++) {
		const char *sentence = strchr(strchr(events->lines[i], ' ') + 1, ' ') + 1;
		struct tfs_why why;

		tfs_why_set(&why, "%.*s", (int)strcspn(sentence, "\n"), sentence);
		if (strstr(why.text, "leaving out"))
			tfs_find_why(checking, TFS_VERDICT_WARNING, "see ibv_devinfo -v", &why);
		else
			tfs_find(checking, TFS_VERDICT_OK, NULL, "%s", why.text);
	}
}

static void check_rdma(struct tfs_checking *checking, struct rig *rig)
{
	static const struct tfs_verbs_config config = { .gid_index = -1 };
	struct tfs_transport *transport;
	struct tfs_why why;
	int err = tfs_verbs_create(&rig->exchange, &rig->memory, &config, &transport, &why);

	relay_events(checking, &rig->events);
	if (err) {
		tfs_find_why(checking, tfs_host_has_rdma() ? TFS_VERDICT_WARNING : verdict_on(err),
			     "install rdma-core; give a container --device /dev/infiniband", &why);
		return;
	}
	tfs_exchange_add(&rig->exchange, transport);
	check_use(checking, "rdma");
}

static void check_gpu_access(struct tfs_checking *checking, uint32_t index, int ordinal)
{
	bool has_peermem = !access("/sys/module/nvidia_peermem", F_OK);
	bool has_dmabuf = tfs_gpu_has_dmabuf(ordinal);

	if (!has_dmabuf && !has_peermem)
		tfs_find(
			checking, tfs_host_has_rdma() ? TFS_VERDICT_WARNING : TFS_VERDICT_ABSENT,
			"install NVIDIA's open kernel modules on Linux 5.12 or later, or modprobe nvidia-peermem",
			"cuda:%u has neither dma-buf nor peermem, so RDMA goes through host memory",
			index);
	else if (tfs_gpu_visibility(ordinal) == TFS_VISIBLE_UNKNOWN)
		tfs_find(
			checking, TFS_VERDICT_WARNING, "install a newer NVIDIA driver",
			"the driver cannot flush a NIC's writes to cuda:%u, so they go through host memory",
			index);
	else
		tfs_find(checking, TFS_VERDICT_OK, NULL, "the driver offers cuda:%u to NICs by %s",
			 index, has_dmabuf ? "dma-buf" : "nvidia-peermem");
}

static void check_gpudirect(struct tfs_checking *checking, struct rig *rig)
{
	if (!rig->memory.gpu_count)
		tfs_find(checking, TFS_VERDICT_ABSENT, NO_GPU_MEND,
			 "there is no GPU to use it for");
	for (uint32_t i = 0; i < rig->memory.gpu_count; i++)
		check_gpu_access(checking, i, rig->memory.gpus[i].ordinal);
}

void tfs_check_cuda(struct tfs_checking *checking)
{
	examine_with_rig(checking, check_cuda);
}

void tfs_check_nccl(struct tfs_checking *checking)
{
	examine_with_rig(checking, check_nccl);
}

void tfs_check_rdma(struct tfs_checking *checking)
{
	examine_with_rig(checking, check_rdma);
}

void tfs_check_gpudirect(struct tfs_checking *checking)
{
	examine_with_rig(checking, check_gpudirect);
}
