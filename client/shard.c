/*
 * A tensor that several ranks publish in shards. Rank r publishes KEY/shard.r, and then says in
 * KEY/place.r where that lies. A reader takes from each shard the slice that it needs.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/connection.h"
#include "tensor/desc.h"
#include "tensor/layout.h"

#define SHARDS_MAX 65536

struct box {
	uint64_t start[TENSORFS_RANK_MAX], end[TENSORFS_RANK_MAX];
};

/* Published as uint64 numbers, so its layout is permanent. */
struct place {
	uint64_t size, rank;
	uint64_t shape[TENSORFS_RANK_MAX];
	struct box box;
};

struct name {
	char text[TENSORFS_KEY_MAX + 2];
};

/* What a reader has of each shard. */
struct piece {
	struct name name;
	struct place place;
	struct box wanted;
	struct tensorfs_range ranges[TENSORFS_RANK_MAX];
	struct tensorfs_index index;
};

struct reading {
	struct tensorfs *fs;
	const char *step, *key;
	struct tensorfs_options options;
	uint64_t deadline_ms; /* 0 if the caller gave no timeout */
	struct tensorfs_tensor *into;
	int64_t strides[TENSORFS_RANK_MAX];
	struct box box;
	struct piece *pieces;
	struct tensorfs_item *items;
};

static const char *name_of(struct name *name, const char *key, const char *kind, uint64_t rank)
{
	snprintf(name->text, sizeof(name->text), "%s/%s.%u", key, kind, (unsigned)rank);
	return name->text;
}

static struct tensorfs_tensor tensor_of(struct place *place)
{
	const uint64_t count = sizeof(*place) / sizeof(uint64_t);

	return (struct tensorfs_tensor){
		place, .desc = { sizeof(*place), TENSORFS_UINT64, 1, 0, { count } }
	};
}

static int refuse(const char *step, const char *key, const char *why)
{
	return tfs_fail(tfs_last_error(), -EINVAL, "step %s, key '%.300s': %s", step ? step : "",
			key ? key : "", why);
}

static bool make_box(struct box *box, const uint64_t *offsets, const struct tensorfs_desc *desc,
		     const uint64_t *shape)
{
	for (size_t i = 0; i < desc->rank; i++) {
		if (!offsets || !shape || offsets[i] > shape[i] ||
		    desc->shape[i] > shape[i] - offsets[i])
			return false;
		box->start[i] = offsets[i];
		box->end[i] = offsets[i] + desc->shape[i];
	}
	return true;
}

static int check_tensor(const char *step, const char *key, const struct tensorfs_tensor *tensor)
{
	if (!key || !tensor || tensor->blocks || tensor->index)
		return refuse(step, key,
			      "a shard needs a key and a tensor, without blocks or index");
	return tfs_desc_check(&tensor->desc, tfs_last_error());
}

int tensorfs_put_shard(struct tensorfs *fs, const char *step, const char *key,
		       const struct tensorfs_shard *shard, const struct tensorfs_tensor *source,
		       const struct tensorfs_options *options)
{
	struct tensorfs_options on_host = options ? *options : (struct tensorfs_options){ 0 };
	struct place place = { 0 };
	struct tensorfs_tensor record = tensor_of(&place);
	struct name name;
	int err = check_tensor(step, key, source);

	if (err)
		return err;
	if (!shard || shard->rank >= shard->size || shard->size > SHARDS_MAX)
		return refuse(step, key, "a shard's rank must be below its size, at most 65,536");
	if (!make_box(&place.box, shard->offsets, &source->desc, shard->shape))
		return refuse(step, key, "the shard does not lie within the global shape");
	place.size = shard->size;
	place.rank = source->desc.rank;
	for (size_t i = 0; i < place.rank; i++)
		place.shape[i] = shard->shape[i];
	on_host.device = TENSORFS_HOST;
	err = tensorfs_put(fs, step, name_of(&name, key, "shard", shard->rank), source, options);
	return err ? err
		   : tensorfs_put(fs, step, name_of(&name, key, "place", shard->rank), &record,
				  &on_host);
}

/* Returns how many elements both have. */
static uint64_t intersect(const struct box *a, const struct box *b, size_t rank, struct box *both)
{
	uint64_t count = 1;

	for (size_t i = 0; i < rank; i++) {
		both->start[i] = tfs_max(a->start[i], b->start[i]);
		both->end[i] = tfs_max(tfs_min(a->end[i], b->end[i]), both->start[i]);
		count *= both->end[i] - both->start[i];
	}
	return count;
}

static bool is_needless(const struct reading *reading, size_t rank)
{
	struct box both = { 0 };

	for (size_t i = 0; i < rank; i++)
		if (reading->pieces[i].index.ranges &&
		    intersect(&reading->pieces[i].wanted, &reading->pieces[rank].wanted,
			      reading->into->desc.rank, &both))
			return true;
	return false;
}

static void ask_for_piece(struct reading *reading, size_t rank, struct tensorfs_item *item)
{
	struct piece *piece = &reading->pieces[rank];
	struct tensorfs_tensor *tensor = &item->tensor;

	*item = (struct tensorfs_item){ name_of(&piece->name, reading->key, "shard", rank),
					.tensor = *reading->into };
	piece->index = (struct tensorfs_index){ piece->ranges, tensor->desc.rank };
	tensor->index = &piece->index;
	tensor->strides = reading->strides;
	for (size_t i = 0; i < tensor->desc.rank; i++) {
		int64_t start = (int64_t)(piece->wanted.start[i] - piece->place.box.start[i]);

		tensor->desc.shape[i] = piece->wanted.end[i] - piece->wanted.start[i];
		piece->ranges[i] =
			(struct tensorfs_range){ start, start + (int64_t)tensor->desc.shape[i], 1 };
		tensor->data = (char *)tensor->data +
			       (int64_t)(piece->wanted.start[i] - reading->box.start[i]) *
				       reading->strides[i];
	}
	tfs_desc_measure(&tensor->desc, &tensor->desc.size, NULL);
}

/* The batches of one call share its timeout. */
static int get_items(const struct reading *reading, size_t count, struct tensorfs_options options)
{
	uint64_t now_ms = tfs_now_ms();

	if (reading->deadline_ms)
		options.timeout_ms = tfs_max(reading->deadline_ms, now_ms + 1) - now_ms;
	return tensorfs_run(reading->fs, TENSORFS_OP_GET, reading->step, reading->items, count,
			    &options);
}

static int read_pieces(struct reading *reading, const struct place *first)
{
	const struct tensorfs_desc *desc = &reading->into->desc;
	uint64_t covered = 0;
	size_t count = 0;

	for (size_t i = 0; i < first->size; i++) {
		struct piece *piece = &reading->pieces[i];
		uint64_t elements =
			intersect(&piece->place.box, &reading->box, desc->rank, &piece->wanted);

		if (memcmp(&piece->place, first, offsetof(struct place, box)) != 0)
			return refuse(reading->step, reading->key,
				      "its ranks disagree on the global shape, or on their number");
		if (!elements || is_needless(reading, i))
			continue;
		covered += elements;
		ask_for_piece(reading, i, &reading->items[count++]);
	}
	if (covered * tfs_dtype_size(desc->dtype) != desc->size)
		return refuse(reading->step, reading->key,
			      "its shards overlap, or leave a gap in the part that was asked for");
	if (!reading->options.budget)
		reading->options.flags |= TENSORFS_ALL_OR_NONE;
	return get_items(reading, count, reading->options);
}

static int read_places(struct reading *reading, size_t count)
{
	struct tensorfs_options on_host = reading->options;

	free(reading->pieces);
	free(reading->items);
	reading->pieces = calloc(count, sizeof(*reading->pieces));
	reading->items = calloc(count, sizeof(*reading->items));
	if (!reading->pieces || !reading->items)
		return tfs_fail(tfs_last_error(), -ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++) {
		reading->items[i].key = name_of(&reading->pieces[i].name, reading->key, "place", i);
		reading->items[i].tensor = tensor_of(&reading->pieces[i].place);
	}
	on_host.device = TENSORFS_HOST;
	on_host.budget = 0;
	return get_items(reading, count, on_host);
}

static int read_shards(struct reading *reading, const uint64_t *offsets)
{
	const struct tensorfs_desc *desc = &reading->into->desc;
	int err = read_places(reading, 1);

	if (err)
		return err;

	struct place first = reading->pieces[0].place;

	if (!first.size || first.size > SHARDS_MAX || first.rank != desc->rank ||
	    !make_box(&reading->box, offsets, desc, first.shape))
		return refuse(reading->step, reading->key,
			      "the part that was asked for does not lie within its global shape");
	err = read_places(reading, first.size);
	return err ? err : read_pieces(reading, &first);
}

int tensorfs_get_shard(struct tensorfs *fs, const char *step, const char *key,
		       const uint64_t *offsets, const struct tensorfs_options *options,
		       struct tensorfs_tensor *into)
{
	struct reading reading = { fs, step, key, .into = into };
	struct tfs_layout layout;
	int err = check_tensor(step, key, into);

	if (err)
		return err;
	if (options)
		reading.options = *options;
	reading.options.kernel = NULL; /* the items that it would be offered are not the caller's */
	if (reading.options.flags & TENSORFS_CONSUME)
		return refuse(step, key, "shards have many readers, and cannot be consumed");
	if (reading.options.timeout_ms)
		reading.deadline_ms =
			tfs_now_ms() + tfs_min(reading.options.timeout_ms, TFS_TIMEOUT_MAX_MS);
	tfs_layout_init(&layout, &into->desc, into->strides);
	for (size_t i = 0; i < layout.rank; i++)
		reading.strides[i] = layout.axes[i].stride;
	err = read_shards(&reading, offsets);
	free(reading.pieces);
	free(reading.items);
	return err;
}
