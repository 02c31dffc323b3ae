#include "transport/verbs/path.h"

#include "common/alloc.h"
#include "transport/verbs/fetch.h"

/* Covers a third of a millisecond at 400 Gb/s, which is also how long a newcomer queues. */
#define BYTES_IN_FLIGHT (16 * TFS_MIB)
#define POLL_BATCH 32

/* The first failure may be the peer's end, or a connection that it closed. The second is not. */
#define FAILURES_MAX 2
#define AVOID_MS 10000

static struct tfs_exchange *exchange_of(const struct tfs_path *path)
{
	return path->verbs->transport.exchange;
}

static struct tfs_read *read_at(struct tfs_path *path, uint64_t count)
{
	return &path->reads[count % TFS_PATH_DEPTH];
}

static void destroy(struct tfs_path *path)
{
	free(path->failure);
	free(path);
}

static void run_close(struct tfs_job *job)
{
	struct tfs_path *path = tfs_container_of(job, struct tfs_path, job);

	tfs_queue_close(&path->queue, path->posted - path->collected);
}

static void finish_close(struct tfs_job *job)
{
	struct tfs_path *path = tfs_container_of(job, struct tfs_path, job);

	while (path->finished < path->queued)
		tfs_read_lost(read_at(path, path->finished++));
	path->collected = path->posted = path->queued;
	path->bytes_in_flight = 0;
	path->stage = TFS_PATH_CLOSED;
	if (path->is_forgotten)
		destroy(path);
	else
		tfs_fetches_reroute(path->verbs, path->key.peer);
}

static void start_closing(struct tfs_path *path)
{
	path->stage = TFS_PATH_CLOSING;
	tfs_loop_unwatch(exchange_of(path)->loop, &path->completions);
	tfs_loop_stop_timer(exchange_of(path)->loop, &path->deadline);
	tfs_workers_submit(path->verbs->nics.workers, &path->job, run_close, finish_close);
}

void tfs_path_close(struct tfs_path *path)
{
	path->must_close = true;
	if (path->stage == TFS_PATH_ASKING || path->stage == TFS_PATH_READY)
		start_closing(path);
}

static void fail(struct tfs_path *path, const char *why)
{
	struct tfs_exchange *exchange = exchange_of(path);

	free(path->failure);
	path->failure = tfs_strdup(why);
	if (++path->failures >= FAILURES_MAX) {
		path->avoided_until_ms = tfs_now_ms() + AVOID_MS;
		if (!tfs_list_is_linked(&path->avoided_link))
			tfs_list_append(&path->verbs->avoided, &path->avoided_link);
		if (path->failures == FAILURES_MAX)
			tfs_event(exchange->events, "rdma",
				  "avoiding a path from %s to node %s: %s", path->queue.nic->name,
				  tfs_links_name(exchange->links, path->key.peer), why);
	}
	start_closing(path);
}

/* After a worker's step of connecting: whether to go on. */
static bool survives(struct tfs_path *path)
{
	if (path->must_close)
		start_closing(path);
	else if (path->err)
		fail(path, path->why.text);
	return path->stage != TFS_PATH_CLOSING;
}

static void fail_read(struct tfs_path *path, enum ibv_wc_status status)
{
	tfs_why_set(
		&path->why, "a READ on %s failed: %s%s", path->queue.nic->name,
		tfs_ibv.ibv_wc_status_str(status),
		status == IBV_WC_RETRY_EXC_ERR
			? "; check the fabric with ib_read_bw, or choose with --rdma-devices and --rdma-gid"
			: "");
	fail(path, path->why.text);
}

/* A reliable connection completes in order. Returns whether there may be more to collect. */
static bool collect(struct tfs_path *path)
{
	struct ibv_wc completions[POLL_BATCH];
	int count = ibv_poll_cq(path->queue.cq, POLL_BATCH, completions);

	if (count < 0) {
		fail_read(path, IBV_WC_FATAL_ERR);
		return false;
	}
	path->collected += (uint64_t)count;
	for (int i = 0; i < count; i++) {
		if (completions[i].status != IBV_WC_SUCCESS) {
			fail_read(path, completions[i].status);
			return false;
		}

		const struct tfs_read *read = read_at(path, path->finished++);

		path->failures = 0;
		path->bytes_in_flight -= read->size;
		tfs_read_arrived(read);
	}
	return count;
}

/* Arms before it polls, so that no completion can fall between the two. */
static void on_completions(struct tfs_watch *watch, uint32_t events)
{
	struct tfs_path *path = tfs_container_of(watch, struct tfs_path, completions);
	struct ibv_cq *cq;
	void *context;

	if (tfs_ibv.ibv_get_cq_event(path->queue.channel, &cq, &context)) {
		if (errno != EAGAIN && errno != EINTR)
			fail_read(path, IBV_WC_FATAL_ERR);
		return;
	}
	tfs_ibv.ibv_ack_cq_events(cq, 1);
	if (ibv_req_notify_cq(cq, 0))
		fail_read(path, IBV_WC_FATAL_ERR);
	else
		while (collect(path))
			;
}

static void run_join(struct tfs_job *job)
{
	struct tfs_path *path = tfs_container_of(job, struct tfs_path, job);

	path->err = tfs_queue_join(&path->queue, &path->why);
}

static void finish_join(struct tfs_job *job)
{
	struct tfs_path *path = tfs_container_of(job, struct tfs_path, job);

	if (!survives(path))
		return;
	path->stage = TFS_PATH_READY;
	tfs_loop_watch(exchange_of(path)->loop, &path->completions, path->queue.channel->fd,
		       EPOLLIN, on_completions);
	tfs_fetches_wake(path->verbs);
}

int tfs_verbs_on_accept(struct tfs_verbs *verbs, uint64_t peer, uint64_t id,
			struct tfs_reader *body)
{
	struct tfs_path_key key = { .peer = peer, .local = tfs_get_u8(body) };
	struct tfs_queue_end other = { 0 };

	key.remote = tfs_get_u8(body);
	key.lane = tfs_get_u8(body);

	int status = tfs_get_status(body);
	const char *why = tfs_get_text(body, TENSORFS_MESSAGE_MAX);
	struct tfs_path *path = tfs_table_find(&verbs->paths, &key, sizeof(key));

	if (!status)
		tfs_get_queue_end(body, &other);
	if (body->failed)
		return -EPROTO;
	if (!path || path->serial != id || path->stage != TFS_PATH_ASKING)
		return 0;
	if (status == -ESTALE) {
		start_closing(path);
		tfs_fetches_fail(verbs, peer, -EHOSTDOWN, why);
	} else if (status) {
		tfs_why_set(&path->why, "on that node, %s", why);
		fail(path, path->why.text);
	} else {
		path->stage = TFS_PATH_JOINING;
		path->queue.other = other;
		tfs_loop_stop_timer(exchange_of(path)->loop, &path->deadline);
		tfs_workers_submit(verbs->nics.workers, &path->job, run_join, finish_join);
	}
	return 0;
}

static void on_silence(struct tfs_timer *timer)
{
	fail(tfs_container_of(timer, struct tfs_path, deadline),
	     "that node did not answer a request to connect");
}

static void run_open(struct tfs_job *job)
{
	struct tfs_path *path = tfs_container_of(job, struct tfs_path, job);

	path->err = tfs_queue_open(&path->queue, &path->why);
}

static void finish_open(struct tfs_job *job)
{
	struct tfs_path *path = tfs_container_of(job, struct tfs_path, job);

	if (!survives(path))
		return;

	struct tfs_buf message = tfs_verbs_message(TFS_VMSG_CONNECT, path->serial);

	path->stage = TFS_PATH_ASKING;
	tfs_loop_after(exchange_of(path)->loop, &path->deadline,
		       exchange_of(path)->stall_ms / (FAILURES_MAX + 1), on_silence);
	tfs_put_u8(&message, (uint8_t)path->key.local);
	tfs_put_u8(&message, (uint8_t)path->key.remote);
	tfs_put_u8(&message, (uint8_t)path->key.lane);
	tfs_put_queue_end(&message, &path->queue);
	tfs_verbs_send(path->verbs, path->key.peer, &message);
}

static void start_opening(struct tfs_path *path)
{
	const struct tfs_nic *nic = &path->verbs->nics.at[path->key.local];

	path->stage = TFS_PATH_OPENING;
	path->must_close = false;
	path->serial = ++path->verbs->last_serial;
	path->queue = (struct tfs_queue){
		.nic = nic,
		.own = nic->address,
		.depth = (unsigned)tfs_min(TFS_PATH_DEPTH, (uint64_t)nic->limits.max_qp_wr),
	};
	tfs_workers_submit(path->verbs->nics.workers, &path->job, run_open, finish_open);
}

struct tfs_path *tfs_path_use(struct tfs_verbs *verbs, struct tfs_path_key key)
{
	struct tfs_path *path = tfs_table_find(&verbs->paths, &key, sizeof(key));

	if (!path) {
		path = tfs_alloc(sizeof(*path));
		path->key = key;
		path->verbs = verbs;
		tfs_table_add(&verbs->paths, &path->slot, &path->key, sizeof(path->key));
	}
	if (path->stage == TFS_PATH_CLOSED)
		start_opening(path);
	return path;
}

bool tfs_path_is_avoided(const struct tfs_path *path)
{
	return path->failures && tfs_now_ms() < path->avoided_until_ms;
}

bool tfs_path_has_room(const struct tfs_path *path)
{
	return path->stage == TFS_PATH_READY && path->queued - path->finished < path->queue.depth &&
	       path->bytes_in_flight < BYTES_IN_FLIGHT;
}

void tfs_path_queue(struct tfs_path *path, struct tfs_read read, const struct tfs_run *source,
		    const struct tfs_run *target)
{
	size_t position = path->queued - path->posted;

	path->targets[position] = (struct ibv_sge){
		.addr = target->address + (read.offset - target->offset),
		.length = (uint32_t)read.size,
		.lkey = target->keys[path->key.local],
	};
	path->requests[position] = (struct ibv_send_wr){
		.sg_list = &path->targets[position],
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_READ,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { .remote_addr = source->address + (read.offset - source->offset),
			     .rkey = source->keys[path->key.remote] },
	};
	if (position)
		path->requests[position - 1].next = &path->requests[position];
	*read_at(path, path->queued++) = read;
	path->bytes_in_flight += read.size;
}

void tfs_path_post(struct tfs_path *path)
{
	struct ibv_send_wr *refused = NULL;

	if (path->stage != TFS_PATH_READY || path->posted == path->queued)
		return;

	int error = ibv_post_send(path->queue.qp, path->requests, &refused);

	path->posted = error && refused ? path->posted + (uint64_t)(refused - path->requests)
					: path->queued;
	if (error) {
		tfs_ibv_fail(&path->why, error, path->queue.nic->name, "start a READ");
		fail(path, path->why.text);
	}
}

void tfs_paths_forget(struct tfs_verbs *verbs, uint64_t peer)
{
	tfs_table_for_each (path, &verbs->paths, struct tfs_path) {
		if (peer && path->key.peer != peer)
			continue;
		tfs_table_remove(&verbs->paths, &path->slot);
		tfs_list_remove(&path->avoided_link);
		path->is_forgotten = true;
		if (path->stage == TFS_PATH_CLOSED)
			destroy(path);
		else
			tfs_path_close(path);
	}
}
