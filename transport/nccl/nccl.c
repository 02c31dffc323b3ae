#include "transport/nccl/nccl.h"

#include <errno.h>

#include "common/alloc.h"
#include "transport/nccl/parts.h"

/* One for each GPU of another host. Each costs some hundreds of MiB of GPU memory. */
#define DEFAULT_COMMUNICATORS 8

struct proposal {
	struct tfs_nccl_identity identity;
	bool has_choice;   /* the receiver has other transports */
	uint32_t has_room; /* for a communicator, with a bit for each of the holder's GPUs */
};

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

static int check_whole(const struct tfs_nccl_device *device, struct tfs_why *why)
{
	return device->is_mig
		       ? tfs_fail(why, -ENOTSUP,
				  "NCCL does not support MIG instances; use --transport auto")
		       : 0;
}

static int propose(struct tfs_transport *transport, const struct tfs_transfer *transfer,
		   struct tfs_buf *proposal, struct tfs_why *why)
{
	struct tfs_nccl_device *device = device_of(transport, transfer);
	int err = device ? check_whole(device, why) : refuse_host("wanted", why);

	if (err || !device)
		return err;
	tfs_nccl_identity_put(proposal, &device->identity);
	tfs_put_u8(proposal, transport->exchange->transport_count > 1);
	tfs_put_u32(proposal, tfs_nccl_cache_room(device, transfer->peer));
	return 0;
}

static int read_proposal(const struct tfs_nccl_device *device, struct tfs_bytes bytes,
			 struct proposal *proposal, struct tfs_why *why)
{
	struct tfs_reader reader = tfs_reader_of(bytes);
	int err = tfs_nccl_identity_match(&device->identity, &reader, &proposal->identity, why);

	proposal->has_choice = tfs_get_u8(&reader);
	proposal->has_room = tfs_get_u32(&reader);
	return err || !reader.failed ? err
				     : tfs_fail(why, -EPROTO, "the proposal for NCCL is malformed");
}

/*
 * NCCL's kernels take time from the job for as long as a transfer lasts, which over sockets is
 * long. And making a communicator takes about a second, so none that is in use gives way.
 */
static int check_worthwhile(struct tfs_nccl_device *device, uint64_t peer,
			    const struct proposal *proposal, struct tfs_why *why)
{
	if (!proposal->has_choice || device->nccl->transport.exchange->transport_count == 1)
		return 0;
	if (!tfs_nccl_identity_is_fast(&device->identity, &proposal->identity))
		return tfs_fail(why, -ENOTSUP, "NCCL would be no better than TCP");
	if (!(proposal->has_room >> device->identity.gpu & 1) ||
	    !(tfs_nccl_cache_room(device, peer) >> proposal->identity.gpu & 1))
		return tfs_fail(why, -EBUSY,
				"all the communicators of a GPU are in use; raise --nccl-comms");
	return 0;
}

static int consider(struct tfs_nccl_device *device, uint64_t peer, struct tfs_bytes bytes,
		    struct proposal *proposal, struct tfs_why *why)
{
	if (!device)
		return refuse_host("held", why);

	int err = check_whole(device, why);

	if (!err)
		err = read_proposal(device, bytes, proposal, why);
	if (!err)
		err = check_worthwhile(device, peer, proposal, why);
	return err ? err
		   : tfs_nccl_setback_check(
			     device, (struct tfs_nccl_remote){ peer, proposal->identity.gpu }, why);
}

static bool is_preferred(struct tfs_transport *transport, const struct tfs_transfer *transfer,
			 struct tfs_bytes bytes)
{
	const struct tfs_nccl_device *device = device_of(transport, transfer);
	struct proposal proposal;

	return device && !read_proposal(device, bytes, &proposal, NULL) &&
	       tfs_nccl_identity_is_near(&device->identity, &proposal.identity);
}

/* The description is the number of the holder's GPU. */
static void offer(struct tfs_transport *transport, struct tfs_transfer *transfer,
		  struct tfs_bytes proposal)
{
	struct tfs_nccl_device *device = device_of(transport, transfer);
	struct proposal other = { 0 };
	struct tfs_why why;
	int err = consider(device, transfer->peer, proposal, &other, &why);

	if (err) {
		tfs_transfer_offered(transfer, err, why.text, (struct tfs_bytes){ 0 });
		return;
	}
	tfs_nccl_move_start(device, transfer, other.identity.gpu, true);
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

static void free_closing(struct tfs_job *job)
{
	free(tfs_container_of(job, struct tfs_nccl_closing, job));
}

/* No move is left, since each would keep a segment. The next one makes all this again. */
static void close_device(struct tfs_pool_hook *hook)
{
	struct tfs_nccl_closing *closing = tfs_alloc(sizeof(*closing));

	closing->device = tfs_container_of(hook, struct tfs_nccl_device, hook);
	tfs_nccl_cache_forget(closing->device, 0);
	tfs_workers_submit(closing->device->worker, &closing->job, tfs_nccl_job_close_device,
			   free_closing);
}

static void init_device(struct tfs_nccl *nccl, uint8_t gpu, const struct tfs_memory *memory,
			uint32_t version)
{
	const struct tfs_gpu_info *info = &memory->gpus[gpu];
	struct tfs_nccl_device *device = &nccl->devices[gpu];

	device->nccl = nccl;
	device->ordinal = info->ordinal;
	device->is_mig = info->is_mig;
	device->worker = tfs_workers_create(nccl->transport.exchange->loop, 1);
	tfs_nccl_identity_init(&device->identity, version, gpu, info,
			       tfs_exchange_transport(nccl->transport.exchange, TENSORFS_VIA_RDMA));
	tfs_list_init(&device->communicators);
	tfs_list_init(&device->setbacks);
	tfs_list_init(&device->leading);
	tfs_list_init(&device->following);
	device->pool = memory->pools[TENSORFS_GPU(gpu)];
	device->hook.closing = close_device;
	tfs_pool_add_hook(device->pool, &device->hook);
}

/* Aborting takes a while, so all GPUs start on it before any is waited for. */
static void destroy(struct tfs_transport *transport)
{
	struct tfs_nccl *nccl = tfs_nccl_of(transport);

	tfs_loop_stop_timer(transport->exchange->loop, &nccl->tick);
	for (size_t i = 0; i < nccl->device_count; i++) {
		struct tfs_nccl_device *device = &nccl->devices[i];

		tfs_task_cancel(&device->passing);
		tfs_pool_remove_hook(device->pool, &device->hook);
		close_device(&device->hook);
	}
	for (size_t i = 0; i < nccl->device_count; i++) {
		tfs_workers_destroy(nccl->devices[i].worker);
		tfs_nccl_identity_finish(&nccl->devices[i].identity);
	}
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
		init_device(nccl, (uint8_t)i, memory, version);
	*out = &nccl->transport;
	return 0;
}
