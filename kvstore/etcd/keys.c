#include "kvstore/etcd/keys.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/alloc.h"

#define INCARNATION_DIGITS 16
#define TTL_MAX_S UINT64_C(9000000000) /* etcd's own limit */

/* So many descriptions of the largest size fit in one answer. */
#define PAGE_KEYS 512

static const char *const key_names[] = {
	[TFS_ETCD_VIEW] = "view",
	[TFS_ETCD_SIGN] = "alive/",
	[TFS_ETCD_DESCRIPTION] = "node/",
};

struct following {
	const struct tfs_etcd_folder *folder;
	struct tfs_etcd_position *position;
	tfs_etcd_news_fn *tell;
	void *context;
};

struct tfs_etcd_entry *tfs_etcd_entries_add(struct tfs_etcd_entries *entries,
					    enum tfs_etcd_kind kind, uint64_t incarnation)
{
	entries->items =
		tfs_realloc(entries->items, (entries->count + 1) * sizeof(*entries->items));
	entries->items[entries->count] =
		(struct tfs_etcd_entry){ .kind = kind, .incarnation = incarnation };
	return &entries->items[entries->count++];
}

void tfs_etcd_entries_finish(struct tfs_etcd_entries *entries)
{
	for (size_t i = 0; i < entries->count; i++)
		tfs_buf_finish(&entries->items[i].value);
	free(entries->items);
	*entries = (struct tfs_etcd_entries){ 0 };
}

/* The id is escaped, so that one cluster's folder is never inside another's. */
struct tfs_etcd_folder tfs_etcd_folder_of(const char *prefix, const char *cluster_id)
{
	struct tfs_etcd_folder folder;
	char *end = folder.path + sprintf(folder.path, "%s/", prefix);

	for (const unsigned char *letter = (const unsigned char *)cluster_id; *letter; letter++)
		end += sprintf(end, isalnum(*letter) || strchr("._-", *letter) ? "%c" : "%%%02X",
			       *letter);
	sprintf(end, "/");
	return folder;
}

static json_t *encode_text(const char *text)
{
	return tfs_etcd_bytes((struct tfs_bytes){ text, strlen(text) });
}

static json_t *key_of(const struct tfs_etcd_folder *folder, enum tfs_etcd_kind kind,
		      uint64_t incarnation)
{
	char key[sizeof(folder->path) + sizeof("alive/") + INCARNATION_DIGITS];

	if (kind == TFS_ETCD_VIEW)
		snprintf(key, sizeof(key), "%s%s", folder->path, key_names[kind]);
	else
		snprintf(key, sizeof(key), "%s%s%016" PRIx64, folder->path, key_names[kind],
			 incarnation);
	return encode_text(key);
}

/* False for a key that is none of ours. */
static bool parse_key(const struct tfs_etcd_folder *folder, const char *key, size_t length,
		      enum tfs_etcd_kind *kind, uint64_t *incarnation)
{
	*incarnation = 0;
	if (strlen(key) != length || strncmp(key, folder->path, strlen(folder->path)))
		return false;
	key += strlen(folder->path);
	*kind = TFS_ETCD_VIEW;
	if (!strcmp(key, key_names[*kind]))
		return true;
	*kind = *key == *key_names[TFS_ETCD_SIGN] ? TFS_ETCD_SIGN : TFS_ETCD_DESCRIPTION;
	if (strncmp(key, key_names[*kind], strlen(key_names[*kind])))
		return false;
	key += strlen(key_names[*kind]);
	if (strspn(key, "0123456789abcdef") == INCARNATION_DIGITS && !key[INCARNATION_DIGITS])
		*incarnation = strtoull(key, NULL, 16);
	return *incarnation;
}

static json_t *whole_folder(const struct tfs_etcd_folder *folder)
{
	struct tfs_etcd_folder beyond = *folder;

	beyond.path[strlen(beyond.path) - 1]++;
	return json_pack("{so so}", "key", encode_text(folder->path), "range_end",
			 encode_text(beyond.path));
}

int tfs_etcd_grant(struct tfs_etcd *etcd, uint64_t wanted_s, uint64_t *lease, uint64_t *ttl_s,
		   struct tfs_why *why)
{
	json_t *reply, *request = json_pack("{so}", "TTL", tfs_etcd_number(wanted_s));
	int err = tfs_etcd_call(etcd, "lease/grant", request, &reply, why);
	uint64_t id = tfs_etcd_get_number(reply, "ID"),
		 granted_s = tfs_etcd_get_number(reply, "TTL");

	json_decref(reply);
	if (err)
		return err;
	if (!id || !granted_s || granted_s > TTL_MAX_S)
		return tfs_fail(why, -EPROTO, "etcd has granted a malformed lease");
	*lease = id;
	*ttl_s = granted_s;
	return 0;
}

static json_t *name_lease(uint64_t lease)
{
	return json_pack("{so}", "ID", tfs_etcd_number(lease));
}

int tfs_etcd_renew(struct tfs_etcd *etcd, uint64_t lease, struct tfs_why *why)
{
	json_t *reply;
	int err = tfs_etcd_call(etcd, "lease/keepalive", name_lease(lease), &reply, why);

	if (!err && !tfs_etcd_get_number(reply, "TTL"))
		err = tfs_fail(why, -ENOENT, "the lease has lapsed");
	json_decref(reply);
	return err;
}

int tfs_etcd_revoke(struct tfs_etcd *etcd, uint64_t lease, struct tfs_why *why)
{
	json_t *reply;
	int err = tfs_etcd_call(etcd, "lease/revoke", name_lease(lease), &reply, why);

	json_decref(reply);
	return err;
}

static const json_t *first_pair(const json_t *reply)
{
	return json_array_get(json_object_get(reply, "kvs"), 0);
}

static uint64_t revision_of(const json_t *reply)
{
	return tfs_etcd_get_number(json_object_get(reply, "header"), "revision");
}

static int ask_about(struct tfs_etcd *etcd, json_t *key, const char *field, uint64_t *number,
		     struct tfs_why *why)
{
	json_t *reply, *request = json_pack("{so sb}", "key", key, "keys_only", true);
	int err = tfs_etcd_call(etcd, "kv/range", request, &reply, why);

	*number = tfs_etcd_get_number(first_pair(reply), field);
	json_decref(reply);
	return err;
}

/* Not one transaction: an etcd that is past its quota refuses even those that only read. */
int tfs_etcd_look(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder, uint64_t incarnation,
		  struct tfs_etcd_glance *glance, struct tfs_why *why)
{
	int err = ask_about(etcd, key_of(folder, TFS_ETCD_SIGN, incarnation), "lease",
			    &glance->lease, why);

	return err ? err
		   : ask_about(etcd, key_of(folder, TFS_ETCD_VIEW, 0), "mod_revision",
			       &glance->view_revision, why);
}

int tfs_etcd_ask_if_full(struct tfs_etcd *etcd, bool *is_full, struct tfs_why *why)
{
	json_t *reply;
	int err = tfs_etcd_call(etcd, "maintenance/status", json_object(), &reply, why);
	const json_t *errors = json_object_get(reply, "errors");

	*is_full = false;
	for (size_t i = 0; i < json_array_size(errors); i++) {
		const char *error = json_string_value(json_array_get(errors, i));

		*is_full |= error && strstr(error, "NOSPACE");
	}
	json_decref(reply);
	return err;
}

static json_t *encode_write(const struct tfs_etcd_folder *folder,
			    const struct tfs_etcd_entry *entry)
{
	json_t *key = key_of(folder, entry->kind, entry->incarnation);

	if (entry->is_gone)
		return json_pack("{s{so}}", "request_delete_range", "key", key);
	return json_pack("{s{so so so}}", "request_put", "key", key, "value",
			 tfs_etcd_bytes(tfs_buf_bytes(&entry->value)), "lease",
			 tfs_etcd_number(entry->lease));
}

int tfs_etcd_write(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder,
		   const struct tfs_etcd_change *change, uint64_t *revision, struct tfs_why *why)
{
	json_t *reply, *conditions = json_array(), *writes = json_array();

	if (change->is_conditional)
		json_array_append_new(conditions,
				      json_pack("{so ss ss so}", "key",
						key_of(folder, TFS_ETCD_VIEW, 0), "target", "MOD",
						"result", "EQUAL", "mod_revision",
						tfs_etcd_number(change->view_revision)));
	for (size_t i = 0; i < change->writes.count; i++)
		json_array_append_new(writes, encode_write(folder, &change->writes.items[i]));

	json_t *request = json_pack("{so so}", "compare", conditions, "success", writes);
	int err = tfs_etcd_call(etcd, "kv/txn", request, &reply, why);

	if (!err && !json_is_true(json_object_get(reply, "succeeded")))
		err = tfs_fail(why, -EAGAIN, "other nodes keep changing the view");
	*revision = revision_of(reply);
	json_decref(reply);
	return err;
}

static void add_entry(struct tfs_etcd_news *news, const struct tfs_etcd_folder *folder,
		      const json_t *pair, bool is_gone)
{
	uint64_t incarnation, revision = tfs_etcd_get_number(pair, "mod_revision");
	struct tfs_buf key = { 0 };
	enum tfs_etcd_kind kind;

	news->revision = tfs_max(news->revision, revision);
	tfs_etcd_get_bytes(pair, "key", &key);
	tfs_put_u8(&key, '\0');
	if (parse_key(folder, (const char *)key.data, key.size - 1, &kind, &incarnation)) {
		struct tfs_etcd_entry *entry =
			tfs_etcd_entries_add(&news->entries, kind, incarnation);

		entry->is_gone = is_gone;
		entry->revision = revision;
		entry->lease = tfs_etcd_get_number(pair, "lease");
		if (kind != TFS_ETCD_SIGN)
			tfs_etcd_get_bytes(pair, "value", &entry->value);
	}
	tfs_buf_finish(&key);
}

static void note_view(struct tfs_etcd_position *position, const struct tfs_buf *value)
{
	struct tfs_reader reader = tfs_reader_of(tfs_buf_bytes(value));

	tfs_get_raw(&reader, position->view_start, sizeof(position->view_start));
}

static void report(const struct following *following, struct tfs_etcd_news news)
{
	following->position->revision = news.revision;
	for (size_t i = 0; i < news.entries.count; i++)
		if (news.entries.items[i].kind == TFS_ETCD_VIEW)
			note_view(following->position, &news.entries.items[i].value);
	following->tell(following->context, news);
}

static int on_events(void *context, json_t *reply, struct tfs_why *why)
{
	const struct following *following = context;
	const json_t *events = json_object_get(reply, "events");
	struct tfs_etcd_news news = { 0 };

	if (tfs_etcd_get_number(reply, "compact_revision")) {
		following->position->revision = 0;
		return tfs_fail(why, -ESTALE, "the watch has fallen behind a compaction");
	}
	if (json_is_true(json_object_get(reply, "canceled")))
		return tfs_fail(why, -ECONNRESET, "it has ended the watch: %s",
				tfs_etcd_get_text(reply, "cancel_reason"));
	for (size_t i = 0; i < json_array_size(events); i++) {
		const json_t *event = json_array_get(events, i);

		add_entry(&news, following->folder, json_object_get(event, "kv"),
			  !strcmp(tfs_etcd_get_text(event, "type"), "DELETE"));
	}
	if (json_array_size(events))
		report(following, news);
	return 0;
}

/* Leaves in `next` the key that the next page starts at, or nothing after the last. */
static int list_page(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder,
		     struct tfs_buf *next, struct tfs_etcd_news *news, struct tfs_why *why)
{
	json_t *reply, *request = whole_folder(folder);

	json_object_set_new(request, "key", tfs_etcd_bytes(tfs_buf_bytes(next)));
	json_object_set_new(request, "limit", tfs_etcd_number(PAGE_KEYS));
	json_object_set_new(request, "revision", tfs_etcd_number(news->revision));

	int err = tfs_etcd_call(etcd, "kv/range", request, &reply, why);
	const json_t *pairs = json_object_get(reply, "kvs");
	size_t count = json_array_size(pairs);

	if (!news->revision)
		news->revision = revision_of(reply);
	for (size_t i = 0; i < count; i++)
		add_entry(news, folder, json_array_get(pairs, i), false);
	next->size = 0;
	if (count && json_is_true(json_object_get(reply, "more"))) {
		tfs_etcd_get_bytes(json_array_get(pairs, count - 1), "key", next);
		tfs_put_u8(next, '\0');
	}
	json_decref(reply);
	return err;
}

static int list(struct tfs_etcd *etcd, const struct following *following, struct tfs_why *why)
{
	struct tfs_etcd_news news = { .is_listing = true };
	struct tfs_buf next = { 0 };
	int err = 0;

	*following->position = (struct tfs_etcd_position){ 0 };
	tfs_buf_append(&next, following->folder->path, strlen(following->folder->path));
	while (!err && next.size)
		err = list_page(etcd, following->folder, &next, &news, why);
	tfs_buf_finish(&next);
	if (err)
		tfs_etcd_entries_finish(&news.entries);
	else
		report(following, news);
	return err;
}

/* -ERANGE unless etcd has that revision, with the view that this node had then. */
static int check_position(struct tfs_etcd *etcd, const struct following *following,
			  struct tfs_why *why)
{
	const struct tfs_etcd_position *position = following->position;
	struct tfs_etcd_position found;
	struct tfs_buf value = { 0 };
	json_t *reply,
		*request = json_pack("{so so}", "key", key_of(following->folder, TFS_ETCD_VIEW, 0),
				     "revision", tfs_etcd_number(position->revision));
	int err = tfs_etcd_call(etcd, "kv/range", request, &reply, why);

	tfs_etcd_get_bytes(first_pair(reply), "value", &value);
	note_view(&found, &value);
	if (!err && (!value.size ||
		     memcmp(found.view_start, position->view_start, sizeof(found.view_start)) != 0))
		err = -ERANGE;
	tfs_buf_finish(&value);
	json_decref(reply);
	return err;
}

int tfs_etcd_follow(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder,
		    struct tfs_etcd_position *position, tfs_etcd_news_fn *tell, void *context,
		    struct tfs_why *why)
{
	struct following following = { folder, position, tell, context };
	int err = position->revision ? check_position(etcd, &following, why) : -ERANGE;

	if (err == -ERANGE)
		err = list(etcd, &following, why);
	if (err)
		return err;

	json_t *watch = whole_folder(folder);

	json_object_set_new(watch, "start_revision", tfs_etcd_number(position->revision + 1));
	err = tfs_etcd_stream(etcd, "watch", json_pack("{so}", "create_request", watch), on_events,
			      &following, why);

	/* The changes that were missed may be more than one answer can hold. */
	if (err == -EMSGSIZE)
		position->revision = 0;
	return err;
}
