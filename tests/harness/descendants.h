/* The processes that this one started, and those that they did. Nothing here asserts. */
#ifndef TESTS_HARNESS_DESCENDANTS_H
#define TESTS_HARNESS_DESCENDANTS_H

#include <stdbool.h>
#include <sys/types.h>

void descendants_each(void (*visit)(pid_t pid, void *context), void *context);

/* Watches them for a second: whether they ran, or waited for a core, for a good part of it. */
bool descendants_are_working(void);

#endif
