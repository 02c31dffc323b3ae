#include "transport/nccl/nccl.h"

#include <errno.h>

#include "common/alloc.h"
#include "transport/nccl/parts.h"

/* Each costs some hundreds of MiB of GPU memory. */
#define DEFAULT_COMMUNICATORS 4

/* NULL for an end in host memory. */
static struct tfs_nccl_device *device_of(struct tfs_transport *transport,
					 const struct tfs_transfer *transfer)
{
	if (transfer->pool->gpu == TFS_HOST)
		return NULL;
	return &tfs_nccl_of(transport)->devices[transfer->pool->space - TENSORFS_GPU(0)];
}

static int refuse_host(const char *which_end, struct tfs_why *why)
{
	return tfs_fail(
		why, -ENOTSUP,
		"NCCL only moves tensors between GPUs, and this one is %s in host memory; use a GPU at both ends, or --transport auto",
		which_end);
}

static int propose(struct tfs_transport *transport, const struct tfs_transfer *transfer,
		   struct tfs_buf *proposal, struct tfs_why *why)
{
	const struct tfs_nccl_device *device = device_of(transport, transfer);

	if (!device)
		return refuse_host("wanted", why);
	tfs_nccl_identity_put(proposal, &device->identity);
	return 0;
}

static int consider(struct tfs_nccl_device *device, uint64_t peer, struct tfs_bytes proposal,
		    struct tfs_nccl_identity *other, struct tfs_why *why)
{
	if (!device)
		return refuse_host("held", why);

	int err = tfs_nccl_identity_match(&device->identity, proposal, other, why);

	return err ? err
		   : tfs_nccl_setback_check(device, (struct tfs_nccl_remote){ peer, other->gpu },
					    why);
}

static bool is_preferred(struct tfs_transport *transport, const struct tfs_transfer *transfer,
			 struct tfs_bytes proposal)
{
	const struct tfs_nccl_device *device = device_of(transport, transfer);
	struct tfs_nccl_identity other;

	return device && !tfs_nccl_identity_match(&device->identity, proposal, &other, NULL) &&
	       tfs_nccl_identity_is_near(&device->identity, &other);
}

/* The description is the number of the holder's GPU. */
static void offer(struct tfs_transport *transport, struct tfs_transfer *transfer,
		  struct tfs_bytes proposal)
{
	struct tfs_nccl_device *device = device_of(transport, transfer);
	struct tfs_nccl_identity other;
	struct tfs_why why;
	int err = consider(device, transfer->peer, proposal, &other, &why);

	if (err) {
		tfs_transfer_offered(transfer, err, why.text, (struct tfs_bytes){ 0 });
		return;
	}
	tfs_nccl_move_start(device, transfer, other.gpu, true);
	tfs_transfer_offered(transfer, 0, "", (struct tfs_bytes){ &device->identity.gpu, 1 });
}

static void withdraw(struct tfs_transport *transport, struct tfs_transfer *transfer,
		     bool was_delivered)
{
	tfs_nccl_move_withdraw(transfer->state);
}

static void fetch(struct tfs_transport *transport, struct tfs_transfer *transfer,
		  struct tfs_bytes description)
{
	struct tfs_nccl_device *device = device_of(transport, transfer);
	struct tfs_reader reader = tfs_reader_of(description);
	uint8_t remote_gpu = tfs_get_u8(&reader);

	if (!device || reader.failed || remote_gpu >= TENSORFS_GPUS_MAX)
		tfs_transfer_fetched(transfer, -EPROTO, "its offer of NCCL is malformed");
	else
		tfs_nccl_move_start(device, transfer, remote_gpu, false);
}

static void cancel(struct tfs_transport *transport, struct tfs_transfer *transfer)
{
	tfs_nccl_move_abandon(transfer->state);
}

/* The peer is told all the same: if it comes back, it must not count on what is dropped here. */
static void disconnect(struct tfs_transport *transport, uint64_t peer)
{
	struct tfs_nccl *nccl = tfs_nccl_of(transport);

	tfs_table_for_each (move, &nccl->moves, struct tfs_nccl_move)
		if (move->key.peer == peer)
			tfs_nccl_move_fail(move, -EHOSTDOWN, "the nodes lost contact");
	for (size_t i = 0; i < nccl->device_count; i++)
		tfs_nccl_cache_forget(&nccl->devices[i], peer);
}

static void init_device(struct tfs_nccl *nccl, uint8_t gpu, const struct tfs_gpu_info *info,
			uint32_t version)
{
	struct tfs_nccl_device *device = &nccl->devices[gpu];

	device->nccl = nccl;
	device->ordinal = info->ordinal;
	device->worker = tfs_workers_create(nccl->transport.exchange->loop, 1);
	tfs_nccl_identity_init(&device->identity, version, gpu, info);
	tfs_list_init(&device->communicators);
	tfs_list_init(&device->setbacks);
	tfs_list_init(&device->leading);
	tfs_list_init(&device->following);
}

static void finish_identity(struct tfs_job *job)
{
	tfs_nccl_identity_finish(&tfs_container_of(job, struct tfs_nccl_device, closing)->identity);
}

/* Aborting takes a while, so all GPUs start on it before any is waited for. */
static void destroy(struct tfs_transport *transport)
{
	struct tfs_nccl *nccl = tfs_nccl_of(transport);

	tfs_loop_stop_timer(transport->exchange->loop, &nccl->tick);
	for (size_t i = 0; i < nccl->device_count; i++) {
		struct tfs_nccl_device *device = &nccl->devices[i];

		tfs_task_cancel(&device->passing);
		tfs_nccl_cache_forget(device, 0);
		tfs_workers_submit(device->worker, &device->closing, tfs_nccl_job_close_device,
				   finish_identity);
	}
	for (size_t i = 0; i < nccl->device_count; i++)
		tfs_workers_destroy(nccl->devices[i].worker);
	free(nccl);
}

int tfs_nccl_create(struct tfs_exchange *exchange, struct tfs_memory *memory,
		    const struct tfs_nccl_config *config, struct tfs_transport **out,
		    struct tfs_why *why)
{
	static const struct tfs_transport_ops ops = {
		.via = TENSORFS_VIA_NCCL,
		.propose = propose,
		.is_preferred = is_preferred,
		.offer = offer,
		.withdraw = withdraw,
		.fetch = fetch,
		.cancel = cancel,
		.receive = tfs_nccl_receive,
		.disconnect = disconnect,
		.destroy = destroy,
	};
	uint32_t version;

	if (!memory->gpu_count)
		return tfs_fail(why, -ENODEV, "this node has no GPU: %s", memory->no_gpus.text);

	int err = tfs_nccl_load(&version, why);

	if (err)
		return err;

	struct tfs_nccl *nccl =
		tfs_alloc(sizeof(*nccl) + memory->gpu_count * sizeof(nccl->devices[0]));

	nccl->transport = (struct tfs_transport){ &ops, exchange };
	nccl->communicators_max =
		config->communicators_max ? config->communicators_max : DEFAULT_COMMUNICATORS;
	nccl->device_count = memory->gpu_count;
	for (size_t i = 0; i < nccl->device_count; i++)
		init_device(nccl, (uint8_t)i, &memory->gpus[i], version);
	*out = &nccl->transport;
	return 0;
}
