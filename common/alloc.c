#include "common/alloc.h"

#include <stdio.h>
#include <string.h>

#define SMALL_MAX 1024

_Noreturn void tfs_out_of_memory(void)
{
	fputs("tensorfs: out of memory; lower --host-memory\n", stderr);
	abort();
}

/*
 * Not calloc(), which passes by glibc's fast per-thread cache. The barrier keeps it from being one.
 */
void *tfs_alloc(size_t size)
{
	void *bytes = size <= SMALL_MAX ? malloc(size ? size : 1) : calloc(1, size);

	if (!bytes)
		tfs_out_of_memory();
	__asm__ volatile("" : : "r"(bytes) : "memory");
	return size <= SMALL_MAX ? memset(bytes, 0, size) : bytes;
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
