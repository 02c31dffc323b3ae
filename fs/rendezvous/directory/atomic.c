/* Applies an add, an append or a compare-and-set to a value's bytes. */
#include "fs/rendezvous/directory/atomic.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "common/text.h"

static int refuse(struct tfs_result *result, int err, const char *why)
{
	result->why = why;
	return result->err = err;
}

static void set(struct tfs_operand *value, struct tfs_bytes bytes)
{
	value->bytes.size = 0;
	tfs_buf_append(&value->bytes, bytes.data, bytes.size);
}

static int add(const struct tfs_atomic *atomic, struct tfs_operand *value,
	       struct tfs_result *result)
{
	int64_t sum = 0, amount;

	if (tfs_parse_counter(atomic->operand.data, atomic->operand.size, &amount) ||
	    (value->exists && tfs_parse_counter(value->bytes.data, value->bytes.size, &sum)))
		return refuse(result, -EINVAL, "it is not a counter, which is a decimal number");
	if (__builtin_add_overflow(sum, amount, &sum))
		return refuse(result, -ERANGE, "the sum would not fit in 64 bits");
	tfs_buf_printf(&result->data, "%" PRId64, sum);
	set(value, tfs_buf_bytes(&result->data));
	return 0;
}

static int append(const struct tfs_atomic *atomic, struct tfs_operand *value,
		  struct tfs_result *result)
{
	if (value->bytes.size + atomic->operand.size > TENSORFS_UPDATE_MAX)
		return refuse(result, -E2BIG, "appending would take it past 1 MiB");
	tfs_buf_append(&value->bytes, atomic->operand.data, atomic->operand.size);
	return 0;
}

static int compare_set(const struct tfs_atomic *atomic, struct tfs_operand *value,
		       struct tfs_result *result)
{
	const struct tfs_bytes expected = atomic->expected;

	if (!value->exists && expected.size)
		return refuse(result, -ENOENT, "it has not been published");
	if (value->bytes.size != expected.size ||
	    (expected.size && memcmp(value->bytes.data, expected.data, expected.size) != 0)) {
		tfs_buf_append(&result->data, value->bytes.data, value->bytes.size);
		return refuse(result, -EEXIST, "it has another value than was expected");
	}
	set(value, atomic->operand);
	return 0;
}

int tfs_atomic_apply(const struct tfs_atomic *atomic, struct tfs_operand *value,
		     struct tfs_result *result)
{
	static int (*const kinds[])(const struct tfs_atomic *, struct tfs_operand *,
				    struct tfs_result *) = {
		[TFS_UPDATE_ADD] = add,
		[TFS_UPDATE_APPEND] = append,
		[TFS_UPDATE_COMPARE_SET] = compare_set,
	};
	int err = kinds[atomic->kind](atomic, value, result);

	value->exists |= !err;
	return err;
}
