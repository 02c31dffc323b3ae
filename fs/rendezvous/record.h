/* What is known of tensors and steps, and its encoding, which messages and the store share. */
#ifndef TFS_FS_RENDEZVOUS_RECORD_H
#define TFS_FS_RENDEZVOUS_RECORD_H

#include "common/buf.h"
#include "tensor/key.h"

#define TFS_REASON_MAX TENSORFS_KEY_MAX
#define TFS_COPIES_MAX 32

/* How a key appears in the mount. To the library, each is a tensor. */
enum tfs_file_type {
	TFS_FILE,
	TFS_SYMLINK, /* its bytes are the target */
	TFS_FOLDER,  /* a marker: it is empty, and has its folder's mode and time */
	TFS_FILE_TYPES,
};

/* Where its publisher has a value's bytes. */
enum tfs_origin {
	TFS_IN_POOL,
	/*
	 * In its publisher's own memory, which can be taken back. Such a value is never lost: once
	 * no node has it whole, its key is simply absent.
	 */
	TFS_SHARED,
	/*
	 * The same, until a copy reaches the pool. Only readers that keep a copy see it so early.
	 */
	TFS_BEING_PUT,
	/* In one node's pool, until that needs the room. Out of reach, it is simply absent too. */
	TFS_CACHED,
};

struct tfs_meta {
	struct tensorfs_desc desc;
	uint64_t owner; /* the incarnation that published it */
	uint32_t space; /* that it was published in, on that node */
	uint32_t mode;
	enum tfs_file_type type;
	enum tfs_origin origin;
	bool has_base;	  /* readers keep it on the host, since a later value may name it in turn */
	bool is_edit;	  /* a file written under a lock, which the next to lock it must see */
	uint64_t base_id; /* of the value that it is likely to differ little from, or 0 */
	uint32_t copies;  /* how many nodes should keep it; 0: as the step or node says */
	uint64_t mtime_ns;
	uint64_t ttl_ms; /* what is left of it, or 0; travels apart, since it keeps changing */
};

void tfs_meta_encode(const struct tfs_meta *meta, struct tfs_buf *buf);
enum tfs_origin tfs_meta_origin(const void *encoded); /* these two take a sound one */
void tfs_meta_set_in_pool(void *encoded);
bool tfs_meta_decode(struct tfs_bytes bytes, struct tfs_meta *meta);

/* The atomic operations. A counter is decimal text, as PyTorch's stores have it. */
enum tfs_update_kind {
	TFS_UPDATE_ADD,
	TFS_UPDATE_APPEND,
	TFS_UPDATE_COMPARE_SET,
	TFS_UPDATE_KINDS,
};

enum tfs_setting {
	TFS_SETTING_TIMEOUT_MS,
	TFS_SETTING_SPACE,
	TFS_SETTING_TTL_MS,
	TFS_SETTING_COPIES,
	TFS_SETTING_CACHE,
	TFS_SETTING_QUOTA, /* in bytes; 0 is none */
	TFS_SETTINGS,
};

#define TFS_UNSET UINT64_MAX

/*
 * Every node has every step's record. Any node may change it and tell the others: merging gives
 * the same result in any order and any number of times, so no node has to survive to order them.
 */
struct tfs_step_record {
	uint64_t generation; /* how often it was removed; a later one replaces all the rest */
	bool is_made;
	bool has_folders;      /* may have; if not, no lookup has to ask every node for one */
	char *abort_reason;    /* NULL unless aborted */
	char *hidden_folder;   /* NULL unless one is being renamed; see rename.h */
	uint64_t hidden_stamp; /* the later wins */
	struct {
		uint64_t stamp, value; /* the later stamp wins; 0 was never set */
	} settings[TFS_SETTINGS];
};

static inline uint64_t tfs_step_setting(const struct tfs_step_record *record,
					enum tfs_setting which, uint64_t otherwise)
{
	bool is_set = record->settings[which].stamp && record->settings[which].value != TFS_UNSET;

	return is_set ? record->settings[which].value : otherwise;
}

static inline bool tfs_step_is_cache(const struct tfs_step_record *record)
{
	return tfs_step_setting(record, TFS_SETTING_CACHE, 0);
}

bool tfs_step_record_is_empty(const struct tfs_step_record *record);
void tfs_step_record_finish(struct tfs_step_record *record); /* leaves it empty */

/* Of the same generation. Returns whether `into` changed. */
bool tfs_step_record_merge(struct tfs_step_record *into, const struct tfs_step_record *from);

/* A decoded record's texts point into `bytes`: do not finish it. */
void tfs_step_record_encode(const struct tfs_step_record *record, struct tfs_buf *buf);
bool tfs_step_record_decode(struct tfs_bytes bytes, struct tfs_step_record *record);

/* A key that this node owns, as the store keeps it. Decoded text points into `bytes`. */
struct tfs_key_record {
	const char *step, *key;
	uint64_t generation;
	struct tfs_bytes meta;
};

void tfs_key_record_encode(const struct tfs_key_record *record, struct tfs_buf *buf);
bool tfs_key_record_decode(struct tfs_bytes bytes, struct tfs_key_record *record);

#endif
