/* Who waits on this node. */
#include "common/alloc.h"
#include "fs/observe/tables.h"

#define HEADER "STEP KEY PID COMMAND AGE STATE PEER"
#define OLDEST_MAX 512
#define SHOWN_OF_BATCH 16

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
	tfs_columns_init(&waiters.table, HEADER);
	for (size_t i = 0; i < selection->count; i++)
		add_row(&waiters, &selection->oldest[i]);
	tfs_columns_print(&waiters.table, out);
	free(selection);
}
