/* Whether two GPUs can use this transport, and the holder's offer. */
#include "transport/p2p/p2p.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/alloc.h"
#include "transport/host.h"
#include "transport/p2p/parts.h"

static int refuse_host(const char *which_end, struct tfs_why *why)
{
	return tfs_fail(
		why, -ENOTSUP,
		"P2P only moves tensors between GPUs, and this one is %s in host memory; use a GPU at both ends, or --transport auto",
		which_end);
}

static int propose(struct tfs_transport *transport, const struct tfs_transfer *transfer,
		   struct tfs_buf *proposal, struct tfs_why *why)
{
	if (transfer->pool->gpu == TFS_HOST)
		return refuse_host("wanted", why);

	const struct tfs_p2p_device *device = tfs_p2p_device_of(transport, transfer);

	tfs_put_text(proposal, tfs_p2p_of(transport)->place);
	tfs_put_bytes(proposal, tfs_buf_bytes(&device->reachable));
	tfs_buf_append(proposal, device->fabric.cluster, sizeof(device->fabric.cluster));
	tfs_put_u32(proposal, device->fabric.clique);
	return 0;
}

static bool has_fabric_handles(const struct tfs_transfer *transfer)
{
	for (size_t i = 0; i < transfer->count; i++) {
		struct tfs_segment_range range = tfs_block_segments(transfer->blocks[i]);

		tfs_for_each_segment (segment, range)
			if (!segment->export.has_fabric_handle)
				return false;
	}
	return true;
}

static enum tfs_p2p_way choose_way(struct tfs_transport *transport,
				   const struct tfs_transfer *transfer, struct tfs_bytes proposal)
{
	const char *own_place = tfs_p2p_of(transport)->place;
	struct tfs_reader reader = tfs_reader_of(proposal);
	const char *place = tfs_get_text(&reader, sizeof(tfs_p2p_of(transport)->place) - 1);
	struct tfs_bytes reachable = tfs_get_bytes(&reader);
	struct tfs_fabric fabric;

	tfs_get_raw(&reader, fabric.cluster, sizeof(fabric.cluster));
	fabric.clique = tfs_get_u32(&reader);
	if (reader.failed || transfer->pool->gpu == TFS_HOST)
		return TFS_P2P_NO_WAY;

	const struct tfs_p2p_device *device = tfs_p2p_device_of(transport, transfer);

	if (*own_place && !strcmp(place, own_place) &&
	    tfs_gpu_is_listed(reachable, device->info->uuid))
		return TFS_P2P_BY_DESCRIPTOR;
	return tfs_fabric_is_shared(&device->fabric, &fabric) && has_fabric_handles(transfer)
		       ? TFS_P2P_BY_FABRIC
		       : TFS_P2P_NO_WAY;
}

static bool is_preferred(struct tfs_transport *transport, const struct tfs_transfer *transfer,
			 struct tfs_bytes proposal)
{
	return choose_way(transport, transfer, proposal);
}

static void put_segment(struct tfs_buf *description, const struct tfs_segment *segment,
			enum tfs_p2p_way way)
{
	tfs_put_u64(description, tfs_segment_offset(segment));
	tfs_put_u64(description, segment->serial);
	tfs_put_u64(description, tfs_segment_size(segment));
	if (way == TFS_P2P_BY_FABRIC)
		tfs_buf_append(description, segment->export.fabric_handle,
			       sizeof(segment->export.fabric_handle));
}

/* Each piece lies in one segment, which is named unless the piece before has it too. */
static void put_pieces(struct tfs_buf *description, const struct tfs_transfer *transfer,
		       enum tfs_p2p_way way)
{
	const struct tfs_segment *last = NULL;

	for (size_t i = 0; i < transfer->count; i++) {
		uint64_t at = transfer->blocks[i]->extent.offset;

		for (uint64_t end = at + transfer->blocks[i]->size, size; at < end; at += size) {
			const struct tfs_segment *segment = tfs_segment_at(transfer->pool, at);
			uint64_t within = at - tfs_segment_offset(segment);

			size = tfs_min(end - at, tfs_segment_size(segment) - within);
			tfs_put_u8(description, segment != last);
			if (segment != last)
				put_segment(description, segment, way);
			tfs_put_u64(description, within);
			tfs_put_u64(description, size);
			last = segment;
		}
	}
}

static int explain_refusal(const struct tfs_transfer *transfer, struct tfs_why *why)
{
	if (transfer->pool->gpu == TFS_HOST)
		return refuse_host("held", why);
	return tfs_fail(
		why, -ENOTSUP,
		"P2P needs GPUs that are peers, both visible to the receiver, in one host and network namespace; or an NVLink fabric with IMEX; use --transport auto");
}

static void offer(struct tfs_transport *transport, struct tfs_transfer *transfer,
		  struct tfs_bytes proposal)
{
	const struct tfs_p2p_address *address = &tfs_p2p_of(transport)->address;
	enum tfs_p2p_way way = choose_way(transport, transfer, proposal);
	struct tfs_buf description = { 0 };
	struct tfs_why why = { "" };
	int err = way ? 0 : explain_refusal(transfer, &why);

	if (!err) {
		tfs_put_u8(&description, (uint8_t)way);
		tfs_put_u8(&description, (uint8_t)transfer->pool->space);
		if (way == TFS_P2P_BY_DESCRIPTOR)
			tfs_buf_append(&description, address, sizeof(*address));
		put_pieces(&description, transfer, way);
	}
	tfs_transfer_offered(transfer, err, why.text, tfs_buf_bytes(&description));
	tfs_buf_finish(&description);
}

/*
 * A mapping cannot be taken back. The exchange has the receiver discard what it reads after this.
 */
static void withdraw(struct tfs_transport *transport, struct tfs_transfer *transfer,
		     bool was_delivered)
{
	tfs_transfer_withdrawn(transfer);
}

static int receive(struct tfs_transport *transport, uint64_t peer, struct tfs_bytes message)
{
	return -EPROTO;
}

/* The imports of a peer that has gone expire like any others. */
static void disconnect(struct tfs_transport *transport, uint64_t peer)
{
}

static void destroy(struct tfs_transport *transport)
{
	struct tfs_p2p *p2p = tfs_p2p_of(transport);

	tfs_loop_close(transport->exchange->loop, &p2p->socket);
	for (size_t i = 0; i < p2p->device_count; i++)
		tfs_p2p_drop_imports(&p2p->devices[i]);
	for (size_t i = 0; i < p2p->device_count; i++) {
		tfs_workers_destroy(p2p->devices[i].worker);
		tfs_buf_finish(&p2p->devices[i].reachable);
	}
	free(p2p);
}

static void find_place(char *place, size_t capacity)
{
	struct tfs_word boot = tfs_boot_id();
	struct stat network;

	if (*boot.text && !stat("/proc/self/ns/net", &network))
		snprintf(place, capacity, "%s/%ju", boot.text, (uintmax_t)network.st_ino);
}

static void init_device(struct tfs_p2p_device *device, struct tfs_loop *loop,
			const struct tfs_gpu_info *info)
{
	device->info = info;
	device->worker = tfs_workers_create(loop, 1);
	tfs_list_init(&device->imports);
	tfs_gpus_find_fabrics(info, 1, &device->fabric);
	tfs_gpu_list_reachable(info->ordinal, &device->reachable);
}

int tfs_p2p_create(struct tfs_exchange *exchange, struct tfs_memory *memory,
		   struct tfs_transport **out, struct tfs_why *why)
{
	static const struct tfs_transport_ops ops = {
		.via = TENSORFS_VIA_P2P,
		.propose = propose,
		.is_preferred = is_preferred,
		.offer = offer,
		.withdraw = withdraw,
		.fetch = tfs_p2p_fetch,
		.cancel = tfs_p2p_cancel,
		.receive = receive,
		.disconnect = disconnect,
		.destroy = destroy,
	};

	if (!memory->gpu_count)
		return tfs_fail(why, -ENODEV, "this node has no GPU: %s", memory->no_gpus.text);

	struct tfs_p2p *p2p = tfs_alloc(sizeof(*p2p) + memory->gpu_count * sizeof(p2p->devices[0]));

	p2p->transport = (struct tfs_transport){ &ops, exchange };

	int err = tfs_p2p_listen(p2p, why);

	if (err) {
		free(p2p);
		return err;
	}
	find_place(p2p->place, sizeof(p2p->place));
	p2p->device_count = memory->gpu_count;
	for (size_t i = 0; i < p2p->device_count; i++)
		init_device(&p2p->devices[i], exchange->loop, &memory->gpus[i]);
	*out = &p2p->transport;
	return 0;
}
