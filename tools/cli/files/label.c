#include "tools/cli/files/label.h"

#include <string.h>

#include "common/alloc.h"
#include "tensor/desc.h"
#include "tools/cli/files/overlap.h"
#include "tools/cli/output.h"

struct labelling {
	struct tensorfs *fs;
	struct tfs_label *labels;
};

static void ask_for_holders(void *context, size_t index)
{
	const struct labelling *labelling = context;
	struct tfs_label *label = &labelling->labels[index];

	tensorfs_holders(labelling->fs, label->step, label->key, NULL, &label->holders);
}

struct tfs_label *tfs_labels_create(struct tensorfs *fs, const char *step,
				    const struct tensorfs_item *items, size_t count)
{
	struct tfs_label *labels = tfs_alloc(count * sizeof(*labels));

	for (size_t i = 0; i < count; i++)
		labels[i] = (struct tfs_label){ step, items[i].key, &items[i].tensor.desc,
						tfs_space_text(items[i].tensor.device) };
	tfs_overlap(count, ask_for_holders, &(struct labelling){ fs, labels });
	return labels;
}

void tfs_labels_destroy(struct tfs_label *labels, size_t count)
{
	for (size_t i = 0; i < count; i++)
		free(labels[i].holders);
	free(labels);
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

	return json_pack("{s:o, s:o, s:s, s:o, s:I, s:b, s:s, s:o}", "step",
			 tfs_json_text(label->step), "key", tfs_json_text(label->key), "dtype",
			 tfs_dtype_name(desc->dtype), "shape", shape_json(desc), "size",
			 (json_int_t)desc->size, "dead", !!(desc->flags & TENSORFS_DEAD), "device",
			 label->device.text, "holders", holders_json(label->holders));
}
