#include "transport/verbs/bounce.h"

#include "common/alloc.h"
#include "transport/exchange.h"

#define BUFFER_SIZE (4 * TFS_MIB)
#define BUFFERS_MAX 32

struct tfs_buffer {
	struct tfs_list link;
	struct tfs_shelf *shelf;
	int gpu;
	void *pinned;
	struct tfs_regions regions;
	struct tfs_job job;
	int err;
	struct tfs_why why;
};

static void review(struct tfs_task *task);

static struct tfs_loop *loop_of(const struct tfs_shelf *shelf)
{
	return shelf->nics->exchange->loop;
}

void tfs_shelf_init(struct tfs_shelf *shelf, struct tfs_nics *nics, enum tfs_role role,
		    uint64_t idle_ms)
{
	*shelf = (struct tfs_shelf){
		.nics = nics,
		.role = role,
		.buffer_size = tfs_min(BUFFER_SIZE, nics->region_size),
		.idle_ms = idle_ms,
		.limit = BUFFERS_MAX,
	};
	tfs_list_init(&shelf->idle);
	tfs_list_init(&shelf->waiting);
}

static void run_free(struct tfs_job *job)
{
	struct tfs_buffer *buffer = tfs_container_of(job, struct tfs_buffer, job);

	tfs_regions_finish(&buffer->regions);
	tfs_gpu_free_pinned(buffer->gpu, buffer->pinned);
}

static void finish_free(struct tfs_job *job)
{
	free(tfs_container_of(job, struct tfs_buffer, job));
}

static void trim(struct tfs_timer *timer)
{
	struct tfs_shelf *shelf = tfs_container_of(timer, struct tfs_shelf, trim);
	struct tfs_buffer *buffer;

	while ((buffer = tfs_list_pop(&shelf->idle, struct tfs_buffer, link))) {
		shelf->count--;
		tfs_workers_submit(shelf->nics->workers, &buffer->job, run_free, finish_free);
	}
	shelf->limit = BUFFERS_MAX;
}

void tfs_shelf_finish(struct tfs_shelf *shelf)
{
	while (shelf->is_making)
		tfs_loop_turn(loop_of(shelf), TFS_NEVER);
	tfs_task_cancel(&shelf->review);
	tfs_loop_stop_timer(loop_of(shelf), &shelf->trim);
	trim(&shelf->trim);
}

static void run_make(struct tfs_job *job)
{
	struct tfs_buffer *buffer = tfs_container_of(job, struct tfs_buffer, job);
	const struct tfs_shelf *shelf = buffer->shelf;
	uint32_t living = 0;

	buffer->err = tfs_gpu_alloc_pinned(buffer->gpu, shelf->buffer_size, &buffer->pinned,
					   &buffer->why);
	if (buffer->err)
		return;
	for (unsigned i = 0; i < shelf->nics->count; i++)
		living |= shelf->nics->at[i].is_dead ? 0 : TFS_NIC(i);
	tfs_regions_init(&buffer->regions, shelf->nics, living,
			 (struct tfs_address){ buffer->pinned, TFS_HOST }, shelf->buffer_size);
	if (buffer->regions.why) {
		buffer->err = tfs_fail(&buffer->why, -EIO, "%s", buffer->regions.why);
		run_free(job);
	}
}

static void refuse_waiters(struct tfs_shelf *shelf, const char *why)
{
	struct tfs_bounce *bounce;

	while ((bounce = tfs_list_pop(&shelf->waiting, struct tfs_bounce, link))) {
		bounce->err =
			tfs_fail(&bounce->why, -EIO, "there is no buffer to stage it in: %s", why);
		bounce->done(bounce);
	}
}

static void finish_make(struct tfs_job *job)
{
	struct tfs_buffer *buffer = tfs_container_of(job, struct tfs_buffer, job);
	struct tfs_shelf *shelf = buffer->shelf;

	shelf->is_making = false;
	tfs_loop_defer(loop_of(shelf), &shelf->review, review);
	if (!buffer->err) {
		shelf->count++;
		tfs_list_append(&shelf->idle, &buffer->link);
		return;
	}
	if (shelf->count)
		shelf->limit = shelf->count; /* those that it has must do */
	else
		refuse_waiters(shelf, buffer->why.text);
	free(buffer);
}

static void make(struct tfs_shelf *shelf, int gpu)
{
	struct tfs_buffer *buffer = tfs_alloc(sizeof(*buffer));

	buffer->shelf = shelf;
	buffer->gpu = gpu;
	shelf->is_making = true;
	tfs_workers_submit(shelf->nics->workers, &buffer->job, run_make, finish_make);
}

static void lend(struct tfs_bounce *bounce, struct tfs_buffer *buffer)
{
	tfs_list_remove(&bounce->link);
	bounce->buffer = buffer;
	bounce->run = (struct tfs_run){ bounce->offset, bounce->size, (uintptr_t)buffer->pinned };
	tfs_regions_get_keys(&buffer->regions, 0, bounce->shelf->role, &bounce->run);
	bounce->done(bounce);
}

static void review(struct tfs_task *task)
{
	struct tfs_shelf *shelf = tfs_container_of(task, struct tfs_shelf, review);
	struct tfs_bounce *first;

	while ((first = tfs_list_first(&shelf->waiting, struct tfs_bounce, link)) &&
	       !tfs_list_is_empty(&shelf->idle))
		lend(first, tfs_list_pop(&shelf->idle, struct tfs_buffer, link));
	if (first && !shelf->is_making && shelf->count < shelf->limit)
		make(shelf, first->gpu);
	if (!tfs_list_is_empty(&shelf->idle))
		tfs_loop_after(loop_of(shelf), &shelf->trim, shelf->idle_ms, trim);
}

void tfs_bounce_borrow(struct tfs_bounce *bounce, struct tfs_shelf *shelf, tfs_bounce_fn *done)
{
	bounce->shelf = shelf;
	bounce->done = done;
	tfs_list_append(&shelf->waiting, &bounce->link);
	tfs_loop_defer(loop_of(shelf), &shelf->review, review);
}

static void run_copy(struct tfs_job *job)
{
	struct tfs_bounce *bounce = tfs_container_of(job, struct tfs_bounce, job);
	struct iovec *spans = tfs_alloc(bounce->layout->count * sizeof(*spans));
	struct tfs_pinned_copy copy = {
		.gpu = bounce->gpu,
		.spans = spans,
		.count = tfs_layout_spans(bounce->layout, bounce->offset, bounce->size, spans),
		.pinned = bounce->buffer->pinned,
		.is_inward = bounce->shelf->role == TFS_TARGET,
	};

	bounce->err = tfs_gpu_copy_pinned(&copy, &bounce->why);
	if (!bounce->err)
		bounce->shelf->nics->exchange->staged_bytes += bounce->size;
	free(spans);
}

static void finish_copy(struct tfs_job *job)
{
	struct tfs_bounce *bounce = tfs_container_of(job, struct tfs_bounce, job);

	bounce->is_copying = false;
	bounce->done(bounce);
}

void tfs_bounce_copy(struct tfs_bounce *bounce, tfs_bounce_fn *done)
{
	bounce->done = done;
	bounce->is_copying = true;
	tfs_workers_submit(bounce->shelf->nics->workers, &bounce->job, run_copy, finish_copy);
}

void tfs_bounce_give_back(struct tfs_bounce *bounce)
{
	tfs_list_remove(&bounce->link);
	if (!bounce->buffer)
		return;
	tfs_list_append(&bounce->shelf->idle, &bounce->buffer->link);
	bounce->buffer = NULL;
	tfs_loop_defer(loop_of(bounce->shelf), &bounce->shelf->review, review);
}
