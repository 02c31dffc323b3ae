/* Who waits on this node. */
#include "common/alloc.h"
#include "fs/observe/tables.h"
#include "fs/rendezvous/inspect.h"
#include "fs/store/handover.h"

#define HEADER "STEP KEY PID COMMAND AGE STATE PEER SPACE SIZE"
#define OLDEST_MAX 512
#define SHOWN_OF_BATCH 16

/* Any call takes a moment. One that wants no value counts as waiting only from this age on. */
#define OTHER_AGE_MIN_MS 100

struct visitor {
	tfs_waiter_fn *visit;
	void *context;
};

static void visit_if_old(void *context, const struct tfs_waiter *waiter)
{
	const struct visitor *visitor = context;

	if (waiter->age_ms >= OTHER_AGE_MIN_MS)
		visitor->visit(visitor->context, waiter);
}

static void each_other_waiter(struct tfs_observer *observer, tfs_waiter_fn *visit, void *context)
{
	struct visitor visitor = { visit, context };
	const struct tfs_handover *handover = observer->store->handover;

	if (handover)
		visit_if_old(&visitor,
			     &(struct tfs_waiter){ "", "", "stopping",
						   .age_ms = tfs_handover_age_ms(handover) });
	tfs_core_each_other_waiter(observer->store->core, visit_if_old, &visitor);
	tfs_list_for_each (front_end, &observer->front_ends, struct tfs_front_end, link)
		if (front_end->each_waiter)
			front_end->each_waiter(front_end, visit_if_old, &visitor);
}

static void count_one(void *count, const struct tfs_waiter *waiter)
{
	++*(uint64_t *)count;
}

uint64_t tfs_count_other_waiters(struct tfs_observer *observer)
{
	uint64_t count = 0;

	each_other_waiter(observer, count_one, &count);
	return count;
}

/* Waiters in a row that have one step, caller and state. */
struct run {
	struct tfs_waiter last;
	size_t length;
};

struct waiter_table {
	struct tfs_observer *observer;
	struct tfs_columns table;
	struct tfs_who who;
	size_t rows;
	struct run run;
};

static void add_row(struct waiter_table *waiters, const struct tfs_waiter *waiter)
{
	struct tfs_columns *table = &waiters->table;

	waiters->rows++;
	tfs_cell_text(table, waiter->step);
	tfs_cell_text(table, waiter->key);
	tfs_cell_who(table, &waiters->who, waiter->pid);
	tfs_cell_text(table, tfs_seconds_text(waiter->age_ms).text);
	tfs_cell_text(table, waiter->state);
	tfs_cell_peer(table, waiters->observer, waiter->peer);
	tfs_cell_text(table, waiter->space ? tfs_sys_space(waiter->space).text : "");
	if (waiter->size)
		tfs_cell_number(table, waiter->size);
	else
		tfs_cell_text(table, "");
}

/* One large batch must not crowd out the other processes. */
static bool is_one_too_many(struct run *run, const struct tfs_waiter *waiter)
{
	const struct tfs_waiter *last = &run->last;
	bool is_alike = waiter->step == last->step && waiter->pid == last->pid &&
			waiter->state == last->state;

	run->length = is_alike ? run->length + 1 : 1;
	run->last = *waiter;
	return run->length > SHOWN_OF_BATCH;
}

static void add_if_room(void *context, const struct tfs_waiter *waiter)
{
	struct waiter_table *waiters = context;

	if (!is_one_too_many(&waiters->run, waiter) || waiters->rows < TFS_SYS_ROWS_MAX)
		add_row(waiters, waiter);
}

void tfs_sys_print_waiting(struct tfs_observer *observer, struct tfs_buf *out)
{
	struct waiter_table waiters = { observer };

	tfs_columns_init(&waiters.table, HEADER);
	tfs_core_each_waiter(observer->store->core, add_if_room, &waiters);
	each_other_waiter(observer, add_if_room, &waiters);
	tfs_columns_print(&waiters.table, out);
}

struct selection {
	struct tfs_waiter oldest[OLDEST_MAX]; /* in order of age */
	size_t count;
	struct run run;
};

static void consider(void *context, const struct tfs_waiter *waiter)
{
	struct selection *selection = context;
	size_t at = selection->count;

	if (is_one_too_many(&selection->run, waiter))
		return;
	for (; at && selection->oldest[at - 1].age_ms < waiter->age_ms; at--)
		if (at < OLDEST_MAX)
			selection->oldest[at] = selection->oldest[at - 1];
	if (at < OLDEST_MAX)
		selection->oldest[at] = *waiter;
	selection->count += selection->count < OLDEST_MAX;
}

void tfs_sys_print_oldest(struct tfs_observer *observer, struct tfs_buf *out)
{
	struct selection *selection = tfs_alloc(sizeof(*selection));
	struct waiter_table waiters = { observer };

	tfs_core_each_waiter(observer->store->core, consider, selection);
	each_other_waiter(observer, consider, selection);
	tfs_columns_init(&waiters.table, HEADER);
	for (size_t i = 0; i < selection->count; i++)
		add_row(&waiters, &selection->oldest[i]);
	tfs_columns_print(&waiters.table, out);
	free(selection);
}
