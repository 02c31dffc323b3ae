#include "transport/verbs/fetch.h"

#include "common/alloc.h"

/* The unit of striping. Larger READs would gain nothing, and share a path less fairly. */
#define READ_SIZE TFS_MIB
#define LANE_SIZE_MIN (2 * READ_SIZE)
#define CHUNK_SIZE_MIN (4 * TFS_KIB)

/* A READ cannot be recalled without closing its path, which other transfers share. */
#define GRACE_MS 1000

static struct tfs_loop *loop_of(const struct tfs_reading *fetch)
{
	return fetch->transfer->exchange->loop;
}

static bool carries(const struct tfs_path *path, const struct tfs_reading *fetch)
{
	for (uint64_t i = path->finished; i < path->queued; i++)
		if (path->reads[i % TFS_PATH_DEPTH].chunk->fetch == fetch)
			return true;
	return false;
}

static void recall_reads(struct tfs_timer *timer)
{
	struct tfs_reading *fetch = tfs_container_of(timer, struct tfs_reading, grace);

	tfs_table_for_each (path, &fetch->verbs->paths, struct tfs_path)
		if (carries(path, fetch))
			tfs_path_close(path);
}

void tfs_reading_fail(struct tfs_reading *fetch, int err, const char *why)
{
	if (fetch->err)
		return;
	fetch->err = tfs_fail(&fetch->why, err, "%s", why);
	fetch->path_count = 0;
	tfs_loop_after(loop_of(fetch), &fetch->grace, GRACE_MS, recall_reads);
	tfs_fetches_wake(fetch->verbs);
}

void tfs_fetches_fail(struct tfs_verbs *verbs, uint64_t peer, int err, const char *why)
{
	tfs_list_for_each (fetch, &verbs->fetches, struct tfs_reading, link)
		if (fetch->transfer->peer == peer)
			tfs_reading_fail(fetch, err, why);
}

void tfs_verbs_cancel(struct tfs_transport *transport, struct tfs_transfer *transfer)
{
	tfs_reading_fail(transfer->state, -ECANCELED, "it was cancelled");
}

/* Returns the reason for one of them, or NULL. A pair is avoided if any of its lanes is. */
static const char *find_avoided(const struct tfs_reading *fetch, uint32_t avoided[TFS_NICS_MAX])
{
	const char *reason = NULL;

	tfs_list_for_each (path, &fetch->verbs->avoided, struct tfs_path, avoided_link) {
		if (path->key.peer != fetch->transfer->peer || !tfs_path_is_avoided(path) ||
		    !(fetch->target.ports.set & TFS_NIC(path->key.local)) ||
		    !(fetch->source.ports.set & TFS_NIC(path->key.remote)))
			continue;
		avoided[path->key.local] |= TFS_NIC(path->key.remote);
		reason = path->failure;
	}
	return reason;
}

static size_t count_paths(const struct tfs_reading *fetch, const struct tfs_pair *pairs,
			  size_t pair_count)
{
	uint64_t size = fetch->target.layout.size;
	bool is_roce =
		pair_count && fetch->source.ports.at[pairs->remote].gid.fabric != TFS_INFINIBAND;
	size_t with_lanes = is_roce ? tfs_min(pair_count * TFS_LANES_MAX, size / LANE_SIZE_MIN) : 0;

	return tfs_max(with_lanes, tfs_min(pair_count, (size - 1) / READ_SIZE + 1));
}

/* `dead_end` is the error if no path is left. */
static void route(struct tfs_reading *fetch, int dead_end)
{
	uint32_t avoided[TFS_NICS_MAX] = { 0 };
	struct tfs_pair pairs[TFS_NICS_MAX];
	struct tfs_ports local;
	const char *reason = find_avoided(fetch, avoided);

	tfs_nics_describe(&fetch->verbs->nics, fetch->target.ports.set, &local);

	size_t pair_count = tfs_ports_pair(&local, &fetch->source.ports, avoided, pairs);

	/* A transfer too small for all of them starts at its own, so that small ones spread too. */
	fetch->path_count = count_paths(fetch, pairs, pair_count);
	for (size_t i = 0; i < fetch->path_count; i++) {
		struct tfs_pair pair = pairs[(i + fetch->transfer->id) % pair_count];

		fetch->paths[i] = tfs_path_use(fetch->verbs,
					       (struct tfs_path_key){ fetch->transfer->peer,
								      pair.local, pair.remote,
								      (uint32_t)(i / pair_count) });
	}
	if (!fetch->path_count)
		tfs_reading_fail(
			fetch, reason ? -EIO : dead_end,
			reason ? reason
			       : "the RDMA ports that lead there are down; see .sys/events");
}

void tfs_fetches_reroute(struct tfs_verbs *verbs, uint64_t peer)
{
	tfs_list_for_each (fetch, &verbs->fetches, struct tfs_reading, link)
		if (fetch->transfer->peer == peer && !fetch->err)
			route(fetch, -EHOSTDOWN); /* a new pull may find other ports */
	tfs_fetches_wake(verbs);
}

static void run_flush(struct tfs_job *job)
{
	struct tfs_reading *fetch = tfs_container_of(job, struct tfs_reading, flush);

	fetch->flush_err = tfs_gpu_flush_writes(fetch->transfer->pool->gpu, &fetch->flush_why);
}

static void finish_flush(struct tfs_job *job)
{
	struct tfs_reading *fetch = tfs_container_of(job, struct tfs_reading, flush);

	fetch->is_flushing = fetch->needs_flush = false;
	if (fetch->flush_err)
		tfs_reading_fail(fetch, fetch->flush_err, fetch->flush_why.text);
	tfs_fetches_wake(fetch->verbs);
}

static void end(struct tfs_reading *fetch)
{
	tfs_list_remove(&fetch->link);
	tfs_loop_stop_timer(loop_of(fetch), &fetch->grace);
	tfs_transfer_fetched(fetch->transfer, fetch->err, fetch->why.text);
	tfs_layout_finish(&fetch->source.layout);
	tfs_layout_finish(&fetch->target.layout);
	tfs_buf_finish(&fetch->lost);
	free(fetch);
}

static void advance(struct tfs_reading *fetch)
{
	if (!fetch->err)
		tfs_chunks_start(fetch);
	else if (!fetch->reads_in_flight)
		tfs_chunks_drop(fetch);
	if (!tfs_list_is_empty(&fetch->chunks) || fetch->is_flushing)
		return;
	/* After an error too, or late writes could land on the memory's next user. */
	if (fetch->needs_flush) {
		fetch->is_flushing = true;
		tfs_workers_submit(fetch->verbs->nics.workers, &fetch->flush, run_flush,
				   finish_flush);
	} else {
		end(fetch);
	}
}

/* One READ from each fetch to each of its paths, so a faster path comes to carry more. */
static bool deal_round(struct tfs_verbs *verbs)
{
	bool has_dealt = false;

	tfs_list_for_each (fetch, &verbs->fetches, struct tfs_reading, link)
		for (size_t i = 0; i < fetch->path_count; i++)
			if (tfs_path_has_room(fetch->paths[i]))
				has_dealt |= tfs_chunks_queue_read(fetch, fetch->paths[i]);
	return has_dealt;
}

static void pump(struct tfs_task *task)
{
	struct tfs_verbs *verbs = tfs_container_of(task, struct tfs_verbs, pump);

	tfs_list_for_each (fetch, &verbs->fetches, struct tfs_reading, link)
		advance(fetch);
	while (deal_round(verbs))
		;
	tfs_list_for_each (fetch, &verbs->fetches, struct tfs_reading, link)
		for (size_t i = 0; i < fetch->path_count; i++)
			tfs_path_post(fetch->paths[i]);

	/*
	 * They take turns to be first, or a large tensor would take all the room that comes free.
	 */
	struct tfs_reading *first = tfs_list_pop(&verbs->fetches, struct tfs_reading, link);

	if (first)
		tfs_list_append(&verbs->fetches, &first->link);
}

void tfs_fetches_wake(struct tfs_verbs *verbs)
{
	tfs_loop_defer(verbs->transport.exchange->loop, &verbs->pump, pump);
}

static bool read_description(struct tfs_reading *fetch, struct tfs_bytes description)
{
	struct tfs_reader reader = tfs_reader_of(description);
	struct tfs_access *source = &fetch->source;

	tfs_get_ports(&reader, &source->ports);

	uint64_t buffer_size = tfs_get_u64(&reader);

	source->is_staged = buffer_size;
	fetch->chunk_size = source->is_staged ? buffer_size : UINT64_MAX;
	tfs_reader_require(&reader, fetch->chunk_size >= CHUNK_SIZE_MIN);
	if (!source->is_staged)
		tfs_get_layout(&reader, source->ports.set, fetch->target.layout.size,
			       &source->layout);
	return !reader.failed;
}

static uint64_t message_limit(const struct tfs_ports *ports)
{
	uint64_t limit = READ_SIZE;

	tfs_for_each_nic (i, ports->set)
		limit = tfs_min(limit, ports->at[i].message_max);
	return limit;
}

static int prepare(struct tfs_reading *fetch, struct tfs_bytes description, struct tfs_why *why)
{
	struct tfs_registrar *registrar = fetch->verbs->registrars[fetch->transfer->pool->space];
	int err = tfs_registrar_plan(registrar, fetch->transfer, &fetch->target, why);

	if (err)
		return err;
	tfs_registrar_lay_out(registrar, fetch->transfer, TFS_TARGET, &fetch->target);
	if (!read_description(fetch, description))
		return tfs_fail(why, -EPROTO, "its offer of RDMA is malformed");
	if (fetch->target.is_staged)
		fetch->chunk_size = tfs_min(fetch->chunk_size, fetch->verbs->targets.buffer_size);
	else
		fetch->needs_flush = registrar->visibility == TFS_VISIBLE_AFTER_FLUSH;
	fetch->read_size =
		tfs_min(message_limit(&fetch->source.ports), message_limit(&fetch->target.ports));
	return 0;
}

void tfs_verbs_fetch(struct tfs_transport *transport, struct tfs_transfer *transfer,
		     struct tfs_bytes description)
{
	struct tfs_reading *fetch = tfs_alloc(sizeof(*fetch));
	struct tfs_why why;

	fetch->verbs = tfs_verbs_of(transport);
	fetch->transfer = transfer;
	transfer->state = fetch;
	tfs_list_init(&fetch->chunks);
	tfs_list_append(&fetch->verbs->fetches, &fetch->link);

	int err = prepare(fetch, description, &why);

	if (err)
		tfs_reading_fail(fetch, err, why.text);
	else
		route(fetch, -EIO);
	tfs_fetches_wake(fetch->verbs);
}
