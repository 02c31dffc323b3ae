/* Who keeps pool memory from being freed, even if its key were removed. */
#include "common/alloc.h"
#include "common/text.h"
#include "fs/observe/tables.h"

#define HEADER "KIND PID COMMAND PEER SPACE TENSORS SIZE STEP KEY"
#define PINNERS_MAX 256
#define HOLDERS_NAMED 3

struct tfs_pin_list {
	struct tfs_buf reports;
	size_t singles_max; /* after so many, what one holder has in one space is one pin */
	struct tfs_table groups;
	bool is_unnamed; /* their keys are not needed */
};

struct group {
	struct tfs_slot slot;
	uint64_t holder[4];
	size_t index;
};

static struct tfs_pin_report *pins_of(const struct tfs_pin_list *pins)
{
	return (struct tfs_pin_report *)pins->reports.data;
}

static size_t count_of(const struct tfs_pin_list *pins)
{
	return pins->reports.size / sizeof(struct tfs_pin_report);
}

/* NULL if `pin` is the first of its holder, and so must be appended. */
static struct tfs_pin_report *sum_for(struct tfs_pin_list *pins, const struct tfs_pin_report *pin)
{
	uint64_t holder[] = { (uintptr_t)pin->kind, (uint64_t)pin->thread, pin->peer,
			      pin->block->pool->space };
	struct group *group = tfs_table_find(&pins->groups, holder, sizeof(holder));

	if (group)
		return &pins_of(pins)[group->index];
	group = tfs_alloc(sizeof(*group));
	group->index = count_of(pins);
	memcpy(group->holder, holder, sizeof(holder));
	tfs_table_add(&pins->groups, &group->slot, group->holder, sizeof(holder));
	return NULL;
}

void tfs_pin_list_add(struct tfs_pin_list *pins, struct tfs_pin_report pin)
{
	struct tfs_pin_report *sum =
		count_of(pins) >= pins->singles_max ? sum_for(pins, &pin) : NULL;

	pin.count = 1;
	pin.size = pin.block->size;
	pin.block = tfs_block_whole(pin.block);
	if (!sum) {
		tfs_buf_append(&pins->reports, &pin, sizeof(pin));
		return;
	}
	pin.count = ++sum->count;
	pin.size = sum->size += pin.size;
	if (pin.block->size > sum->block->size)
		*sum = pin;
}

static void add_transfer(void *context, const struct tfs_transfer_report *report)
{
	const struct tfs_transfer *transfer = report->transfer;

	for (size_t i = 0; !report->is_inbound && i < transfer->count; i++)
		tfs_pin_list_add(context,
				 (struct tfs_pin_report){ "sending", .peer = transfer->peer,
							  .block = transfer->blocks[i] });
}

static int by_block(const void *one, const void *other)
{
	uintptr_t a = (uintptr_t)((const struct tfs_pin_report *)one)->block;
	uintptr_t b = (uintptr_t)((const struct tfs_pin_report *)other)->block;

	return (a > b) - (a < b);
}

static int by_size(const void *one, const void *other)
{
	const struct tfs_pin_report *a = one, *b = other;

	if (a->size != b->size)
		return a->size < b->size ? 1 : -1;
	return (a->thread > b->thread) - (a->thread < b->thread);
}

/* The pins are in order of their blocks. */
static void name_block(void *context, const struct tfs_block *block, const char *step,
		       const char *key)
{
	struct tfs_pin_report *first = pins_of(context), *end = first + count_of(context);
	struct tfs_pin_report *pin = bsearch(&(struct tfs_pin_report){ .block = block }, first,
					     count_of(context), sizeof(*pin), by_block);

	while (pin && pin > first && pin[-1].block == block)
		pin--;
	for (; pin && pin < end && pin->block == block; pin++) {
		if (!pin->key) {
			pin->step = step;
			pin->key = key;
		}
	}
}

static void collect(struct tfs_pin_list *pins, struct tfs_observer *observer)
{
	tfs_list_for_each (front_end, &observer->front_ends, struct tfs_front_end, link)
		front_end->list_pins(front_end, pins);
	tfs_exchange_each(&observer->store->exchange, add_transfer, pins);
	tfs_table_for_each (group, &pins->groups, struct group) {
		tfs_table_remove(&pins->groups, &group->slot);
		free(group);
	}
	if (!count_of(pins))
		return;
	qsort(pins_of(pins), count_of(pins), sizeof(struct tfs_pin_report), by_block);
	if (!pins->is_unnamed)
		tfs_core_each_block(observer->store->core, name_block, pins);
	qsort(pins_of(pins), count_of(pins), sizeof(struct tfs_pin_report), by_size);
}

static void print(struct tfs_observer *observer, struct tfs_pin_list pins, size_t rows_max,
		  struct tfs_buf *out)
{
	struct tfs_columns table;
	struct tfs_who who = { 0 };

	collect(&pins, observer);
	tfs_columns_init(&table, HEADER);
	for (size_t i = 0; i < tfs_min(count_of(&pins), rows_max); i++) {
		const struct tfs_pin_report *pin = &pins_of(&pins)[i];

		tfs_cell_text(&table, pin->kind);
		tfs_cell_who(&table, &who, pin->thread);
		tfs_cell_peer(&table, observer, pin->peer);
		tfs_cell_text(&table, tfs_sys_space(pin->block->pool->space).text);
		tfs_cell_number(&table, pin->count);
		tfs_cell_number(&table, pin->size);
		tfs_cell_text(&table, pin->key ? pin->step : "");
		tfs_cell_text(&table, pin->key ? pin->key : "");
	}
	tfs_columns_print(&table, out);
	tfs_buf_finish(&pins.reports);
}

void tfs_sys_print_pins(struct tfs_observer *observer, struct tfs_buf *out)
{
	print(observer, (struct tfs_pin_list){ .singles_max = TFS_SYS_ROWS_MAX }, SIZE_MAX, out);
}

void tfs_sys_print_pinners(struct tfs_observer *observer, struct tfs_buf *out)
{
	print(observer, (struct tfs_pin_list){ 0 }, PINNERS_MAX, out);
}

void tfs_sys_print_holders(struct tfs_observer *observer, struct tfs_buf *out)
{
	print(observer, (struct tfs_pin_list){ .is_unnamed = true }, PINNERS_MAX, out);
}

static void name_holder(const struct tfs_observer *observer, const struct tfs_pin_report *pin,
			struct tfs_why *names)
{
	const char *comma = *names->text ? ", " : "";
	pid_t process = tfs_proc_process(pin->thread);

	if (pin->peer)
		tfs_why_set(names, "%s%snode %s is fetching %s", names->text, comma,
			    tfs_cluster_name_of(observer->cluster, pin->peer),
			    tfs_size_text(pin->size).text);
	else
		tfs_why_set(names, "%s%s%s (pid %d) holds %s", names->text, comma,
			    process ? tfs_proc_command(process).text : "a process", process,
			    tfs_size_text(pin->size).text);
}

void tfs_sys_name_holders(void *observer, uint32_t space, struct tfs_why *names)
{
	struct tfs_pin_list pins = { .is_unnamed = true };

	*names->text = '\0';
	collect(&pins, observer);
	for (size_t i = 0, named = 0; i < count_of(&pins) && named < HOLDERS_NAMED; i++) {
		const struct tfs_pin_report *pin = &pins_of(&pins)[i];

		if (pin->block->pool->space != space || pin->block->is_external)
			continue;
		name_holder(observer, pin, names);
		named++;
	}
	tfs_buf_finish(&pins.reports);
}
