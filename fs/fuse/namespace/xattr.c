/* The extended attributes user.tensorfs.* of keys and of steps. */
#include <ctype.h>

#include "fs/fuse/draft.h"
#include "fs/fuse/operations.h"
#include "fs/store/settings.h"
#include "tensor/desc.h"

#define PREFIX "user.tensorfs."
#define VALUE_MAX 1023

enum attribute {
	DTYPE,
	SHAPE,
	DEAD,
	OWNER,
	HOLDERS,
	TRANSPORT,
	DEVICE,
	TTL,
	TIMEOUT,
	COPIES,
	CACHE,
	QUOTA,
	ATTRIBUTES
};

static const char *const names[ATTRIBUTES] = {
	"dtype",  "shape", "dead",    "owner",	"holders", "transport",
	"device", "ttl",   "timeout", "copies", "cache",   "quota",
};

struct change {
	enum attribute attribute;
	char value[VALUE_MAX + 1];
};

struct query {
	struct tfs_op op;
	enum attribute attribute;
	size_t size;
};

static bool has(const struct tfs_inode *inode, enum attribute attribute)
{
	return inode->kind == TFS_INODE_KEY ? inode->type == TFS_FILE && attribute <= TTL
					    : inode->kind == TFS_INODE_STEP &&
						      attribute >= DEVICE && attribute < ATTRIBUTES;
}

/* ATTRIBUTES if this inode has none of that name. */
static enum attribute find(const struct tfs_inode *inode, const char *name)
{
	if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
		return ATTRIBUTES;
	for (enum attribute attribute = 0; attribute < ATTRIBUTES; attribute++)
		if (has(inode, attribute) && !strcmp(name + strlen(PREFIX), names[attribute]))
			return attribute;
	return ATTRIBUTES;
}

static void reply_value(fuse_req_t req, struct tfs_buf *value, size_t size)
{
	if (!size)
		tfs_fuse.reply_xattr(req, value->size);
	else if (size < value->size)
		tfs_fuse.reply_err(req, ERANGE);
	else
		tfs_fuse.reply_buf(req, (const char *)value->data, value->size);
	tfs_buf_finish(value);
}

void tfs_fuse_listxattr(fuse_req_t req, fuse_ino_t number, size_t size)
{
	struct tfs_buf list = { 0 };

	for (enum attribute attribute = 0; attribute < ATTRIBUTES; attribute++)
		if (has(tfs_inode_of(req, number), attribute))
			tfs_buf_printf(&list, PREFIX "%s%c", names[attribute], '\0');
	reply_value(req, &list, size);
}

/* The copy that an open would get, where this node has it. */
static void print_placement(const struct tfs_inode *inode, enum attribute attribute,
			    const struct tfs_outcome *key, struct tfs_buf *out)
{
	struct tfs_core *core = inode->mount->core;
	uint32_t space = (uint32_t)tfs_step_setting(tfs_core_step(core, inode->step),
						    TFS_SETTING_SPACE, TENSORFS_AUTO);
	uint32_t transport = TENSORFS_VIA_LOCAL;
	const struct tfs_block *block =
		tfs_core_find_copy(core, key->id, space ? space : key->meta.space, &transport);

	if (attribute == DEVICE)
		tfs_buf_printf(out, "%s",
			       tfs_space_text(block && !tfs_block_is_on_disk(block)
						      ? block->pool->space
						      : key->meta.space)
				       .text);
	else
		tfs_buf_printf(out, "%s",
			       block || inode->draft ? tfs_transport_name(transport) : "none");
}

static void print_key(const struct tfs_inode *inode, enum attribute attribute,
		      const struct tfs_outcome *key, struct tfs_buf *out)
{
	const struct tfs_store *store = inode->mount->store;

	switch (attribute) {
	case DTYPE:
		tfs_buf_printf(out, "%s", tfs_dtype_name(key->meta.desc.dtype));
		break;
	case SHAPE:
		tfs_buf_printf(out, "%s", tfs_shape_text(&key->meta.desc).text);
		break;
	case DEAD:
		tfs_buf_printf(out, "%d", !!(key->meta.desc.flags & TENSORFS_DEAD));
		break;
	case OWNER:
		tfs_buf_printf(out, "%s", tfs_cluster_name_of(store->cluster, key->meta.owner));
		break;
	case HOLDERS:
		tfs_store_print_holders(store, key, out);
		break;
	case TTL:
		tfs_buf_printf(out, "%s", tfs_seconds_text(key->meta.ttl_ms).text);
		break;
	default:
		print_placement(inode, attribute, key, out);
	}
}

static void print_draft(const struct tfs_draft *draft, enum attribute attribute,
			struct tfs_buf *out)
{
	struct tfs_outcome key = { .meta = draft->meta };

	key.meta.owner = draft->mount->store->cluster->incarnation;
	key.meta.space = TENSORFS_HOST;
	tfs_draft_describe(draft, &key.meta.desc, NULL);
	print_key(draft->inode, attribute, &key, out);
}

static void on_described(struct tfs_op *op, const struct tfs_outcome *outcome)
{
	struct query *query = (struct query *)op;
	struct tfs_buf value = { 0 };

	if (outcome->status) {
		tfs_op_finish_as(op, outcome);
		return;
	}
	print_key(op->inode, query->attribute, outcome, &value);
	reply_value(op->req, &value, query->size);
	tfs_op_destroy(op);
}

void tfs_fuse_getxattr(fuse_req_t req, fuse_ino_t number, const char *name, size_t size)
{
	struct tfs_inode *inode = tfs_inode_of(req, number);
	enum attribute attribute = find(inode, name);
	struct tfs_buf value = { 0 };

	if (attribute == ATTRIBUTES) {
		tfs_fuse.reply_err(req, ENODATA);
	} else if (inode->kind == TFS_INODE_KEY && !inode->draft &&
		   (attribute > DEAD || !inode->opened)) {
		struct query *query = tfs_op_create(inode->mount, req, inode, sizeof(*query));

		query->attribute = attribute;
		query->size = size;
		tfs_op_ask(&query->op,
			   &(struct tfs_request){ .verb = TFS_STAT, .flags = TFS_FAIL_FAST },
			   on_described);
	} else {
		if (inode->draft)
			print_draft(inode->draft, attribute, &value);
		else if (inode->opened) /* a reader must get the type of the bytes that it has */
			print_key(inode, attribute,
				  &(struct tfs_outcome){ .meta = inode->opened->meta }, &value);
		else
			tfs_setting_print(inode->mount->store, inode->step,
					  tfs_setting_find(names[attribute]), &value);
		reply_value(req, &value, size);
	}
}

static int refuse_value(const struct change *change, int err, const char *example,
			struct tfs_why *why)
{
	return tfs_fail(why, err, "'%.80s' is not a value for %s; give %s", change->value,
			names[change->attribute], example);
}

/* Leaves it to the caller to see that the dtype, the shape and the size agree. */
static int apply(struct tfs_meta *meta, const struct change *change, struct tfs_why *why)
{
	struct tensorfs_desc *desc = &meta->desc;
	int err;

	switch (change->attribute) {
	case DTYPE:
		err = tfs_dtype_parse(change->value, &desc->dtype);
		return err ? refuse_value(change, err, "a name such as float32 or bfloat16", why)
			   : 0;
	case SHAPE:
		err = tfs_shape_parse(change->value, desc);
		return err ? refuse_value(change, err, "up to 32 dimensions, such as 2,3", why) : 0;
	case DEAD:
		desc->flags = *change->value == '1' ? TENSORFS_DEAD : 0;
		return strcmp(change->value, desc->flags ? "1" : "0")
			       ? refuse_value(change, -EINVAL, "0 or 1", why)
			       : 0;
	case TTL:
		err = tfs_parse_seconds(change->value, &meta->ttl_ms);
		return err ? refuse_value(change, err, "seconds, or 0 for ever", why) : 0;
	default:
		return -ENOTSUP;
	}
}

/* A dtype of another width leaves no shape to keep, so the tensor becomes a vector. */
static int amend_key(struct tfs_meta *meta, const void *change, struct tfs_why *why)
{
	struct tensorfs_desc *desc = &meta->desc;
	uint32_t width = tfs_dtype_size(desc->dtype);
	int err = apply(meta, change, why);

	if (!err && tfs_dtype_size(desc->dtype) != width) {
		desc->rank = 1;
		desc->shape[0] = desc->size / tfs_dtype_size(desc->dtype);
	}
	return err ? err : tfs_desc_check(desc, why);
}

static int amend_draft(struct tfs_draft *draft, const struct change *change, struct tfs_why *why)
{
	struct tfs_meta meta = draft->meta;
	uint64_t size;
	int err = apply(&meta, change, why);

	if (!err && change->attribute == SHAPE)
		err = tfs_desc_measure(&meta.desc, &size, why);
	if (err)
		return err;
	if (change->attribute == SHAPE)
		draft->typing = TFS_TYPE_SHAPED;
	else if (change->attribute == DTYPE && draft->typing == TFS_TYPE_INHERITED)
		draft->typing = TFS_TYPE_VECTOR;
	draft->meta = meta;
	draft->is_dirty = true;
	return 0;
}

static void set_step(fuse_req_t req, struct tfs_inode *inode, enum attribute attribute,
		     uint64_t value)
{
	struct tfs_request set = { .verb = TFS_SET_STEP,
				   .setting = tfs_setting_find(names[attribute]),
				   .value = value };

	tfs_op_ask(tfs_op_create(inode->mount, req, inode, sizeof(struct tfs_op)), &set,
		   tfs_op_finish_as);
}

static void set(fuse_req_t req, struct tfs_inode *inode, const struct change *change)
{
	struct tfs_why why = { "" };
	uint64_t value = 0;
	int err;

	if (inode->kind == TFS_INODE_KEY && !inode->draft) {
		tfs_amend(req, inode, amend_key, (struct tfs_bytes){ change, sizeof(*change) },
			  false);
		return;
	}
	err = inode->draft ? amend_draft(inode->draft, change, &why)
			   : tfs_setting_parse(tfs_setting_find(names[change->attribute]),
					       change->value, &value, &why);
	if (err || inode->draft)
		tfs_reply_failure(req, err, why.text);
	else
		set_step(req, inode, change->attribute, value);
}

/* What cannot be set is ENOTSUP, which cp -a and rsync -X pass over quietly. */
void tfs_fuse_setxattr(fuse_req_t req, fuse_ino_t number, const char *name, const char *value,
		       size_t size, int flags)
{
	struct tfs_inode *inode = tfs_inode_of(req, number);
	struct change change = { .attribute = find(inode, name) };

	while (size && (!value[size - 1] || isspace((unsigned char)value[size - 1])))
		size--;
	if (change.attribute == ATTRIBUTES ||
	    (inode->kind == TFS_INODE_KEY && change.attribute >= OWNER &&
	     change.attribute <= DEVICE)) {
		tfs_fuse.reply_err(req, ENOTSUP);
	} else if (size > VALUE_MAX || memchr(value, '\0', size)) {
		tfs_fuse.reply_err(req, size > VALUE_MAX ? E2BIG : EINVAL);
	} else {
		memcpy(change.value, value, size);
		set(req, inode, &change);
	}
}

void tfs_fuse_removexattr(fuse_req_t req, fuse_ino_t number, const char *name)
{
	struct tfs_inode *inode = tfs_inode_of(req, number);
	enum attribute attribute = find(inode, name);

	if (attribute == ATTRIBUTES)
		tfs_fuse.reply_err(req, ENODATA);
	else if (inode->kind == TFS_INODE_STEP)
		set_step(req, inode, attribute, TFS_UNSET);
	else if (attribute == TTL || attribute == DEAD)
		set(req, inode, &(struct change){ attribute, "0" });
	else
		tfs_fuse.reply_err(req, ENOTSUP);
}
