#include "tests/harness/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/harness/case.h"
#include "tests/harness/pattern.h"

enum {
	ATTRIBUTE_MAX = 1024
};

struct pattern_file {
	const char *path;
	size_t size;
	unsigned seed;
};

static uint8_t chunk[MIB];

static int open_or_fail(const char *path, int flags)
{
	return check_call(PLACE(path), open(path, flags | O_CLOEXEC, 0644));
}

int open_to_read(const char *path)
{
	return open_or_fail(path, O_RDONLY);
}

int open_to_write(const char *path)
{
	return open_or_fail(path, O_WRONLY | O_CREAT | O_TRUNC);
}

void *map_file(int fd, size_t size, int protection)
{
	void *mapping = mmap(NULL, size, protection, MAP_SHARED, fd, 0);

	if (mapping == MAP_FAILED)
		fail_because("cannot map %zu bytes: %s", size, strerror(errno));
	return mapping;
}

void fd_write_text(int fd, const char *text)
{
	assert_int_equal(must(write(fd, text, strlen(text))), strlen(text));
}

int fd_write_pattern(int fd, size_t size, unsigned seed)
{
	for (size_t done = 0; done < size;) {
		size_t length = size - done < sizeof(chunk) ? size - done : sizeof(chunk);

		pattern_fill(chunk, length, seed, done);
		ssize_t written = write(fd, chunk, length);

		if (written < 0)
			return -1;
		done += (size_t)written;
	}
	return 0;
}

void write_text(const char *path, const char *text)
{
	int fd = open_to_write(path);

	fd_write_text(fd, text);
	check_call(PLACE(path), close(fd));
}

void write_pattern(const char *path, size_t size, unsigned seed)
{
	int fd = open_to_write(path);

	check_call(PLACE(path), fd_write_pattern(fd, size, seed));
	check_call(PLACE(path), close(fd));
}

void publish_text(const char *path, const char *text)
{
	write_text(path, text);
	close(open_to_read(path));
}

void publish_pattern(const char *path, size_t size, unsigned seed)
{
	write_pattern(path, size, seed);
	close(open_to_read(path));
}

int write_error(const char *path, size_t size)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	if (fd < 0)
		return errno;
	int error = fd_write_pattern(fd, size, 0) < 0 ? errno : 0;

	return close(fd) < 0 && !error ? errno : error;
}

static int write_and_hold(void *argument)
{
	const struct pattern_file *file = argument;

	must(fd_write_pattern(open_to_write(file->path), file->size, file->seed));
	child_hold();
}

struct child *writer_start(const char *path, size_t size, unsigned seed)
{
	struct child *writer =
		child_fork(write_and_hold, &(struct pattern_file){ path, size, seed });

	child_await_hold(writer);
	return writer;
}

static char *try_read_fd(int fd)
{
	char *text = scratch(1);
	size_t size = 0;
	size_t room = 0;
	ssize_t length;

	while ((length = pread(fd, chunk, sizeof(chunk), (off_t)size)) > 0) {
		if (size + (size_t)length > room) {
			room = 2 * size + (size_t)length;
			text = memcpy(scratch(room + 1), text, size);
		}
		memcpy(text + size, chunk, (size_t)length);
		size += (size_t)length;
	}
	return length < 0 ? NULL : text;
}

const char *fd_read_text(int fd)
{
	const char *text = try_read_fd(fd);

	if (!text)
		fail_because("cannot read descriptor %d: %s", fd, strerror(errno));
	return text;
}

char *try_read_text(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return NULL;
	char *text = try_read_fd(fd);
	int error = errno;

	close(fd);
	errno = error;
	return text;
}

char *read_text(const char *path)
{
	char *text = try_read_text(path);

	if (!text)
		fail_because("cannot read %s: %s", path, strerror(errno));
	return text;
}

/* Returns 0 or an errno. Wrong bytes or a wrong size fail the case. */
static int read_pattern(struct place place, int fd, size_t size, unsigned seed)
{
	size_t done = 0;
	ssize_t length;

	while ((length = pread(fd, chunk, sizeof(chunk), (off_t)done)) > 0) {
		check_pattern(place, chunk, (size_t)length, seed, done);
		done += (size_t)length;
	}
	if (length < 0)
		return errno;
	if (done != size)
		fail_at(place, "has %zu bytes instead of %zu", done, size);
	return 0;
}

void check_file_pattern(struct place place, int fd, size_t size, unsigned seed, bool then_close)
{
	int error = read_pattern(place, fd, size, seed);

	if (error)
		fail_at(place, "%s", strerror(error));
	if (then_close)
		close(fd);
}

bool exists(const char *path)
{
	struct stat info;

	if (stat(path, &info) == 0)
		return true;
	check_errno(PLACE(path), -1, ENOENT);
	return false;
}

void check_absent(struct place place, const char *path)
{
	if (exists(path))
		fail_at(place, "exists");
	check_errno(place, open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), ENOENT);
}

off_t size_of(const char *path)
{
	struct stat info;

	check_call(PLACE(path), stat(path, &info));
	return info.st_size;
}

static int is_name(const struct dirent *entry)
{
	return !same_text(entry->d_name, ".") && !same_text(entry->d_name, "..");
}

static size_t list_names(const char *path, const char **text)
{
	struct dirent **entries = NULL;
	int count = check_call(PLACE(path), scandir(path, &entries, is_name, alphasort));

	for (int i = 0; i < count; i++) {
		if (text)
			*text = format("%s%s%s", *text, i ? " " : "", entries[i]->d_name);
		free(entries[i]);
	}
	free((void *)entries);
	return (size_t)count;
}

const char *listing(const char *path)
{
	const char *text = "";

	list_names(path, &text);
	return text;
}

size_t entry_count(const char *path)
{
	return list_names(path, NULL);
}

static const char *full_name(const char *name)
{
	return format("user.tensorfs.%s", name);
}

const char *attribute(const char *path, const char *name)
{
	char *value = scratch(ATTRIBUTE_MAX + 1);

	if (getxattr(path, full_name(name), value, ATTRIBUTE_MAX) < 0 && errno != ENODATA)
		fail_because("cannot get the %s of %s: %s", name, path, strerror(errno));
	return value;
}

int set_attribute(const char *path, const char *name, const char *value)
{
	return setxattr(path, full_name(name), value, strlen(value), 0);
}

int fd_set_attribute(int fd, const char *name, const char *value)
{
	return fsetxattr(fd, full_name(name), value, strlen(value), 0);
}

static int print_file(void *path)
{
	const char *text = try_read_text(path);

	if (!text)
		return errno;
	fputs(text, stdout);
	return 0;
}

static int verify_file(void *argument)
{
	const struct pattern_file *file = argument;
	int fd = open(file->path, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? errno : read_pattern(PLACE(file->path), fd, file->size, file->seed);
}

static struct child *name_reader(struct child *reader, const char *path)
{
	reader->name = format("the reader of %s", path);
	return reader;
}

struct child *reader_start(const char *path)
{
	return name_reader(child_fork(print_file, (void *)path), path);
}

struct child *pattern_reader_start(const char *path, size_t size, unsigned seed)
{
	struct pattern_file file = { path, size, seed };

	return name_reader(child_fork(verify_file, &file), path);
}

const char *reader_text(struct child *reader)
{
	assert_exit(reader, 0);
	return child_output(reader);
}
