#include "tools/files/label.h"

#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "common/alloc.h"
#include "common/desc.h"
#include "tools/commands.h"
#include "tools/output.h"

static char *read_attribute(const char *path, const char *name)
{
	static char value[XATTR_SIZE_MAX + 1];
	ssize_t length = lgetxattr(path, name, value, XATTR_SIZE_MAX);

	if (length < 0)
		return NULL;
	value[length] = '\0';
	return tfs_strdup(value);
}

void tfs_label_init(struct tfs_label *label, const struct tfs_place *step, const char *key,
		    const struct tensorfs_desc *desc)
{
	char *path = tfs_place_path(step, key);

	*label = (struct tfs_label){ step->step, key, desc };
	tfs_command_set_deadline(TFS_ANSWER_TIMEOUT_S);
	label->device = read_attribute(path, "user.tensorfs.device");
	label->holders = read_attribute(path, "user.tensorfs.holders");
	tfs_command_set_deadline(0);
	free(path);
}

void tfs_label_finish(struct tfs_label *label)
{
	free(label->device);
	free(label->holders);
}

static json_t *shape_json(const struct tensorfs_desc *desc)
{
	json_t *shape = json_array();

	for (size_t axis = 0; axis < desc->rank; axis++)
		json_array_append_new(shape, json_integer((json_int_t)desc->shape[axis]));
	return shape;
}

static json_t *holders_json(const char *names)
{
	json_t *holders = names ? json_array() : json_null();

	for (size_t length; names && *names; names += length + !!names[length]) {
		length = strcspn(names, ",");
		json_array_append_new(holders, json_stringn(names, length));
	}
	return holders;
}

json_t *tfs_label_json(const struct tfs_label *label)
{
	const struct tensorfs_desc *desc = label->desc;

	return json_pack("{s:o, s:o, s:s, s:o, s:I, s:b, s:s?, s:o}", "step",
			 tfs_json_text(label->step), "key", tfs_json_text(label->key), "dtype",
			 tfs_dtype_name(desc->dtype), "shape", shape_json(desc), "size",
			 (json_int_t)desc->size, "dead", !!(desc->flags & TENSORFS_DEAD), "device",
			 label->device, "holders", holders_json(label->holders));
}
