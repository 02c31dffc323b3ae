/*
 * Reading /proc/<thread>/. Where ptrace rules or pid namespaces hide a thread, the text is empty.
 */
#ifndef TFS_COMMON_PROC_H
#define TFS_COMMON_PROC_H

#include <sys/types.h>

#include "common/text.h"

struct tfs_proc_page {
	char text[8192];
};

bool tfs_proc_read(pid_t thread, const char *name, struct tfs_proc_page *page);
bool tfs_proc_read_at(pid_t thread, const char *name, uint64_t offset, struct tfs_proc_page *page);
/* The number after `label` in a page of `status`, or 0. */
uint64_t tfs_proc_number(const struct tfs_proc_page *status, const char *label, int base);

pid_t tfs_proc_process(pid_t thread);
struct tfs_word tfs_proc_command(pid_t thread);

#endif
