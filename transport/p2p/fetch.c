/* The receiver's end: maps the holder's segments, and copies from them. */
#include <errno.h>
#include <unistd.h>

#include "common/alloc.h"
#include "gpu/copier.h"
#include "transport/p2p/parts.h"

/*
 * A mapping takes milliseconds to make, so it serves the next transfers too. But the holder's GPU
 * cannot have the memory back while it lasts.
 */
#define IMPORT_IDLE_MS 1000

#define SEGMENT_SIZE_MAX (64 * TFS_GIB)

/* A segment of another node. */
struct import {
	struct tfs_list link;
	struct tfs_p2p_device *device;
	struct tfs_loop *loop;
	uint64_t peer, offset, serial, size;
	uint8_t space;
	struct tfs_export export; /* with no descriptor */
	size_t pieces;		  /* of the fetches under way */
	struct tfs_timer idle;
	struct tfs_job unmapping;
	char *base; /* worker: or NULL */
};

struct piece {
	struct import *import;
	uint64_t offset, size;
};

struct fetch {
	struct tfs_job job;
	struct tfs_transfer *transfer;
	enum tfs_p2p_way way;
	struct tfs_p2p_address address;
	struct tfs_buf pieces;
	atomic_bool is_cancelled;
	int err;
	struct tfs_why why;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name
#define for_each_piece(piece, fetch)                             \
	for (struct piece *piece = (void *)(fetch)->pieces.data; \
	     piece && (uint8_t *)piece < (fetch)->pieces.data + (fetch)->pieces.size; piece++)
// NOLINTEND(bugprone-macro-parentheses)

static struct tfs_address address_of(const struct import *import, uint64_t offset)
{
	return (struct tfs_address){ import->base + offset, import->device->info->ordinal };
}

static void run_unmap(struct tfs_job *job)
{
	struct import *import = tfs_container_of(job, struct import, unmapping);

	if (!import->base)
		return;
	tfs_gpu_mapping.unmap(address_of(import, 0), import->size);
	tfs_gpu_mapping.unreserve(address_of(import, 0), import->size);
	tfs_gpu_unhold(import->device->info->ordinal);
}

static void free_import(struct tfs_job *job)
{
	free(tfs_container_of(job, struct import, unmapping));
}

static void expire(struct tfs_timer *timer)
{
	struct import *import = tfs_container_of(timer, struct import, idle);

	tfs_loop_stop_timer(import->loop, timer);
	tfs_list_remove(&import->link);
	tfs_workers_submit(import->device->worker, &import->unmapping, run_unmap, free_import);
}

void tfs_p2p_drop_imports(struct tfs_p2p_device *device)
{
	tfs_list_for_each (import, &device->imports, struct import, link)
		expire(&import->idle);
}

static int map_export(struct import *import, const struct tfs_export *export, struct tfs_why *why)
{
	struct tfs_address at = { NULL, import->device->info->ordinal };
	int err = tfs_gpu_mapping.reserve(at.gpu, import->size, &at.data, why);

	if (err)
		return err;
	err = tfs_gpu_mapping.import(at, NULL, import->size, export, why);
	if (err) {
		tfs_gpu_mapping.unreserve(at, import->size);
		return err;
	}
	import->base = at.data;
	return tfs_gpu_hold(at.gpu, why);
}

static int map_import(struct fetch *fetch, struct import *import)
{
	const struct tfs_exchange *exchange = fetch->transfer->exchange;
	const struct tfs_p2p_request request = { .receiver = exchange->links->listener->incarnation,
						 .transfer = fetch->transfer->id,
						 .offset = import->offset,
						 .serial = import->serial };
	struct tfs_export export = import->export;
	int err = fetch->way == TFS_P2P_BY_FABRIC
			  ? 0
			  : tfs_p2p_ask(&fetch->address, request, tfs_now_ms() + exchange->stall_ms,
					&fetch->is_cancelled, &export.fd, &fetch->why);

	if (!err)
		err = map_export(import, &export, &fetch->why);
	if (export.fd >= 0)
		close(export.fd);
	/* To a reader, ENOSPC would say that this node's pool is full. */
	return err == -ENOSPC ? -EIO : err;
}

/* The blocks are cut where the holder's are, and its pieces end where its blocks do. */
static int copy_pieces(struct fetch *fetch)
{
	struct tfs_block *const *block = fetch->transfer->blocks;
	struct tfs_copier copier = { .is_background = true };
	uint64_t filled = 0;
	int err = 0;

	for_each_piece (piece, fetch) {
		struct tfs_address to = { tfs_block_data(*block) + filled, (*block)->pool->gpu };

		if (!err)
			err = tfs_copier_copy(&copier, to, address_of(piece->import, piece->offset),
					      piece->size, &fetch->why);
		filled = (filled + piece->size) % (*block)->size;
		block += !filled;
	}
	return tfs_copier_finish(&copier, err, &fetch->why);
}

static void run_fetch(struct tfs_job *job)
{
	struct fetch *fetch = tfs_container_of(job, struct fetch, job);

	for_each_piece (piece, fetch) {
		if (!fetch->err && fetch->is_cancelled)
			fetch->err = tfs_fail(&fetch->why, -ECANCELED, "it was stopped");
		if (!fetch->err && !piece->import->base) {
			fetch->err = map_import(fetch, piece->import);
			fetch->transfer->moved++; /* which tells the watchdog that it is alive */
		}
	}
	if (!fetch->err)
		fetch->err = copy_pieces(fetch);
	if (!fetch->err)
		fetch->transfer->moved = fetch->transfer->size;
}

static void finish_fetch(struct tfs_job *job)
{
	struct fetch *fetch = tfs_container_of(job, struct fetch, job);

	for_each_piece (piece, fetch)
		if (!--piece->import->pieces)
			tfs_loop_after(piece->import->loop, &piece->import->idle, IMPORT_IDLE_MS,
				       expire);
	tfs_transfer_fetched(fetch->transfer, fetch->err, fetch->why.text);
	tfs_buf_finish(&fetch->pieces);
	free(fetch);
}

/* `wanted` has all that is the same for the whole offer. */
static struct import *take_import(struct tfs_reader *reader, enum tfs_p2p_way way,
				  struct import wanted)
{
	wanted.offset = tfs_get_u64(reader);
	wanted.serial = tfs_get_u64(reader);
	wanted.size = tfs_get_u64(reader);
	if (way == TFS_P2P_BY_FABRIC)
		tfs_get_raw(reader, wanted.export.fabric_handle,
			    sizeof(wanted.export.fabric_handle));
	tfs_reader_require(reader, wanted.size && wanted.size <= SEGMENT_SIZE_MAX &&
					   wanted.size % TFS_SEGMENT_UNIT == 0);
	if (reader->failed)
		return NULL;
	tfs_list_for_each (import, &wanted.device->imports, struct import, link)
		if (import->peer == wanted.peer && import->space == wanted.space &&
		    import->serial == wanted.serial)
			return import;

	struct import *import = tfs_memdup(&wanted, sizeof(wanted));

	tfs_list_append(&wanted.device->imports, &import->link);
	return import;
}

/* Even a piece that is refused counts, so that its import expires when the fetch ends. */
static void take_pieces(struct fetch *fetch, struct tfs_reader *reader, struct import wanted)
{
	const struct tfs_transfer *transfer = fetch->transfer;
	struct piece piece = { 0 };

	for (size_t i = 0; i < transfer->count; i++) {
		for (uint64_t left = transfer->blocks[i]->size; left && !reader->failed;
		     left -= piece.size) {
			if (tfs_get_u8(reader))
				piece.import = take_import(reader, fetch->way, wanted);
			tfs_reader_require(reader, piece.import);
			if (!piece.import)
				return;
			piece.offset = tfs_get_u64(reader);
			piece.size = tfs_get_u64(reader);
			piece.import->pieces++;
			tfs_loop_stop_timer(wanted.loop, &piece.import->idle);
			tfs_buf_append(&fetch->pieces, &piece, sizeof(piece));
			tfs_reader_require(reader,
					   piece.size && piece.size <= left &&
						   piece.size <= piece.import->size &&
						   piece.offset <= piece.import->size - piece.size);
		}
	}
}

void tfs_p2p_fetch(struct tfs_transport *transport, struct tfs_transfer *transfer,
		   struct tfs_bytes description)
{
	struct fetch *fetch = transfer->state = tfs_alloc(sizeof(*fetch));
	struct tfs_reader reader = tfs_reader_of(description);
	struct import wanted = { .loop = transport->exchange->loop,
				 .peer = transfer->peer,
				 .export.fd = -1 };

	fetch->transfer = transfer;
	fetch->way = tfs_get_u8(&reader);
	wanted.space = tfs_get_u8(&reader);
	if (fetch->way == TFS_P2P_BY_DESCRIPTOR)
		tfs_get_raw(&reader, &fetch->address, sizeof(fetch->address));
	tfs_reader_require(&reader, transfer->pool->gpu != TFS_HOST && fetch->way &&
					    fetch->way <= TFS_P2P_BY_FABRIC);
	if (!reader.failed) {
		wanted.device = tfs_p2p_device_of(transport, transfer);
		take_pieces(fetch, &reader, wanted);
	}
	if (wanted.device && !reader.failed && !reader.left) {
		tfs_workers_submit(wanted.device->worker, &fetch->job, run_fetch, finish_fetch);
		return;
	}
	fetch->err = tfs_fail(&fetch->why, -EPROTO, "its offer of P2P is malformed");
	finish_fetch(&fetch->job);
}

/* A copy that has started cannot be recalled, but is over in milliseconds. */
void tfs_p2p_cancel(struct tfs_transport *transport, struct tfs_transfer *transfer)
{
	((struct fetch *)transfer->state)->is_cancelled = true;
}
