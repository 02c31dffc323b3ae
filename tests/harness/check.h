/* Assertions that say what went wrong. Only a process's first thread may use them. */
#ifndef TESTS_HARNESS_CHECK_H
#define TESTS_HARNESS_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

struct place {
	const char *file;
	int line;
	const char *expression;
};

#define PLACE(expression) ((struct place){ __FILE__, __LINE__, expression })

/* Fails the case with a printf-style sentence, and does not return. */
#define fail_because(...) fail_at(PLACE(NULL), __VA_ARGS__)

/* The result of a system call that must succeed. */
#define must(call) check_call(PLACE(#call), (call))

/* A system call must fail with this errno. */
#define assert_errno(call, error) check_errno(PLACE(#call), (call), (error))

#define assert_contains(text, part) check_contains(PLACE(#text), (text), (part))

/* Polls until the condition holds, and fails once the patience has run out. */
#define assert_eventually(condition)                              \
	for (int64_t deadline_ms_ = deadline_ms(); !(condition);) \
	check_deadline(PLACE(#condition), deadline_ms_)

/* The same for an expression that must come to give this text. */
#define assert_becomes(text, expected)             \
	for (int64_t deadline_ms_ = deadline_ms(); \
	     !check_text_by(PLACE(#text), (text), (expected), deadline_ms_);)

/* How long an idle case may wait: 15 s, or TENSORFS_TEST_PATIENCE seconds on a slow host. */
int patience_ms(void);
int64_t now_ms(void);
int64_t deadline_ms(void);

/*
 * Whether a wait should give up. A busy machine makes work take any time, so past its deadline a
 * wait goes on for as long as the processes that this one started are working.
 */
bool is_overdue(struct place place, int64_t until_ms);

/* The pause between two polls. */
void nap(void);

bool same_text(const char *one, const char *other);

_Noreturn void fail_at(struct place place, const char *sentence, ...) PRINTF_LIKE(2);
int check_call(struct place place, int64_t result);
void check_errno(struct place place, int64_t result, int expected);
void check_contains(struct place place, const char *text, const char *part);
void check_deadline(struct place place, int64_t until_ms);
bool check_text_by(struct place place, const char *text, const char *expected, int64_t until_ms);

#endif
