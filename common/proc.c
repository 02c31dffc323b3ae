#include "common/proc.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool tfs_proc_read_at(pid_t thread, const char *name, uint64_t offset, struct tfs_proc_page *page)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", thread, name);

	int fd = thread > 0 ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	ssize_t size = fd < 0 ? -1 : pread(fd, page->text, sizeof(page->text) - 1, (off_t)offset);

	if (fd >= 0)
		close(fd);
	page->text[size < 0 ? 0 : size] = '\0';
	return size > 0;
}

bool tfs_proc_read(pid_t thread, const char *name, struct tfs_proc_page *page)
{
	return tfs_proc_read_at(thread, name, 0, page);
}

uint64_t tfs_proc_number(const struct tfs_proc_page *status, const char *label, int base)
{
	const char *line = strstr(status->text, label);

	return line ? strtoull(line + strlen(label), NULL, base) : 0;
}

pid_t tfs_proc_process(pid_t thread)
{
	struct tfs_proc_page status;

	return tfs_proc_read(thread, "status", &status)
		       ? (pid_t)tfs_proc_number(&status, "\nTgid:", 10)
		       : thread;
}

struct tfs_word tfs_proc_command(pid_t thread)
{
	struct tfs_word command = { "" };
	struct tfs_proc_page page;

	if (tfs_proc_read(thread, "comm", &page))
		tfs_copy_text(command.text, tfs_min(strlen(page.text), sizeof(command.text)),
			      page.text);
	return command;
}
