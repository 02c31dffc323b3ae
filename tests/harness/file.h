/* Files, through plain system calls. Whatever returns no status fails the case instead. */
#ifndef TESTS_HARNESS_FILE_H
#define TESTS_HARNESS_FILE_H

#include <sys/types.h>

#include "tests/harness/child.h"

#define assert_file_text(path, text) assert_string_equal(read_text(path), (text))
#define assert_file_pattern(path, size, seed) \
	check_file_pattern(PLACE(#path), open_to_read(path), (size), (seed), true)
#define assert_fd_pattern(fd, size, seed) \
	check_file_pattern(PLACE(#fd), (fd), (size), (seed), false)

/* Neither stat nor an open that does not wait finds it. */
#define assert_absent(path) check_absent(PLACE(#path), (path))

int open_to_read(const char *path);

/* As the shell's > does. */
int open_to_write(const char *path);

/* A shared mapping. */
void *map_file(int fd, size_t size, int protection);

void fd_write_text(int fd, const char *text);
const char *fd_read_text(int fd);

/* Returns as write() does, but 0 once all is written. */
int fd_write_pattern(int fd, size_t size, unsigned seed);

/* These return after close(), which is a moment before the key is published. */
void write_text(const char *path, const char *text);
void write_pattern(const char *path, size_t size, unsigned seed);

/* These return once it is. */
void publish_text(const char *path, const char *text);
void publish_pattern(const char *path, size_t size, unsigned seed);

/* 0, or the errno of the first of open, write and close to fail. */
int write_error(const char *path, size_t size);

/* A fork that has written a pattern to the path, and holds it open. */
struct child *writer_start(const char *path, size_t size, unsigned seed);

char *read_text(const char *path);

/* NULL, with errno set, if it cannot be opened or read. */
char *try_read_text(const char *path);

bool exists(const char *path);
off_t size_of(const char *path);

/* A folder's names without "." and "..", sorted, with a space between them. */
const char *listing(const char *path);
size_t entry_count(const char *path);

/* The attribute user.tensorfs.NAME, or "" if unset. The setters return as setxattr() does. */
const char *attribute(const char *path, const char *name);
int set_attribute(const char *path, const char *name, const char *value);
int fd_set_attribute(int fd, const char *name, const char *value);

/* A fork that opens the path and prints its text. Its exit status is 0 or the errno. */
struct child *reader_start(const char *path);

/* The same, but it checks the bytes. */
struct child *pattern_reader_start(const char *path, size_t size, unsigned seed);

/* Waits for a reader, which must succeed, and gives what it read. */
const char *reader_text(struct child *reader);

void check_file_pattern(struct place place, int fd, size_t size, unsigned seed, bool then_close);
void check_absent(struct place place, const char *path);

#endif
