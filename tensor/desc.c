#include "tensor/desc.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
	const char *name;
	uint32_t size;
} dtypes[] = {
	[TENSORFS_UINT8] = { "uint8", 1 },
	[TENSORFS_UINT16] = { "uint16", 2 },
	[TENSORFS_UINT32] = { "uint32", 4 },
	[TENSORFS_UINT64] = { "uint64", 8 },
	[TENSORFS_INT8] = { "int8", 1 },
	[TENSORFS_INT16] = { "int16", 2 },
	[TENSORFS_INT32] = { "int32", 4 },
	[TENSORFS_INT64] = { "int64", 8 },
	[TENSORFS_BOOL] = { "bool", 1 },
	[TENSORFS_FLOAT16] = { "float16", 2 },
	[TENSORFS_BFLOAT16] = { "bfloat16", 2 },
	[TENSORFS_FLOAT32] = { "float32", 4 },
	[TENSORFS_FLOAT64] = { "float64", 8 },
	[TENSORFS_COMPLEX32] = { "complex32", 4 },
	[TENSORFS_COMPLEX64] = { "complex64", 8 },
	[TENSORFS_COMPLEX128] = { "complex128", 16 },
	[TENSORFS_FLOAT8_E3M4] = { "float8_e3m4", 1 },
	[TENSORFS_FLOAT8_E4M3] = { "float8_e4m3", 1 },
	[TENSORFS_FLOAT8_E4M3B11FNUZ] = { "float8_e4m3b11fnuz", 1 },
	[TENSORFS_FLOAT8_E4M3FN] = { "float8_e4m3fn", 1 },
	[TENSORFS_FLOAT8_E4M3FNUZ] = { "float8_e4m3fnuz", 1 },
	[TENSORFS_FLOAT8_E5M2] = { "float8_e5m2", 1 },
	[TENSORFS_FLOAT8_E5M2FNUZ] = { "float8_e5m2fnuz", 1 },
	[TENSORFS_FLOAT8_E8M0FNU] = { "float8_e8m0fnu", 1 },
	[TENSORFS_FLOAT4_E2M1FN_X2] = { "float4_e2m1fn_x2", 1 },
};

const char *tfs_dtype_name(uint32_t dtype)
{
	return dtype < TFS_COUNT(dtypes) ? dtypes[dtype].name : NULL;
}

uint32_t tfs_dtype_size(uint32_t dtype)
{
	return dtype < TFS_COUNT(dtypes) ? dtypes[dtype].size : 0;
}

int tfs_dtype_parse(const char *name, uint32_t *dtype)
{
	for (uint32_t i = 0; i < TFS_COUNT(dtypes); i++) {
		if (!strcmp(name, dtypes[i].name)) {
			*dtype = i;
			return 0;
		}
	}
	return -EINVAL;
}

const char *tfs_transport_name(uint32_t transport)
{
	static const char *const names[] = {
		[TENSORFS_VIA_LOCAL] = "local", [TENSORFS_VIA_INLINE] = "inline",
		[TENSORFS_VIA_TCP] = "tcp",	[TENSORFS_VIA_RDMA] = "rdma",
		[TENSORFS_VIA_NCCL] = "nccl",	[TENSORFS_VIA_COPY] = "copy",
		[TENSORFS_VIA_P2P] = "p2p",
	};

	return transport < TFS_COUNT(names) ? names[transport] : NULL;
}

int tfs_desc_measure(const struct tensorfs_desc *desc, uint64_t *size, struct tfs_why *why)
{
	uint64_t bytes = tfs_dtype_size(desc->dtype);
	bool is_empty = false;

	if (!bytes)
		return tfs_fail(why, -EINVAL, "dtype %u is not one of enum tensorfs_dtype",
				desc->dtype);
	if (desc->rank > TENSORFS_RANK_MAX)
		return tfs_fail(why, -E2BIG, "rank %u is over the limit of %d; merge dimensions",
				desc->rank, TENSORFS_RANK_MAX);
	/* As in NumPy, a zero does not excuse the other dimensions: strides must still fit. */
	for (size_t i = 0; i < desc->rank; i++) {
		is_empty |= !desc->shape[i];
		if (__builtin_mul_overflow(bytes, tfs_max(desc->shape[i], 1), &bytes) ||
		    bytes > INT64_MAX)
			return tfs_fail(why, -EINVAL,
					"shape (%s) overflows 63 bits; check its dimensions",
					tfs_shape_text(desc).text);
	}
	*size = is_empty ? 0 : bytes;
	return 0;
}

int tfs_desc_check(const struct tensorfs_desc *desc, struct tfs_why *why)
{
	uint64_t size = 0;
	int err = tfs_desc_measure(desc, &size, why);

	if (err)
		return err;
	if (desc->flags & ~TENSORFS_DEAD)
		return tfs_fail(why, -EINVAL,
				"tensor flags %#x are unknown; zero the description first",
				desc->flags);
	if (size != desc->size)
		return tfs_fail(why, -EINVAL,
				"%s of shape (%s) takes %" PRIu64 " bytes, but the size is %" PRIu64
				"; make them agree",
				tfs_dtype_name(desc->dtype), tfs_shape_text(desc).text, size,
				desc->size);
	return 0;
}

bool tfs_desc_same_type(const struct tensorfs_desc *a, const struct tensorfs_desc *b)
{
	return a->dtype == b->dtype && a->rank == b->rank &&
	       !memcmp(a->shape, b->shape, a->rank * sizeof(a->shape[0]));
}

struct tfs_shape_text tfs_shape_text(const struct tensorfs_desc *desc)
{
	struct tfs_shape_text out = { "" };
	size_t length = 0;

	for (size_t i = 0; i < tfs_min(desc->rank, TENSORFS_RANK_MAX); i++)
		length += (size_t)snprintf(out.text + length, sizeof(out.text) - length,
					   "%s%" PRIu64, i ? "," : "", desc->shape[i]);
	return out;
}

static const char *skip_spaces(const char *text)
{
	return text + strspn(text, " ");
}

int tfs_shape_parse(const char *text, struct tensorfs_desc *desc)
{
	const char *closer = "";

	if (*text == '(' || *text == '[')
		closer = *text++ == '(' ? ")" : "]";
	for (desc->rank = 0, text = skip_spaces(text); *text >= '0' && *text <= '9';) {
		char *end;

		if (desc->rank == TENSORFS_RANK_MAX)
			return -E2BIG;
		/* A number that is too large saturates, and is then refused as an overflow. */
		desc->shape[desc->rank++] = strtoull(text, &end, 10);
		text = skip_spaces(end);
		if (*text != ',')
			break;
		text = skip_spaces(text + 1);
	}
	return strcmp(text, closer) ? -EINVAL : 0;
}
