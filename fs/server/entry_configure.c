/* CONFIGURE: sets some of a step's settings, one after another, and answers with them all. */
#include <errno.h>

#include "common/alloc.h"
#include "fs/server/entry.h"
#include "fs/store/settings.h"
#include "tensor/key.h"

struct changes {
	bool is_wanted[TFS_SETTINGS];
	uint64_t values[TFS_SETTINGS];
};

static void answer(struct tfs_entry *entry)
{
	struct tfs_buf text = { 0 };

	for (enum tfs_setting setting = 0; setting < TFS_SETTINGS; setting++) {
		tfs_buf_printf(&text, "%s%s=", setting ? " " : "", tfs_setting_names[setting]);
		tfs_setting_print(tfs_entry_store(entry), entry->call->terms.step, setting, &text);
	}
	tfs_entry_answer(entry, &(struct tfs_outcome){ .why = "" }, tfs_buf_bytes(&text));
	tfs_buf_finish(&text);
}

static void set_next(struct tfs_entry *entry);

static void on_set(struct tfs_request *request, const struct tfs_outcome *outcome)
{
	if (outcome->status)
		tfs_entry_end(tfs_entry_of(request), outcome->status, outcome->why);
	else
		set_next(tfs_entry_of(request));
}

static void set_next(struct tfs_entry *entry)
{
	struct changes *changes = entry->state;

	for (enum tfs_setting setting = 0; setting < TFS_SETTINGS; setting++) {
		if (changes->is_wanted[setting]) {
			changes->is_wanted[setting] = false;
			tfs_entry_submit(entry,
					 (struct tfs_request){ .verb = TFS_SET_STEP,
							       .setting = setting,
							       .value = changes->values[setting],
							       .done = on_set });
			return;
		}
	}
	answer(entry);
}

static int parse_change(char *word, struct changes *changes, struct tfs_why *why)
{
	const char *name = strsep(&word, "=");
	enum tfs_setting setting = tfs_setting_find(name);

	if (setting == TFS_SETTINGS || !word)
		return tfs_fail(
			why, -EINVAL,
			"'%.80s' sets nothing; give copies=, ttl=, timeout=, device=, cache= or quota=",
			name);
	changes->is_wanted[setting] = true;
	changes->values[setting] = TFS_UNSET;
	return strcmp(word, "default")
		       ? tfs_setting_parse(setting, word, &changes->values[setting], why)
		       : 0;
}

/* The key has the changes. None is made unless all are sound. */
int tfs_entry_configure(struct tfs_entry *entry, const struct tensorfs_entry *fields,
			struct tfs_why *why)
{
	int err = tfs_step_name_check(entry->call->terms.step, why);

	entry->state = tfs_alloc(sizeof(struct changes));
	for (char *rest = entry->key, *word; !err && (word = strsep(&rest, " \t\r\n"));)
		err = *word ? parse_change(word, entry->state, why) : 0;
	if (!err)
		set_next(entry);
	return err;
}
