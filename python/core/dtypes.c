#include <string.h>

#include "python/core/dlpack.h"
#include "tensor/desc.h"

enum {
	INT = 0,
	UINT = 1,
	FLOAT = 2,
	BFLOAT = 4,
	COMPLEX = 5,
	BOOL = 6,
	FLOAT8 = 7, /* and the seven after it */
	FLOAT4 = 17,
};

static const struct {
	struct tfs_dl_type type;
	const char *format;
} dtypes[] = {
	[TENSORFS_UINT8] = { { UINT, 8, 1 }, "B" },
	[TENSORFS_UINT16] = { { UINT, 16, 1 }, "H" },
	[TENSORFS_UINT32] = { { UINT, 32, 1 }, "I" },
	[TENSORFS_UINT64] = { { UINT, 64, 1 }, "L" },
	[TENSORFS_INT8] = { { INT, 8, 1 }, "b" },
	[TENSORFS_INT16] = { { INT, 16, 1 }, "h" },
	[TENSORFS_INT32] = { { INT, 32, 1 }, "i" },
	[TENSORFS_INT64] = { { INT, 64, 1 }, "l" },
	[TENSORFS_BOOL] = { { BOOL, 8, 1 }, "?" },
	[TENSORFS_FLOAT16] = { { FLOAT, 16, 1 }, "e" },
	[TENSORFS_BFLOAT16] = { { BFLOAT, 16, 1 } },
	[TENSORFS_FLOAT32] = { { FLOAT, 32, 1 }, "f" },
	[TENSORFS_FLOAT64] = { { FLOAT, 64, 1 }, "d" },
	[TENSORFS_COMPLEX32] = { { COMPLEX, 32, 1 } },
	[TENSORFS_COMPLEX64] = { { COMPLEX, 64, 1 }, "Zf" },
	[TENSORFS_COMPLEX128] = { { COMPLEX, 128, 1 }, "Zd" },
	[TENSORFS_FLOAT8_E3M4] = { { FLOAT8, 8, 1 } },
	[TENSORFS_FLOAT8_E4M3] = { { FLOAT8 + 1, 8, 1 } },
	[TENSORFS_FLOAT8_E4M3B11FNUZ] = { { FLOAT8 + 2, 8, 1 } },
	[TENSORFS_FLOAT8_E4M3FN] = { { FLOAT8 + 3, 8, 1 } },
	[TENSORFS_FLOAT8_E4M3FNUZ] = { { FLOAT8 + 4, 8, 1 } },
	[TENSORFS_FLOAT8_E5M2] = { { FLOAT8 + 5, 8, 1 } },
	[TENSORFS_FLOAT8_E5M2FNUZ] = { { FLOAT8 + 6, 8, 1 } },
	[TENSORFS_FLOAT8_E8M0FNU] = { { FLOAT8 + 7, 8, 1 } },
	[TENSORFS_FLOAT4_E2M1FN_X2] = { { FLOAT4, 4, 2 } },
};

struct tfs_dl_type tfs_dl_type_of(uint32_t dtype)
{
	return dtypes[dtype].type;
}

bool tfs_dl_dtype_of(struct tfs_dl_type type, uint32_t *dtype)
{
	for (*dtype = 0; *dtype < TFS_COUNT(dtypes); ++*dtype)
		if (!memcmp(&dtypes[*dtype].type, &type, sizeof(type)))
			return true;
	return false;
}

const char *tfs_format_of(uint32_t dtype)
{
	return dtypes[dtype].format;
}

/* A letter's size depends on the platform and the prefix, so only its kind is taken from it. */
bool tfs_format_dtype_of(const char *format, uint64_t item_size, uint32_t *dtype)
{
	static const char *const letters[] = {
		[INT] = "bhilqn", [UINT] = "BHILQNc", [FLOAT] = "efd",
		[COMPLEX] = "fd", [BOOL] = "?",
	};
	bool is_complex = *format == 'Z';

	format += is_complex;
	if (strlen(format) != 1 || item_size > 16)
		return false;
	for (size_t code = 0; code < TFS_COUNT(letters); code++)
		if (letters[code] && strchr(letters[code], *format) &&
		    is_complex == (code == COMPLEX))
			return tfs_dl_dtype_of(
				(struct tfs_dl_type){ (uint8_t)code, (uint8_t)(8 * item_size), 1 },
				dtype);
	return false;
}
