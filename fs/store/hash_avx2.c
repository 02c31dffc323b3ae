#include "fs/store/hash_avx2.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t tfs_hash_avx2(const void *bytes, size_t size)
{
	return XXH3_64bits(bytes, size);
}
