/*
 * Finds the bytes in which two pieces of memory differ, with the widest vectors that the CPU has.
 */
#ifndef TFS_FS_STORE_COMPARE_H
#define TFS_FS_STORE_COMPARE_H

#include <stddef.h>
#include <stdint.h>

#define TFS_COMPARE_LINE 64

/* Bit i of masks[n] is set if byte 64 n + i differs. */
void tfs_compare_lines(const uint8_t *a, const uint8_t *b, size_t lines, uint64_t *masks);

/* The same for up to one line, on any CPU. */
uint64_t tfs_compare_bytes(const uint8_t *a, const uint8_t *b, size_t size);

#endif
