#include "tests/harness/check.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/harness/descendants.h"

int patience_ms(void)
{
	const char *seconds = getenv("TENSORFS_TEST_PATIENCE");

	return (int)(1000 * (seconds ? strtod(seconds, NULL) : 15));
}

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t deadline_ms(void)
{
	return now_ms() + patience_ms();
}

/* The caller looks once more after they are found idle, since they may just have finished. */
bool is_overdue(struct place place, int64_t until_ms)
{
	static int64_t found_idle_ms, reported_until_ms;

	if (now_ms() <= until_ms)
		return false;
	if (found_idle_ms > until_ms)
		return true;
	if (reported_until_ms != until_ms)
		print_error("%s:%d: waiting long for %s\n", place.file, place.line,
			    place.expression);
	reported_until_ms = until_ms;
	if (!descendants_are_working())
		found_idle_ms = now_ms();
	return false;
}

void nap(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 2000000 }, NULL);
}

bool same_text(const char *one, const char *other)
{
	return strcmp(one, other) == 0;
}

void fail_at(struct place place, const char *sentence, ...)
{
	va_list arguments;

	print_error("%s:%d: ", place.file, place.line);
	if (place.expression)
		print_error("%s: ", place.expression);
	va_start(arguments, sentence);
	vprint_error(sentence, arguments);
	va_end(arguments);
	print_error("\n");
	_fail(place.file, place.line);
	abort();
}

int check_call(struct place place, int64_t result)
{
	if (result < 0)
		fail_at(place, "%s", strerror(errno));
	return (int)result;
}

void check_errno(struct place place, int64_t result, int expected)
{
	int error = result < 0 ? errno : 0;

	if (error != expected)
		fail_at(place, "gave \"%s\" instead of \"%s\"", strerror(error),
			strerror(expected));
}

void check_contains(struct place place, const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_at(place, "\"%s\" is not in \"%s\"", part, text);
}

void check_deadline(struct place place, int64_t until_ms)
{
	if (is_overdue(place, until_ms))
		fail_at(place, "still false after %d ms", patience_ms());
	nap();
}

bool check_text_by(struct place place, const char *text, const char *expected, int64_t until_ms)
{
	if (same_text(text, expected))
		return true;
	if (is_overdue(place, until_ms))
		fail_at(place, "still \"%s\" instead of \"%s\"", text, expected);
	nap();
	return false;
}
