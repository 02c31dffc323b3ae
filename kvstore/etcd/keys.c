#include "kvstore/etcd/keys.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/alloc.h"

#define VIEW "view"
#define ALIVE "alive/"
#define INCARNATION_DIGITS 16
#define TTL_MAX_S UINT64_C(9000000000) /* etcd's own limit */

struct following {
	const struct tfs_etcd_folder *folder;
	tfs_etcd_news_fn *tell;
	void *context;
};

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

static json_t *key_of(const struct tfs_etcd_folder *folder, uint64_t incarnation)
{
	char key[sizeof(folder->path) + sizeof(ALIVE) + INCARNATION_DIGITS];

	if (incarnation)
		snprintf(key, sizeof(key), "%s" ALIVE "%016" PRIx64, folder->path, incarnation);
	else
		snprintf(key, sizeof(key), "%s" VIEW, folder->path);
	return encode_text(key);
}

/* False for a key that is none of ours. */
static bool parse_key(const struct tfs_etcd_folder *folder, const char *key, size_t length,
		      uint64_t *incarnation)
{
	*incarnation = 0;
	if (strlen(key) != length || strncmp(key, folder->path, strlen(folder->path)))
		return false;
	key += strlen(folder->path);
	if (strncmp(key, ALIVE, strlen(ALIVE)))
		return !strcmp(key, VIEW);
	key += strlen(ALIVE);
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

static json_t *ask_about(const struct tfs_etcd_folder *folder, uint64_t incarnation)
{
	return json_pack("{s{so sb}}", "request_range", "key", key_of(folder, incarnation),
			 "keys_only", true);
}

static uint64_t answer_about(const json_t *reply, size_t index, const char *field)
{
	const json_t *response = json_array_get(json_object_get(reply, "responses"), index);
	const json_t *found = json_object_get(json_object_get(response, "response_range"), "kvs");

	return tfs_etcd_get_number(json_array_get(found, 0), field);
}

int tfs_etcd_look(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder, uint64_t incarnation,
		  struct tfs_etcd_glance *glance, struct tfs_why *why)
{
	json_t *reply, *request = json_pack("{s[oo]}", "success", ask_about(folder, 0),
					    ask_about(folder, incarnation));
	int err = tfs_etcd_call(etcd, "kv/txn", request, &reply, why);

	glance->view_revision = answer_about(reply, 0, "mod_revision");
	glance->lease = answer_about(reply, 1, "lease");
	json_decref(reply);
	return err;
}

static json_t *put(json_t *key, json_t *value, uint64_t lease)
{
	return json_pack("{s{so so so}}", "request_put", "key", key, "value", value, "lease",
			 tfs_etcd_number(lease));
}

int tfs_etcd_write(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder,
		   const struct tfs_etcd_change *change, struct tfs_why *why)
{
	json_t *reply, *writes = json_array();
	json_t *unchanged =
		json_pack("{so ss ss so}", "key", key_of(folder, 0), "target", "MOD", "result",
			  "EQUAL", "mod_revision", tfs_etcd_number(change->old_revision));

	json_array_append_new(
		writes, put(key_of(folder, 0), tfs_etcd_bytes(tfs_buf_bytes(&change->view)), 0));
	if (change->lease)
		json_array_append_new(writes, put(key_of(folder, change->incarnation),
						  encode_text(change->name), change->lease));

	json_t *request = json_pack("{s[o] so}", "compare", unchanged, "success", writes);
	int err = tfs_etcd_call(etcd, "kv/txn", request, &reply, why);

	if (!err && !json_is_true(json_object_get(reply, "succeeded")))
		err = tfs_fail(why, -EAGAIN, "other nodes keep changing the view");
	json_decref(reply);
	return err;
}

static void add_entry(struct tfs_etcd_news *news, const struct tfs_etcd_folder *folder,
		      const json_t *pair, bool is_gone)
{
	struct tfs_etcd_entry *entry = &news->entries[news->count];
	struct tfs_buf key = { 0 };

	tfs_etcd_get_bytes(pair, "key", &key);
	tfs_put_u8(&key, '\0');
	if (parse_key(folder, (const char *)key.data, key.size - 1, &entry->incarnation)) {
		entry->revision = is_gone ? 0 : tfs_etcd_get_number(pair, "mod_revision");
		entry->lease = tfs_etcd_get_number(pair, "lease");
		if (!entry->incarnation)
			tfs_etcd_get_bytes(pair, "value", &entry->value);
		news->count++;
	}
	tfs_buf_finish(&key);
}

static void report(const struct following *following, const json_t *items, bool is_listing)
{
	struct tfs_etcd_news news = { .is_listing = is_listing };

	news.entries = tfs_alloc((json_array_size(items) + 1) * sizeof(*news.entries));
	for (size_t i = 0; i < json_array_size(items); i++) {
		const json_t *item = json_array_get(items, i);

		add_entry(&news, following->folder, is_listing ? item : json_object_get(item, "kv"),
			  !strcmp(tfs_etcd_get_text(item, "type"), "DELETE"));
	}
	following->tell(following->context, news);
}

static int on_events(void *context, json_t *reply, struct tfs_why *why)
{
	const json_t *events = json_object_get(reply, "events");

	if (tfs_etcd_get_number(reply, "compact_revision"))
		return tfs_fail(why, -ESTALE, "the watch has fallen behind a compaction");
	if (json_is_true(json_object_get(reply, "canceled")))
		return tfs_fail(why, -ECONNRESET, "it has ended the watch: %s",
				tfs_etcd_get_text(reply, "cancel_reason"));
	if (json_array_size(events))
		report(context, events, false);
	return 0;
}

int tfs_etcd_follow(struct tfs_etcd *etcd, const struct tfs_etcd_folder *folder,
		    tfs_etcd_news_fn *tell, void *context, struct tfs_why *why)
{
	struct following following = { folder, tell, context };
	json_t *listing;
	int err = tfs_etcd_call(etcd, "kv/range", whole_folder(folder), &listing, why);

	if (err)
		return err;

	uint64_t revision = tfs_etcd_get_number(json_object_get(listing, "header"), "revision");
	json_t *watch = whole_folder(folder);

	report(&following, json_object_get(listing, "kvs"), true);
	json_decref(listing);
	json_object_set_new(watch, "start_revision", tfs_etcd_number(revision + 1));
	return tfs_etcd_stream(etcd, "watch", json_pack("{so}", "create_request", watch), on_events,
			       &following, why);
}

void tfs_etcd_news_finish(struct tfs_etcd_news *news)
{
	for (size_t i = 0; i < news->count; i++)
		tfs_buf_finish(&news->entries[i].value);
	free(news->entries);
}
