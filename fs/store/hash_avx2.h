/* XXH3 takes its vectors from the compiler's flags, so its AVX2 form is a file with its own. */
#ifndef TFS_FS_STORE_HASH_AVX2_H
#define TFS_FS_STORE_HASH_AVX2_H

#include <stddef.h>
#include <stdint.h>

/* Equals XXH3_64bits(). Only for a CPU that has AVX2. */
uint64_t tfs_hash_avx2(const void *bytes, size_t size);

#endif
