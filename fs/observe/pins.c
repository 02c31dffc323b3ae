/* Who keeps pool memory from being freed, even if its key were removed. */
#include "fs/fuse/draft.h"
#include "fs/fuse/file/virtual.h"
#include "fs/fuse/operations.h"
#include "fs/observe/tables.h"

#define HEADER "KIND PID COMMAND PEER SPACE TENSORS SIZE STEP KEY"
#define PINNERS_MAX 256

struct pin {
	const char *kind;
	pid_t thread;
	uint64_t peer;
	const struct tfs_block *block; /* the largest, if it stands for several */
	uint64_t count, size;
	const char *step, *key; /* NULL if unknown */
};

struct pin_list {
	struct tfs_buf pins;
	size_t singles_max; /* after so many, what one holder has in one space is one pin */
	struct tfs_table groups;
};

struct group {
	struct tfs_slot slot;
	uint64_t holder[4];
	size_t index;
};

static struct pin *pins_of(const struct pin_list *pin_list)
{
	return (struct pin *)pin_list->pins.data;
}

static size_t count_of(const struct pin_list *pin_list)
{
	return pin_list->pins.size / sizeof(struct pin);
}

/* NULL if `pin` is the first of its holder, and so must be appended. */
static struct pin *sum_for(struct pin_list *pin_list, const struct pin *pin)
{
	uint64_t holder[] = { (uintptr_t)pin->kind, (uint64_t)pin->thread, pin->peer,
			      pin->block->pool->space };
	struct group *group = tfs_table_find(&pin_list->groups, holder, sizeof(holder));

	if (group)
		return &pins_of(pin_list)[group->index];
	group = tfs_alloc(sizeof(*group));
	group->index = count_of(pin_list);
	memcpy(group->holder, holder, sizeof(holder));
	tfs_table_add(&pin_list->groups, &group->slot, group->holder, sizeof(holder));
	return NULL;
}

static void add(struct pin_list *pin_list, struct pin pin)
{
	struct pin *sum =
		count_of(pin_list) >= pin_list->singles_max ? sum_for(pin_list, &pin) : NULL;

	pin.count = 1;
	pin.size = pin.block->size;
	pin.block = tfs_block_whole(pin.block);
	if (!sum) {
		tfs_buf_append(&pin_list->pins, &pin, sizeof(pin));
		return;
	}
	pin.count = ++sum->count;
	pin.size = sum->size += pin.size;
	if (pin.block->size > sum->block->size)
		*sum = pin;
}

static void add_file(struct pin_list *pin_list, const char *kind, pid_t thread,
		     const struct tfs_block *block, const struct tfs_inode *inode)
{
	add(pin_list,
	    (struct pin){ kind, thread, .block = block, .step = inode->step, .key = inode->key });
}

static void add_handle(struct pin_list *pin_list, const struct tfs_handle *handle)
{
	struct tfs_content view = tfs_virtual_content(handle);

	if (tfs_handle_is_reader(handle))
		add_file(pin_list, "open", handle->opener, handle->inode->opened->block,
			 handle->inode);
	for (size_t i = 0; i < view.part_count; i++)
		add(pin_list, (struct pin){ "open", handle->opener, .block = view.parts[i].block });
}

static void add_files(struct pin_list *pin_list, struct tfs_mount *mount)
{
	tfs_list_for_each (handle, &mount->handles, struct tfs_handle, link)
		add_handle(pin_list, handle);
	tfs_list_for_each (draft, &mount->drafts, struct tfs_draft, link)
		if (draft->block)
			add_file(pin_list, "writing", tfs_draft_author(draft), draft->block,
				 draft->inode);
}

static void add_client(struct pin_list *pin_list, const struct tfs_client *client)
{
	tfs_table_for_each (hold, &client->holds, struct tfs_hold)
		if (hold->block)
			add(pin_list, (struct pin){ hold->is_writable ? "buffer" : "view",
						    client->pid, .block = hold->block });
}

static void add_transfer(void *context, const struct tfs_transfer_report *report)
{
	const struct tfs_transfer *transfer = report->transfer;

	for (size_t i = 0; !report->is_inbound && i < transfer->count; i++)
		add(context, (struct pin){ "sending", .peer = transfer->peer,
					   .block = transfer->blocks[i] });
}

static int by_block(const void *one, const void *other)
{
	uintptr_t a = (uintptr_t)((const struct pin *)one)->block;
	uintptr_t b = (uintptr_t)((const struct pin *)other)->block;

	return (a > b) - (a < b);
}

static int by_size(const void *one, const void *other)
{
	const struct pin *a = one, *b = other;

	if (a->size != b->size)
		return a->size < b->size ? 1 : -1;
	return (a->thread > b->thread) - (a->thread < b->thread);
}

/* The pins are in order of their blocks. */
static void name_block(void *context, const struct tfs_block *block, const char *step,
		       const char *key)
{
	struct pin *first = pins_of(context), *end = first + count_of(context);
	struct pin *pin = bsearch(&(struct pin){ .block = block }, first, count_of(context),
				  sizeof(*pin), by_block);

	while (pin && pin > first && pin[-1].block == block)
		pin--;
	for (; pin && pin < end && pin->block == block; pin++) {
		if (!pin->key) {
			pin->step = step;
			pin->key = key;
		}
	}
}

static void collect(struct pin_list *pin_list, struct tfs_mount *mount)
{
	add_files(pin_list, mount);
	tfs_table_for_each (client, &mount->server.clients, struct tfs_client)
		add_client(pin_list, client);
	tfs_exchange_each(&mount->node->exchange, add_transfer, pin_list);
	tfs_table_for_each (group, &pin_list->groups, struct group) {
		tfs_table_remove(&pin_list->groups, &group->slot);
		free(group);
	}
	if (!count_of(pin_list))
		return;
	qsort(pins_of(pin_list), count_of(pin_list), sizeof(struct pin), by_block);
	tfs_core_each_block(mount->core, name_block, pin_list);
	qsort(pins_of(pin_list), count_of(pin_list), sizeof(struct pin), by_size);
}

static void print(struct tfs_mount *mount, size_t singles_max, size_t rows_max, struct tfs_buf *out)
{
	struct pin_list pin_list = { .singles_max = singles_max };
	struct tfs_columns table;
	struct tfs_who who = { 0 };

	collect(&pin_list, mount);
	tfs_columns_init(&table, HEADER);
	for (size_t i = 0; i < tfs_min(count_of(&pin_list), rows_max); i++) {
		const struct pin *pin = &pins_of(&pin_list)[i];

		tfs_cell_text(&table, pin->kind);
		tfs_cell_who(&table, &who, pin->thread);
		tfs_cell_peer(&table, mount, pin->peer);
		tfs_cell_text(&table, tfs_sys_space(pin->block->pool->space).text);
		tfs_cell_number(&table, pin->count);
		tfs_cell_number(&table, pin->size);
		tfs_cell_text(&table, pin->key ? pin->step : "");
		tfs_cell_text(&table, pin->key ? pin->key : "");
	}
	tfs_columns_print(&table, out);
	tfs_buf_finish(&pin_list.pins);
}

void tfs_sys_print_pins(struct tfs_mount *mount, struct tfs_buf *out)
{
	print(mount, TFS_SYS_ROWS_MAX, SIZE_MAX, out);
}

void tfs_sys_print_pinners(struct tfs_mount *mount, struct tfs_buf *out)
{
	print(mount, 0, PINNERS_MAX, out);
}
