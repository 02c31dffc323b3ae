/* Cutting a fetch into chunks, and those into READs. */
#include "common/alloc.h"
#include "transport/verbs/fetch.h"

static void destroy(struct tfs_chunk *chunk)
{
	tfs_bounce_give_back(&chunk->bounce);
	tfs_list_remove(&chunk->link);
	free(chunk);
}

static void tell_holder(const struct tfs_chunk *chunk, enum tfs_verbs_message type)
{
	const struct tfs_transfer *transfer = chunk->fetch->transfer;
	struct tfs_buf message = tfs_verbs_message(type, transfer->id);

	tfs_put_u64(&message, chunk->offset);
	tfs_put_u64(&message, chunk->size);
	tfs_verbs_send(chunk->fetch->verbs, transfer->peer, &message);
}

/* Only once it has a target, so that the holder's buffers never wait for this node's. */
static void seek_source(struct tfs_chunk *chunk)
{
	chunk->is_requested = chunk->fetch->source.is_staged;
	chunk->is_readable = !chunk->is_requested;
	if (chunk->is_requested)
		tell_holder(chunk, TFS_VMSG_STAGE);
}

static void on_borrowed(struct tfs_bounce *bounce)
{
	struct tfs_chunk *chunk = tfs_container_of(bounce, struct tfs_chunk, bounce);

	if (bounce->err)
		tfs_reading_fail(chunk->fetch, bounce->err, bounce->why.text);
	if (!chunk->fetch->err)
		seek_source(chunk);
	tfs_fetches_wake(chunk->fetch->verbs);
}

void tfs_chunks_start(struct tfs_reading *fetch)
{
	const struct tfs_layout *layout = &fetch->target.layout;

	while (fetch->chunked < layout->size &&
	       tfs_list_length(&fetch->chunks) < TFS_CHUNKS_AHEAD) {
		struct tfs_chunk *chunk = tfs_alloc(sizeof(*chunk));

		chunk->fetch = fetch;
		chunk->offset = chunk->bounce.offset = fetch->chunked;
		chunk->size = chunk->bounce.size =
			tfs_min(fetch->chunk_size, layout->size - fetch->chunked);
		chunk->bounce.gpu = fetch->transfer->pool->gpu;
		chunk->bounce.layout = layout;
		fetch->chunked += chunk->size;
		tfs_list_append(&fetch->chunks, &chunk->link);
		if (fetch->target.is_staged)
			tfs_bounce_borrow(&chunk->bounce, &fetch->verbs->targets, on_borrowed);
		else
			seek_source(chunk);
	}
}

void tfs_chunks_drop(struct tfs_reading *fetch)
{
	tfs_list_for_each (chunk, &fetch->chunks, struct tfs_chunk, link)
		if (!chunk->bounce.is_copying)
			destroy(chunk);
}

static struct tfs_chunk *find_requested(const struct tfs_verbs *verbs, uint64_t peer, uint64_t id,
					uint64_t offset)
{
	tfs_list_for_each (fetch, &verbs->fetches, struct tfs_reading, link) {
		if (fetch->transfer->peer != peer || fetch->transfer->id != id)
			continue;
		tfs_list_for_each (chunk, &fetch->chunks, struct tfs_chunk, link)
			if (chunk->offset == offset && chunk->is_requested && !chunk->is_readable)
				return chunk;
	}
	return NULL;
}

int tfs_verbs_on_staged(struct tfs_verbs *verbs, uint64_t peer, uint64_t id,
			struct tfs_reader *body)
{
	struct tfs_chunk *chunk = find_requested(verbs, peer, id, tfs_get_u64(body));
	int status = tfs_get_status(body);
	const char *why = tfs_get_text(body, TENSORFS_MESSAGE_MAX);

	if (chunk && !status) {
		tfs_get_run(body, chunk->fetch->source.ports.set, &chunk->staged_source);
		tfs_reader_require(body, chunk->staged_source.size == chunk->size);
		chunk->staged_source.offset = chunk->offset;
		chunk->is_readable = !body->failed;
		tfs_fetches_wake(verbs);
	} else if (chunk) {
		tfs_reading_fail(chunk->fetch, status, why);
	}
	return body->failed ? -EPROTO : 0;
}

/* Queues as much of the read as lies in one run at each end, and returns that size. */
static uint64_t queue(struct tfs_path *path, struct tfs_read read)
{
	struct tfs_reading *fetch = read.chunk->fetch;
	const struct tfs_run *source =
		fetch->source.is_staged ? &read.chunk->staged_source
					: tfs_layout_find(&fetch->source.layout, read.offset);
	const struct tfs_run *target =
		fetch->target.is_staged ? &read.chunk->bounce.run
					: tfs_layout_find(&fetch->target.layout, read.offset);
	uint64_t end = tfs_min(source->offset + source->size, target->offset + target->size);

	read.size = tfs_min(tfs_min(read.size, fetch->read_size), end - read.offset);
	tfs_path_queue(path, read, source, target);
	fetch->reads_in_flight++;
	return read.size;
}

bool tfs_chunks_queue_read(struct tfs_reading *fetch, struct tfs_path *path)
{
	struct tfs_read read;

	/* It was cut to limits that hold for every path, so it goes again whole. */
	if (fetch->lost.size) {
		fetch->lost.size -= sizeof(read);
		memcpy(&read, fetch->lost.data + fetch->lost.size, sizeof(read));
		queue(path, read);
		return true;
	}
	tfs_list_for_each (chunk, &fetch->chunks, struct tfs_chunk, link) {
		if (!chunk->is_readable || chunk->issued == chunk->size)
			continue;
		read = (struct tfs_read){ chunk, chunk->offset + chunk->issued,
					  chunk->size - chunk->issued };
		chunk->issued += queue(path, read);
		return true;
	}
	return false;
}

static void on_copied(struct tfs_bounce *bounce)
{
	struct tfs_chunk *chunk = tfs_container_of(bounce, struct tfs_chunk, bounce);

	if (bounce->err)
		tfs_reading_fail(chunk->fetch, bounce->err, bounce->why.text);
	tfs_fetches_wake(chunk->fetch->verbs);
	destroy(chunk);
}

void tfs_read_arrived(const struct tfs_read *read)
{
	struct tfs_chunk *chunk = read->chunk;
	struct tfs_reading *fetch = chunk->fetch;
	struct tfs_transfer *transfer = fetch->transfer;

	fetch->reads_in_flight--;
	chunk->arrived += read->size;
	transfer->moved = tfs_min(transfer->moved + read->size, transfer->size);
	tfs_fetches_wake(fetch->verbs);
	if (chunk->arrived < chunk->size || fetch->err)
		return;
	if (fetch->source.is_staged)
		tell_holder(chunk, TFS_VMSG_UNSTAGE);
	if (fetch->target.is_staged)
		tfs_bounce_copy(&chunk->bounce, on_copied);
	else
		destroy(chunk);
}

void tfs_read_lost(const struct tfs_read *read)
{
	struct tfs_reading *fetch = read->chunk->fetch;

	fetch->reads_in_flight--;
	tfs_buf_append(&fetch->lost, read, sizeof(*read));
	tfs_fetches_wake(fetch->verbs);
}
