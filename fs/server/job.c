/*
 * Has a client carry out the moves of its loan. The copies that are asked for in one turn of the
 * loop share a job, so small tensors cost no note each. A move through a socket is a job of its
 * own.
 *
 * A job outlives the moves that are cancelled, and keeps their pool blocks, until the client has
 * answered: it may be writing to them.
 */
#include <errno.h>

#include "common/alloc.h"
#include "fs/server/loan.h"

/* No more are joined than this, so that one job can be copied while another's bytes travel. */
#define JOINED_MAX (4 * TFS_MIB)

struct job {
	struct tfs_slot slot;
	uint64_t id;
	struct tfs_list link; /* in its loan */
	struct tfs_loan *loan;
	struct tfs_list moves;
	bool is_write, is_sent, has_lost_a_move, is_stalled;

	struct tfs_buf blocks; /* of a pool, referenced */
	size_t mapped;
	struct tfs_mapping mapping;
	struct tfs_timer timer;

	uint64_t heard;	      /* its client's count of messages when it was last probed */
	uint64_t asked, done; /* bytes of a socket's move: in all its notes, and in the last */
};

static void start_jobs(struct tfs_task *task);

static struct tfs_block **blocks_of(const struct job *job, size_t *count)
{
	*count = job->blocks.size / sizeof(struct tfs_block *);
	return (struct tfs_block **)job->blocks.data;
}

static struct tfs_move *first_move(const struct job *job)
{
	return tfs_list_first(&job->moves, struct tfs_move, link);
}

static bool is_valid(const struct tfs_move *move)
{
	return tfs_external_is_valid(move->external ? move->external : move->blocks[0]);
}

static void end_move(struct tfs_move *move, int err, const char *why)
{
	/* A socket's bytes are judged when their receiver has them all. */
	bool is_gone = (err || move->external) && !is_valid(move);

	tfs_list_remove(&move->link);
	move->lender = NULL;
	move->done(move, is_gone ? -ENOENT : err, is_gone ? "its process has taken it back" : why);
}

static void end_moves(struct job *job, int err, const char *cause)
{
	struct tfs_move *move;
	struct tfs_why why = { "" };

	if (err)
		tfs_why_set(&why, "process %d, whose memory it is %s, %s (%s)",
			    job->loan->client->pid, job->is_write ? "for" : "in", cause,
			    strerror(-err));
	while ((move = first_move(job)))
		end_move(move, err, why.text);
}

static void end_job(struct job *job, int err, const char *cause)
{
	struct tfs_loan *loan = job->loan;
	size_t count;
	struct tfs_block **blocks = blocks_of(job, &count);

	tfs_mapping_cancel(&job->mapping);
	tfs_loop_stop_timer(loan->store->loop, &job->timer);
	for (size_t i = 0; i < count; i++)
		tfs_block_unref(blocks[i]);
	end_moves(job, err, cause);
	tfs_table_remove(&loan->client->jobs, &job->slot);
	tfs_list_remove(&job->link);
	if (!tfs_list_is_empty(&loan->moves))
		tfs_loop_defer(loan->store->loop, &loan->task, start_jobs);
	tfs_buf_finish(&job->blocks);
	free(job);
	tfs_loan_unref(loan);
}

static size_t span_length(const struct tfs_block *block)
{
	const struct tfs_layout *part = tfs_external_of(block)->part;

	return sizeof(struct tensorfs_span) +
	       (part && part->rank ? part->rank + 1 : 0) * sizeof(struct tensorfs_axis);
}

static void put_span(struct tfs_buf *note, const struct tfs_block *block, uint64_t offset,
		     uint64_t size, uint64_t pointer)
{
	const struct tfs_layout *part = tfs_external_of(block)->part;
	struct tensorfs_span span = { tfs_lent_of(block)->index, part ? (uint32_t)part->rank : 0,
				      block->extent.offset + offset, size, pointer };

	span.offset += part && !span.rank ? (uint64_t)part->offset : 0;
	tfs_buf_append(note, &span, sizeof(span));
	for (size_t i = 0; i < span.rank; i++)
		tfs_buf_append(note,
			       &(struct tensorfs_axis){ part->axes[i].count, part->axes[i].stride },
			       sizeof(struct tensorfs_axis));
	if (span.rank)
		tfs_buf_append(note, &(struct tensorfs_axis){ part->run, part->offset },
			       sizeof(struct tensorfs_axis));
}

/* As many as one note holds. The rest follow its answer. */
static void put_socket_spans(struct job *job, struct tfs_move *move, struct tfs_buf *note)
{
	uint64_t skipped = move->offset + job->asked;

	move->landed = job->asked;
	for (struct tfs_block *const *block = move->blocks; job->asked < move->size; block++) {
		if (skipped >= (*block)->size) {
			skipped -= (*block)->size;
			continue;
		}
		if (note->size + span_length(*block) > TENSORFS_SPANS_SIZE_MAX)
			break;

		uint64_t size = tfs_min((*block)->size - skipped, move->size - job->asked);

		put_span(note, *block, skipped, size, 0);
		job->asked += size;
		skipped = 0;
	}
	job->done = 0;
}

static void send_note(struct job *job)
{
	struct tfs_client *client = job->loan->client;
	struct tfs_move *first = first_move(job);
	const struct tensorfs_note header = {
		.type = job->is_write ? TENSORFS_NOTE_WRITE : TENSORFS_NOTE_READ,
		.space = first->pooled ? first->pooled->pool->space : TENSORFS_HOST,
		.id = job->id,
		.offset = job->loan->offset,
		.view_base = job->loan->token,
		.fill_base = first->lends_pages,
	};
	struct tfs_buf note = { 0 };

	tfs_buf_append(&note, &header, sizeof(header));
	if (!first->pooled)
		put_socket_spans(job, first, &note);
	else
		tfs_list_for_each (move, &job->moves, struct tfs_move, link)
			put_span(&note, move->external, 0, move->pooled->size,
				 tfs_window_pointer(client, move->pooled, !job->is_write));
	job->is_sent = true;
	tfs_client_send_bytes(client, tfs_buf_bytes(&note), first->pooled ? -1 : first->socket);
	tfs_buf_finish(&note);
}

static void map_next(struct tfs_mapping *mapping, int err)
{
	struct job *job = tfs_container_of(mapping, struct job, mapping);
	size_t count;
	struct tfs_block **blocks = blocks_of(job, &count);

	if (err || !first_move(job)) {
		end_job(job, err, "could not map the pool");
		return;
	}
	while (job->mapped < count)
		if (!tfs_window_map(job->loan->client, blocks[job->mapped++], mapping, map_next))
			return;
	send_note(job);
}

static void on_stalled(struct tfs_timer *timer)
{
	struct job *job = tfs_container_of(timer, struct job, timer);

	job->is_stalled = true;
	end_moves(job, -ETIMEDOUT, "does not answer; see whether it is stopped");
	tfs_loop_defer(job->loan->store->loop, &job->loan->task, start_jobs);
}

/* A socket may be slow for the network's sake, so it is the client that must show life. */
static void probe(struct tfs_timer *timer)
{
	struct job *job = tfs_container_of(timer, struct job, timer);
	struct tfs_client *client = job->loan->client;

	if (job->heard == client->messages_heard) {
		on_stalled(timer);
		return;
	}
	job->heard = client->messages_heard;
	tfs_client_send(client,
			&(struct tensorfs_note){ TENSORFS_NOTE_SYNC, .id = client->unmaps_sent },
			-1);
	tfs_loop_after(job->loan->store->loop, timer, job->loan->store->exchange.stall_ms / 2,
		       probe);
}

static void take_move(struct job *job, struct tfs_move *move)
{
	tfs_list_remove(&move->link);
	tfs_list_append(&job->moves, &move->link);
	move->job = job;
	if (move->pooled)
		tfs_buf_append(&job->blocks, &(struct tfs_block *){ tfs_block_ref(move->pooled) },
			       sizeof(struct tfs_block *));
}

static void join_copies(struct job *job, const struct tfs_move *first)
{
	uint64_t size = first->pooled->size,
		 limit = tfs_min(JOINED_MAX, job->loan->budget.limit / 3);
	size_t length = span_length(first->external);

	tfs_list_for_each (move, &job->loan->moves, struct tfs_move, link) {
		if (!move->pooled || move->pooled->pool != first->pooled->pool ||
		    (size += move->pooled->size) > limit ||
		    (length += span_length(move->external)) > TENSORFS_SPANS_SIZE_MAX)
			break;
		take_move(job, move);
	}
}

static void start_job(struct tfs_loan *loan, struct tfs_move *first)
{
	struct job *job = tfs_alloc(sizeof(*job));

	job->id = tfs_core_new_id(loan->store->core);
	job->loan = loan;
	job->is_write = first->is_write;
	loan->refs++;
	tfs_list_init(&job->moves);
	tfs_list_append(&loan->jobs, &job->link);
	tfs_table_add_id(&loan->client->jobs, &job->slot, &job->id);
	take_move(job, first);
	if (first->pooled) {
		join_copies(job, first);
		tfs_loop_after(loan->store->loop, &job->timer, loan->store->exchange.stall_ms,
			       on_stalled);
	} else {
		tfs_loop_after(loan->store->loop, &job->timer, loan->store->exchange.stall_ms / 2,
			       probe);
	}
	map_next(&job->mapping, 0);
}

/*
 * A stalled client is given no more blocks to keep. And nothing is written while a cancelled write
 * may go on: that could be of an older value, and land on top of the new one.
 */
static int check_jobs(const struct tfs_loan *loan)
{
	int err = 0;

	tfs_list_for_each (job, &loan->jobs, struct job, link) {
		if (job->is_stalled)
			return -ETIMEDOUT;
		err = job->is_write && job->has_lost_a_move ? -EAGAIN : err;
	}
	return err;
}

static void start_jobs(struct tfs_task *task)
{
	struct tfs_loan *loan = tfs_container_of(task, struct tfs_loan, task);
	int err = check_jobs(loan);
	struct tfs_move *move;

	loan->refs++;
	while ((move = tfs_list_first(&loan->moves, struct tfs_move, link))) {
		if (err == -ETIMEDOUT || !is_valid(move))
			end_move(
				move, -ETIMEDOUT,
				"the process whose memory it is does not answer; see whether it is stopped");
		else if (err || (err = check_jobs(loan)) == -EAGAIN)
			break;
		else
			start_job(loan, move);
	}
	tfs_loan_unref(loan);
}

void tfs_job_add_move(struct tfs_move *move)
{
	struct tfs_loan *loan = tfs_loan_of(move->lender);

	move->job = NULL;
	tfs_list_append(&loan->moves, &move->link);
	tfs_loop_defer(loan->store->loop, &loan->task, start_jobs);
}

void tfs_job_cancel_move(struct tfs_move *move)
{
	struct job *job = move->job;

	tfs_list_remove(&move->link);
	if (job)
		job->has_lost_a_move |= job->is_sent;
}

int tfs_job_on_moved(struct tfs_client *client, const struct tensorfs_note *note)
{
	struct job *job = tfs_table_find_id(&client->jobs, note->id);

	if (!job || !job->is_sent || note->status > 0 || note->status < -EHWPOISON)
		return -EPROTO;

	struct tfs_move *move = first_move(job);
	bool has_socket = move && !move->pooled;

	if (has_socket && note->size > job->done && note->size <= move->size) {
		*move->moved += note->size - job->done;
		job->done = note->size;
	}
	if (note->status == -EINPROGRESS)
		return 0;
	if (has_socket && note->status == -EHOSTDOWN && note->offset < job->asked - move->landed)
		move->landed += note->offset;
	if (!note->status && has_socket && job->asked < move->size)
		send_note(job);
	else
		end_job(job, note->status,
			has_socket ? "lost its connection to the other node" : "could not copy it");
	return 0;
}

/*
 * As with any buffer of a client that has gone, its GPU may write to the blocks for a moment yet.
 */
void tfs_jobs_end(struct tfs_loan *loan)
{
	struct job *job;

	while ((job = tfs_list_first(&loan->jobs, struct job, link))) {
		size_t count;
		struct tfs_block **blocks = blocks_of(job, &count);

		for (size_t i = 0; i < count && !job->is_write; i++)
			tfs_client_hold(loan->client, blocks[i], true, 0);
		end_job(job, -ENOENT, "has ended");
	}
}
