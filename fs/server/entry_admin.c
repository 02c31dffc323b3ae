/* The entries that are about the node, and not about a key. */
#include <errno.h>

#include "common/alloc.h"
#include "fs/observe/tables.h"
#include "fs/server/admin.h"
#include "fs/server/entry.h"

static const struct tfs_outcome success = { .why = "" };

struct asking {
	struct tfs_inquiry inquiry;
	struct tfs_entry *entry;
	struct tfs_buf answers;
};

static void on_answered(struct tfs_inquiry *inquiry)
{
	struct asking *asking = tfs_container_of(inquiry, struct asking, inquiry);
	struct tfs_buf answers = asking->answers;

	tfs_entry_answer(asking->entry, &success, tfs_buf_bytes(&answers));
	tfs_buf_finish(&answers);
}

static void cancel_inquiry(struct tfs_entry *entry)
{
	struct asking *asking = entry->state;

	tfs_inquiry_cancel(&asking->inquiry);
	tfs_buf_finish(&asking->answers);
	tfs_entry_end(entry, entry->call->cancel_err, "it was cancelled");
}

static int inquire(struct tfs_entry *entry, struct tfs_why *why)
{
	if (entry->head.size > TFS_QUESTION_MAX)
		return tfs_fail(why, -E2BIG, "a question may have at most 1 MiB");

	struct asking *asking = tfs_alloc(sizeof(*asking));

	asking->entry = entry;
	entry->state = asking;
	entry->cancel = cancel_inquiry;
	tfs_inquiry_start(&entry->call->server->observer->inquiries, &asking->inquiry, entry->head,
			  &asking->answers, on_answered);
	return 0;
}

int tfs_entry_sys(struct tfs_entry *entry, const struct tensorfs_entry *fields, struct tfs_why *why)
{
	tfs_print_fn *print = tfs_sys_find(entry->key);
	struct tfs_buf text = { 0 };

	if (!strcmp(entry->key, "inquiry"))
		return inquire(entry, why);
	if (!print && *entry->key)
		return tfs_fail(why, -ENOENT, "the node has no table '%s'", entry->key);
	if (print)
		print(entry->call->server->observer, &text);
	for (const struct tfs_sys_table *table = tfs_sys_tables; !print && table->name; table++)
		tfs_buf_printf(&text, "%s\n", table->name);
	tfs_entry_answer(entry, &success, tfs_buf_bytes(&text));
	tfs_buf_finish(&text);
	return 0;
}

static void on_stopped(struct tfs_stop *stop, int err, const char *message)
{
	tfs_entry_answer(stop->context, &(struct tfs_outcome){ err, message },
			 (struct tfs_bytes){ message, strlen(message) });
}

static void interrupt_stop(struct tfs_entry *entry)
{
	tfs_stop_interrupt(entry->state);
}

int tfs_entry_stop(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		   struct tfs_why *why)
{
	const struct tfs_stop stop = { entry->call->server, .done = on_stopped, .context = entry };

	entry->state = tfs_memdup(&stop, sizeof(stop));
	entry->cancel = interrupt_stop;
	return tfs_stop_start(entry->state, entry->call->uid, fields->id, why);
}

int tfs_entry_forget(struct tfs_entry *entry, const struct tensorfs_entry *fields,
		     struct tfs_why *why)
{
	int err = tfs_forget_node(entry->call->server, entry->call->uid, entry->key, why);

	if (!err)
		tfs_entry_answer(entry, &success, (struct tfs_bytes){ 0 });
	return err;
}
