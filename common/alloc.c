#include "common/alloc.h"

#include <stdio.h>
#include <string.h>

_Noreturn void tfs_out_of_memory(void)
{
	fputs("tensorfs: out of memory; lower --host-memory\n", stderr);
	abort();
}

void *tfs_alloc(size_t size)
{
	void *bytes = calloc(1, size ? size : 1);

	if (!bytes)
		tfs_out_of_memory();
	return bytes;
}

void *tfs_realloc(void *old, size_t size)
{
	void *bytes = realloc(old, size ? size : 1);

	if (!bytes)
		tfs_out_of_memory();
	return bytes;
}

void *tfs_memdup(const void *bytes, size_t size)
{
	void *copy = tfs_realloc(NULL, size);

	return size ? memcpy(copy, bytes, size) : copy;
}

char *tfs_strdup(const char *text)
{
	return tfs_memdup(text, strlen(text) + 1);
}
